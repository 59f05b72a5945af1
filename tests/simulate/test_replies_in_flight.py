"""Eviction while a request has left a cache, preempted or handed over, and has not finished."""

import numpy as np
import pytest

from agenttrace.core import run_routine
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.experiment.cluster.cluster_file import TierPlan
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.training.bundles import open_models
from agenttrace.workload.source import load_workload
from support.clusters import Call, blocks, cluster_of, group, simulator_of

# Any other input with a row for each request counts as depending on that request's reply.
KNOWN_ON_ARRIVAL = {
    *("thread", "session", "agent", "full_blocks", "hint_priority", "hint_ttl_us"),
    *("previous", "response_blocks", "added_kind", "past_waiting_s", "past_model_s"),
}
CLASSED_BY_TURN = {"unison"}
ONLINE = [name for name, policy in POLICIES.items() if not policy.oracle]


def pool(count, capacity, **settings):
    return group(count, step_s=0.05, token_s=2e-5, capacity=capacity, **settings)


HOST = (TierPlan("host", 200_000),)
SPLIT = (pool(1, 150_000, role="prefill"), pool(2, 150_000, role="decode"))
SETTINGS = {
    "preempting": (cluster_of(pool(1, 150_000)), {"queue": "mlfq"}),
    "preempting into a tier": (cluster_of(pool(1, 150_000), tiers=HOST), {"queue": "mlfq"}),
    "split": (cluster_of(*SPLIT), {}),
    "split and prefetching": (cluster_of(*SPLIT, tiers=HOST), {"prefetch": "pbkv"}),
}


@pytest.fixture(scope="module")
def simulator(unseen_store, synthetic_models):
    return Simulator(load_workload(unseen_store), models=open_models(synthetic_models))


def with_other_replies(arguments, names, is_open, draw):
    """Each open request gets the values of some other request, and a longer output."""
    rows = np.where(is_open, draw.integers(len(is_open), size=len(is_open)), range(len(is_open)))
    changed = {name: arguments[name][rows] for name in (*names, "job_calls_tool", "job_tool")}
    longer = np.int32(arguments["job_output_tokens"] + 3 * is_open)
    return {**arguments, **changed, "job_output_tokens": longer}


def history(outcome, moment_s):
    times = ("arrival_s", "admitted_s", "first_token_s", "transferred_s", "finish_s")
    known = [np.where(outcome[name] <= moment_s, outcome[name], -1) for name in times]
    is_admitted = outcome["admitted_s"] <= moment_s
    return np.array([*known, outcome["hit_blocks"] * is_admitted, outcome["replica"] * is_admitted])


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("policy", ONLINE)
def test_no_policy_sees_a_reply_before_it_exists(simulator, policy, setting):
    cluster, parts = SETTINGS[setting]
    scenario = Scenario(cluster, Load(concurrency=16), policy=policy, **parts)
    arguments = simulator.arguments(scenario)
    common = simulator.arguments(Scenario(cluster, Load(concurrency=16), **parts))
    count = len(arguments["job_output_tokens"])
    names = {
        name
        for name in arguments.keys() - common.keys() - KNOWN_ON_ARRIVAL
        if np.shape(arguments[name])[:1] == (count,)
    } - ({"class"} if policy in CLASSED_BY_TURN else set())

    first, draw = run_routine("simulate", arguments), np.random.default_rng(0)
    left_early = (first["decoder"] >= 0) if cluster.is_split else (first["preemptions"] > 0)
    assert left_early.sum() > 20
    # Just before such a request ends, its reply has had the longest to do harm.
    for moment_s in draw.choice(first["finish_s"][left_early], 20 if names else 2) - 1e-3:
        changed = with_other_replies(arguments, sorted(names), first["finish_s"] > moment_s, draw)
        second = run_routine("simulate", changed)
        assert np.array_equal(history(first, moment_s), history(second, moment_s)), moment_s


A, B, C = blocks(0, 8), blocks(10, 8), blocks(20, 8)


def hit_of_a(calls, ttls_s):
    """Under Continuum, on a prefiller of 20 blocks: C takes four blocks of either A or B."""
    simulator = simulator_of([*calls, Call(calls[-1].at_s + 3, A)])
    cluster = cluster_of(group(role="prefill", capacity=20), group(role="decode"))
    arguments = simulator.arguments(Scenario(cluster))
    own = np.arange(4, dtype=np.int32)
    told = {"thread": own, "session": own, "ttl_us": np.int64([*ttls_s, 0, 0]) * 10**6}
    return run_routine("simulate", {**arguments, **told, "policy": "continuum"})["hit_blocks"][-1]


@pytest.mark.parametrize(("output", "hit"), [(50, 8), (3, 4)])
def test_a_prompt_goes_last_until_its_request_finishes(output, hit):
    assert hit_of_a([Call(0, A, output), Call(5, B), Call(10, C)], ttls_s=(0, 100)) == hit


def test_among_unfinished_requests_the_oldest_goes_first():
    assert hit_of_a([Call(0, A, 50), Call(5, B, 50), Call(10, C)], ttls_s=(100, 0)) == 4


@pytest.mark.parametrize(("at_s", "hit"), [(14, 8), (16, 4)])
def test_a_prefiller_counts_idle_time_from_the_finish_on_the_decoder(at_s, hit):
    """A is handed over at 1 s and finishes at 10 s, so it lives until 15 s."""
    assert hit_of_a([Call(0, A, 10), Call(11, B), Call(at_s, C)], ttls_s=(5, 0)) == hit
