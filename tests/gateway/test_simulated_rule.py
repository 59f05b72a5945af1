"""The gateway's rule in the simulator, worked by hand. A step takes 1 s; a replica holds 200."""

import math

from agenttrace.experiment.cluster.scenario import Scenario
from support.clusters import Call, blocks, cluster_of, group, served, simulator_of
from support.gateways import told_returns

RULE = "gateway:memory_share=1:small_tokens=0"
FIXED = f"{RULE}:use_models=false"
FIRST, COLD = Call(0, blocks(0, 150), session="s"), Call(2, blocks(200, 100))


def admitted(admission, calls):
    simulator = told_returns(simulator_of(calls))
    run = simulator.run(Scenario(cluster_of(), admission=admission))
    return run.outcome["admitted_s"].tolist()


def test_a_cold_request_waits_for_the_pin_or_the_limit():
    assert admitted(f"{FIXED}:pin_s=30", [FIRST, COLD]) == [0, 31]
    assert admitted(f"{FIXED}:pin_s=30:max_hold_s=10", [FIRST, COLD]) == [0, 12]
    assert admitted("gateway:small_tokens=100:use_models=false", [FIRST, COLD]) == [0, 2]


def test_a_context_that_returns_passes_the_line_and_finds_its_blocks():
    calls = [FIRST, COLD, Call(9, blocks(0, 160), session="s")]
    assert admitted(f"{FIXED}:pin_s=30", calls) == [0, 41, 10]
    assert served("hit_blocks", calls, admission=f"{FIXED}:pin_s=30")[2] == 150
    assert served("hit_blocks", calls)[2] == 100


def test_a_cold_request_takes_the_replica_with_room():
    calls = [FIRST, COLD, Call(4, blocks(400, 60))]
    assert served("replica", calls, cluster_of(group(2)), admission=FIXED) == [0, 1, 1]


def test_an_expired_pin_behind_a_live_one_frees_nothing():
    # LRU would evict the older, pinned context before the one that will never return.
    calls = [Call(0, blocks(0, 90), returns_s=9), Call(1, blocks(100, 90)), Call(3, COLD.prompt)]
    assert admitted(RULE, calls) == [0, 1, 11]


def test_the_pin_follows_the_predicted_return():
    # A return between 5 and 10 s is a rate of 1 / 7.5, and 150 tokens halve what is asked.
    def wait_s(min_rate, returns_s):
        calls = [Call(0, FIRST.prompt, returns_s=returns_s), COLD]
        return admitted(f"{RULE}:long_tokens=150:min_rate={min_rate}", calls)[1] - 2

    assert [wait_s(0.26, 9), wait_s(0.27, 9), wait_s(0.26, math.inf)] == [9, 0, 0]
