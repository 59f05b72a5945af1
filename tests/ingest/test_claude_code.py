import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agenttrace
from agenttrace import _core
from support.claude_logs import record, reply, result, tool_use, user, write_lines


@pytest.fixture
def query(tmp_path):
    def run(sql, *records):
        write_lines(tmp_path / "s.jsonl", *records)
        return agenttrace.sql(tmp_path, sql).rows()

    return run


def test_lines_of_one_call_are_one_request(query):
    assert query(
        "SELECT input_tokens, cached_tokens, output_tokens, output_exact, duration_s FROM requests",
        user(0),
        reply(1, "m1", tool_use("a"), new=10, cached=90, output=9),
        result(2, "a"),
        reply(3, "m1", tool_use("b"), new=10, cached=90, output=159, stop="tool_use"),
    ) == [(100, 90, 159, True, 3.0)]


def test_a_count_without_a_stop_reason_is_a_stub(query):
    assert query("SELECT output_exact FROM requests", user(0), reply(1, "m1")) == [(False,)]


def test_missing_cache_fields_are_unknown(query):
    line = reply(1, "m1")
    line["message"]["usage"] = {"input_tokens": 70, "output_tokens": 3}
    assert query("SELECT input_tokens, cached_tokens FROM requests", line) == [(70, None)]


def test_local_messages_are_no_calls(query):
    lines = reply(1, "m1", model="<synthetic>"), reply(2, "m2", new=0)
    assert query("SELECT request_id FROM requests", *lines) == [("m2",)]


def test_tool_calls_and_triggers(query):
    lines = (
        user(0),
        reply(1, "m1", tool_use("a", "Bash", command="cd x && A=1 /bin/pytest"), tool_use("b")),
        result(4, "a", toolUseResult={"durationMs": 500}),
        result(9, "b", "The user doesn't want to proceed", is_error=True, toolUseResult="Error"),
        reply(10, "m2", tool_use("c")),
        record("progress", 17, parentToolUseID="c", data={"type": "bash_progress"}),
    )
    assert query(
        "SELECT command, elapsed_s, run_s, censored_s, status FROM tool_calls", *lines
    ) == [
        ("pytest", 3.0, 0.5, None, "ok"),
        (None, 8.0, None, None, "refused"),
        (None, None, None, 7.0, "unfinished"),
    ]
    assert query("SELECT trigger, time_us FROM requests", *lines) == [("user", 0), ("tool", 9e6)]


@given(st.lists(st.text('x"\\\né\U0001f600', max_size=6), min_size=2, max_size=2), st.booleans())
def test_shortening_tool_output_changes_only_the_ends_of_long_strings(pieces, is_ascii):
    output = "x" * 124 + pieces[0] + "y" * 3000 + pieces[1]
    line = result(1, "a", output, toolUseResult={"stdout": pieces[0], "durationMs": 5})
    short = json.loads(_core.shorten_tool_output(json.dumps(line, ensure_ascii=is_ascii).encode()))
    kept = short["message"]["content"][0]["content"]
    assert output.startswith(kept)
    assert 124 <= len(kept) <= 128
    assert short == result(1, "a", kept, toolUseResult=line["toolUseResult"])


def test_long_arguments_and_long_refusals_are_read_right(query):
    assert query(
        "SELECT arguments, status FROM tool_calls",
        reply(1, "m1", tool_use("a", "Write", content="x" * 5000), {"tool_use_id": "server"}),
        result(2, "a", "The user doesn't want to proceed" + "x" * 5000, is_error=True),
    ) == [('{"content":"[5000 chars]"}', "refused")]


SPAWN = reply(1, "parent", tool_use("t", "Task", subagent_type="Explore", prompt="look"))
SUBAGENT = (
    "SELECT session_id, agent, parent_request_id, trigger FROM requests WHERE context_id <> 's'"
)
LINKED = [("s", "Explore", "parent", "agent")]


def test_sidechain_lines_in_the_parent_file(query):
    assert (
        query(
            SUBAGENT,
            SPAWN,
            user(2, "look", isSidechain=True, uuid="u1"),
            reply(3, "child", isSidechain=True, uuid="u2", parentUuid="u1"),
        )
        == LINKED
    )


def test_progress_lines_that_wrap_a_subagent(query):
    data = {"type": "agent_progress", "agentId": "a1", "message": reply(3, "child")}
    assert query(SUBAGENT, SPAWN, record("progress", 3, parentToolUseID="t", data=data)) == LINKED


@pytest.mark.parametrize("name", ["agent-a1.jsonl", "s/subagents/agent-a1.jsonl"])
def test_a_subagent_in_its_own_file(query, tmp_path, name):
    write_lines(tmp_path / name, reply(3, "child", isSidechain=True, agentId="a1"))
    assert query(SUBAGENT, SPAWN, result(4, "t", toolUseResult={"agentId": "a1"})) == LINKED


def test_the_role_can_come_from_the_meta_file(query, tmp_path):
    folder = tmp_path / "s" / "subagents"
    write_lines(folder / "agent-a1.jsonl", reply(3, "child", isSidechain=True, agentId="a1"))
    write_lines(folder / "agent-a1.meta.json", {"agentType": "Plan"})
    assert query(SUBAGENT, reply(1, "parent")) == [("s", "Plan", None, "agent")]


@pytest.mark.parametrize("subtype", ["compact_boundary", "microcompact_boundary"])
def test_a_compaction_keeps_only_what_was_reported_cached(query, subtype):
    assert query(
        "SELECT reusable_tokens FROM requests",
        reply(1, "m1", new=640),
        record("system", 2, subtype=subtype),
        reply(3, "m2", new=640, cached=130),
    ) == [(0,), (128,)]


def test_whole_records_on_damaged_lines_are_kept(query):
    first, second, third = (json.dumps(reply(n, f"m{n}", tool_use(f"t{n}"))) for n in (1, 2, 3))
    surrogate = json.dumps(reply(4, "m4", tool_use("t4", path="\udcb2")))
    lines = first + second, third[:-90] + surrogate, "", "\0\0\0"
    with pytest.warns(agenttrace.AgenttraceWarning, match=r"2 damaged.*s\.jsonl:2: not valid JSON"):
        assert query("SELECT request_id FROM requests", *lines) == [("m1",), ("m2",), ("m4",)]


@pytest.mark.parametrize("copied_at_s", [0, 100])
def test_a_resumed_session_does_not_take_the_calls_it_copied(query, tmp_path, copied_at_s):
    copied_id = "m1AbCdEfGh2345IjKlMn"

    def history(shift_s, result_s, **fields):
        return (
            reply(shift_s + 1, copied_id, tool_use("t"), **fields),
            result(shift_s + result_s, "t", **fields),
        )

    # The copy's file and session both sort first.
    copy = history(copied_at_s, 1 if copied_at_s else 8, sessionId="a")
    write_lines(tmp_path / "a.jsonl", *copy, reply(200, "m2", sessionId="a"))
    sql = (
        "SELECT r.request_id, r.session_id, elapsed_s FROM requests r "
        "LEFT JOIN tool_calls USING (request_id) ORDER BY 1"
    )
    assert query(sql, *history(0, 8)) == [(copied_id, "s", 7.0), ("m2", "a", None)]
    assert query("SELECT group_id FROM sessions", *history(0, 8)) == [("a",), ("a",)]


def test_each_iteration_is_an_inference_and_the_advisor_has_its_own_model(query):
    line = reply(1, "m1", tool_use("t"), new=0, cached=2100, output=50, stop="tool_use")
    line["message"]["usage"]["iterations"] = [
        {
            "type": "message",
            "input_tokens": 0,
            "cache_read_input_tokens": 1000,
            "output_tokens": 20,
        },
        {"type": "advisor_message", "model": "big", "input_tokens": 1500, "output_tokens": 700},
        {
            "type": "message",
            "input_tokens": 0,
            "cache_read_input_tokens": 1100,
            "output_tokens": 30,
        },
    ]
    assert query(
        "SELECT context_id, model, input_tokens, output_tokens, calls_tool FROM requests", line
    ) == [
        ("s", "m", 1000, 20, None),
        ("s/advisor", "big", 1500, 700, None),
        ("s", "m", 1100, 30, True),
    ]


def test_history_stamped_with_one_time_has_no_latencies(query):
    lines = (
        *(reply(5, "m1", tool_use("a")), result(5, "a")),
        *(reply(5, "m2", tool_use("b")), result(5, "b")),
        *(user(20), reply(22, "m3", tool_use("c")), result(25, "c")),
    )
    sql = (
        "SELECT duration_s, elapsed_s FROM requests "
        "JOIN tool_calls USING (request_id) ORDER BY request_id"
    )
    assert query(sql, *lines) == [(None, None), (None, None), (2.0, 3.0)]


@pytest.mark.parametrize(
    "folder", ["claude-code/test", "claude-code/train", "claude-code-subagents"]
)
def test_real_counts_match_a_plain_scan(real_data, real_store, folder):
    prompts, tool_calls = {}, set()
    for path in (real_data / folder).rglob("*.jsonl"):
        for text in path.read_text().split("\n"):
            while text.strip():
                line, end = json.JSONDecoder().raw_decode(text)
                text = text[end:]
                if line.get("data", {}).get("type") == "agent_progress":
                    line = line["data"]["message"]
                if line["type"] == "assistant" and line["message"]["model"] != "<synthetic>":
                    usage = line["message"]["usage"]
                    blocks = line["message"]["content"]
                    tool_calls.update(b["id"] for b in blocks if b["type"] == "tool_use")
                    prompts[line["message"]["id"]] = sum(
                        count for name, count in usage.items() if name.endswith("input_tokens")
                    )
    requests = real_store(folder).requests
    assert dict(requests.select("request_id", "input_tokens").rows()) == prompts
    assert sorted(real_store(folder).tool_calls["call_id"]) == sorted(tool_calls)
