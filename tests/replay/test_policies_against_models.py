import bisect

import numpy as np
import pytest

import agenttrace
from agenttrace.hardware.cost import Cost
from agenttrace.workload.compiled import compile_workload
from support import policy_models as models
from support.replaying import hits
from support.stores import random_trace, workload_of

CAPACITIES = (1, 4, 11, 30, 70)
PLAIN = {
    "lfu": models.Lfu,
    "slru": models.Slru,
    "tlru:threshold_tokens=4:next_prompt_tokens=1:retire_s=20": models.Tlru,
    "ttl:seconds=9": models.Ttl,
    "arc": models.Arc,
    "s3-fifo:small_share=0.25": models.S3Fifo,
    "lhd:refit_requests=5:decay=0.5": models.Lhd,
    "sutradhara:retire_s=20": models.Sutradhara,
}


@pytest.fixture(scope="module", params=range(12))
def trace(request):
    prompts, sessions, times_s = random_trace(request.param, 200)
    triggers = ["tool" if number % 2 else "user" for number in range(len(prompts))]
    workload = workload_of(
        prompts, sessions, times_s, trigger=triggers, output_tokens=[2] * len(prompts)
    )

    def model(kind, capacity, **attributes):
        cache = kind(prompts, capacity, times_s, sessions)
        vars(cache).update(attributes)
        return cache.run()

    return workload, model


def test_policies_match_their_models(trace):
    workload, model = trace
    for name, kind in PLAIN.items():
        for capacity in CAPACITIES:
            assert hits(workload, name, capacity) == model(kind, capacity), (name, capacity)


def test_cost_aware_policies_match_their_models(trace):
    workload, model = trace
    for name, kind in (("lru-cost", models.LruCost), ("belady-cost", models.BeladyCost)):
        for capacity in CAPACITIES:
            own = hits(workload, name, capacity, cost=Cost(0, token_s=2, attention_s=1))
            assert own == model(kind, capacity), (name, capacity)


def test_laru_matches_its_model(trace):
    workload, model = trace
    gaps_s = np.random.default_rng(0).choice([1, 5, 20, 90, np.inf], 200).astype(np.float32)
    for capacity in CAPACITIES:
        own = hits(workload, "laru", capacity, inputs={"predicted_gap_s": gaps_s})
        assert own == model(models.Laru, capacity, gaps_s=gaps_s), capacity


def test_a_table_of_curves_matches_its_model(trace):
    workload, model = trace
    ages_s, curves = [2, 9], ([1, 5, 0], [4, 2, 3])
    table = agenttrace.CurvePolicy(
        by="trigger", ages_s=ages_s, curves={"tool": curves[1]}, default=curves[0]
    )

    def priority(request, age_s):
        return curves[request % 2][bisect.bisect_right(ages_s, age_s)]

    for capacity in CAPACITIES:
        assert hits(workload, table, capacity) == model(models.Curves, capacity, priority=priority)


def test_the_host_tier_matches_its_model(trace):
    workload, model = trace
    for capacity in CAPACITIES:
        result = compile_workload(workload).run({"policy": "lfu", "host_blocks": 9}, capacity)
        assert result["hit_blocks"].tolist() == model(models.LfuOverHost, capacity)
        device_hits = result["hit_blocks"] - result["host_hit_blocks"]
        assert device_hits.tolist() == model(models.Lfu, capacity)
