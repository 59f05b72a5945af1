"""Replay with each prompt pinned until its request ends."""

import math
import random

import polars as pl
import pytest

import agenttrace
from agenttrace.experiment.cache.inputs import PolicyContext, next_uses
from agenttrace.experiment.cache.rows import Setting
from agenttrace.hardware.cost import Cost
from agenttrace.workload.compiled import compile_workload
from support.block_model import blocks_of
from support.stores import random_trace, workload_of


def timed(prompts, times_s, durations_s, **columns):
    ends_us = [round((at + took) * 1e6) for at, took in zip(times_s, durations_s, strict=True)]
    return workload_of(prompts, times_s=times_s, end_us=ends_us, **columns)


def hit_blocks(workload, policy, capacity):
    compiled = compile_workload(workload, in_flight=True)
    return compiled.hit_blocks(policy, next_uses(PolicyContext(compiled, None)), capacity).tolist()


def next_user(prompts, block, now):
    later = range(now + 1, len(prompts))
    return next((i for i in later if tuple(prompts[i][: len(block)]) == block), math.inf)


def modelled(prompts, times_s, durations_s, policy, capacity):
    """Block by block. `released` has every cached block, with when it was last let go."""
    released, running, hits = {}, [], []
    for now, prompt in enumerate(prompts):
        for end_s, number, blocks in sorted(running):
            if end_s <= times_s[now]:
                running.remove((end_s, number, blocks))
                released.update(dict.fromkeys(blocks, (now, end_s, number)))
        pinned = {block for *_, blocks in running for block in blocks}
        own = blocks_of(prompt)
        hits.append(sum(block in released for block in own))
        while len(pinned | set(own)) > capacity:
            own.pop()
        running.append((times_s[now] + durations_s[now], now, own))
        released = dict.fromkeys(own) | released
        while len(released) > capacity:
            leaves = released.keys() - {block[:-1] for block in released} - pinned - set(own)
            ahead = {b: next_user(prompts, b, now) if policy == "belady" else 0 for b in leaves}
            del released[min(leaves, key=lambda block: (-ahead[block], released[block]))]
    return hits


def random_requests(seed):
    prompts, _, times_s = random_trace(seed)
    draw = random.Random(seed)
    return prompts, times_s, [draw.choice((0, 1, 3, 20)) for _ in prompts]


@pytest.mark.parametrize("policy", ["lru", "belady"])
@pytest.mark.parametrize("seed", range(3))
def test_hits_are_those_of_a_model_that_goes_block_by_block(policy, seed):
    requests = random_requests(seed)
    workload = timed(*requests)
    for capacity in (8, 25, 60):
        assert hit_blocks(workload, policy, capacity) == modelled(*requests, policy, capacity)


def test_a_running_prompt_is_not_evicted_and_ages_from_its_end():
    # "ab" runs from 0 to 5. So "ef" evicts "cd", though that started later, and "gh" evicts "ef".
    workload = timed(["ab", "cd", "ef", "gh", "ab"], [0, 1, 2, 6, 7], [5, 0, 0, 0, 0])
    options = {"policy": "lru", "capacity": 4}
    assert agenttrace.replay(workload, **options).table["hit_tokens"][0] == 2
    assert agenttrace.replay(workload, in_flight=False, **options).table["hit_tokens"][0] == 0


def test_each_victims_next_use_is_still_to_come(tmp_path):
    prompts, *_ = requests = random_requests(1)
    path = tmp_path / "victims.parquet"
    agenttrace.replay(timed(*requests), policy="lru", capacity=40, in_flight=True, evictions=path)
    victims = pl.read_parquet(path)
    assert victims.height > 50
    assert victims["idle_s"].min() >= 0
    for row in victims.iter_rows(named=True):
        for block in blocks_of(prompts[row["last_position"]])[
            row["start_block"] : row["end_block"]
        ]:
            assert (row["next_position"] or math.inf) == next_user(prompts, block, row["position"])


def test_a_host_tier_takes_what_does_not_fit_beside_running_prompts():
    workload = timed(["abc", "def", "def"], [0, 1, 9], [5, 1, 0])
    board = agenttrace.replay(workload, policy="lru", capacity=4, host_capacity=9, in_flight=True)
    assert board.table.select("hit_tokens", "host_hit_tokens").row(0) == (3, 2)


def test_a_size_that_running_prompts_overflow_is_flagged_and_not_ranked():
    # Three prompts take turns, and two of them run at any time.
    workload = timed(["ab", "cd", "ef"] * 10, list(range(30)), [1.5] * 30)
    board = agenttrace.replay(workload, policy="lru,belady", capacity=[3, 6], in_flight=True)
    flags = board.table.filter(policy="lru").select("overflow_share", "overloaded").rows()
    assert flags == [(29 / 30, True), (0, False)]
    assert not board.eviction_matters
    assert "do not fit at 97% of arrivals" in " ".join(repr(board).split())
    assert not agenttrace.replay(workload, in_flight=True).table["overloaded"].any()


def test_lru_memory_is_the_size_at_which_lru_in_flight_hits_as_much():
    workload = timed(*random_requests(2))
    board = agenttrace.replay(workload, policy="lru,belady", capacity=60, in_flight=True)
    (_, own), (target, multiple) = board.table.select("hit_blocks", "lru_memory").rows()
    needed = next(n for n in range(60, 400) if sum(hit_blocks(workload, "lru", n)) >= target)
    assert own == 1
    assert 1 < needed / 60 <= multiple <= needed / 60 * 1.02


def test_a_policy_in_python_learns_a_reply_when_its_request_ends():
    seen = []

    class Watching(agenttrace.EvictionPolicy):
        def on_request(self, request, now_s):
            seen.append(("arrives", request.calls_tool))

        def rank(self, run, now_s):
            seen.append(("idle", run.last_request.calls_tool))
            return 0

    workload = timed(["a", "b"], [0, 5], [1, 1], calls_tool=[True, True])
    agenttrace.replay(workload, policy=Watching, capacity=1, in_flight=True)
    assert seen == [("arrives", None), ("arrives", None), ("idle", True)]


def test_a_deep_block_is_worth_more_prefill_than_a_shallow_one():
    # The first n tokens take n + n * n / 2 seconds: 4 for two of them, and 12 for four.
    compiled = compile_workload(workload_of(["abcd", "abxy"]))
    setting = Setting(compiled, cost=Cost(9, token_s=1, attention_s=1))
    assert setting.prefill_saved(setting.scored_tokens(compiled.hit_blocks("lru", {}, 9))) == 4 / 24


def test_a_concurrency_beyond_the_log_is_kept_up_with_copies():
    """Each session repeats one prompt of two blocks. Eight at once do not fit in ten blocks."""
    workload = workload_of(["ab", "cd"] * 5, [0, 1] * 5, [0, 0.1, 1, 1.1, 2, 2.1, 3, 3.1, 4, 4.1])
    rates = agenttrace.replay(workload, policy="lru", capacity="10,40", concurrency=8).table
    assert rates["hit_rate"].to_list() == [0, 0.8]


def test_ids_that_cover_part_of_each_prompt_are_stretched_over_all_of_it():
    """A prompt of 600 tokens has 300 ids, and is sent twice."""
    workload = workload_of([tuple(range(300))] * 2, [0, 0], input_tokens=[600, 600])
    for study in (agenttrace.replay, agenttrace.simulate):
        row = study(workload, policy="lru", capacity="1M").to_json()[0]
        assert (row["input_tokens"], row["hit_tokens"]) == (1200, 600)
