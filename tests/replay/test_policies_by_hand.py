"""For each policy, a few requests on which it and LRU part ways. A letter is a block."""

import numpy as np
import pytest

from agenttrace.experiment.cache.predicted_inputs import discounted_visits
from support.replaying import Table, hits
from support.stores import workload_of


def last_hits(workload, name, capacity, models=None):
    """The last request's hit under the policy, and under LRU."""
    return hits(workload, name, capacity, models)[-1], hits(workload, "lru", capacity)[-1]


@pytest.mark.parametrize(
    ("name", "prompts", "capacity", "expected"),
    [
        # At c, a has a hit and b has none.
        ("lfu", "aabca", 2, (1, 0)),
        # Two hits protect a; one does not.
        ("slru", "aaabca", 2, (1, 0)),
        ("slru", "aabca", 2, (0, 0)),
        ("slru:hits=1", "aabca", 2, (1, 0)),
        # a is in the second list, and the first list is over its target of 0.
        ("arc", "aabca", 2, (1, 0)),
        # d evicts b. b's return from the ghosts raises the target to 1 and evicts c; c's raises it
        # to 2, so now the second list gives up a.
        ("arc", "aabcdba", 3, (1, 0)),
        ("arc", "aabcdbca", 3, (0, 0)),
        # At d the head of the small queue is a, with two hits: it moves on, and b goes.
        ("s3-fifo", "aaabcda", 3, (1, 0)),
        # a comes back as a ghost and joins the main queue, which the next three pass by.
        ("s3-fifo:small_share=0.34", "abcdaefga", 3, (1, 0)),
        # Each prompt can spare its last block, so c and f go, where LRU takes c and b.
        ("tlru:threshold_tokens=2:next_prompt_tokens=1", ["abc", "def", "gh", "abc"], 6, (2, 1)),
    ],
)
def test_policies_that_see_only_blocks(name, prompts, capacity, expected):
    assert last_hits(workload_of(prompts), name, capacity) == expected


def test_ttl_counts_from_the_last_use():
    workload = workload_of("aaaa", times_s=[0, 9, 18, 28])
    assert hits(workload, "ttl:seconds=10", 5) == [0, 1, 1, 0]


def test_lhd_keeps_the_block_whose_hit_is_nearer():
    # Every hit so far came in the step from 3 to 4 s. At c, a is 2 s old and has 2 s left to stay
    # for its hit; b is 1 s old and has 3.
    workload = workload_of("aaaabca", times_s=[0, 3, 6, 9, 10, 11, 12])
    assert last_hits(workload, "lhd:refit_requests=1", 2) == (1, 0)


def test_rlt_draws_evenly_among_unmarked_leaves():
    # d clears the marks and takes one of three places. It is then marked, so e spares it.
    drawn, spared = workload_of("abcda"), workload_of("abcded")
    survived = [hits(drawn, f"rlt:seed={seed}", 3)[-1] for seed in range(150)]
    assert np.mean(survived) == pytest.approx(2 / 3, abs=0.1)
    assert all(hits(spared, f"rlt:seed={seed}", 3)[-1] for seed in range(30))


TOOL_LATENCY = {
    "tool-latency": Table(
        "tool",
        {
            "": {"cdf": [0, 0, 1], "samples": 900},
            "fast": {"cdf": [0.1, 0.9, 1], "samples": 200, "remaining_by_bin_s": [3, 2, 50]},
            "rare": {"cdf": [0.1, 0.9, 1], "samples": 100},
            "slow": {"cdf": [0, 0.1, 1], "samples": 200, "remaining_by_bin_s": [60, 59, 40]},
        },
        cdf_edges_s=[1, 5, 100],
    )
}


@pytest.mark.parametrize(
    ("tools", "third_s", "expected"),
    [
        # A miss costs 10 s. For `fast`, 5 s gains 0.9 x 10 - 5; for `slow` no time gains anything.
        (["fast", "slow"], 4, 1),
        (["fast", "slow"], 5, 0),
        # With too few samples, the curve of all tools decides.
        (["rare", None], 4, 0),
        # Both are kept, so the session that came later gives way.
        (["fast", "fast"], 4, 1),
    ],
)
def test_continuum(tools, third_s, expected):
    workload = workload_of("abca", [0, 1, 2, 0], [0, 1, third_s, 6], tools)
    name = "continuum:prefill_tokens_per_s=1:queue_delay_s=9"
    assert last_hits(workload, name, 2, TOOL_LATENCY) == (expected, 0)


def test_continuum_counts_from_the_end_of_the_request():
    ends_us = [3_000_000, 1_000_000, 7_000_000, 8_000_000]
    workload = workload_of("abca", [0, 1, 2, 0], [0, 1, 7, 8], ["fast"], end_us=ends_us)
    assert last_hits(workload, "continuum:queue_delay_s=10", 2, TOOL_LATENCY) == (1, 0)


@pytest.mark.parametrize(
    ("tools", "third_s", "expected"),
    [
        # At first `slow` has 59 s left to `fast`'s 2; once both are past 5 s, 40 to 50.
        (["fast", "slow"], 3, 1),
        (["fast", "slow"], 9, 0),
        # A context that waits for a person goes before any.
        (["slow", None], 3, 1),
    ],
)
def test_cachewise(tools, third_s, expected):
    workload = workload_of("abca", [0, 1, 2, 0], [0, 1, third_s, 10], tools)
    assert last_hits(workload, "cachewise", 2, TOOL_LATENCY) == (expected, 0)


def taking_turns():
    """A planner with prompt a and a coder with prompt b alternate, and another session cuts in."""
    agents = ["planner", "coder"] * 3 + ["planner"] * 2
    contexts = [*agents[:6], "other", "planner"]
    return workload_of("abababca", [0] * 6 + [1, 0], agent=agents, context_id=contexts)


def test_kvflow_keeps_the_agent_that_runs_next():
    # After the coder, the planner is one step away and the coder two.
    assert last_hits(taking_turns(), "kvflow", 2) == (1, 0)


def test_kvflow_keeps_a_live_contexts_newest_blocks():
    # The planner's d has never been hit, but the planner runs next, so the coder's b goes.
    agents = ["planner", "coder"] * 3 + ["planner"] * 2
    contexts = [*agents[:6], "other", "planner"]
    prompts = ["a", "b", "a", "b", "ad", "b", "c", "ad"]
    workload = workload_of(prompts, [0] * 6 + [1, 0], agent=agents, context_id=contexts)
    assert last_hits(workload, "kvflow", 3) == (2, 1)


def test_pbkv_keeps_the_agent_forecast_next_until_its_workflow_retires():
    to_planner, to_coder = [1, 0, 0], [0, 1, 0]
    rows = {
        "planner": {"current": 0, "probabilities": [to_coder, to_planner, to_coder]},
        "coder": {"current": 1, "probabilities": [to_planner, to_coder, to_planner]},
    }
    models = {"next-agent": Table("agent", rows, steps="agents")}
    # After the coder, the planner scores 1 + 0.49 and the coder 0.7.
    assert last_hits(taking_turns(), "pbkv", 2, models) == (1, 0)
    assert last_hits(taking_turns(), "pbkv:retire_s=1", 2, models) == (0, 0)


def test_pbkv_discounts_by_step_and_by_the_chance_of_having_ended():
    forecast = np.array([[[0.5, 0, 0.5], [0, 0.8, 0.2], [1, 0, 0]]])
    expected = [0.5 + 0.7**2 * 0.5 * 0.8, 0.7 * 0.5 * 0.8]
    assert discounted_visits(forecast, 0.7)[0] == pytest.approx(expected)


def test_saga_weighs_size_against_idle_time():
    # a scores 0.3 x 10/10 + 0.2 x 1/3, and bcd 0.3 x 9/10 + 0.2 x 3/3.
    workload = workload_of(["a", "bcd", "e", "a"], [0, 1, 2, 0], [0, 1, 10, 11])
    assert last_hits(workload, "saga:reuse_weight=0", 4) == (1, 0)
    assert last_hits(workload, "saga:reuse_weight=0:size_weight=0.04", 4) == (0, 0)


def test_saga_protects_a_context_within_its_time_to_live():
    # Gaps after `slow` have been 100 s, so a lives 50 s. Nothing is known of b's tool.
    workload = workload_of("aabca", [0, 0, 1, 2, 0], [0, 100, 139, 140, 141], ["slow", "slow"])
    assert last_hits(workload, "saga:reuse_weight=0", 2) == (1, 0)
    assert last_hits(workload, "saga:reuse_weight=0:max_ttl_s=40", 2) == (0, 0)


def test_mori_evicts_the_context_that_mostly_waits():
    # At 10 s, a has waited 1 s of 10 and b 8 of 9.
    ends_us = [9_000_000, 2_000_000, 11_000_000, 12_000_000]
    workload = workload_of("abca", [0, 1, 2, 0], [0, 1, 10, 11], end_us=ends_us)
    assert last_hits(workload, "mori", 2) == (1, 0)
    # a was last used 10 s ago and b 9.
    assert last_hits(workload, "mori:retire_s=10", 2) == (0, 0)


def test_mori_remembers_earlier_cycles():
    # In this cycle a has waited 1 s of 2 and b none; over two cycles, 1 of 10 against 7 of 9.
    times_s = [0, 1, 8, 9, 10, 11]
    ends_us = [seconds * 1_000_000 for seconds in (8, 2, 9, 10, 11, 12)]
    workload = workload_of("ababca", [0, 1, 0, 1, 2, 0], times_s, end_us=ends_us)
    assert last_hits(workload, "mori:cycles=2", 2) == (1, 0)
    assert last_hits(workload, "mori:cycles=1", 2) == (0, 0)


def test_unison_evicts_the_context_with_long_gaps():
    # a scores 1.3 / 0.35 + 0.65 x 2,120 = 1,380, and b 100 / 0.5 + 0.5 x 3,360 = 1,880.
    workload = workload_of("bbaabca", [1, 1, 0, 0, 1, 2, 0], [0, 100, 198, 199, 200, 201, 202])
    assert last_hits(workload, "unison:max_turn=0", 2) == (1, 0)
    assert last_hits(workload, "unison:max_turn=0:retire_s=2", 2) == (0, 0)


def test_bailian_evicts_the_first_turn_that_seldom_returns():
    # Gaps average 1 s. a has 0.64 x exp(-1) = 0.24, and b 0.52 x exp(-0.9) = 0.21.
    workload = workload_of("aaaabca", [0, 0, 0, 0, 1, 2, 0], [0, 1, 2, 3, 3.1, 4, 5])
    assert last_hits(workload, "bailian:turns=2", 2) == (1, 0)
    assert last_hits(workload, "bailian:turns=1", 2) == (0, 0)


def test_bailian_looks_equally_far_ahead_for_every_class():
    # a's tool calls came back after 1 s and b's replies after 100 s. With the mean of all as one
    # more sample, their mean gaps are 14.2 and 80.2 s, and equal shares return. At c, a is 21 s old
    # and b 1 s. Within 1 s a has 0.228 x 0.068 and b 0.988 x 0.012; within 20 s, 0.228 x 0.755 and
    # 0.988 x 0.221.
    times_s = [0, 100, 178, 179, 180, 200, 201, 202]
    calls_tool = [False, False, True, True, True, False, False, True]
    workload = workload_of("bbaaabca", [1, 1, 0, 0, 0, 1, 2, 0], times_s, calls_tool=calls_tool)
    assert last_hits(workload, "bailian:turns=1:life_s=1:window_s=1e7", 2) == (1, 0)
    assert last_hits(workload, "bailian:turns=1:life_s=20:window_s=1e7", 2) == (0, 0)


def test_sutradhara_evicts_tool_output_before_a_system_prompt():
    triggers = ["user", "user", "tool", "user", "user"]
    workload = workload_of(["c", "a", "ab", "d", "c"], [1, 0, 0, 2, 1], trigger=triggers)
    assert last_hits(workload, "sutradhara", 3) == (1, 0)
    # The system prompt c has been unused for 3 s.
    assert last_hits(workload, "sutradhara:retire_s=3", 3) == (0, 0)


def test_laru_evicts_the_latest_median_return():
    # a's median is 10 + 90 x 0.1/0.6 = 25 s. b's is 100 s, or 5 s where it is quick.
    rows = {"a": [0.6, 0], "slow": [1, 0.5], "quick": [0, 0]}
    table = Table("agent", {k: {"survival": v} for k, v in rows.items()}, age_edges_s=[10, 100])
    for second, expected in (("slow", 1), ("quick", 0)):
        workload = workload_of("abca", agent=["a", second, "a", "a"])
        assert last_hits(workload, "laru", 2, {"return-time": table}) == (expected, 0)
