"""Every analysis, on one small workload whose answers are worked out by hand.

Blocks are one token, so a prompt is a word. Session x, of tenant t1, on model m:

    r0  user   0-2 s    abcd        calls Bash (3 s) and Task
    r1  agent  3-5 s    abS         a subagent of r0
    r2  agent  4-7 s    abT         another
    r3  tool   8-9 s    abcdef      calls Bash (2 s), as before
    r4  tool   11-12 s  abcdefgh    calls AskUserQuestion (20 s)
    r5  tool   32-34 s  abcdefghij
    r6  user   434-436  abcdefghijk the provider's cache has expired
    r7  tool   440-441  az          compacted

Session y, of tenant t2, an hour later:

    r8  user   3600-3604  abcq      calls Bash (1 s), as x did
    r9  tool   3605-3606  abcqr     on model n
"""

import json

import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import agenttrace
from agenttrace.analysis.questions import QUESTIONS
from agenttrace.store.facts import Context, ToolCall
from support.stores import hashed_request, store_of

MIDNIGHT_S = 1_767_225_600  # 2026-01-01
# 62 layers, 8 heads of 128 values, a key and a value, and a byte each.
KV_BYTES = 62 * 8 * 128 * 2


def request(number, trigger, start_s, end_s, prompt, cached, **fields):
    defaults = {
        "session_id": "x" if number < 8 else "y",
        "tenant": "t1" if number < 8 else "t2",
        "agent": "main",
        "model": "m",
        "output_tokens": 2,
        "output_exact": number != 9,
    }
    return hashed_request(
        number,
        prompt,
        time_s=MIDNIGHT_S + start_s,
        end_us=(MIDNIGHT_S + end_s) * 10**6,
        clock="utc",
        trigger=trigger,
        cached_tokens=cached,
        **(defaults | fields),
    )


def bash(request_id, elapsed_s, **fields):
    return ToolCall(
        request_id=request_id,
        call_id="bash",
        tool="Bash",
        command="ls",
        arguments='{"command":"ls"}',
        arguments_digest=b"ls only.",
        elapsed_s=elapsed_s,
        **fields,
    )


@pytest.fixture(scope="module")
def store():
    return store_of(
        [
            request(0, "user", 0, 2, "abcd", 0, first_token_s=0.5),
            request(1, "agent", 3, 5, "abS", 2, context_id="x/1", agent="scout"),
            request(2, "agent", 4, 7, "abT", 2, context_id="x/2", agent="scout"),
            request(3, "tool", 8, 9, "abcdef", 4),
            request(4, "tool", 11, 12, "abcdefgh", 6),
            request(5, "tool", 32, 34, "abcdefghij", 7),
            request(6, "user", 434, 436, "abcdefghijk", 0),
            request(7, "tool", 440, 441, "az", 0, compacted=True),
            request(8, "user", 3600, 3604, "abcq", 0),
            request(9, "tool", 3605, 3606, "abcqr", 0, model="n"),
            Context(context_id="x/1", parent_request_id="r0"),
            Context(context_id="x/2", parent_request_id="r0"),
            bash("r0", 3, run_s=1),
            ToolCall(request_id="r0", call_id="task", tool="Task", elapsed_s=6),
            bash("r3", 2),
            ToolCall(request_id="r4", call_id="ask", tool="AskUserQuestion", elapsed_s=20),
            bash("r8", 1),
        ]
    )


@pytest.fixture(scope="module")
def analysis(store):
    return agenttrace.analyze(store, price="input=1M:output=2M")


def by_name(table):
    return {row[0]: row[1:] for row in table.rows()}


def assert_rows(rows, expected):
    assert rows == [approx(row) for row in expected]


def test_every_analysis_has_a_test_here():
    assert {f"test_{name}" for name in QUESTIONS} <= set(globals())


def test_overview(analysis):
    assert analysis["overview"].rows() == [(2, 4, 10, 5, 2, 56, 20, 0.9)]


def test_reuse(analysis):
    # Hits: 0 2 2 4 6 8 10 1 3 0. The subagents take "ab" from another context; r3 had it already.
    assert_rows(analysis["reuse"].rows(), [(56, 36, 36 / 56, 29 / 56, 4 / 56, 3 / 56)])


def test_session_reuse(analysis):
    rates = by_name(analysis["session_reuse"])
    assert rates["mean"] == approx(((33 / 47 + 3 / 9) / 2, 2))
    assert (rates["p50"][0], rates["p75"][0]) == approx((3 / 9, 33 / 47))


def test_reuse_time(analysis):
    # Tokens by gap: 2 at 1 s, 2 + 6 at 3, 2 at 4, 1 at 6, 2 at 8, 8 at 21, 10 at 402, 3 at 3160+.
    shares = dict(analysis["reuse_time"].rows())
    expected = {0.3: 0, 1: 2, 3: 10, 5: 12, 20: 15, 30: 23, 300: 23, 600: 33, 1800: 33, 3600: 36}
    assert {limit: 36 * shares[limit] for limit in expected} == approx(expected)


def test_reuse_skew(analysis):
    # 20 blocks. Reuses: a 8, b 7, c 5, d 4, e and f 3, g and h 2, i and j 1.
    skew = by_name(analysis["reuse_skew"])
    assert skew[0.1] == approx((15 / 36, 0.2 * 47 / 56))
    assert skew[0.25] == approx((27 / 36, 0.5 * 47 / 56))
    assert skew[0.5] == approx((1, 47 / 56))


def test_cache_breaks(analysis):
    assert_rows(
        analysis["cache_breaks"].rows(),
        [
            ("expiry", 1, 1 / 6, 10, 10 / 16, 9),
            ("model switch", 1, 1 / 6, 4, 4 / 16, 3.6),
            ("compaction", 1, 1 / 6, 2, 2 / 16, 1.8),
            ("edit or eviction", 0, 0, 0, 0, 0),
        ],
    )


def test_cache_misses(analysis):
    # A token that is not read costs a dollar, where reading it costs a tenth.
    columns = ("request_id", "cause", "lost_tokens", "lost_usd", "trigger", "after_tool", "gap_s")
    expected = [
        ("r6", "expiry", 10, 9, "user", None, 402),
        ("r9", "model switch", 4, 3.6, "tool", "Bash", 5),
        ("r7", "compaction", 2, 1.8, "tool", None, 6),
    ]
    assert_rows(analysis["cache_misses"].select(columns).rows(), expected)


def test_miss_sessions(analysis):
    expected = [
        ("expiry", "x", "t1", 1, 10, 9),
        ("model switch", "y", "t2", 1, 4, 3.6),
        ("compaction", "x", "t1", 1, 2, 1.8),
    ]
    assert_rows(analysis["miss_sessions"].rows(), expected)


def test_dearest_sessions(analysis):
    # Of x's 47 input tokens 21 were read, and of y's 9 none. Each call's output costs $4.
    expected = [("x", "t1", 26 + 2.1 + 32, 8, 47, 2, 10.8), ("y", "t2", 9 + 8, 2, 9, 1, 3.6)]
    assert_rows(analysis["dearest_sessions"].rows(), expected)


def test_slowest_calls(analysis):
    slowest = analysis["slowest_calls"].select("request_id", "session_id", "duration_s")
    assert slowest.head(3).rows() == [("r8", "y", 4), ("r2", "x", 3), ("r0", "x", 2)]


def test_the_largest_cause_is_that_which_cost_most(store):
    analysis = agenttrace.analyze(store, price=["input=1M:output=0", "n:input=9M:output=0"])
    assert analysis["cache_breaks"]["cause"][0] == analysis["miss_sessions"]["cause"][0]
    assert "75% of the $43.20 lost to cache breaks go to model switch" in repr(analysis)


@pytest.mark.parametrize(
    ("by", "lost_tokens"),
    [
        ("tenant", {"t1": 12, "t2": 4}),
        ("trigger", {"user": 10, "tool": 6}),
        ("day", {"2026-01-01": 16}),
    ],
)
def test_misses_by_person_trigger_and_day(store, analysis, by, lost_tokens):
    for table in (agenttrace.analyses.cache_breaks(store, by=by), analysis["cache_misses"]):
        assert dict(table.select(by, "lost_tokens").group_by(by).sum().rows()) == lost_tokens


def test_misses_by_the_tool_before_them(store):
    breaks = agenttrace.analyses.cache_breaks(store, by="after_tool").filter(breaks=1)
    expected = [
        (None, "expiry", 1 / 2),
        (None, "compaction", 1 / 2),
        ("Bash", "model switch", 1 / 2),
    ]
    assert breaks.select("after_tool", "cause", "request_share").rows() == expected


def test_logs_without_a_miss_have_an_empty_table(store, tmp_path):
    analysis = agenttrace.analyze(store, until=100)
    assert analysis.to_json()["cache_misses"] == []
    assert "Each cache miss" in agenttrace.write_report(tmp_path / "a.html", analysis).read_text()


def test_prompt_cache_cost(analysis):
    # A dollar an input token, two an output token. 23 tokens come back within 5 minutes.
    input_usd = {
        "none": (0, 56),
        "5-minute TTL": (23, 2.3 + 33 * 1.25),
        "1-hour TTL": (36, 3.6 + 20 * 2),
        "as reported": (21, 2.1 + 35),
    }
    assert_rows(
        analysis["prompt_cache_cost"].rows(),
        [
            (k, hit / 56, usd, 40, usd + 40, (56 - usd) / 96, 0)
            for k, (hit, usd) in input_usd.items()
        ],
    )


def test_reported_writes_are_priced_by_their_ttl():
    counts = {"cached_tokens": 2, "cache_write_tokens": 8, "cache_write_1h_tokens": 6}
    store = store_of([hashed_request(0, "abcdefghij", output_tokens=0, **counts)])
    analysis = agenttrace.analyze(store, only="prompt_cache_cost", price="input=1M:output=0")
    paid = analysis["prompt_cache_cost"].filter(cache="as reported")["total_usd"].item()
    assert paid == approx(2 * 0.1 + 2 * 1.25 + 6 * 2)


def test_provider_cache(analysis):
    # r3, r4 and r5 are warm, and r5 reports 7 where 8 are reusable.
    assert_rows(analysis["provider_cache"].rows(), [(10, 21 / 56, 36 / 56, 3, 2 / 3)])


def test_repeated_text(tmp_path):
    # Lines of 128 bytes, so 32 tokens. A judge quotes ten lines of the first prompt, after a
    # heading that shifts them against the blocks; the two that start in its first block do not
    # count. The third prompt only extends the first.
    lines = [f"{number:0127}\n" for number in range(24)]
    prompts = ["".join(lines[:20]), "Judge this:\n" + "".join(lines[5:15]), "".join(lines)]
    rows = [json.dumps({"timestamp": n, "prompt": prompt}) for n, prompt in enumerate(prompts)]
    (tmp_path / "log.jsonl").write_text("\n".join(rows))
    table = agenttrace.analyses.repeated_text(tmp_path)
    assert_rows(table.rows(), [(3, 640 + 323 + 128, 256, 256 / 1731, 256 / 1091)])


def test_tool_latency(analysis):
    expected = ("Bash", 3, 0, 2, 3, 3, 3, 6, 6 / 32, 3 / 6, "machine")
    assert analysis["tool_latency"].row(0) == approx(expected)


def test_unfinished_calls_raise_the_quantiles():
    # After 1 s, 4/5 are running; after 2 s, 3/5. Two were last seen at 3 s; the last ends at 9.
    def table(*lengths):
        calls = [
            ToolCall(request_id="r0", call_id=str(n), tool="t", elapsed_s=done, censored_s=seen)
            for n, (done, seen) in enumerate(lengths)
        ]
        return agenttrace.analyses.tool_latency(store_of([hashed_request(0, "a"), *calls]))

    lengths = [(1, None), (2, None), (None, 3), (None, 3)]
    assert table(*lengths, (9, None)).row(0)[1:7] == (5, 2, 9, 9, 9, 9)
    assert table(*lengths).row(0)[1:7] == (4, 2, 2, None, None, 2)


def test_command_latency(analysis):
    assert analysis["command_latency"].rows() == [("ls", 3, 0, 2, 3, 3, 3, 6, 1, 0.5)]


def test_tool_waits(analysis):
    table = analysis["tool_waits"].select("kind", "total_s", "self_timed", "not_running_share")
    expected = [("machine", 6, 1, 2 / 3), ("human", 20, 0, None), ("subagent", 6, 0, None)]
    assert_rows(table.rows(), expected)


def test_a_tool_that_takes_hours_is_not_active_time():
    stalled = store_of(
        [request(0, "user", 0, 1, "a", 0), bash("r0", 7200), request(1, "tool", 7201, 7202, "b", 0)]
    )
    assert agenttrace.analyses.tool_waits(stalled)["kind"].to_list() == ["stalled"]
    assert agenttrace.analyses.wall_time(stalled).select("activity", "active_share").rows() == [
        ("stalled tool", None),
        ("model", 1),
    ]


def test_hours_before_a_subagent_starts_are_not_active_time():
    resumed = store_of(
        [
            request(0, "user", 0, 1, "a", 0),
            request(1, "tool", 3, 4, "ab", 0),
            request(2, "agent", 7204, 7208, "s", 0, context_id="x/1"),
        ]
    )
    rows = agenttrace.analyses.wall_time(resumed).select("activity", "active_share").rows()
    assert rows == [("stalled agent", None), ("model", 6 / 8), ("tool", 2 / 8)]
    idle = agenttrace.analyses.idle_windows(resumed).filter(scope="tool waits", at_least_s=1)
    assert idle["time_share"].item() == 2 / 8
    assert agenttrace.analyses.turns(resumed).filter(statistic="max")["duration_s"].item() == 8


def test_time_after_an_untimed_call_is_neither_active_nor_a_persons():
    partly_timed = store_of(
        [
            request(0, "user", 0, 6, "a", 0),
            request(1, "tool", 8, 10, "ab", 0),
            hashed_request(
                2, "abc", time_s=MIDNIGHT_S + 20, session_id="x", trigger="user", clock="utc"
            ),
            request(3, "tool", 100, 100, "abcd", 0),
        ]
    )
    analysis = agenttrace.analyze(partly_timed)
    assert analysis["wall_time"].select("activity", "seconds", "active_share").rows() == [
        ("after an untimed call", 80, None),
        ("user", 10, None),
        ("model", 8, 0.8),
        ("tool", 2, 0.2),
    ]
    assert "Waiting for a person takes 10% of wall time" in " ".join(repr(analysis).split())


@pytest.mark.parametrize(("session_id", "logs"), [(None, "The logs"), ("x", "Some logs")])
def test_the_note_says_whether_all_sessions_were_recovered(session_id, logs):
    mixed = store_of(
        [hashed_request(0, "ab", session_id=None), hashed_request(1, "cd", session_id=session_id)]
    )
    assert f"{logs} name no sessions" in repr(agenttrace.analyze(mixed, only="overview"))


def test_tool_transitions(analysis):
    assert analysis["tool_transitions"].rows() == [
        ("Bash", "AskUserQuestion", 1, 0.5),
        ("Bash", "Task", 1, 0.5),
        ("Task", "Bash", 1, 1),
    ]


def test_duplicate_calls(analysis):
    assert_rows(analysis["duplicate_calls"].rows(), [("Bash", 3, 1, 1 / 3, 1, 2)])


def test_session_length(analysis):
    lengths = by_name(analysis["session_length"])
    assert (lengths["p50"], lengths["max"]) == ((2, 1, 6, 5, 2), (8, 2, 441, 11, 2))


def test_context_growth(analysis):
    growth = by_name(analysis["context_growth"])
    assert growth[1] == (4, 3, 3, 4, None)
    assert growth[2] == (2, 5, 5, 6, 1)
    assert growth[5] == (1, 11, 11, 11, 1)


def test_wall_time(analysis):
    # The subagents overlap by a second, so 19 s of calls take 18.
    seconds = {"user": 400, "approval": 20, "model": 18, "tool": 2 + 4 + 1, "between agents": 2}
    assert_rows(
        analysis["wall_time"].rows(),
        [
            (k, s, s / 447, None if k in ("user", "approval") else s / 27)
            for k, s in seconds.items()
        ],
    )


def test_turns(analysis):
    turns = by_name(analysis["turns"])
    assert turns["mean"] == approx((10 / 3, (34 + 7 + 6) / 3, 3))
    assert (turns["p50"], turns["max"]) == ((2, 7, 3), (6, 34, 3))


def test_triggers(analysis):
    assert_rows(analysis["triggers"].rows(), [(5, 3, 2, 0, 5 / 3)])


def test_prefill_decode(analysis):
    assert_rows(analysis["prefill_decode"].rows(), [(9, 51 / 18, 15 / 18, 4, 2, 0.75)])


def test_agent_transitions(analysis):
    assert analysis["agent_transitions"].rows() == [
        ("main", "scout", 1, 1),
        ("scout", "main", 1, 1),
    ]


def test_fan_out(analysis):
    assert analysis["fan_out"].rows() == [
        ("tool calls", 1, 3, 0.75),
        ("tool calls", 2, 1, 0.25),
        ("subagents", 2, 1, 1),
    ]


def test_critical_path(analysis):
    paths = by_name(analysis["critical_path"])
    assert paths["max"] == approx((14, 13, 14 / 13, 2, 0.5, 2))
    assert paths["p50"] == (5, 5, 1, 1, 0.5, 2)


def test_arrivals(analysis):
    assert analysis["arrivals"].rows() == [
        (0, 60, 6, 34, 12),
        (420, 60, 2, 13, 4),
        (3600, 60, 2, 9, 4),
    ]


def test_demand_by_hour(analysis):
    assert analysis["demand_by_hour"].select("hour", "requests").rows() == [(0, 8), (1, 2)]


def test_demand_by_model(analysis):
    expected = [("m", 9, 51, 15, 18, 18, 0.9, 51 / 56), ("n", 1, 5, 5, 2, 1, 0.1, 5 / 56)]
    assert_rows(analysis["demand_by_model"].rows(), expected)


def test_demand_by_tenant(analysis):
    assert analysis["demand_by_tenant"].select("tenant", "new_tokens").rows() == [
        ("t1", 14),
        ("t2", 6),
    ]


def test_parked_kv(analysis):
    # Tokens x seconds: tool 6 x 2 + 11 x 4 + 4 x 1, subagent 4 x 6, approval 8 x 20, user 10 x 400.
    parked = by_name(analysis["parked_kv"])
    assert parked["tool"] == approx((3, 2, 4, 60 / 7 * KV_BYTES, 60 * KV_BYTES / 3600e9, 60 / 4244))
    assert [parked[kind][-1] * 4244 for kind in ("subagent", "approval", "user")] == approx(
        [24, 160, 4000]
    )


def test_cold_starts(analysis):
    # Model m is idle for 400 s and for 3,159 s, within 3,604 s.
    table = analysis["cold_starts"].filter(model="m").drop("model", "cold_share")
    assert table.rows()[:4] == [(60, 3, 225), (300, 3, 945), (900, 2, 2245), (3600, 1, 7204)]


def test_idle_windows(analysis):
    windows = {row[:2]: row[2:] for row in analysis["idle_windows"].rows()}
    assert windows["tool waits", 1] == approx((3, 7, 7 / 27))
    assert windows["tool waits", 3] == approx((1, 4, 4 / 27))
    assert windows["whole service", 1] == approx((8, 3588, 3588 / 3606))
    assert windows["whole service", 300] == approx((2, 3559, 3559 / 3606))


def test_concurrency(analysis):
    # Active for 34 + 7 + 6 s, with 19 s of calls, 33 s of waits and 244 token-seconds parked.
    levels = by_name(analysis["concurrency"])
    assert levels["mean"] == approx((19 / 47, 33 / 47, 244 / 47 * KV_BYTES, 47))
    assert levels["p50"] == (0, 1, 8 * KV_BYTES, 47)  # 6 or fewer tokens for only 23 s
    assert levels["max"] == (2, 1, 11 * KV_BYTES, 47)


def test_ttft(analysis):
    assert by_name(analysis["ttft"])["p50"] == (0.5, 1)


def test_tpot(analysis):
    # r0 takes 1.5 s from its first token to its second and last.
    assert by_name(analysis["tpot"])["mean"] == (1.5, 1)


def test_side_by_side(store):
    table = agenttrace.analyses.side_by_side(store, by="tenant", control="t1")
    # The middle durations are 2 s of 1, 1, 1, 2, 2, 2, 2, 3 and 1 s of 1, 4.
    durations = table.filter(metric="duration_p50_s").row(0)
    assert durations == ("t2", "t1", "duration_p50_s", 1, 2, -1, None, None, 1, 1, -0.5, None)


def test_data_quality(analysis):
    flagged = analysis["data_quality"].filter(analysis["data_quality"]["affected"] > 0)
    assert flagged.rows() == [
        ("requests", "output count missing or a lower bound", 1, 10, 0.1),
        ("tool calls", "no timing apart from approval", 4, 5, 0.8),
    ]


@pytest.mark.parametrize(
    ("filters", "requests"),
    [
        ({"logged_model": "n"}, 1),
        ({"agent": "sc*"}, 2),
        ({"tenant": ["t2"], "logged_model": "m,n"}, 2),
        ({"format": "test", "since": 8, "until": "434"}, 3),
        ({"since": "2026-01-01T02:00+01:00"}, 2),
    ],
)
def test_filters(store, filters, requests):
    assert agenttrace.analyses.overview(store, **filters)["requests"].item() == requests


def test_model_is_the_served_one_and_filters_nothing(store):
    default = agenttrace.analyses.parked_kv(store)
    served = agenttrace.analyses.parked_kv(store, model="llama-3-70b")
    # Keys and values of 80 layers, 8 heads and 128 dimensions, at 2 bytes.
    ratio = 2 * 80 * 8 * 128 * 2 / KV_BYTES
    column = next(name for name in served.columns if name.endswith("_bytes"))
    assert served[column].to_list() == approx((default[column] * ratio).to_list())


def test_a_filter_keeps_the_real_predecessor(store):
    breaks = agenttrace.analyses.cache_breaks(store, logged_model="n")
    assert breaks.row(0) == ("model switch", 1, 1, 4, 1, None)


def test_a_group_is_what_its_filter_gives(store):
    grouped = agenttrace.analyze(store, by="tenant")
    alone = agenttrace.analyze(store, tenant="t2")
    # The period of the one and the shares of the other are those of the whole.
    for name in alone.tables.keys() - {"arrivals"}:
        group = grouped[name].filter(tenant="t2").select(alone[name].columns)
        assert_frame_equal(group, alone[name], check_dtypes=False)
    assert grouped.plot().get_axes()


def test_models_have_their_own_prices(store):
    prices = ["input=1M:output=0", "n*:input=3M,output=1M"]
    assert agenttrace.analyses.prompt_cache_cost(store, price=prices).row(0)[2:4] == (51 + 15, 2)


def test_findings_are_computed_from_the_data(analysis):
    assert "64.3% of input tokens are reusable" in repr(analysis)
    # $83.55 and $83.60, against $77.10 paid.
    assert "would cost 8.4% more than was paid, and a 1-hour TTL 8.4% more" in repr(analysis)
    assert "100% of the time in tools is in Bash" in repr(analysis)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logged_model": "m' OR 1=1 --"}, "unknown model"),
        ({"logged_model": "n", "tenant": "t1"}, "no request passes the filters"),
        ({"since": "yesterday"}, "'yesterday' is not a time"),
        ({"by": "tool"}, "unknown grouping 'tool'"),
        ({"only": "resue"}, "Did you mean 'reuse'"),
        ({"price": "inptu=3"}, "Did you mean 'input'"),
        ({"ttl_s": 0}, "ttl_s must be a number"),
        ({"modle": "m"}, "Did you mean 'model'"),
    ],
)
def test_bad_options(store, options, message):
    with pytest.raises(agenttrace.InputError, match=message):
        agenttrace.analyze(store, **options)


def test_what_the_logs_lack_is_said():
    bare = hashed_request(0, "", start_us=None, clock=None, input_tokens=None, prefix_source="none")
    analysis = agenttrace.analyze(store_of([bare]))
    assert set(analysis.tables) == {"overview", "session_length", "data_quality"}
    assert analysis.to_json()["reuse"] is None
    assert "Concurrency: the logs do not have durations on a clock common" in repr(analysis)
    with pytest.raises(agenttrace.InputError, match="no reuse analysis: the logs do not have"):
        analysis["reuse"]


def test_sharing_that_token_counts_cannot_show_is_not_zero():
    fields = {"session_id": "x", "prefix_source": "inferred", "prefix_runs": None}
    store = store_of([hashed_request(0, "ab", **fields), hashed_request(1, "abcd", **fields)])
    assert agenttrace.analyses.reuse(store).row(0) == approx((6, 2, 1 / 3, 1 / 3, None, None))
