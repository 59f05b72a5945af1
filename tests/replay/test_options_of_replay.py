import signal
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace.experiment.cache.inputs import recent_answers
from agenttrace.experiment.cache.noise import with_noise
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.experiment.cache.variations import in_another_order, with_shared_prefix
from agenttrace.workload.compiled import Compiled
from support import block_model
from support.replaying import hits
from support.stores import random_trace, workload_of

pytestmark = pytest.mark.filterwarnings("ignore:concurrency")


def column(board, name):
    return board.table[name].to_list()


@pytest.mark.parametrize("option", ["per_request", "evictions"])
def test_parquet_is_not_written_under_the_name_of_a_text_file(option, tmp_path):
    with pytest.raises(agenttrace.InputError, match=r"hits\.csv: this table is written as Parquet"):
        agenttrace.replay(workload_of("abab"), capacity=1, **{option: tmp_path / "hits.csv"})
    assert not list(tmp_path.iterdir())


def test_all_runs_what_it_can_and_says_why_not_the_rest():
    board = agenttrace.replay(workload_of("abcabc"), policy="all", capacity=2)
    assert sorted([*column(board, "policy"), *board.unsupported]) == sorted(POLICIES)
    assert board.unsupported["cachewise"] == "the log names no tool calls"
    assert "Not run: continuum, cachewise, because the log names no tool calls." in repr(board)
    assert "learned-hints, because each needs the return-time predictor" in repr(board)
    with pytest.raises(agenttrace.InputError, match="cannot run mori"):
        agenttrace.replay(workload_of("abcabc"), policy="all,mori", capacity=2)


def test_one_policy_runs_with_several_settings():
    board = agenttrace.replay(workload_of("aba"), policy="ttl:seconds=2,ttl:seconds=3", capacity=2)
    assert board.table.select("policy", "hit_tokens").rows() == [
        ("ttl:seconds=2", 0),
        ("ttl:seconds=3", 1),
    ]


def test_a_capacity_in_bytes_holds_the_models_kv():
    # Llama 3 70B: 2 x 80 layers x 8 heads x 128 x 2 bytes = 327,680 bytes a token.
    board = agenttrace.replay(
        workload_of("ab"), policy="lru", capacity="80GiB,1GB,5k", model="llama-3-70b"
    )
    assert column(board, "capacity_tokens") == [262_144, 3051, 5000]


def test_blocks_that_a_what_if_made_larger_take_more_room():
    doubled = replace(workload_of("abcabc"), kv_scale=2.0, notes=("Blocks are doubled.",))
    board = agenttrace.replay(doubled, policy="lru", capacity=[5, 6])
    assert column(board, "hit_tokens") == [0, 3]
    assert board.lru_curve.row(-1)[:2] == (6, 3)
    assert "Blocks are doubled." in repr(board)


def test_hits_are_split_by_tier():
    # With one block on the device and one on the host, LRU hits the second a on the device and
    # the third on the host, and has lost b by the end. Belady drops a for c instead.
    board = agenttrace.replay(
        workload_of("aabacb"), policy="lru,belady", capacity=1, host_capacity=1
    )
    assert board.table.select("hit_tokens", "host_hit_tokens").rows() == [(2, 1), (3, 2)]


@pytest.mark.parametrize("seed", range(3))
def test_lru_over_a_host_is_one_larger_lru(seed):
    workload = workload_of(*random_trace(seed))
    tiered = agenttrace.replay(workload, policy="lru", capacity=[3, 20], host_capacity=10)
    single = agenttrace.replay(workload, policy="lru", capacity=[13, 30])
    assert column(tiered, "hit_tokens") == column(single, "hit_tokens")


@pytest.mark.parametrize("warm_up", [0.5, "50%", "20s", "0.3min"])
def test_a_warm_up_fills_the_cache_and_is_not_scored(warm_up, tmp_path):
    workload = workload_of(["ab", "ab", "abc", "abc"], times_s=[5, 6, 25, 26])
    path = tmp_path / "hits.parquet"
    board = agenttrace.replay(workload, policy="lru", capacity=9, warm_up=warm_up, per_request=path)
    assert board.table.select("input_tokens", "hit_tokens", "hit_blocks").row(0) == (6, 5, 5)
    assert pl.read_parquet(path)["position"].to_list() == [2, 3]
    assert board.lru_curve["hit_tokens"].max() == 5


@pytest.mark.parametrize("seed", range(5))
def test_a_shared_prefix_replaces_the_first_blocks_for_each_model(seed):
    prompts, sessions, times_s = random_trace(seed)
    models = [f"m{session % 2}" for session in sessions]
    shared = with_shared_prefix(workload_of(prompts, sessions, times_s, model=models), 3)
    # Prompts that differed in their first three blocks still differ after them.
    expected = [
        [model if depth < 3 else prompt[: depth + 1] for depth in range(len(prompt))]
        for model, prompt in zip(models, prompts, strict=True)
    ]
    assert hits(shared, "lru", 25) == block_model.Lru(expected, 25).run()


@pytest.mark.parametrize("seed", range(5))
def test_the_lru_curve_is_lru_at_every_capacity(seed):
    prompts, sessions, times_s = random_trace(seed, 60)
    tokens = [max(0, 4 * len(prompt) - number % 4) for number, prompt in enumerate(prompts)]
    workload = workload_of(prompts, sessions, times_s, block_size=[4] * 60, input_tokens=tokens)
    sizes = list(range(4, 600, 4))
    board = agenttrace.replay(workload, policy="lru", capacity=sizes)
    curve = board.lru_curve
    drawn = np.interp(sizes, curve["capacity_tokens"], curve["hit_tokens"])
    assert drawn.tolist() == column(board, "hit_tokens")


def test_the_memory_multiple_is_what_lru_needs_to_match():
    # On a cycle of three, LRU hits nothing until it holds all three.
    board = agenttrace.replay(workload_of("abcabc"), policy="lru,belady", capacity=2)
    assert column(board, "lru_memory") == [1, 1.5]


def test_another_order_keeps_each_sessions_gaps():
    workload = workload_of("abcabc", [0, 1, 2, 0, 1, 2], [0, 1, 2, 3, 6, 9])
    orders = set()
    for seed in range(8):
        requests = in_another_order(workload, 1, seed).requests
        spans = requests.group_by("session_index", maintain_order=True).agg(
            start=pl.col("time_us").min(), gap=pl.col("time_us").diff().last()
        )
        assert spans.sort("session_index")["gap"].to_list() == [3e6, 5e6, 7e6]
        assert spans["start"].to_list() == [0, *spans["gap"].cum_sum()[:2]]
        orders.add(tuple(spans["session_index"]))
    assert len(orders) > 2


def test_intervals_span_the_session_orders():
    workload = workload_of(*random_trace(0))
    options = {"policy": "lfu", "capacity": 20}
    board = agenttrace.replay(workload, concurrency=3, orders=4, **options)
    others = [in_another_order(workload, 3, seed) for seed in (1, 2, 3)]
    rates = [
        column(agenttrace.replay(one, **options), "hit_rate")[0]
        for one in [workload.retime(3), *others]
    ]
    low, high = np.quantile(rates, [0.05, 0.95])
    assert low < high
    row = board.table.select("hit_rate", "hit_rate_low", "hit_rate_high").row(0)
    assert row == pytest.approx((rates[0], low, high))


@pytest.mark.parametrize("name", ["lru", "rlt", "belady-bypass"])
def test_each_victim_is_exported_with_its_true_next_use(name, tmp_path):
    prompts, sessions, times_s = random_trace(1)
    path = tmp_path / "evictions.parquet"
    workload = workload_of(prompts, sessions, times_s)
    agenttrace.replay(workload, policy=name, capacity=30, in_flight=False, evictions=path)
    victims, cached, seen_hits = pl.read_parquet(path), set(), []
    for now, prompt in enumerate(prompts):
        own = block_model.blocks_of(prompt)
        seen_hits.append(len(cached.intersection(own)))
        cached.update(own if name == "belady-bypass" else own[:30])
        for row in victims.filter(position=now).iter_rows(named=True):
            for depth in range(row["start_block"] + 1, row["end_block"] + 1):
                block = prompts[row["last_position"]][:depth]
                cached.remove(block)
                later = (r for r in range(now + 1, len(prompts)) if prompts[r][:depth] == block)
                assert row["next_position"] == (back := next(later, None))
                assert row["next_use_in_s"] == (back and times_s[back] - times_s[now])
    assert seen_hits == hits(workload, name, 30)


def test_inverted_predictions_swap_high_for_low():
    answers = {"retention": np.array([[1, 9], [4, 2]]), "cdf": np.array([[0, 1], [0.5, 1]])}
    noisy = with_noise(answers, "inverted")
    assert noisy["retention"].tolist() == [[9, 1], [2, 4]]
    assert noisy["cdf"].tolist() == [[0.5, 1], [0, 1]]


@pytest.mark.parametrize(("noise", "share"), [("shuffled", 1), ("0.3", 0.3)])
def test_shuffled_predictions_change_places(noise, share):
    rows = np.arange(2000)
    noisy = with_noise({"a": rows, "b": -rows}, noise)
    assert np.mean(noisy["a"] != rows) == pytest.approx(share, abs=0.03)
    assert sorted(noisy["a"]) == rows.tolist()
    assert (noisy["b"] == -noisy["a"]).all()


def test_only_the_same_question_is_answered_from_memory():
    asked = []

    class Doubling:
        input_names = ("input_tokens",)

        def predict_batch(self, inputs, outputs):
            asked.append(inputs["input_tokens"][0])
            return {"y": 2 * inputs["input_tokens"]}

    short, long = workload_of(["a"]), workload_of(["abc"])
    predictor, recent = Doubling(), recent_answers()
    answers = [recent(predictor, each, "logged", "y")["y"][0] for each in (short, short, long)]
    tokens = short.block_size()
    assert answers == [2 * tokens, 2 * tokens, 6 * tokens]
    assert asked == [tokens, 3 * tokens]


def test_noise_adds_a_row_for_each_policy_with_predictions(unseen_store, synthetic_models):
    board = agenttrace.replay(
        unseen_store,
        policy="lru,cachewise",
        capacity="100k",
        concurrency=8,
        models=synthetic_models,
        noise="inverted",
    )
    assert column(board, "policy") == ["lru", "cachewise", "cachewise:noise=inverted"]
    assert column(board, "hit_tokens")[2] < column(board, "hit_tokens")[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": "80GiB"}, "name the model"),
        ({"capacity": "1KB", "model": "llama-3-70b"}, "327,680 bytes a token"),
        ({"warm_up": 5}, "not a warm-up"),
        ({"warm_up": "1h"}, "leaves no request"),
        ({"orders": 3}, "needs a concurrency"),
        ({"orders": 0}, "orders must be a whole number from 1"),
        ({"orders": 2.5}, "orders must be a whole number"),
        ({"concurrency": [8, 16]}, "concurrency must be a whole number"),
        ({"concurrency": 10**20}, "concurrency must be a whole number"),
        ({"shared_prefix": "long"}, "'long' is not the length of a shared prefix"),
        ({"noise": "loud"}, "noise must be"),
        ({"policy": "learned:noise=2"}, "noise must be"),
        ({"policy": "lru", "noise": "shuffled"}, "none of these policies"),
        ({"policy": 7}, "a policy is a name"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(agenttrace.InputError, match=message):
        agenttrace.replay(workload_of("abab"), **options)


def test_ctrl_c_stops_rows_that_are_running_on_other_workers(monkeypatch, request):
    run, stopped, first = Compiled.run, threading.Event(), threading.Lock()

    def endless(compiled, arguments, capacity_blocks):
        prompts = compiled.workload.prompts.take(np.zeros(5000, int)).arguments()
        longer = replace(compiled, arguments={**prompts, "time_us": np.arange(5000)})
        if first.acquire(blocking=False):
            time.sleep(0.2)  # until the main thread is waiting
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            for _ in range(20_000):
                result = run(longer, {"policy": "lru", "poll": arguments["poll"]}, capacity_blocks)
            return result
        except CancelledError:
            stopped.set()
            raise

    monkeypatch.setattr(Compiled, "run", endless)
    # A shell starts a background job with SIGINT ignored, and Python then leaves it so.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with pytest.raises(KeyboardInterrupt):
        agenttrace.replay(workload_of("abab"), policy="lru", capacity=1, in_flight=False)
    assert stopped.wait(30)


def with_gaps(**gaps):
    board = agenttrace.replay(workload_of("abcabc"), policy=list(gaps), capacity=2)
    return replace(board, table=board.table.with_columns(gap_closed=pl.Series(list(gaps.values()))))


def test_no_winner_is_named_for_a_sliver_of_the_gap():
    assert "Best online policy: arc" in repr(with_gaps(lru=0.0, arc=0.011))
    shown = repr(with_gaps(lru=0.0, arc=0.004, fifo=-0.001))
    assert "None of these online policies closes 1% of the gap" in shown
    assert "-0.00" not in shown


def test_a_policy_far_below_lru_does_not_set_the_charts_scale():
    (axes,) = with_gaps(lru=0.0, arc=0.3, lfu=-9.8).plot("gap_closed").axes
    assert axes.get_xlim()[0] > -1.5
    assert [text.get_text() for text in axes.texts] == ["off scale: -9.8"]


def test_the_chart_says_that_hits_include_a_host_tier():
    board = agenttrace.replay(workload_of("abab"), capacity=1, host_capacity="2k")
    assert "over a 2k host tier" in board.plot("hit_rate").axes[0].get_xlabel()


def test_oracles_can_be_told_apart_at_a_single_capacity():
    board = agenttrace.replay(workload_of("abab"), policy="belady,infinite,lru", capacity=1)
    assert len({line.get_marker() for line in board.plot("hit_rate").axes[0].lines}) == 3
