"""What every policy in the registry must do."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import agenttrace
import agenttrace_predictors
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policies import POLICIES, find_policies, policy_arguments
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.snapshot import Workload
from support.replaying import hits

ONLINE = [name for name, policy in POLICIES.items() if not policy.oracle]
CAPACITY_BLOCKS = 1500


@pytest.fixture(scope="module")
def workload(unseen_store):
    return Workload.from_store(unseen_store).retime(8)


@pytest.fixture(scope="module")
def models(synthetic_models):
    return agenttrace_predictors.load(synthetic_models)


@pytest.mark.parametrize("name", ONLINE)
def test_online_policies_meet_the_contract(name, workload, models):
    if missing := [needed for needed in POLICIES[name].predictors if needed not in models]:
        pytest.skip(f"{missing[0]} could not be fitted here")
    check = agenttrace.check_policy(name, workload, capacity=CAPACITY_BLOCKS * 64, models=models)
    assert check.passed, check
    own = np.array(hits(workload, name, CAPACITY_BLOCKS, models))
    assert own.any()
    assert (own <= hits(workload, "infinite", CAPACITY_BLOCKS)).all()


def depends_on_grouping(policy, workload, models=None):
    compiled = compile_workload(workload)
    arguments = policy_arguments(find_policies(policy)[0], PolicyContext(compiled, models))

    def hit_blocks(**cuts):
        return compiled.run({**arguments, **cuts}, CAPACITY_BLOCKS)["hit_blocks"]

    whole = hit_blocks()
    return any((hit_blocks(cut_every_blocks=every) != whole).any() for every in (37, 1))


@pytest.mark.parametrize("name", POLICIES)
def test_results_do_not_depend_on_how_blocks_are_grouped_into_runs(name, workload, models):
    if missing := [needed for needed in POLICIES[name].predictors if needed not in models]:
        pytest.skip(f"{missing[0]} could not be fitted here")
    assert not depends_on_grouping(name, workload, models)


def test_a_policy_that_ranks_by_run_length_is_caught(workload):
    class Shortest(agenttrace.EvictionPolicy):
        def rank(self, run, now_s):
            return run.end_tokens - run.start_tokens

    assert depends_on_grouping(Shortest, workload)


def failed_checks(policy, workload):
    check = agenttrace.check_policy(policy, workload, capacity=CAPACITY_BLOCKS * 64)
    return check.table.filter(~pl.col("passed"))["check"].to_list()


def test_oracles_fail_only_what_they_are_meant_to(workload):
    assert failed_checks("belady", workload) == []
    assert failed_checks("belady-bypass", workload) == ["not above belady"]
    assert failed_checks("infinite", workload) == ["evicts", "within capacity", "not above belady"]


def test_a_policy_that_knows_who_returns_is_caught(workload, monkeypatch):
    # Belady itself passes: its hits up to a moment do not depend on what follows.
    def peek(context):
        returns = ~pl.Series(context.compiled.workload.thread).is_last_distinct()
        return {"predicted_gap_s": np.where(returns, 0, np.inf).astype(np.float32)}

    monkeypatch.setitem(
        POLICIES,
        "laru",
        replace(
            POLICIES["laru"],
            inputs=peek,
            parameters=POLICIES["laru"].parameters[:-1],
            predictors=(),
        ),
    )
    assert failed_checks("laru", workload) == ["no future"]


def test_a_policy_that_is_not_repeatable_is_caught(workload):
    draws = np.random.default_rng(0)

    class Dice(agenttrace.EvictionPolicy):
        def rank(self, run, now_s):
            return draws.random()

    assert "deterministic" in failed_checks(Dice, workload)
