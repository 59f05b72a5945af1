"""The library, by hand. A replica holds 10,000 tokens, and a pin lasts 120 s."""

import json

import pytest

from agenttrace_predictors import load
from agenttrace_predictors.gateway import Gateway, GatewayFullError, Settings
from support.gateways import Clock, chat, completion, serve

ALICE, BOB = ({"Authorization": f"Bearer {name}", "X-Session-ID": "s"} for name in ("a", "b"))


def gateway_of(replicas=1, bundle=None, state=None, **settings):
    clock = Clock()
    settings = Settings(**{"memory_share": 1, "small_tokens": 0} | settings)
    options = {"bundle": bundle, "settings": settings, "clock": clock, "state": state}
    return Gateway([10_000] * replicas, **options), clock


def turn(gateway, task, tokens, headers=None, **reply):
    return serve(gateway, gateway.request(chat(task, tokens), headers), tokens, **reply)


def test_a_cold_request_waits_and_a_returning_one_does_not():
    gateway, clock = gateway_of()
    turn(gateway, "a", 7000)
    clock.now_s = 5
    cold = gateway.request(chat("b", 4000))
    assert (cold.replica, gateway.release(), gateway.next_release_s) == (None, [], 120)
    assert turn(gateway, "a", 7500)["held_s"] == 0
    clock.now_s = gateway.next_release_s
    assert (clock.now_s, gateway.release(), cold.replica) == (125, [cold], 0)
    assert serve(gateway, cold, 4000)["held_s"] == 120


def test_a_client_that_leaves_frees_its_room_and_its_place():
    gateway, _ = gateway_of()
    running, first, second = (gateway.request(chat(task, 7000)) for task in "abc")
    assert gateway.finish(first, None)["failed"]
    gateway.finish(running, None)
    assert gateway.release() == [second]
    with pytest.raises(ValueError, match="already"):
        gateway.finish(running)


def test_a_retry_after_an_error_is_still_warm():
    gateway, _ = gateway_of()
    turn(gateway, "a", 7000)
    gateway.finish(gateway.request(chat("a", 7100)), 500)
    turn(gateway, "b", 2900)
    assert gateway.request(chat("a", 7100)).replica == 0


@pytest.mark.parametrize(
    "body",
    [None, b"", b"{", b"[]", b"\xff", b"[" * 10**5, {"messages": 3}, {"prompt": [1, 2]}],
    ids=lambda body: repr(body)[:20],
)
def test_a_body_that_cannot_be_read_goes_through(body):
    gateway, _ = gateway_of()
    turn(gateway, "a", 10_000)
    call = gateway.request(body)
    assert (call.replica, call.arm) == (0, "unread")
    gateway.finish(call, 400)
    assert gateway.status()["replicas"][0]["running_requests"] == 0


def test_sessions_come_from_a_header_a_field_or_the_prefix():
    gateway, _ = gateway_of(memory_share=10)

    def names(body, headers=None):
        record = serve(gateway, gateway.request(json.dumps(body).encode(), headers), 1000)
        return record["session"], record["context"]

    main = names(chat("a", 1000), {"x-claude-code-session-id": "s"})
    assert names(chat("a", 2000, session_id="s")) == main
    subagent = names(chat("b", 1000, session_id="s"))
    assert subagent[0] == main[0] and subagent[1] != main[1]
    unnamed = names(chat("a", 1000))
    assert names(chat("a", 2000)) == unnamed and unnamed[0] != main[0]
    # Another rollout of the same task shares only its opening.
    rollout = chat("a", 2000)
    rollout["messages"][1]["content"] = "y" * 8000
    assert names(rollout)[0] != unnamed[0]


def test_one_client_cannot_use_or_end_anothers_session():
    gateway, _ = gateway_of()
    turn(gateway, "a", 7000, ALICE)
    intruder = gateway.request(chat("a", 7000), BOB | {"x-agenttrace-intent": "end"})
    assert intruder.replica is None
    gateway.finish(intruder, None)
    assert gateway.status()["replicas"][0]["room_tokens"] == 10_000 - 7001


@pytest.mark.parametrize(
    ("intent", "pin_s"),
    [("end", 0), ("wait=600", 0), ("wait=30", 120), ("wait=nan", 120), ("?", 120)],
)
def test_an_intent_can_only_shorten_a_fixed_pin(intent, pin_s):
    assert turn(gateway_of()[0], "a", 100, {"X-Agenttrace-Intent": intent})["pin_s"] == pin_s


def test_an_intent_overrules_a_prediction(synthetic_models):
    gateway, _ = gateway_of(bundle=load(synthetic_models))
    assert turn(gateway, "a", 100, {"x-agenttrace-intent": "end"}, tool="Read")["pin_s"] == 0
    assert 20 < turn(gateway, "b", 100, {"x-agenttrace-intent": "wait=20"})["pin_s"] < 100


def test_the_estimate_of_tokens_is_corrected_from_usage():
    gateway, _ = gateway_of()
    assert serve(gateway, gateway.request(chat("a", 1000)), 1500)["estimated_tokens"] == 1000
    assert turn(gateway, "b", 2000)["estimated_tokens"] == 3000
    assert turn(gateway, "a", 2000)["estimated_tokens"] == 3000


def test_a_moving_cache_marker_changes_no_hash_and_an_image_counts_as_small():
    gateway, _ = gateway_of()
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 10**6}}
    text = {"type": "text", "text": "x" * 5000}
    records = [
        gateway.finish(gateway.request({"messages": [{"role": "user", "content": [part, image]}]}))
        for part in (text | {"cache_control": {"type": "ephemeral"}}, text)
    ]
    assert records[0]["blocks"] == records[1]["blocks"]
    assert records[0]["estimated_tokens"] < 3000


def test_a_stored_reply_is_continued_on_its_replica():
    gateway, _ = gateway_of(2)
    turn(gateway, "other", 5000)
    first = gateway.request({"input": "x" * 8000})
    gateway.reply(first, {"id": "resp_1", "status": "completed", "usage": {"input_tokens": 2000}})
    gateway.finish(first)
    second = gateway.finish(gateway.request({"input": "more", "previous_response_id": "resp_1"}))
    assert second["replica"] == first.replica == 1
    assert second["estimated_tokens"] > 2000


def test_shadow_and_control_are_never_held():
    gateway, _ = gateway_of(shadow=True)
    turn(gateway, "a", 7000)
    record = turn(gateway, "b", 7000)
    assert (record["arm"], record["replica"], record["rule_replica"]) == ("shadow", 0, None)

    gateway, _ = gateway_of(control_share=0.25)
    calls = [gateway.request(chat(task, 6000)) for task in range(600)]
    control = [call for call in calls if call.arm == "control"]
    assert 90 < len(control) < 210
    assert all(call.replica == 0 for call in control)
    assert sum(call.replica is None for call in calls) >= 599 - len(control)


def test_limits_refuse_and_idle_sessions_expire():
    gateway, clock = gateway_of(max_held=1, max_sessions=3)
    turn(gateway, "a", 7000)
    held = gateway.request(chat("b", 7000))
    with pytest.raises(GatewayFullError, match="max_held"):
        gateway.request(chat("c", 7000))
    gateway.finish(held, None)
    turn(gateway, "d", 100), turn(gateway, "e", 100)
    with pytest.raises(GatewayFullError, match="max_sessions"):
        gateway.request(chat("f", 100))
    clock.now_s = 3600
    turn(gateway, "f", 100)
    assert gateway.status()["sessions"] == 1


def test_a_dead_replica_is_routed_around():
    gateway, _ = gateway_of(2)
    turn(gateway, "a", 7000)
    call = gateway.request(chat("a", 7100))
    assert (call.replica, gateway.reroute(call), call.replica) == (0, True, 1)
    assert not gateway.reroute(call)
    gateway.finish(call, 503)
    assert [row["room_tokens"] for row in gateway.status()["replicas"]] == [10_000, 10_000]


def test_a_failed_prediction_falls_back_on_the_fixed_pin():
    gateway, _ = gateway_of()
    gateway.bundle = "no bundle"
    assert (turn(gateway, "a", 100)["pin_s"], gateway.failed_predictions) == (120, 1)


def test_a_restored_gateway_goes_on_as_the_first_would(synthetic_models):
    first, clock = gateway_of(2, load(synthetic_models))
    for number in range(1, 9):
        clock.now_s += 9 * number
        turn(first, number % 3, 3000 + number, ALICE, tool="Bash")
    state = json.loads(json.dumps(first.state(), allow_nan=False))
    assert "PRIVATE task" not in str(state)
    # A bundle that is loaded again is another bundle.
    second, its_clock = gateway_of(2, load(synthetic_models), state)
    its_clock.now_s = clock.now_s
    assert second.status() == first.status()
    records = [turn(each, 1, 3500, ALICE, tool="Bash") | {"id": 0} for each in (first, second)]
    assert records[0] == records[1]
    histories = [next(iter(g.state()["sessions"].values()))["history"] for g in (first, second)]
    assert histories[0]["turns"] == histories[1]["turns"] == 9
    assert gateway_of(1, None, state)[0].status()["sessions"] == 3
    with pytest.raises(ValueError, match="not a gateway's state"):
        gateway_of(state={"version": 1})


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
    gateway, _ = gateway_of()
    call, body = gateway.request(chat("a", 100)), REPLIES[api]
    for start in range(0, len(body), piece_bytes):
        gateway.reply(call, body[start : start + piece_bytes])
    record = gateway.finish(call)
    assert [record[f"{kind}_tokens"] for kind in ("input", "cached", "output")] == [90, 80, 7]
    assert (record["tools"], record["stop"][:5], record["failed"]) == (["ls"], "tool_", False)
    assert [use.arguments for use in call.reply.tool_uses.values()] == ['{"a": 1}']
    assert (record["first_token_s"] is not None) == api.endswith("stream")


@pytest.mark.parametrize(
    ("last", "trigger", "failed"),
    [
        ({"role": "user", "content": "hi"}, "user", None),
        ({"role": "tool", "content": "3"}, "tool", None),
        ({"type": "function_call_output", "output": "3"}, "tool", None),
        ({"role": "user", "content": [{"type": "tool_result", "is_error": True}]}, "tool", True),
    ],
)
def test_the_trigger_is_what_the_prompt_ends_with(last, trigger, failed):
    gateway, _ = gateway_of()
    record = gateway.finish(gateway.request({"input": [{"role": "user", "content": "a"}, last]}))
    assert (record["trigger"], record["tool_failed"]) == (trigger, failed)
