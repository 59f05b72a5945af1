"""Each what-if on a few requests. Blocks are one token, so a prompt is a word."""

import random

import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace.store.facts import Request, ToolCall
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.what_if.compaction import fitted_to_context
from agenttrace.workload.what_if.registry import WHAT_IFS, apply_what_ifs
from support.stores import hashed_request, random_trace, store_of, workload_of


def session(*prompts, **fields):
    defaults = {"session_id": "x", "trigger": "tool", "output_tokens": 1}
    return [hashed_request(n, prompt, **defaults | fields) for n, prompt in enumerate(prompts)]


def changed(facts, what_if):
    return apply_what_ifs(Workload.from_store(store_of(facts)), what_if)


def sizes_and_hits(workload):
    tokens = workload.requests["input_tokens"].to_numpy()
    reusable = workload.prompts.previous_uses().deepest()[0] * workload.block_size()
    return list(zip(tokens.tolist(), reusable.clip(max=tokens).tolist(), strict=True))


def times_s(workload):
    return (workload.requests.sort("request_index")["time_us"] / 1e6).to_list()


def test_compact():
    # With summaries 1 and 2: ab, abcd, abcdef, ab1gh, ab1ghi, ab2jk; then the agent starts afresh.
    prompts = ("ab", "abcd", "abcdef", "abcdefgh", "abcdefghi", "abcdefghijk", "abz")
    after = changed(session(*prompts), "compact:threshold=6:summary=1:prefix=2")
    # Each summary call reads the last prompt, which is cached, and its reply of one token.
    first, second = [(2, 0), (4, 2), (6, 4), (7, 6)], [(5, 2), (6, 5), (7, 6)]
    assert sizes_and_hits(after) == [*first, *second, (5, 2), (3, 2)]
    assert after.request_ids().filter(after.is_summary).to_list() == ["r3:summary", "r5:summary"]


@pytest.mark.parametrize("seed", range(6))
def test_every_prompt_is_made_to_fit_the_context(seed):
    """Prompts grow by up to 3,000 tokens a turn, and now and then by more than the context."""
    draw, facts, size = random.Random(seed), [], 0
    for number in range(60):
        size += draw.choice([*range(1, 31), 300])
        fields = {"session_id": "x", "output_tokens": 50, "block_size": 100}
        facts.append(hashed_request(number, range(size), **fields))
    logged = Workload.from_store(store_of(facts, block_size=100))
    fitted = fitted_to_context(logged, np.full(60, 20_000))
    requests = fitted.requests
    assert (requests["input_tokens"] + requests["output_tokens"]).max() <= 20_000
    assert requests.filter(~fitted.is_summary)["request_index"].to_list() == list(range(60))
    assert fitted.is_summary.sum() == requests["compacted"].sum() > 2
    assert fitted_to_context(logged, np.full(60, 10**6)) is logged
    compacted = apply_what_ifs(logged, "compact:threshold=12k:summary=100:prefix=100")
    twice = fitted_to_context(compacted, np.full(compacted.requests.height, 8000))
    assert twice.request_ids().is_unique().all()
    assert twice.requests.filter(~twice.is_summary)["request_index"].to_list() == list(range(60))


def test_drop_results():
    # A reply is a digit and a result is capitals. Sweeps, at calls 2, 4 and 6, spare the latest:
    # s, s1AA, s1AA2BB, s1_2_3CC, s1_2_3CC4D, s1_2_3_4D5EE. D is no longer than its stub.
    prompts = ("s", "s1AA", "s1AA2BB", "s1AA2BB3CC", "s1AA2BB3CC4D", "s1AA2BB3CC4D5EE")
    after = changed(session(*prompts), "drop-results:keep=1:every=2:stub=1")
    assert sizes_and_hits(after) == [(1, 0), (4, 1), (7, 4), (8, 2), (10, 8), (12, 6)]


def test_shorter_prefix():
    workload = apply_what_ifs(
        workload_of(["abcd", "abce", "aXcd", "ab"]), "shorter-prefix:tokens=2"
    )
    assert sizes_and_hits(workload) == [(2, 0), (2, 1), (2, 0), (2, 0)]


def two_models():
    return [
        hashed_request(0, "abc", model="big", agent="main"),
        hashed_request(1, "abcd", model="small", agent="scout"),
        hashed_request(2, "abcde", model="big", agent="judge"),
    ]


def test_share_kv():
    after = changed(two_models(), "share-kv:residual=0.5")
    assert sizes_and_hits(after) == [(3, 0), (4, 3), (5, 4)]
    # Five common blocks, and half-size residuals for five of one model's and four of the other's.
    assert after.kv_scale == pytest.approx((5 + 0.5 * 9) / 5)
    assert after.tokens_held(20) == 10


def test_share_kv_with_inferred_prefixes():
    facts = [
        Request(
            request_id=str(n),
            session_id="x",
            model=model,
            clock="utc",
            start_us=n,
            input_tokens=tokens,
            prefix_source="inferred",
        )
        for n, (model, tokens) in enumerate([("big", 128), ("small", 200)])
    ]
    assert sizes_and_hits(changed(facts, None)) == [(128, 0), (200, 0)]
    assert sizes_and_hits(changed(facts, "share-kv")) == [(128, 0), (200, 128)]


def test_remap():
    after = changed(two_models(), "remap:agent=ju*:to=small")
    assert after.requests["model"].to_list() == ["big", "small", "small"]
    assert sizes_and_hits(after) == [(3, 0), (4, 0), (5, 4)]


def test_what_ifs_combine_in_either_order():
    for both in ("shorter-prefix:tokens=1+share-kv", ["share-kv", "shorter-prefix:tokens=1"]):
        assert sizes_and_hits(changed(two_models(), both)) == [(2, 0), (3, 2), (4, 3)]


def test_speculative_prefill():
    after = changed(session("ab", "ab1cd", "ab1cd2e"), "speculative-prefill")
    assert sizes_and_hits(after) == [(2, 0), (5, 3), (7, 6)]
    assert after.requests["blocks"].to_list() == [3, 6, 8]


def timed(number, session_id, start_s, end_s, trigger="tool"):
    return hashed_request(
        number, "a", session_id=session_id, time_s=start_s, end_us=end_s * 10**6, trigger=trigger
    )


def test_early_tools():
    # Waits of 1 s and 10 s after replies of 3 s, then a person's 5 s.
    facts = [timed(0, "x", 0, 3), timed(1, "x", 4, 7), timed(2, "x", 17, 20)]
    facts.append(timed(3, "x", 25, 26, "user"))
    assert times_s(changed(facts, "early-tools:hit_rate=1:draft_s=1")) == [0, 3, 14, 22]
    assert times_s(changed(facts, "early-tools:hit_rate=0")) == [0, 4, 17, 25]


def test_predicted_tools():
    # Only the second "test" and the third "edit" follow what they have followed before.
    tools = ["edit", "test", "edit", "test", "edit", "push"]
    facts = [timed(n, "x", 10 * n, 10 * n + 2) for n in range(7)]
    facts += [
        ToolCall(request_id=f"r{n}", call_id="c", tool=tool, arguments=str(n * (tool == "edit")))
        for n, tool in enumerate(tools)
    ]
    by_tool = changed(facts, "predicted-tools:guesses=1:match=tool")
    assert times_s(by_tool) == [0, 10, 20, 30, 38, 46, 56]
    assert "33.3% of 6 tool waits" in by_tool.notes[1]
    # Every edit has arguments of its own, so it is never guessed and never helps a guess.
    assert times_s(changed(facts, "predicted-tools")) == times_s(changed(facts, None))


def test_tool_pool():
    # x has the worker from 1 to 11, and y from 11 to 13. So x's second tool, ready at 12, waits.
    facts = [timed(0, "x", 0, 1), timed(1, "y", 1, 2), timed(2, "y", 4, 5)]
    facts += [timed(3, "x", 11, 12), timed(4, "x", 15, 16)]
    assert times_s(changed(facts, "tool-pool:size=1")) == [0, 1, 13, 11, 16]
    assert times_s(changed(facts, "tool-pool:size=2")) == [0, 1, 4, 11, 15]


def test_prefix_sort():
    workload = workload_of(["q", "ab", "xy", "ac", "xz", "ad"], times_s=[0, 1, 2, 3, 4, 11])
    after = apply_what_ifs(workload, "prefix-sort:window_s=10")
    order = after.requests["request_index"].to_list()
    assert {*order[1:3]} in ({1, 3}, {2, 4})
    assert times_s(after) == [0, 10, 10, 10, 10, 20]


EDITS = (
    "compact:threshold=6:summary=1:prefix=2",
    "drop-results:keep=1:every=2",
    "shorter-prefix:tokens=1",
)


def random_workload(seed):
    prompts, sessions, times = random_trace(seed)
    facts = [
        hashed_request(
            n, prompt, time_s=time_s, session_id=f"s{name}", trigger="tool", output_tokens=1
        )
        for n, (prompt, name, time_s) in enumerate(zip(prompts, sessions, times, strict=True))
    ]
    return Workload.from_store(store_of(facts))


@pytest.mark.parametrize("what_if", EDITS)
def test_edits_do_not_depend_on_the_future(what_if):
    workload = random_workload(1)
    past = workload.filter(pl.col("request_index") < 60)
    whole = sizes_and_hits(apply_what_ifs(workload, what_if))
    early = sizes_and_hits(apply_what_ifs(past, what_if))
    assert early == whole[: len(early)] != sizes_and_hits(past)


@pytest.mark.parametrize(
    "what_if", ["compact", "shorter-prefix:tokens=0", "share-kv", "remap:to=m"]
)
def test_an_edit_of_nothing_keeps_all_sharing(what_if):
    workload = random_workload(2)
    assert sizes_and_hits(apply_what_ifs(workload, what_if)) == sizes_and_hits(workload)


def test_sorting_keeps_each_session_in_order():
    after = apply_what_ifs(random_workload(3), "prefix-sort").requests
    assert after["request_index"].to_list() != sorted(after["request_index"])
    steps = after.select(pl.col("request_index").diff().over("session_index"))
    assert steps.min().item() > 0


def test_every_what_if_has_a_test_here():
    assert {f"test_{name.replace('-', '_')}" for name in WHAT_IFS} <= set(globals())


@pytest.mark.parametrize(
    ("what_if", "message"),
    [
        ("compat", "Did you mean 'compact'"),
        ("compact:threshold=1k", "must be over prefix"),
        ("remap", "name the new model"),
        ("remap:to=a:agent=nobody", "no request has"),
        ("early-tools:hit_rate=2", "from 0 to 1"),
        ("tool-pool", "cannot apply tool-pool: the logs have no timed waits"),
    ],
)
def test_bad_what_ifs(what_if, message):
    with pytest.raises(agenttrace.InputError, match=message):
        changed(two_models(), what_if)


def test_declare_intent():
    workload = workload_of(list("abac"), [0, 1, 0, 2], [0, 1, 30, 9000])
    ends = apply_what_ifs(workload, "declare-intent").requests
    # The last session is still open when the log stops, so its end is not known.
    assert ends["declared_end"].to_list() == [False, True, True, False]
    assert ends["declared_wait_s"].null_count() == 4
    waits = apply_what_ifs(workload, "declare-intent:waits=true").requests
    assert waits["declared_wait_s"].to_list() == [30, None, None, None]
