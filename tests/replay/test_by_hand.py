import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace.workload.snapshot import Workload
from support.replaying import hits
from support.stores import hashed_request, store_of, workload_of


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # Two blocks of room. At c, LRU drops b (a was just hit), FIFO drops a (older), Belady
        # drops b (needed after a), and bypass declines c (never needed again).
        ("lru", [0, 0, 1, 0, 1, 0]),
        ("fifo", [0, 0, 1, 0, 0, 0]),
        ("belady", [0, 0, 1, 0, 1, 0]),
        ("belady-bypass", [0, 0, 1, 0, 1, 1]),
        ("infinite", [0, 0, 1, 0, 1, 1]),
    ],
)
def test_six_requests(name, expected):
    assert hits(workload_of("abacab"), name, 2) == expected


def test_eviction_takes_exactly_enough_from_the_deep_end():
    assert hits(workload_of(["abcd", "xy", "abcd"]), "lru", 5) == [0, 0, 3]


def test_a_prompt_longer_than_the_cache_keeps_its_first_blocks():
    assert hits(workload_of(["abcdef", "abcdef"]), "lru", 4) == [0, 4]


def test_learned_keeps_the_context_that_is_predicted_to_return():
    # LRU would drop "ab" for "ef"; its curve says that it is worth more than "cd".
    workload = workload_of(["ab", "cd", "ef", "ab"], sessions=[0, 1, 2, 0])
    inputs = {
        "thread": np.array([0, 1, 2, 0], np.int32),
        "age_edges_us": np.array([60_000_000]),
        "retention": np.array([0.9, 0.1, 0.1, 0.1], np.float32),
    }
    assert hits(workload, "learned", 4, inputs=inputs) == [0, 0, 0, 2]
    assert hits(workload, "lru", 4) == [0, 0, 0, 0]


def test_retiming_gives_each_session_the_slot_that_frees_first():
    # Sessions last 10, 2 and 5 s. On two slots the third starts when the second ends, at 2 s.
    workload = workload_of("abcbca", [0, 1, 2, 1, 2, 0], [100, 101, 102, 103, 107, 110])
    retimed = workload.retime(2).requests
    assert retimed["session_index"].to_list() == [0, 1, 2, 1, 2, 0]
    assert (retimed["time_us"] / 1e6).to_list() == [0, 0, 2, 2, 7, 10]


def test_a_partial_last_block_counts_only_its_tokens(tmp_path):
    requests = [hashed_request(n, "ab", block_size=16, input_tokens=20) for n in range(2)]
    board = agenttrace.replay(
        store_of(requests), policy="lru", capacity=47, per_request=tmp_path / "hits.parquet"
    )
    (row,) = board.to_json()
    assert (row["hit_blocks"], row["hit_tokens"], row["gap_closed"]) == (2, 20, None)
    assert pl.read_parquet(tmp_path / "hits.parquet").rows() == [
        ("lru", 47, 0, "r0", 0),
        ("lru", 47, 1, "r1", 20),
    ]
    assert "Eviction does not matter" in repr(board)


def test_gap_closed_is_scaled_between_lru_and_belady():
    # On the cycle abc abc with two blocks, LRU hits 0, Belady 2 and FIFO 0.
    board = agenttrace.replay(workload_of("abcabc"), policy="fifo,infinite", capacity=2)
    assert board.table["gap_closed"].to_list() == [0, 1.5]


def test_default_capacities_follow_the_median_live_set():
    # Eight prompts of two blocks, each used twice: the live set climbs by 2 to 16 and falls to 0,
    # so its median is 8.
    prompts = [(n, n) for n in range(8)] * 2
    board = agenttrace.replay(workload_of(prompts), policy="lru")
    assert board.table["capacity_tokens"].to_list() == [2, 4, 8]


def test_learned_without_models_is_explained():
    workload = workload_of("abab")
    assert "return-time" in agenttrace.replay(workload).unsupported["learned"]
    with pytest.raises(agenttrace.InputError, match="cannot run learned"):
        agenttrace.replay(workload, policy="learned")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"block_size": 2}, "mixed block sizes"),
        ({"prefix_source": "none", "prefix_runs": None}, "1 of 2 requests have no prefix"),
    ],
)
def test_what_cannot_be_replayed_is_refused(second, message):
    store = store_of([hashed_request(0, "a"), hashed_request(1, "a", **second)])
    with pytest.raises(agenttrace.InputError, match=message):
        agenttrace.replay(Workload.from_store(store))
