"""Which records are one call, and which calls are one session."""

import json
import os
from pathlib import Path

import pytest

import agenttrace
from agenttrace.store import parts
from support.agent_logs import EPOCH_S, rows, uses
from support.claude_logs import reply, result, tool_use, user, write_lines

pytestmark = pytest.mark.filterwarnings("error::agenttrace.AgenttraceWarning")

LONG_ID = "msg_01AbCdEfGh2345IjKlMnOpQr"
SAMPLES = Path(__file__).parent / "samples"


def claude_calls(call_id, start_s, *sizes, **fields):
    lines = [user(start_s, **fields)]
    for turn, size in enumerate(sizes):
        at_s = start_s + 10 * turn
        lines += [
            reply(at_s + 1, call_id, tool_use("call_0"), new=size, stop="tool_use", **fields),
            result(at_s + 2 + turn, "call_0", **fields),
        ]
    return lines


@pytest.mark.parametrize("call_id", ["relay", LONG_ID])
def test_a_relays_one_id_keeps_each_call_with_its_tool(tmp_path, call_id):
    write_lines(tmp_path / "a.jsonl", *claude_calls(call_id, 0, 100, 200, 300))
    write_lines(tmp_path / "b.jsonl", *claude_calls(call_id, 100, 100, 200, sessionId="t"))
    # A copy of the first log, from before its last call.
    write_lines(tmp_path / "c.jsonl", *claude_calls(call_id, 0, 100, 200))
    query = (
        "SELECT r.session_id, input_tokens, elapsed_s FROM requests r "
        "JOIN tool_calls USING (request_id) ORDER BY time_us"
    )
    assert agenttrace.sql(tmp_path, query).rows() == [
        *(("s", 100, 1), ("s", 200, 2), ("s", 300, 3)),
        *(("t", 100, 1), ("t", 200, 2)),
    ]


@pytest.mark.parametrize(
    ("call_id", "size", "calls"), [("msg_1", 100, 2), (LONG_ID, 200, 2), (LONG_ID, 100, 1)]
)
def test_one_id_in_two_sessions_is_a_copy_only_if_long_and_of_one_size(
    tmp_path, call_id, size, calls
):
    write_lines(tmp_path / "a.jsonl", *claude_calls(call_id, 0, 100))
    write_lines(tmp_path / "b.jsonl", *claude_calls(call_id, 50, size, sessionId="t"))
    assert agenttrace.open(tmp_path).requests.height == calls


def test_lines_that_a_log_holds_twice_are_no_further_calls(tmp_path):
    lines = [line | {"uuid": f"u{n}"} for n, line in enumerate(claude_calls("relay", 0, 100, 200))]
    store = agenttrace.open(write_lines(tmp_path / "a.jsonl", *lines, *lines))
    assert rows(store.requests, "input_tokens") == [100, 200]


def litellm(at_s, size, tenant):
    times = {"startTime": EPOCH_S + at_s, "endTime": EPOCH_S + at_s + 1}
    return (
        times
        | {"id": LONG_ID, "call_type": "completion", "prompt_tokens": size}
        | {
            "trace_id": "chat",
            "team_id": tenant,
        }
    )


def prompt_log(at_s, size, tenant):
    return {"id": LONG_ID, "timestamp": EPOCH_S + at_s, "session_id": "chat", "tenant": tenant} | {
        "prompt": "x" * 4 * size,
        "response": uses("c", "search"),
    }


def table(at_s, size, tenant):
    row = {"request_id": LONG_ID, "timestamp": EPOCH_S + at_s, "input_tokens": size}
    return row | {"session_id": "chat", "tenant": tenant, "tool": "search"}


def span(at_s, size, tenant):
    attributes = {"gen_ai.usage.input_tokens": size, "session.id": "chat", "tenant.id": tenant}
    ids = {"trace_id": "1" if tenant == "a" else "2", "span_id": "1"}
    return ids | {"start_time": EPOCH_S + at_s, "attributes": attributes}


@pytest.mark.parametrize("record", [litellm, prompt_log, table, span])
def test_one_id_over_calls_that_differ_and_one_session_id_under_two_tenants(
    tmp_path, monkeypatch, record
):
    # As in a store too large to hold in memory.
    monkeypatch.setattr(parts, "ROWS_PER_PART", 1)
    calls = [(0, 640, "a"), (0, 640, "b"), (9, 640, "a"), (20, 704, "b")]
    write_lines(tmp_path / "logs/a.jsonl", *(record(*call) for call in calls))
    write_lines(tmp_path / "logs/overlap.jsonl", *(record(*call) for call in calls[2:]))
    summary = agenttrace.ingest(tmp_path / "logs", tmp_path / "store")
    requests = agenttrace.open(tmp_path / "store").requests
    assert sorted(rows(requests, "time_us", "input_tokens", "tenant")) == [
        (at_s * 10**6, size, tenant) for at_s, size, tenant in calls
    ]
    assert requests["request_id"].is_unique().all()
    assert summary.merged_records == 2
    assert summary.tool_calls == (4 if record in (prompt_log, table) else 0)
    assert requests.select("session_id", "tenant").n_unique() == requests["session_id"].n_unique()


@pytest.mark.parametrize("format", ["openhands", "mini-swe-agent"])
def test_trajectories_behind_a_relay_keep_their_calls(tmp_path, format):
    def relayed(value):
        return value | {"id": LONG_ID} if "usage" in value and "model" in value else value

    (sample,) = (SAMPLES / format).iterdir()
    write_lines(tmp_path / "log.json", json.loads(sample.read_text(), object_hook=relayed))
    clean, store = agenttrace.open(sample), agenttrace.open(tmp_path)
    assert store.requests["request_id"].str.starts_with(LONG_ID).sum() > 1
    assert rows(store.requests, "input_tokens") == rows(clean.requests, "input_tokens")
    assert rows(store.tool_calls, "request_index") == rows(clean.tool_calls, "request_index")


def test_tenants_from_folders_part_equal_rows_and_sessions(tmp_path):
    for tenant in ("ann", "bob"):
        header = "session_id,timestamp,input_tokens"
        write_lines(tmp_path / f"logs/{tenant}/a.csv", header, "1,0,640", "1,5,704")
    agenttrace.ingest(tmp_path / "logs", tmp_path / "store", tenant_from_path=True)
    requests = agenttrace.open(tmp_path / "store").requests
    assert rows(requests, "tenant", "session_index", "reusable_tokens") == [
        *(("ann", 0, 0), ("bob", 1, 0)),
        *(("ann", 0, 640), ("bob", 1, 640)),
    ]


def test_copies_that_disagree_warn_and_the_newest_counts(tmp_path):
    for name, output, modified_s in (("a", 90, 1000), ("b", 20, 2000)):
        header = "request_id,timestamp,input_tokens,output_tokens"
        path = write_lines(tmp_path / f"logs/{name}.csv", header, f"{LONG_ID},5,640,{output}")
        os.utime(path, (modified_s, modified_s))
    with pytest.warns(agenttrace.AgenttraceWarning, match=rf"disagree.*b\.csv, call {LONG_ID}"):
        summary = agenttrace.ingest(tmp_path / "logs", tmp_path / "store")
    assert (summary.merged_records, summary.doubtful_records) == (1, 1)
    assert rows(agenttrace.open(tmp_path / "store").requests, "output_tokens") == [20]
    # The warning is about the files just read, so it does not come again.
    agenttrace.ingest(tmp_path / "logs", tmp_path / "store")


FIRST_EXPORT = [(0, 100), (10, 200), (20, 300), (30, 400)]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([(0, 150), (10, 250), (20, 350), (30, 450)], None),
        ([(0, 100), (20, 333), (30, 400)], None),
        ([(at_s + 7200, size) for at_s, size in FIRST_EXPORT], None),
        ([(30, 500), (40, 600)], [*FIRST_EXPORT, (30, 500), (40, 600)]),
        ([(10, 200), (20, 333), (30, 400)], [(0, 100), (10, 200), (20, 333), (30, 400)]),
    ],
    ids=["all counts", "a row less", "the zone", "rotated", "a later window"],
)
def test_a_corrected_export_replaces_its_rows_and_a_rotated_one_adds(tmp_path, later, expected):
    for export in (FIRST_EXPORT, later):
        lines = (f"{EPOCH_S + at_s},{size}" for at_s, size in export)
        path = write_lines(tmp_path / "calls.csv", "timestamp,input_tokens", *lines)
        agenttrace.ingest(path, tmp_path / "store")
    query = f"SELECT start_us // 1000000 - {EPOCH_S}, input_tokens FROM requests ORDER BY ALL"
    assert agenttrace.sql(tmp_path / "store", query).rows() == (expected or later)
