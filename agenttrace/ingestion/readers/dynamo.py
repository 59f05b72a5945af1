"""Request traces of NVIDIA Dynamo's frontend (``dynamo.request.trace.v1``).

A request is logged when it ends. Tool events come from the agent's harness, on another path, so
they are tied to requests by id or by time, never by their order in the file.
"""

import bisect
from collections import defaultdict
from typing import Annotated

import msgspec

from agenttrace.ingestion import hashed_traces
from agenttrace.ingestion.block_ids import BlockIdEncoder
from agenttrace.ingestion.fields import Milliseconds, Tokens
from agenttrace.ingestion.identity import unique_id
from agenttrace.ingestion.log_file import UNKNOWN_TYPE, LogFile
from agenttrace.ingestion.options import MAX_BLOCK_SIZE
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.shared.conversation import seconds_between
from agenttrace.ingestion.readers.shared.usage import record_usage
from agenttrace.store.facts import Context, Request, ToolCall, ToolStatus, Trigger

_TRIGGERS: dict[str | None, Trigger] = {"user_message": "user", "tool_result": "tool"}
_STATUSES: dict[str, ToolStatus] = {"tool_end": "ok", "tool_error": "error"}


class _Session(msgspec.Struct, gc=False):
    session_id: str
    parent_session_id: str | None = None
    session_final: bool | None = None
    input_trigger: str | None = None


class _Prompt(msgspec.Struct, gc=False):
    trace_block_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_BLOCK_SIZE)]
    input_length: Tokens
    input_sequence_hashes: msgspec.Raw


class _Worker(msgspec.Struct, gc=False):
    decode_worker_id: int | None = None


class _CalledTool(msgspec.Struct, gc=False):
    id: str | None = None
    name: str | None = None


class _Finish(msgspec.Struct, gc=False):
    finish_reason: str | None = None
    tool_calls: list[_CalledTool] = []


class _Call(msgspec.Struct, gc=False):
    request_id: str
    model: str | None = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    request_received_ms: Milliseconds | None = None
    ttft_ms: Milliseconds | None = None
    total_time_ms: Milliseconds | None = None
    worker: _Worker | None = None
    replay: _Prompt | None = None
    finish_reason_metadata: _Finish | None = None


class _Tool(msgspec.Struct, gc=False):
    tool_call_id: str
    tool_class: str
    started_at_unix_ms: Milliseconds | None = None
    duration_ms: Milliseconds | None = None
    status: str | None = None


class _Event(msgspec.Struct, gc=False):
    # A file wraps each event. Other sinks send it bare.
    event: "_Event | None" = None
    event_type: str | None = None
    event_time_unix_ms: Milliseconds | None = None
    agent_context: _Session | None = None
    request: _Call | None = None
    tool: _Tool | None = None


def _us(milliseconds: float) -> int:
    return round(milliseconds * 1000)


def _start_us(request: Request) -> int:
    return request.start_us or 0


class _Trace:
    def __init__(self, log: LogFile) -> None:
        self._log = log
        self._encoder = BlockIdEncoder()
        self._requests: list[Request] = []
        self._by_context: defaultdict[str, list[Request]] = defaultdict(list)
        self._parents: dict[str, str] = {}
        # Both by context and the call's id. A reply's own list of tools tells who asked for them.
        self._tool_calls: dict[tuple[str | None, str], ToolCall] = {}
        self._askers: dict[tuple[str | None, str], Request] = {}

    def read(self) -> Records:
        for number, line in self._log.json_lines(_Event):
            with self._log.guard(number):
                self._on_event(line.event or line)
        for requests in self._by_context.values():
            requests.sort(key=_start_us)
        tool_calls = [call for key, call in self._tool_calls.items() if self._attach(key, call)]
        self._infer_triggers(has_tools=bool(tool_calls))
        yield from self._requests
        yield from tool_calls
        for context, parent in self._parents.items():
            if spawner := self._latest(parent, self._by_context[context][0].start_us):
                yield Context(context_id=context, parent_request_id=spawner.request_id)

    def _on_event(self, event: _Event) -> None:
        if event.event_type is None or event.event_time_unix_ms is None:
            raise ValueError("an event needs event_type and event_time_unix_ms")
        time_us = _us(event.event_time_unix_ms)
        if event.event_type == "request_end":
            if event.request is None:
                raise ValueError("a request_end event needs a request")
            self._on_request(event.request, event.agent_context, time_us)
        elif event.tool and event.agent_context:
            self._on_tool(event.event_type, event.tool, event.agent_context.session_id, time_us)
        elif event.request and event.request.output_tokens is not None:
            raise ValueError(UNKNOWN_TYPE)
        else:
            self._log.skipped(event.event_type)

    def _on_request(self, call: _Call, session: _Session | None, logged_us: int) -> None:
        duration_us = _us(call.total_time_ms or 0)
        received_ms = call.request_received_ms
        start_us = logged_us - duration_us if received_ms is None else _us(received_ms)
        worker = call.worker.decode_worker_id if call.worker else None
        request = Request(
            request_id=unique_id(call.request_id, str(start_us)),
            model=call.model,
            deployment=None if worker is None else str(worker),
            clock="utc",
            start_us=start_us,
            end_us=start_us + duration_us if duration_us else max(logged_us, start_us),
            first_token_s=None if call.ttft_ms is None else call.ttft_ms / 1000,
        )
        tokens = call.replay.input_length if call.replay else call.input_tokens
        record_usage(request, tokens, call.output_tokens, call.cached_tokens)
        self._place(request, call.replay, session.session_id if session else None)
        self._requests.append(request)
        if session:
            self._join(request, session)
        if finish := call.finish_reason_metadata:
            request.stop, request.calls_tool = finish.finish_reason, bool(finish.tool_calls)
            for number, tool in enumerate(finish.tool_calls):
                key = request.context_id, tool.id or f"{request.request_id}-{number}"
                self._askers[key] = request
                named = ToolCall(request_id="", call_id=key[1], tool=tool.name or "unknown")
                self._tool_calls.setdefault(key, named)

    def _place(self, request: Request, prompt: _Prompt | None, context: str | None) -> None:
        if prompt is None:
            self._encoder.attach(request, self._encoder.parse(b"[]"))
            request.prefix_source = request.prefix_source if context else "none"
            return
        size, hashes = prompt.trace_block_size, prompt.input_sequence_hashes
        ids = hashed_traces.parse_prompt(
            self._encoder, hashes, prompt.input_length, size, context, (request.model, size)
        )
        request.prefix_source, request.prefix_scope, request.block_size = "hashes", "dynamo", size
        self._encoder.attach(request, ids)

    def _join(self, request: Request, session: _Session) -> None:
        """Dynamo gives each subagent a session of its own. Here it is a context of its parent's."""
        context, parent = session.session_id, session.parent_session_id
        if parent:
            self._parents[context] = parent
        request.session_id, request.context_id = self._parents.get(context, context), context
        request.agent = "subagent" if context in self._parents else "main"
        request.trigger = _TRIGGERS.get(session.input_trigger)
        request.declared_end = None if parent else session.session_final
        self._by_context[context].append(request)

    def _on_tool(self, kind: str, tool: _Tool, context: str, time_us: int) -> None:
        key = context, tool.tool_call_id
        call = self._tool_calls.setdefault(
            key, ToolCall(request_id="", call_id=tool.tool_call_id, tool=tool.tool_class)
        )
        duration_us = _us(tool.duration_ms or 0)
        if tool.started_at_unix_ms is not None:
            call.start_us = _us(tool.started_at_unix_ms)
        elif call.start_us is None:
            call.start_us = time_us - duration_us
        if kind not in _STATUSES:
            call.status = call.status or "unfinished"
            return
        call.status = _STATUSES[kind] if tool.status != "cancelled" else "error"
        call.run_s = None if tool.duration_ms is None else duration_us / 1e6
        call.elapsed_s = call.run_s or seconds_between(call.start_us, time_us)

    def _latest(self, context: str | None, time_us: int | None) -> Request | None:
        """The context's last request to begin before this time."""
        requests = self._by_context.get(context or "", [])
        place = bisect.bisect_left(requests, time_us or 0, key=_start_us)
        return requests[place - 1] if place else None

    def _attach(self, key: tuple[str | None, str], call: ToolCall) -> bool:
        request = self._askers.get(key) or self._latest(key[0], call.start_us)
        if request is None:
            self._log.skipped("tool event without its request")
            return False
        call.request_id, request.calls_tool = request.request_id, True
        call.start_us = call.start_us or request.end_us
        return True

    def _infer_triggers(self, *, has_tools: bool) -> None:
        """A trace without any tool says nothing about them."""
        for context, requests in self._by_context.items():
            follows: Trigger | None = "agent" if context in self._parents else None
            for request in requests:
                if has_tools:
                    request.calls_tool = bool(request.calls_tool)
                request.trigger = request.trigger or follows
                follows = "tool" if request.calls_tool else None


READER = Reader(
    "dynamo",
    "Request traces of NVIDIA Dynamo",
    lambda log: b'"dynamo.request.trace.v1"' in log.head and log.head_has_keys("event_type"),
    lambda log: _Trace(log).read(),
)
