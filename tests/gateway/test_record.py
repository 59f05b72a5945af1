"""What the gateway reads of requests and replies, and writes in its log."""

import base64
import json
import time

import pytest

from agenttrace_predictors.gateway import Gateway
from support.agent_logs import open_lines, says
from support.gateways import Clock, chat, completion, serve


def records_of(*bodies):
    gateway = Gateway([10_000])
    return [gateway.finish(gateway.request(body)) for body in bodies]


@pytest.mark.parametrize(
    "body",
    [None, b"", b"{", b"[]", b"\xff", b"[" * 10**5, {"messages": 3}, {"prompt": [-1]}],
    ids=lambda body: repr(body)[:20],
)
def test_a_body_that_cannot_be_read_goes_through(body):
    gateway = Gateway([10_000])
    call = gateway.request(body)
    assert (call.replica, call.arm, call.headers) == (0, "unread", {})
    gateway.finish(call, 400)
    assert gateway.status()["replicas"][0]["running_requests"] == 0
    with pytest.raises(ValueError, match="already"):
        gateway.finish(call)


def test_a_model_that_is_named_by_its_folder_is_logged_without_the_home():
    models = ["/home/ann/a/final", "/home/ann/a/final", "/home/ann/b/final", "/models/qwen"]
    bodies = ({"model": model, "messages": [says("user", "Go.")]} for model in models)
    first, again, other, public = (record["model"] for record in records_of(*bodies))
    assert first == again != other and public == "/models/qwen"
    assert first.endswith("/final") and "ann" not in first + other


def test_a_cache_marker_and_the_billing_line_change_no_hash_and_a_salt_changes_all():
    def body(line, **marker):
        texts = (f"x-anthropic-billing-header: cc_version=2.1; cch={line};", "x" * 5000)
        system = [{"type": "text", "text": text, **marker} for text in texts]
        return {"system": system, "messages": [says("user", "Go.")]}

    marked = body("0f", cache_control={"type": "ephemeral"})
    records = records_of(marked, body("1e"), body("1e") | {"cache_salt": "a"})
    first, second, salted = (base64.b64decode(record["blocks"]) for record in records)
    assert len(first) == 4 * 8 and first == second
    assert first[:8] != salted[:8]


@pytest.mark.parametrize(
    ("part", "media_items", "tokens"),
    [
        ({"type": "image", "source": {"type": "base64", "data": "A" * 10**6}}, 1, 1024),
        ({"type": "video_url", "video_url": {"url": "data:;base64," + "A" * 10**6}}, 1, 1024),
        ({"type": "input_image", "image_url": "data:;base64," + "A" * 10**6}, 1, 1024),
        ({"type": "document", "source": {"type": "text", "data": "A" * 10**6}}, 0, 250_000),
        ({"type": "tool_use", "input": {"type": "code", "source": "A" * 10**6}}, 0, 250_000),
        ({"type": "file", "file": {"filename": "a.pdf", "file_data": "A" * 10**6}}, 1, 1024),
    ],
)
def test_media_count_apart_from_text_and_skew_no_later_estimate(part, media_items, tokens):
    gateway = Gateway([10_000])
    record = serve(gateway, gateway.request({"messages": [says("user", [part])]}), 50_000)
    assert record["media_items"] == media_items
    assert record["estimated_tokens"] == pytest.approx(tokens, abs=2)
    assert gateway.finish(gateway.request(chat("a", 1000)))["estimated_tokens"] == 1000


@pytest.mark.parametrize("is_batch_of_one", [False, True])
def test_token_ids_are_counted_and_hashed(is_batch_of_one, tmp_path):
    prompts = ([*range(count)] for count in (600, 1100))
    records = records_of(*({"prompt": [ids] if is_batch_of_one else ids} for ids in prompts))
    assert records[0]["context"] == records[1]["context"]
    requests = open_lines(tmp_path, records).requests
    assert requests["input_tokens", "reusable_tokens"].rows() == [(600, 0), (1100, 512)]


def test_times_do_not_follow_a_step_of_the_wall_clock(monkeypatch):
    gateway, before_s = Gateway([10_000]), time.time()
    call = gateway.request(chat("a", 100))
    monkeypatch.setattr(time, "time", lambda: before_s - 3600)
    record = gateway.finish(call)
    assert before_s - 60 < record["start_s"] <= record["end_s"] < before_s + 60


@pytest.mark.parametrize(
    ("opening", "token"),
    [
        (
            {"choices": [{"delta": {"role": "assistant", "content": ""}}]},
            {"choices": [{"delta": {"reasoning": "Hm"}}]},
        ),
        ({"type": "response.created", "response": {"id": "resp_1"}}, {"delta": "Hi"}),
        ({"type": "message_start", "message": {"content": []}}, {"delta": {"text": "Hi"}}),
    ],
    ids=["chat", "responses", "messages"],
)
def test_the_first_token_is_not_the_first_event(opening, token):
    gateway = Gateway([10_000], clock=(clock := Clock()))
    call = gateway.request(chat("a", 100))
    for second, event in enumerate([opening, opening, token, token]):
        clock.now_s = second
        gateway.reply(call, events(event))
    gateway.reply(call, {"delta": {"stop_reason": "end_turn"}})
    record = gateway.finish(call)
    assert (record["first_token_s"], record["output_events"]) == (2, 2)


def events(*values):
    return b"".join(
        b"event: e\r\ndata: %s\r\n\r\n" % json.dumps(value).encode() for value in values
    )


def delta(**fields):
    return {"choices": [{"delta": fields, "finish_reason": None}]}


ANTHROPIC_USAGE = {"input_tokens": 10, "cache_read_input_tokens": 80, "output_tokens": 1}
RESPONSE = {
    "status": "completed",
    "error": None,
    "output": [
        {"type": "reasoning"},
        {"type": "function_call", "name": "ls", "arguments": '{"a": 1}'},
    ],
    "usage": {
        "input_tokens": 90,
        "input_tokens_details": {"cached_tokens": 80},
        "output_tokens": 7,
    },
}
CHAT_USAGE = completion(90, 7)["usage"] | {"prompt_tokens_details": {"cached_tokens": 80}}
TOOL_USE = {"type": "tool_use", "name": "ls", "input": {}}
REPLIES = {
    "chat stream": events(
        delta(tool_calls=[{"index": 0, "function": {"name": "ls", "arguments": '{"a"'}}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
        {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]},
        {"choices": [], "usage": CHAT_USAGE},
    )
    + b"data: [DONE]\n\n",
    "messages stream": events(
        {"type": "message_start", "message": {"content": [], "usage": ANTHROPIC_USAGE}},
        {"type": "content_block_start", "index": 1, "content_block": TOOL_USE},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": '{"a": 1}'}},
        {"delta": {"stop_reason": "tool_use"}, "usage": {"input_tokens": 0, "output_tokens": 7}},
    ),
    "messages": json.dumps(
        {
            "content": [TOOL_USE | {"input": {"a": 1}}],
            "stop_reason": "tool_use",
            "usage": ANTHROPIC_USAGE | {"output_tokens": 7},
        },
        indent=1,
    ).encode(),
    "responses stream": events(
        {"response": {"status": "in_progress", "usage": None}},
        {"delta": "x"},
        {"response": RESPONSE},
    ),
    "responses": json.dumps(RESPONSE).encode(),
}


@pytest.mark.parametrize("piece_bytes", [1, 7, 10_000])
@pytest.mark.parametrize("api", REPLIES)
def test_a_reply_reads_the_same_however_it_is_cut(api, piece_bytes):
    gateway = Gateway([10_000])
    call, body = gateway.request(chat("a", 100)), REPLIES[api]
    for start in range(0, len(body), piece_bytes):
        gateway.reply(call, body[start : start + piece_bytes])
    record = gateway.finish(call)
    assert [record[f"{kind}_tokens"] for kind in ("input", "cached", "output")] == [90, 80, 7]
    assert (record["tools"], record["stop"][:5], record["failed"]) == (["ls"], "tool_", False)
    assert (record["first_token_s"] is not None) == api.endswith("stream")


@pytest.mark.parametrize(
    ("last", "trigger", "failed"),
    [
        ({"role": "user", "content": [{"text": "<task-notification>"}]}, "agent", None),
        ({"role": "user", "content": "hi"}, "user", None),
        ({"role": "tool", "content": "3"}, "tool", None),
        ({"type": "function_call_output", "output": "3"}, "tool", None),
        ({"role": "user", "content": [{"type": "tool_result", "is_error": True}]}, "tool", True),
    ],
)
def test_the_trigger_is_what_the_prompt_ends_with(last, trigger, failed):
    gateway = Gateway([10_000])
    record = gateway.finish(gateway.request({"input": [{"role": "user", "content": "a"}, last]}))
    assert (record["trigger"], record["tool_failed"]) == (trigger, failed)
