"""LiteLLM and prompt logs: model calls alone, with their prompts."""

import json
import random
from pathlib import Path

import pytest

import agenttrace
from support.agent_logs import EPOCH_S, iso, open_lines, prose, rows, says, uses, write_lines

SAMPLES = Path(__file__).parents[1] / "samples"
OPENING = [says("system", prose("rule", 2000)), says("user", "PRIVATE")]
RAN = [
    *OPENING,
    uses("c", "bash", command="make"),
    says("tool", prose("out", 900), tool_call_id="c"),
]


def payload(number, start_s, messages, prompt_tokens, **fields):
    return {
        "id": f"chatcmpl-{number:024}",
        "trace_id": f"trace-{number}",
        "call_type": "acompletion",
        "startTime": EPOCH_S + start_s,
        "endTime": EPOCH_S + start_s + 2,
        "model": "qwen",
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 10,
        "messages": messages,
        **fields,
    }


def logged(start_s, prompt, **fields):
    key = "prompt" if isinstance(prompt, str) else "messages"
    return {"timestamp": EPOCH_S + start_s, key: prompt, **fields}


def test_a_payload_and_its_spend_log_row_are_one_call():
    expected = [
        ("run-1", "search", "replica-a", 1000, 0, 0.5),
        ("run-1", "search", "replica-b", 1200, 960, None),
    ]
    columns = (
        "session_id",
        "tenant",
        "deployment",
        "input_tokens",
        "cached_tokens",
        "first_token_s",
    )
    for source in ("payloads.jsonl", "spend_logs.json", ""):
        assert rows(agenttrace.open(SAMPLES / "litellm" / source).requests, *columns) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"cache_hit": True},
        {"cache_hit": "True"},
        {"call_type": "aembedding"},
        {"status": "failure", "completion_tokens": 0},
    ],
)
def test_what_never_ran_on_a_model_is_no_call(tmp_path, fields):
    records = [
        payload(1, 0, OPENING, 600, cache_hit="False"),
        payload(2, 5, OPENING, 600, **fields),
    ]
    summary = agenttrace.ingest(write_lines(tmp_path / "log.jsonl", records), tmp_path / "store")
    assert (summary.requests, summary.skipped_records) == (1, 1)
    assert rows(agenttrace.open(tmp_path / "store").requests, "cached_tokens") == [None]


def test_messages_join_calls_that_have_made_up_session_ids(tmp_path):
    records = [payload(2, 7, RAN, 900), payload(1, 0, OPENING, 600), payload(3, 9, OPENING, 600)]
    store = open_lines(tmp_path, records)
    assert rows(store.requests, "session_id", "trigger") == [
        ("trace-1", "user"),
        ("trace-1", "tool"),
        ("trace-3", "user"),
    ]
    assert rows(store.tool_calls, "request_index", "command", "elapsed_s") == [(0, "make", 5)]


def test_equal_openings_are_told_apart_by_their_replies(tmp_path):
    def replying(call_id):
        return {"choices": [{"message": uses(call_id, "bash", command="make")}]}

    records = [
        payload(1, 0, OPENING, 600, response=replying("c")),
        payload(2, 1, OPENING, 600, response=replying("other")),
        payload(3, 7, RAN, 900),
    ]
    store = open_lines(tmp_path, records)
    assert rows(store.requests, "session_id") == ["trace-1", "trace-2", "trace-1"]
    assert rows(store.tool_calls, "elapsed_s", "status") == [(5, "ok"), (None, "unfinished")]


@pytest.mark.parametrize("tokens", [(400, 500), (640, 900), (1500, 2000)])
def test_an_extended_prompt_reuses_all_the_logged_tokens_whatever_their_size(tmp_path, tokens):
    records = [payload(1, 0, OPENING, tokens[0]), payload(2, 7, RAN, tokens[1])]
    columns = ("prefix_source", "blocks", "reusable_tokens", "input_exact")
    assert rows(open_lines(tmp_path, records).requests, *columns) == [
        ("text", tokens[0] // 64, 0, True),
        ("text", tokens[1] // 64, tokens[0] // 64 * 64, True),
    ]


def test_redacted_prompts_are_not_hashed(tmp_path):
    redacted = [says("user", "redacted-by-litellm")]
    records = [payload(n, n, redacted, 640) for n in range(2)]
    requests = open_lines(tmp_path, records).requests
    assert rows(requests, "prefix_source", "reusable_tokens") == [("inferred", 0)] * 2


def test_counts_without_sessions_or_prompts_do_not_replay(tmp_path):
    store = open_lines(tmp_path, [payload(n, n, None, 640) for n in range(25)])
    with pytest.raises(agenttrace.InputError, match="no prefix structure"):
        agenttrace.replay(store, policy="lru", capacity="1M")


def test_text_is_shared_as_far_as_it_agrees_and_its_counts_are_marked(tmp_path):
    draw = random.Random(0)
    texts = [prose("a", 3000)]
    for number in range(40):
        texts.append(draw.choice(texts)[: draw.randrange(1, 4000)] + prose(f"\n{number}x", 700))
    records = [logged(n, text, session_id=n % 3) for n, text in enumerate(texts)]
    draw.shuffle(records)
    for part in range(2):
        write_lines(tmp_path / f"{part}.jsonl", records[part::2])

    def shared_blocks(text, other):
        return max(n for n in range(len(text) // 256 + 1) if text[: n * 256] == other[: n * 256])

    expected = [
        (len(text) // 4, False, 64 * max((shared_blocks(text, o) for o in texts[:n]), default=0))
        for n, text in enumerate(texts)
    ]
    requests = agenttrace.open(tmp_path).requests
    assert rows(requests, "input_tokens", "input_exact", "reusable_tokens") == expected


def test_a_tokenizer_gives_counts_and_blocks(tmp_path):
    pytest.importorskip("tokenizers")
    vocabulary = {"?": 0, "red": 1, "green": 2, "blue": 3}
    tokenizer = {
        "version": "1.0",
        "truncation": {
            "max_length": 3,
            "strategy": "LongestFirst",
            "stride": 0,
            "direction": "Right",
        },
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
    }
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    records = [
        logged(0, "red green blue red red", output="blue blue"),
        logged(1, "red  green blue red green green blue"),
    ]
    log = write_lines(tmp_path / "log.jsonl", records)
    agenttrace.ingest(log, tmp_path / "store", block_size=2, tokenizer=str(path))
    columns = ("input_tokens", "input_exact", "blocks", "reusable_tokens", "output_tokens")
    assert rows(agenttrace.open(tmp_path / "store").requests, *columns) == [
        (5, True, 2, 0, 2),
        (7, True, 3, 4, None),
    ]
    with pytest.raises(agenttrace.InputError, match=r"cannot load the tokenizer .*absent\.json"):
        agenttrace.ingest(log, tmp_path / "other", tokenizer=str(tmp_path / "absent.json"))


def test_token_ids_give_exact_prefixes(tmp_path):
    prompts = [list(range(200)), [*range(130), *range(500, 700)]]
    records = [{"timestamp": n, "prompt_token_ids": ids} for n, ids in enumerate(prompts)]
    requests = open_lines(tmp_path, records).requests
    assert rows(requests, "input_tokens", "reusable_tokens") == [(200, 0), (330, 128)]


def test_anthropic_bodies_sum_their_usage_and_a_moving_cache_marker_changes_nothing(tmp_path):
    text = {"type": "text", "text": prose("a", 3000)}
    use = {"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "make"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}
    turns = [
        ([says("user", [text | {"cache_control": {"type": "ephemeral"}}])], 0, 700),
        ([says("user", [text]), says("assistant", [use]), says("user", [result])], 700, 50),
    ]
    records = []
    for number, (messages, read, written) in enumerate(turns):
        usage = {"input_tokens": 4, "cache_read_input_tokens": read}
        usage |= {"cache_creation_input_tokens": written, "output_tokens": 9}
        times = {"start_time": iso(10 * number), "end_time": iso(10 * number + 3)}
        records.append(times | {"request": {"messages": messages}, "response": {"usage": usage}})
    store = open_lines(tmp_path, records)
    assert rows(store.requests, "input_tokens", "reusable_tokens") == [(704, 0), (754, 704)]
    assert rows(store.tool_calls, "elapsed_s", "status") == [(7, "error")]
    assert store.sessions.height == 1


def test_a_gap_is_no_tool_time_unless_the_call_has_an_end(tmp_path):
    store = open_lines(tmp_path, [logged(0, OPENING), logged(9, RAN)])
    assert rows(store.tool_calls, "tool", "elapsed_s") == [("bash", None)]


def test_side_calls_of_a_session_get_contexts_of_their_own(tmp_path):
    prompts = [OPENING, [says("user", "name this chat")], RAN]
    requests = open_lines(
        tmp_path, [logged(n, p, session_id="s") for n, p in enumerate(prompts)]
    ).requests
    assert rows(requests, "context_index") == [0, 1, 0]


@pytest.mark.parametrize(
    "moment", [EPOCH_S, EPOCH_S * 10**3, EPOCH_S * 10**6, str(EPOCH_S * 10**9), iso(0)]
)
def test_a_time_may_be_in_any_unit(tmp_path, moment):
    requests = open_lines(tmp_path, [{"timestamp": moment, "input": "PRIVATE"}]).requests
    assert rows(requests, "start_us") == [EPOCH_S * 10**6]


def test_equal_rows_are_two_calls_and_growth_adds_only_new_ones(tmp_path):
    records = [logged(0, "same"), logged(0, "same"), logged(1, "lone \udcb2 surrogate")]
    counts = [
        agenttrace.ingest(write_lines(tmp_path / "log.jsonl", part), tmp_path / "store").requests
        for part in (records[:2], records)
    ]
    assert counts == [2, 3]


def test_runs_that_reuse_short_ids_stay_apart(tmp_path):
    for run in ("a", "b"):
        row = {"id": "1", "session_id": "1", "timestamp": 0, "prompt": f"task {run}"}
        write_lines(tmp_path / f"{run}.jsonl", [row])
    assert rows(agenttrace.open(tmp_path).sessions, "requests") == [1, 1]


def test_token_ids_in_a_response_overrule_the_messages(tmp_path):
    prompts = [(OPENING, list(range(200))), (RAN, [*range(130), *range(500, 700)])]
    records = [
        logged(n, m, response={"prompt_token_ids": ids}) for n, (m, ids) in enumerate(prompts)
    ]
    requests = open_lines(tmp_path, records).requests
    assert rows(requests, "input_exact", "reusable_tokens") == [(True, 0), (True, 128)]


def test_a_log_with_the_keys_of_another_format_is_still_a_prompt_log(tmp_path):
    response = {"choices": [{"message": says("assistant", "PRIVATE")}]}
    store = open_lines(tmp_path, [logged(0, OPENING, sessionId="s", response=response)])
    assert rows(store.sessions, "session_id", "format") == [("s", "prompt-log")]


def test_a_tool_result_finds_its_call_though_the_history_was_edited(tmp_path):
    edited = [says("system", "the time is now later"), *RAN[1:]]
    response = {"choices": [{"message": RAN[2]}]}
    records = [
        payload(1, 0, OPENING, 600, trace_id="s", response=response, call_type="ACompletion"),
        payload(2, 7, edited, 300, trace_id="s"),
    ]
    store = open_lines(tmp_path, records)
    assert rows(store.tool_calls, "elapsed_s", "status") == [(5, "ok")]
    assert rows(store.requests, "context_index", "reusable_tokens") == [(0, 0), (0, 0)]


def test_a_title_before_a_prompt_log_costs_only_its_own_line(tmp_path):
    call = '{"timestamp": 1, "session_id": "s", "prompt": "sixteen letters."}'
    (tmp_path / "calls.jsonl").write_text(f"// exported today\n{call}\n")
    with pytest.warns(agenttrace.AgenttraceWarning, match=r"1 damaged.*calls.jsonl:1"):
        assert agenttrace.open(tmp_path).requests["input_tokens"].to_list() == [4]
