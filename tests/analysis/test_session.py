import json

import pytest

import agenttrace
from agenttrace.store.facts import Context, Request, ToolCall
from support.command import run_command
from support.stores import hashed_request, store_of

pytestmark = pytest.mark.filterwarnings("ignore::agenttrace.AgenttraceWarning")
PRICE = "input=1M:output=0"


@pytest.fixture(scope="module")
def store():
    """In session x, a tool and a subagent run after the first call, and a night passes before the
    last. Session cheap starts earlier."""

    def call(number, prompt, start_s, trigger, **fields):
        times = {"time_s": start_s, "end_us": (start_s + 2) * 10**6}
        return hashed_request(number, prompt, session_id="x", trigger=trigger, **times, **fields)

    return store_of(
        [
            hashed_request(9, "z", time_s=0, session_id="cheap"),
            call(0, "abcd", 100, "user"),
            call(1, "pq", 103, "agent", context_id="sub", agent="scout"),
            call(2, "abcdef", 110, "tool"),
            call(3, "abcdefgh", 36_112, "user"),
            Context(context_id="sub", parent_request_id="r0"),
            ToolCall(request_id="r0", call_id="c", tool="Bash", start_us=101 * 10**6, elapsed_s=5),
        ]
    )


def test_the_calls_of_the_dearest_session(store):
    session = agenttrace.session(store, price=PRICE)
    columns = ("start_s", "waited_for", "wait_s", "read_tokens", "cost_usd", "cause", "lost_usd")
    expected = [
        (0, "user", None, 0, 4 * 1.25, None, None),
        (3, "agent", None, 0, 2 * 1.25, None, None),
        (10, "subagent", 8, 4, 0.4 + 2 * 1.25, None, None),
        (36_012, "user", 36_000, 0, 8 * 1.25, "expiry", 6 * 1.15),
    ]
    assert session.table.select(columns).rows() == [pytest.approx(row) for row in expected]
    assert session.tool_calls.select("tool", "start_s", "elapsed_s").rows() == [("Bash", 1, 5)]
    assert "The bill is $20.40. Cache misses: 1, which cost $6.90. They are modelled" in repr(
        session
    )


def test_the_picture_has_the_lanes_the_miss_and_room_for_the_work(store):
    session = agenttrace.session(store, "x", price=PRICE)
    prompts, contexts, tools = session.plot().axes
    lanes = [[name.get_text() for name in axes.get_yticklabels()] for axes in (contexts, tools)]
    assert lanes == [["main", "scout"], ["Bash"]]
    lines = {line.get_label(): line for line in prompts.lines}
    assert list(lines["main agent"].get_ydata()) == [4, 6, 8]
    # The night takes a fiftieth as much room as the 14 seconds of work.
    assert list(lines["miss: expiry"].get_xydata()[0]) == pytest.approx([12.28 / 14.28, 6])
    assert ">10 h</text>" in session._repr_html_()


@pytest.mark.parametrize("fields", [{}, {"input_tokens": 5}, {"start_us": 0, "clock": "trace"}])
@pytest.mark.parametrize("calls", [1, 12])
def test_a_log_without_times_or_counts_is_drawn(fields, calls):
    facts = [
        Request(request_id=str(n), session_id="s", context_id=str(n), **fields)
        for n in range(calls)
    ]
    facts.append(ToolCall(request_id="0", call_id="c", tool="Read"))
    page = agenttrace.session(store_of(facts), "s")._repr_html_()
    assert ("5 others" in page) == (calls == 12)
    assert ("calls since the first" in page) == ("start_us" not in fields)


def test_misses_that_a_log_cannot_show_are_unknown_and_not_zero():
    facts = [
        hashed_request(0, "abc", session_id="named"),
        hashed_request(1, "de", session_id=None),
        Request(request_id="r2", session_id="no prefixes", input_tokens=1),
    ]
    table = agenttrace.analyses.dearest_sessions(store_of(facts), price=PRICE)
    assert table.select("misses", "lost_usd").rows() == [(0, 0), (None, None), (None, None)]


def test_the_command(store, capsys, tmp_path):
    page = tmp_path / "page.html"
    code, out, _ = run_command(capsys, "session", store.path, "cheap", "--json", "--html", page)
    assert (code, [call["request_id"] for call in json.loads(out)["calls"]]) == (0, ["r9"])
    assert "<svg" in page.read_text()
    code, _, error = run_command(capsys, "session", store.path, "x' OR true")
    assert code == 2
    assert "there is no session" in error
