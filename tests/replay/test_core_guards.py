"""Whatever Python sends, the core raises or answers; it never crashes."""

import contextlib

import numpy as np
import pytest

from agenttrace.core import run_routine
from agenttrace.experiment.cache.inputs import PolicyContext, next_uses
from agenttrace.experiment.cache.policies import POLICIES, find_policy, policy_arguments
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import load
from support.stores import random_trace, workload_of


@pytest.fixture(scope="module")
def arguments():
    compiled = compile_workload(workload_of(*random_trace(0)))
    future = next_uses(PolicyContext(compiled, None))
    return {**compiled.arguments, **future, "policy": "belady", "capacity_blocks": 20}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"policy": "magic"}, "no policy called magic"),
        ({"capacity_blocks": -1}, "capacity_blocks is -1"),
        ({"blocks": np.zeros(120)}, "wrong element type"),
        ({"time_us": np.arange(3)}, "3 elements, not 120"),
        ({"time_us": np.arange(120)[::-1].copy()}, "not in order"),
        ({"chain": np.full(120, 10**6, np.int32)}, "value outside"),
    ],
)
def test_malformed_arguments_raise(arguments, change, message):
    with pytest.raises(ValueError, match=message):
        run_routine("replay", arguments | change)


@pytest.fixture(scope="module")
def context(unseen_store, synthetic_models):
    workload = Workload.from_store(unseen_store).retime(8)
    first_requests = workload.known_at(int(workload.time_us[150]))
    return PolicyContext(compile_workload(first_requests), load(synthetic_models))


@pytest.mark.parametrize("policy", POLICIES)
def test_corrupted_arguments_never_give_an_impossible_hit(policy, context):
    if missing := [name for name in POLICIES[policy].predictors if name not in context.models]:
        pytest.skip(f"{missing[0]} could not be fitted here")
    arguments = {**context.compiled.arguments, **policy_arguments(find_policy(policy), context)}
    arguments |= {"capacity_blocks": 900, "host_blocks": 300, "log_evictions": 1}
    names = [name for name, value in arguments.items() if not isinstance(value, str)]
    # A prompt of two billion blocks is valid, and takes minutes where each block is a step.
    wholes, reals = [-1, 0, 1, 7, 70_000], [-1, 0, 1e30, np.nan, np.inf, -np.inf]
    draw, answered = np.random.default_rng(0), 0
    for _ in range(300):
        name = draw.choice(names)
        value = np.array(arguments[name])
        largest = [] if name == "blocks" else [2**31 - 1]
        bad = draw.choice(reals if value.dtype.kind == "f" else wholes + largest)
        value.flat[draw.integers(value.size)] = bad
        corrupted = arguments | {name: value if value.ndim else value.item()}
        with contextlib.suppress(ValueError):
            assert (run_routine("replay", corrupted)["hit_blocks"] <= corrupted["blocks"]).all()
            answered += 1
    assert 0 < answered < 300
