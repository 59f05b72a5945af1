"""The worth that `learned` gives a context, its guard, and the rivals that know prefill costs."""

import math

import numpy as np
import pytest

from agenttrace.experiment.cache.learned_inputs import return_rates
from agenttrace.hardware.cost import Cost
from support.clusters import Call, blocks, cluster_of, group, served
from support.replaying import Table, hits
from support.stores import workload_of

# A block at depth d costs 1 + d.
STEEP = Cost(0, token_s=1, attention_s=1)


def test_a_return_rate_is_faded_returns_over_faded_seconds():
    # Half return in the first 20 s and are kept for 15 s on average; a quarter in the next 40 s,
    # over 15 s more. From the first bin's middle, the second's is 30 s on, in a horizon of 50 s.
    (rates,) = return_rates(np.array([20.0, 60.0]), np.array([[0.5, 0.25]], np.float32))
    fade = math.exp(-30 / 50)
    assert rates == pytest.approx([(0.5 + 0.25 * fade) / (15 + 15 * fade), 0.25 / 15])


@pytest.mark.parametrize(("power", "kept"), [(0, 3), (0.5, 3), (0.6, 4), (1, 4)])
def test_learned_weighs_a_return_by_its_prefill_cost(power, kept):
    # e returns at 1/10 a second and abcd at 1/15. Their blocks cost 1.5 and 3 on average, so they
    # tie where 2 to the power is 1.5, at 0.585.
    rows = {"quick": {"survival": [1 / 3]}, "slow": {"survival": [0.5]}}
    models = {"return-time": Table("agent", rows, age_edges_s=[10])}
    workload = workload_of(
        ["abcd", "e", "f", "abcd"], [0, 1, 2, 0], agent=["slow", "quick", "slow", "slow"]
    )
    assert hits(workload, f"learned:cost_power={power}", 5, models, cost=STEEP)[-1] == kept


def test_lru_cost_spares_an_older_leaf_that_is_dearer():
    # At f, abcd has been idle for 2 requests at a cost of 5, and e for 1 at a cost of 2.
    workload = workload_of(["abcd", "e", "f", "abcd"])
    assert hits(workload, "lru-cost", 5, cost=STEEP)[-1] == 4
    assert hits(workload, "lru-cost", 5, cost=Cost(0, 1, 0.4))[-1] == 3


def test_belady_cost_gives_up_a_nearer_use_that_is_cheaper():
    # At f, abcd is 2 requests away at a cost of 5, and e 1 at a cost of 2.
    workload = workload_of(["abcd", "e", "f", "e", "abcd"])
    assert hits(workload, "belady-cost", 5, cost=STEEP)[-2:] == [0, 4]
    assert hits(workload, "belady", 5)[-2:] == [1, 3]


def test_belady_cost_goes_by_time_in_a_cluster():
    # At 200 s, the long prompt is 200 s away at a cost of 5, and the short one 100 s at 2.
    calls = [Call(0, blocks(0, 4)), Call(100, "e"), Call(200, "f")]
    calls += [Call(300, "e"), Call(400, blocks(0, 4))]
    cluster = cluster_of(group(capacity=5, cost=Cost(1, 1, 1)))
    assert served("hit_blocks", calls, cluster, policy="belady-cost")[-2:] == [0, 4]
    assert served("hit_blocks", calls, cluster, policy="belady")[-2:] == [1, 3]


def test_the_guard_follows_arc_where_neither_recency_nor_the_predictions_work():
    # A hot block between pairs of cold ones, in two blocks: LRU never keeps it, and the predictions
    # rank it last. ARC keeps it from its second use, and leads from its third.
    prompts = "aa" + "".join(f"{chr(200 + turn)}{chr(300 + turn)}a" for turn in range(10))
    agents = ["hot" if prompt == "a" else "cold" for prompt in prompts]
    rows = {"hot": {"survival": [1.0]}, "cold": {"survival": [0.5]}}
    models = {"return-time": Table("agent", rows, age_edges_s=[1000])}
    workload = workload_of(prompts, list(range(len(prompts))), agent=agents)
    assert sum(hits(workload, "lru", 2)) == 1
    assert sum(hits(workload, "arc", 2)) == 11
    assert sum(hits(workload, "learned", 2, models)) == 10
