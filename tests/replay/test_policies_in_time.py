"""Policies where requests overlap, are preempted, and use several caches in one call."""

import pytest

import agenttrace
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.workload.snapshot import Workload
from support.stores import workload_of

pytestmark = pytest.mark.filterwarnings("ignore::agenttrace.AgenttraceWarning")


@pytest.mark.parametrize("tiers", [{}, {"host_capacity": "150k"}])
def test_every_policy_serves_a_crowded_cluster(tiers, unseen_store, synthetic_models):
    workload = Workload.from_store(unseen_store)
    table = agenttrace.simulate(
        workload.known_at(int(workload.time_us[500])),
        policy="all",
        router="random",
        replicas=2,
        capacity="120k",
        concurrency=12,
        models=synthetic_models,
        **tiers,
    ).table
    runnable = {name for name, policy in POLICIES.items() if "next-agent" not in policy.predictors}
    assert runnable <= set(table["policy"])
    ceiling = table.filter(policy="infinite")["hit_blocks"].item()
    finite = table.filter(table["policy"] != "infinite")["hit_blocks"]
    assert 0 < finite.min() <= finite.max() < ceiling
    assert finite.n_unique() > len(finite) / 2


def test_a_time_to_live_runs_from_the_finish():
    # The gap is far longer than serving two tokens takes.
    workload = workload_of(
        ["ab", "abc"], [0, 0], [0, 100], output_tokens=[1, 1], output_exact=[True] * 2
    )
    table = agenttrace.simulate(
        workload, policy="ttl:seconds=90,ttl:seconds=110", router="random", replicas=1, capacity=50
    ).table
    assert table["hit_blocks"].to_list() == [0, 2]
