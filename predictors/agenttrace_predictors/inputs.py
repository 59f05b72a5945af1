"""Every input that a predictor may take. Graphs get their types and shapes from here, the tracker
and training fill them from here, and a bundle's model card gives these meanings."""

import re
from typing import Literal, NamedTuple

HISTORY_LENGTH, PAST_LENGTH, FINISHED_CALLS = 8, 32, 64
# Graphs cut arguments into words at these characters.
WORD_DELIMITERS = '" /.'
WORD = re.compile(f"[^{re.escape(WORD_DELIMITERS)}]+")

# What is known of one request or tool call.
TEXT_FIELDS = {
    "agent": "the agent's name, `main` for the main one",
    "model": "the model that is asked",
    "trigger": "`user`, `tool`, or `agent` for a subagent's first call or a machine's notice",
    "stop": "why the reply ended",
    "tool": "the tool that is called; for a request, the last that its reply calls",
    "command": "the program of that call, if it is a shell's",
    "arguments": "its shortened arguments",
    "status": "its result: `ok`, `error` or `refused`",
    "preceding_tool": "the tool before this call in its reply",
}
NUMBER_FIELDS = {
    "input_tokens": "the prompt's length",
    "shared_tokens": "the prompt's longest prefix that was seen before",
    "turn": "earlier requests of the context",
    "session_turn": "earlier requests of the session",
    "user_turns": "requests so far, this one included, whose trigger was `user` or `agent`",
    "turns_since_user": "requests since the latest of those, or else since the context's first",
    "since_user_s": "seconds since the latest of those, or else since the context's first request",
    "context_age_s": "seconds since the context's first request",
    "declared_end": "1 if the client says that its session ends with this request",
    "declared_wait_s": "how long after the reply the client says that its next request will come",
    "output_tokens": "the reply's length",
    "reply_s": "seconds from the request to the end of its reply",
    "tool_count": "tool calls in the reply",
    "duration_s": "`reply_s`, if the reply had ended when the context's next request came",
    "gap_s": "seconds from the request to the context's next one",
    "call_index": "a tool call's place in its reply, from 0",
    "waited_s": "how long a tool call has run",
    "elapsed_s": "seconds from a tool call to its result",
}


class Input(NamedTuple):
    """A field of this request or call, or a list of its earlier values, the latest first."""

    field: str
    length: int = 0
    # A list runs over the requests of the context or of the session, or over finished tool calls.
    over: Literal["context", "session", "calls"] | None = None


_PAST = {"gaps_s": "gap_s", "tools": "tool", "commands": "command", "tool_counts": "tool_count"}
_PAST |= {"input_tokens": "input_tokens", "output_tokens": "output_tokens"}
_PAST |= {"durations_s": "duration_s"}
_RECENT = _PAST | {"stops": "stop", "triggers": "trigger", "arguments": "arguments"}
_RECENT |= {"statuses": "status"}
_FINISHED = {"tools": "tool", "commands": "command", "arguments": "arguments", "s": "elapsed_s"}
# These lie in the future of their own request, so they are inputs only in lists.
_OUTCOMES = ("status", "duration_s", "gap_s", "elapsed_s")
INPUTS = {
    **{field: Input(field) for field in TEXT_FIELDS | NUMBER_FIELDS if field not in _OUTCOMES},
    **{f"recent_{k}": Input(field, HISTORY_LENGTH, "context") for k, field in _RECENT.items()},
    **{f"past_{k}": Input(field, PAST_LENGTH, "context") for k, field in _PAST.items()},
    **{f"finished_{k}": Input(field, FINISHED_CALLS, "calls") for k, field in _FINISHED.items()},
    "session_agents": Input("agent", HISTORY_LENGTH, "session"),
}

_OF_LAST_CALL = ("tool", "command", "arguments")
WITH_REPLY = ("stop", "output_tokens", "reply_s", "tool_count", *_OF_LAST_CALL)
_OF_CALL = ("call_index", "preceding_tool", *(f"finished_{name}" for name in _FINISHED))
_ON_ARRIVAL = tuple(name for name in INPUTS if name not in (*WITH_REPLY, *_OF_CALL, "waited_s"))
# The inputs that are known at each moment of prediction.
KNOWN_AT = {
    "arrival": _ON_ARRIVAL,
    "reply": (*WITH_REPLY, *_ON_ARRIVAL),
    "call": ("agent", *_OF_LAST_CALL, *_OF_CALL),
}
