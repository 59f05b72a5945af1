"""Each admission and prefetch rule, worked by hand. A step takes 1 s."""

import pytest

from agenttrace.experiment.cluster.cluster_file import TierPlan
from agenttrace.experiment.cluster.scenario import Slo
from support.clusters import KV_BYTES, Call, blocks, cluster_of, group, link, run, served


def admitted(admission, calls, cluster=None):
    return served("admitted_s", calls, cluster, admission=admission)


def test_concur_opens_its_window_while_memory_is_free():
    calls = [Call(0, (n,), 20) for n in range(6)]
    assert admitted("concur:first_window=1:tick_s=2", calls) == [0, 2, 2, 4, 4, 6]


def test_concur_counts_agents_and_not_requests():
    calls = [Call(0, "a", session="s"), Call(2, "b"), Call(9, "ab", session="s", calls_tool=False)]
    assert admitted("concur:first_window=1:increase=0", calls) == [0, 11, 10]
    assert admitted("concur:first_window=1:increase=0:silence_s=4", calls)[1] == 5


def test_concur_halves_its_window_when_full_and_missing():
    # Usage is 0.6 with no hits, so by 2 s the window has gone from 4 to 1.
    calls = [Call(0, blocks(0, 120), 10, calls_tool=False), Call(2.5, "a")]
    assert admitted("concur:first_window=4", calls) == [0, 10]
    assert admitted("concur:first_window=4:high_usage=0.7", calls) == [0, 3]


THUNDER = "thunderagent:buffer_tokens=0"


def test_thunderagent_holds_a_new_program_until_the_active_ones_leave_room():
    calls = [Call(0, blocks(0, 150)), Call(2, blocks(200, 60)), Call(3, blocks(300, 40))]
    # The small one fits at the next tick; the other when the first has been silent for 20 s.
    assert admitted(f"{THUNDER}:silence_s=20", calls) == [0, 25, 5]


def test_thunderagent_resumes_by_force_after_a_long_wait():
    # The first program keeps 150 of 200 tokens for an hour. 1,805 s is the first tick 1,800 s on.
    calls = [Call(0, blocks(0, 150)), Call(2, blocks(200, 60))]
    assert admitted(f"{THUNDER}:silence_s=3600", calls) == [0, 1805]
    assert admitted(f"{THUNDER}:silence_s=3600:max_wait_s=1e6", calls) == [0, 3605]


def test_thunderagent_pauses_the_smallest_acting_program():
    calls = [
        Call(0, blocks(0, 50), session="small"),
        Call(0, blocks(100, 70), session="large"),
        Call(0, blocks(200, 60), session="growing"),
        Call(1, blocks(200, 100), 12, session="growing", calls_tool=False),
        Call(6, blocks(0, 51), session="small"),
        Call(6, blocks(100, 71), session="large"),
    ]
    # At 5 s they want 222 of 200 tokens. The growing one ends at 14 s.
    assert admitted(THUNDER, calls) == [0, 0, 0, 2, 15, 7]


def test_thunderagent_resumes_on_the_roomiest_replica():
    calls = [Call(0, blocks(0, 150)), Call(1, "a"), Call(2, blocks(200, 60))]
    assert served("replica", calls, cluster_of(group(2)), admission=THUNDER) == [0, 1, 1]


def test_mori_gives_the_place_of_the_idlest_program():
    calls = [
        Call(0, blocks(0, 80), 15, session="busy"),
        Call(16, blocks(100, 80), session="idle"),
        Call(20, blocks(200, 80)),
        Call(25, blocks(0, 81), session="busy"),
        Call(41, blocks(100, 81), session="idle"),
    ]
    # At 20 s, busy has been idle for 5 s of 20 and idle for 3 s of 4. LRU goes by the 5 and the 3.
    assert served("hit_blocks", calls, admission="mori")[3] == 80
    assert served("hit_blocks", calls)[3] == 40


def test_mori_holds_a_request_until_its_program_is_busier_than_one_on_the_gpu():
    calls = [
        Call(0, blocks(0, 120), session="idle"),
        Call(2, blocks(200, 120), 8, session="busy"),
        Call(9, blocks(0, 121), session="idle"),
    ]
    # It is 9 / 10 idle. The other ends at 10 s, and passes that after 72 s more.
    assert admitted("mori", calls) == [0, 2, 85]


def test_early_rejection_reserves_predicted_output_and_checks_the_first_token():
    def fates(*calls, **scenario):
        return served("fate", calls, admission="early-rejection", **scenario)[-1]

    # Its 50 blocks and the 100 tokens predicted leave about 39 under 190.
    running = Call(0, blocks(0, 50), 9, predicted=100)
    assert fates(running, Call(2, blocks(100, 20), predicted=15)) == "served"
    assert fates(running, Call(2, blocks(100, 20), predicted=25)) == "turned_away"
    assert fates(Call(0, "a"), slo=Slo(ttft_s=0.9)) == "turned_away"


def test_a_tenant_in_debt_waits_or_is_turned_away():
    calls = [Call(0, blocks(100 * n, 30), tenant="a") for n in range(3)] + [
        Call(0, "z", tenant="b")
    ]
    budget = "tenant-budget:tokens_per_s=1:burst_tokens=20"
    # Each costs 30 when sent and 1 when it ends.
    assert admitted(budget, calls) == [0, 11, 42, 0]
    assert admitted(f"{budget}:reject=true", calls) == [0, None, None, 0]


def test_fan_out_caps_a_sessions_requests():
    calls = [Call(0, (n,), 5, "s", context=str(n)) for n in range(3)]
    assert sorted(admitted("fan-out:max_requests=1", calls)) == [0, 5, 10]
    assert admitted("none", calls) == [0, 0, 0]


def tiered(capacity):
    host = TierPlan("host", 1000, gb_per_s=link(10), latency_s=0)
    return cluster_of(group(capacity=capacity, step_tokens=2), tiers=(host,))


def evicted_then_back(**first_turn):
    """Session s ends its turn at 10 s, is evicted at once, and returns at 70 s."""
    return [
        Call(0, blocks(0, 20), session="s", **first_turn),
        Call(10, blocks(100, 50), calls_tool=False),
        # The cluster must not be empty, or nothing ticks.
        Call(36, "z", 12, session="t"),
        Call(37, "z", session="t"),
        Call(60, blocks(0, 21), session="s"),
    ]


@pytest.mark.parametrize(
    ("prefetch", "first_turn", "ttft_s"),
    [
        ("none", {}, 3),
        ("learned", {"returns_s": 60}, 1),
        ("learned", {"returns_s": 900}, 3),
        ("pbkv:tick_s=10", {"calls_tool": True}, 1),
        ("pbkv:tick_s=10", {"calls_tool": False}, 3),
    ],
)
def test_a_prefetch_saves_the_two_seconds_of_loading(prefetch, first_turn, ttft_s):
    calls = [
        Call(-3, "y", session="u"),
        Call(-2, "y", session="u"),
        *evicted_then_back(**first_turn),
    ]
    outcome = run(calls[2:] if prefetch == "none" else calls, tiered(50), prefetch=prefetch)
    assert outcome.ttft_s[-1] == pytest.approx(ttft_s, abs=0.01)
    assert outcome.measures()["prefetched_bytes"] // (20 * KV_BYTES) == (ttft_s == 1)


def test_kvflow_brings_up_the_agent_that_followed_last_time():
    def turn(at_s, agent, first):
        return Call(at_s, blocks(first, 20), 3, "s", context=agent, agent=agent)

    # A stranger flushes the GPU before the planner's second turn, which the coder has followed.
    calls = [turn(0, "plan", 0), turn(1, "code", 100), Call(30, blocks(300, 50))]
    calls += [turn(60, "plan", 0), turn(61, "code", 100)]
    assert served("ttft_s", calls, tiered(50))[-1] == pytest.approx(3)
    assert served("ttft_s", calls, tiered(50), prefetch="kvflow")[-1] == pytest.approx(1)


def test_late_binding_sends_a_cold_request_where_room_comes_first():
    calls = [Call(0, blocks(0, 150), 30), Call(0, blocks(200, 150), 5), Call(1, blocks(400, 100))]
    rows = run(calls, cluster_of(group(2)), admission="late-binding").requests()
    assert rows.select("replica", "admitted_s").row(2) == (1, 5)
    assert admitted("none", calls, cluster_of(group(2)))[2] == 30
