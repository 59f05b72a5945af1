import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from agenttrace.experiment.cluster.cluster_file import TierPlan
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.hardware.cost import Cost
from support import cluster_model
from support.clusters import Call, cluster_of, group, link, simulator_of
from support.stores import random_trace

COMPARED = (
    *("replica", "arrival_s", "admitted_s", "first_token_s", "finish_s"),
    *("hit_blocks", "preemptions"),
)


def _random_settings(draw, block_size):
    """Costs are powers of two, so that both sides get the same times, and the same ties."""
    return SimpleNamespace(
        block_size=block_size,
        replicas=draw.choice((1, 2, 3)),
        router=draw.choice(("round-robin", "least-loaded")),
        capacity=draw.choice((12, 20, 30, 60)),
        step_tokens=draw.choice((3, 8, 1000)),
        max_running=draw.choice((1, 3, 100)),
        host_blocks=draw.choice((0, 0, 15, 100)),
        host_tokens_per_s=draw.choice((2, 64)),
        cost=Cost(
            2.0 ** draw.randint(-4, 0),
            *(draw.choice((0, 2.0**-k)) for k in (4, 7, 8)),
            prefix_token_s=draw.choice((0, 2.0**-6)),
            attention_slots=draw.choice((0, 2, 6, 16)),
            even_decodes=draw.choice((0, 1, 3)),
        ),
    )


def _modelled(calls, settings):
    requests, latest = [], {}
    for call in calls:
        earlier = latest.get(call.session)
        requests.append(
            cluster_model.Request(call.prompt, call.output, None if earlier else call.at_s)
        )
        if earlier:
            earlier[0].follower, earlier[0].gap_s = requests[-1], call.at_s - earlier[1]
        latest[call.session] = requests[-1], call.at_s
    cluster_model.serve(requests, settings)
    return [tuple(getattr(request, name) for name in COMPARED) for request in requests]


def _cluster(settings):
    size = settings.block_size
    host = TierPlan("host", settings.host_blocks * size, False, link(settings.host_tokens_per_s), 0)
    replicas = group(
        settings.replicas,
        capacity=settings.capacity * size,
        cost=settings.cost,
        step_tokens=settings.step_tokens,
        max_running=settings.max_running,
    )
    return cluster_of(replicas, tiers=(host,) * bool(settings.host_blocks))


@pytest.mark.parametrize("seed", range(12))
def test_every_time_and_hit_is_the_step_by_step_models(seed):
    draw, seen = random.Random(seed), Counter()
    block_size = (1, 4, 16)[seed % 3]
    prompts, sessions, times_s = random_trace(seed, 60)
    calls = [
        Call(at_s - times_s[0], (9, *prompt), draw.randint(1, 6 * block_size), f"s{session}")
        for prompt, session, at_s in zip(prompts, sessions, times_s, strict=True)
    ]
    simulator = simulator_of(calls, block_size)
    for _ in range(24):
        settings = _random_settings(draw, block_size)
        run = simulator.run(Scenario(_cluster(settings), router=settings.router))
        assert run.requests().select(COMPARED).rows() == _modelled(calls, settings), settings
        seen.update({name: run.measures()[name] for name in ("preemptions", "loaded_bytes")})
    assert seen["preemptions"]
    assert seen["loaded_bytes"]


@pytest.fixture(scope="module")
def single_calls():
    return simulator_of([Call(0, (number,), 2) for number in range(20_000)])


@pytest.mark.parametrize("utilization", [0.3, 0.6, 0.8])
def test_one_slot_with_fixed_service_is_an_md1_queue(single_calls, utilization):
    service_s, cluster = 2.0, cluster_of(group(max_running=1))
    load = Load(sessions_per_s=utilization / service_s)
    runs = [single_calls.run(Scenario(cluster, load, seed=seed)) for seed in range(5)]
    pollaczek_khinchine_s = utilization * service_s / (2 * (1 - utilization))
    waited_s = np.mean([run.measures()["queue_mean_s"] for run in runs])
    assert waited_s == pytest.approx(pollaczek_khinchine_s, rel=0.05)
    # The core's own clock of busy time, against the offered load.
    assert runs[0].outcome["busy_s"][0] / runs[0].makespan_s == pytest.approx(utilization, rel=0.03)


def test_littles_law_holds_for_the_requests_that_arrivals_see(single_calls):
    seen = []

    def first_and_count(request, replicas):
        seen.append(sum(replica.requests for replica in replicas))
        return len(seen) % len(replicas)

    cluster = cluster_of(group(2, token_s=0.25, max_running=3))
    run = single_calls.run(Scenario(cluster, Load(sessions_per_s=1.2), router=first_and_count))
    latency_s = np.mean(run.outcome["finish_s"] - run.outcome["arrival_s"])
    assert np.mean(seen) == pytest.approx(1.2 * latency_s, rel=0.03)
    assert run.timeline().sum(axis=0).mean() == pytest.approx(1.2 * latency_s, rel=0.03)


def test_littles_law_holds_in_a_closed_loop(single_calls):
    run = single_calls.run(Scenario(cluster_of(group(2, token_s=0.25)), Load(concurrency=7)))
    measures = run.measures()
    assert measures["requests_per_s"] * measures["session_mean_s"] == pytest.approx(7, rel=0.001)
