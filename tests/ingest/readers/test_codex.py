import json

import pytest

import agenttrace
from support.agent_logs import iso, open_lines, rows, write_lines


def line(at, kind, **payload):
    return {"timestamp": iso(at), "type": kind, "payload": payload}


def meta(at, thread, **fields):
    return [
        line(at, "session_meta", id=thread, cwd="/app", **fields),
        line(at, "turn_context", model="gpt-5"),
    ]


def user(at):
    return line(at, "event_msg", type="user_message", message="PRIVATE")


def reply(at):
    return line(at, "response_item", type="message", role="assistant", content=[])


def call(at, call_id, name="exec_command", **arguments):
    fields = {"call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
    return line(at, "response_item", type="function_call", **fields)


def output(at, call_id, text):
    return line(at, "response_item", type="function_call_output", call_id=call_id, output=text)


def usage(at, last, total):
    def counts(prompt, produced):
        return {
            "input_tokens": prompt,
            "cached_input_tokens": prompt // 2,
            "output_tokens": produced,
            "reasoning_output_tokens": produced // 2,
        }

    info = {"total_token_usage": counts(*total), "last_token_usage": last and counts(*last)}
    return line(at, "event_msg", type="token_count", info=info)


def turn(at, last, total):
    return [user(at), reply(at + 2), usage(at + 2, last, total)]


PARENT = [*meta(0, "parent"), *turn(1, (1000, 10), (1000, 10)), *turn(9, (1200, 20), (2200, 30))]


def restamped(records, at):
    return [record | {"timestamp": iso(at)} for record in records]


def test_a_repeated_total_is_no_call_and_a_drop_is_a_reset(tmp_path):
    records = [
        *meta(0, "t"),
        line(0, "event_msg", type="token_count", info=None),
        *turn(1, (1000, 10), (1000, 10)),
        usage(5, (1000, 10), (1000, 10)),
        *turn(6, (1200, 20), (2200, 30)),
        *turn(20, (1000, 10), (1000, 10)),
    ]
    # Cached tokens are inside the input, and reasoning is inside the output.
    assert rows(
        open_lines(tmp_path, records).requests, "input_tokens", "cached_tokens", "output_tokens"
    ) == [(1000, 500, 10), (1200, 600, 20), (1000, 500, 10)]


def test_totals_alone_give_each_calls_usage(tmp_path):
    totals = [(1000, 10), (2200, 30), (700, 5)]
    records = meta(0, "t") + [r for n, total in enumerate(totals) for r in turn(9 * n, None, total)]
    assert rows(open_lines(tmp_path, records).requests, "input_tokens") == [1000, 1200, 700]


@pytest.mark.parametrize("position", [0, 1, 2])
def test_usage_may_come_before_among_or_after_a_calls_items(tmp_path, position):
    first = [
        call(3, "c", command=["bash", "-lc", "make test"]),
        output(8, "c", "Wall time: 4.5 seconds\nProcess exited with code 2\nOutput:\nPRIVATE"),
    ]
    first.insert(position, usage(8 if position == 2 else 3, (1000, 10), (1000, 10)))
    records = [*meta(0, "t"), user(1), *first, reply(9), usage(9, (1200, 20), (2200, 30))]
    store = open_lines(tmp_path, records)
    assert rows(store.requests, "trigger", "input_tokens", "duration_s", "calls_tool") == [
        ("user", 1000, 2, True),
        ("tool", 1200, 1, False),
    ]
    assert rows(store.tool_calls, "command", "elapsed_s", "run_s", "status") == [
        ("make", 5, 4.5, "error")
    ]


@pytest.mark.parametrize("with_parent", [True, False])
def test_a_fork_counts_only_its_own_calls(tmp_path, with_parent):
    fork = [*meta(50, "fork", forked_from_id="parent"), *restamped(PARENT, 50)]
    write_lines(tmp_path / "a-fork.jsonl", fork + turn(50, (1500, 5), (3700, 35)))
    if with_parent:
        write_lines(tmp_path / "b-parent.jsonl", PARENT)
    inherited = [("parent", 1000), ("parent", 1200)] if with_parent else []
    requests = agenttrace.open(tmp_path).requests
    assert rows(requests, "session_id", "input_tokens") == [*inherited, ("fork", 1500)]


def test_history_copied_slowly_is_known_by_the_parents_usage(tmp_path):
    slow = [record | {"timestamp": iso(50 + n)} for n, record in enumerate(PARENT)]
    fork = [*meta(50, "fork", forked_from_id="parent"), *slow, *turn(70, (1500, 5), (3700, 35))]
    write_lines(tmp_path / "a-fork.jsonl", fork)
    write_lines(tmp_path / "b-parent.jsonl", PARENT)
    assert rows(agenttrace.open(tmp_path).requests, "session_id") == ["parent", "parent", "fork"]


def test_a_subagent_keeps_its_first_turn_and_names_its_parent(tmp_path):
    spawning = [
        *meta(0, "parent"),
        user(1),
        call(3, "c", "spawn_agent"),
        usage(3, (1000, 10), (1000, 10)),
        output(4, "c", json.dumps({"agent_id": "child"})),
    ]
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "parent", "agent_role": "scout"}}}
    child = [
        *meta(4, "child", session_id="parent", forked_from_id="parent", source=source),
        *meta(4, "parent"),
        *turn(4, (23_000, 62), (23_000, 62)),
        *turn(7, (23_200, 91), (46_200, 153)),
    ]
    write_lines(tmp_path / "parent.jsonl", spawning)
    write_lines(tmp_path / "child.jsonl", child)
    requests = agenttrace.open(tmp_path).requests
    spawner = requests["request_id"][0]
    assert rows(requests, "session_id", "agent", "parent_request_id", "input_tokens") == [
        ("parent", "main", None, 1000),
        ("parent", "scout", spawner, 23_000),
        ("parent", "scout", spawner, 23_200),
    ]
    assert requests["context_id"].n_unique() == 2


def test_runs_with_equal_usage_stay_apart(tmp_path):
    for thread in ("one", "two"):
        write_lines(tmp_path / f"{thread}.jsonl", meta(0, thread) + turn(1, (9, 1), (9, 1)))
    assert agenttrace.open(tmp_path).requests.height == 2


def test_a_log_read_in_the_middle_of_a_call_counts_it_once(tmp_path):
    for records in (PARENT[:-1], PARENT):
        summary = agenttrace.ingest(write_lines(tmp_path / "t.jsonl", records), tmp_path / "store")
    assert summary.requests == 2


def test_a_thread_without_usage_still_has_its_calls(tmp_path):
    done = line(7, "event_msg", type="task_complete")
    records = [*meta(0, "t"), user(1), call(2, "c"), output(4, "c", "x"), reply(6), done]
    store = open_lines(tmp_path, records)
    assert rows(store.requests, "trigger", "input_tokens") == [("user", None), ("tool", None)]
    assert rows(store.tool_calls, "elapsed_s", "run_s") == [(2, None)]


def test_a_compaction_breaks_the_prefix(tmp_path):
    records = [*PARENT, line(20, "compacted", message=""), *turn(21, (1280, 1), (3480, 31))]
    assert rows(open_lines(tmp_path, records).requests, "reusable_tokens") == [0, 960, 640]


def test_tracelab_rounds_of_a_rollout_add_no_calls(tmp_path):
    write_lines(tmp_path / "rollout.jsonl", PARENT)
    events = [{"event_type": "text", "timestamp": iso(3)}]
    known = {"provider": "codex", "session_id": "codex:parent", "round_index": 0}
    counts = {"input_tokens_total": 1000, "prefix_tokens": 500, "output_tokens": 10}
    write_lines(tmp_path / "rounds.jsonl", [known | counts | {"timing_events": events}])
    assert agenttrace.open(tmp_path).requests.height == 2


@pytest.mark.parametrize(
    "names_parent",
    [
        {"parent_thread_id": "parent"},
        {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}},
        {"session_id": "parent"},
    ],
)
@pytest.mark.parametrize("copied_at", [50, 52])
def test_copied_history_counts_once_whatever_names_the_parent(tmp_path, names_parent, copied_at):
    history = restamped(PARENT[2:], copied_at)
    child = [*meta(50, "child", **names_parent), *history, *turn(60, (1500, 5), (3700, 35))]
    write_lines(tmp_path / "a-child.jsonl", child)
    write_lines(tmp_path / "b-parent.jsonl", PARENT)
    assert rows(agenttrace.open(tmp_path).requests, "context_id", "input_tokens") == [
        *(("parent", 1000), ("parent", 1200), ("child", 1500))
    ]


@pytest.mark.parametrize("position", [2, 3])
def test_usage_that_is_reported_twice_counts_once_in_either_order(tmp_path, position):
    records = turn(1, (1000, 10), (1000, 10))
    counts = {"input_tokens": 1000, "output_tokens": 10}
    records.insert(position, line(3, "token_usage_record", response_id="r", usage=counts))
    assert rows(open_lines(tmp_path, meta(0, "t") + records).requests, "input_tokens") == [1000]
