"""Codex rollouts: a file a thread, with subagents and forks in files of their own.

No record is a model call. A call is the model's items between two inputs, with the usage event that
comes before, among or after them, depending on the version.
"""

import re
from collections import Counter
from typing import Any

import msgspec

from agenttrace.ingestion.dates import moment_us
from agenttrace.ingestion.identity import CallNames
from agenttrace.ingestion.log_file import UNKNOWN_TYPE, LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.codex_lines import Info, Line, Payload, Totals, Usage
from agenttrace.ingestion.readers.shared.conversation import Conversation
from agenttrace.ingestion.readers.shared.records import as_object, content_id, first_name, unquoted
from agenttrace.ingestion.readers.shared.usage import record_usage
from agenttrace.store.facts import Context, Request, ToolCall

_FIRST_LINE = re.compile(rb'\{[^{\n]*"type": ?"session_meta", ?"payload"')
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_OTHER_OUTPUT = ("reasoning", "web_search_call", "image_generation_call")
_TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
_TOOL_ENDS = ("exec_command_end", "mcp_tool_call_end", "collab_agent_spawn_end")
_ITEMS = frozenset({"message", "agent_message", *_CALLS, *_RESULTS, *_OTHER_OUTPUT})
_EVENTS = frozenset({"token_count", "user_message", "context_compacted", *_TURN_ENDS, *_TOOL_ENDS})
_SHELL_FLAGS = ("-c", "-lc", "-Command")
# A fork writes its parent's history in one burst. No model answers within this time.
_BURST_GAP_US = 100_000


def _parent_id(meta: Payload) -> str | None:
    spawn = as_object(as_object(as_object(meta.source).get("subagent")).get("thread_spawn"))
    return first_name(meta.parent_thread_id, spawn.get("parent_thread_id"))


def _conversation(meta: Payload, thread_id: str) -> Conversation:
    source = as_object(meta.source).get("subagent")
    spawn = as_object(as_object(source).get("thread_spawn"))
    parent_id, session_id = _parent_id(meta), first_name(meta.session_id)
    if parent_id is None and source is None:
        return Conversation(thread_id, project=first_name(meta.cwd))
    if session_id in (None, thread_id):
        session_id = parent_id
    role = first_name(meta.agent_role, spawn.get("agent_role"), source) or "subagent"
    return Conversation(
        session_id or thread_id,
        thread_id,
        agent=role,
        project=first_name(meta.cwd),
        is_subagent=True,
    )


def _arguments(item: Payload) -> Any:
    if commands := item.script_commands():
        return {"cmd": "; ".join(commands)}
    arguments = unquoted(item.arguments or item.action or item.input)
    if not isinstance(arguments, dict):
        return arguments
    command = arguments.get("command")
    if isinstance(command, list) and len(command) == 3 and command[1] in _SHELL_FLAGS:
        arguments["command"] = command[2]
    return arguments


class _Thread:
    def __init__(self, log: LogFile, thread_id: str, meta: Payload) -> None:
        self._log = log
        self._id = thread_id
        self._conversation = _conversation(meta, thread_id)
        # The thread whose history this one may begin with.
        root_id = None if first_name(meta.session_id) == thread_id else meta.session_id
        self._forked_from = first_name(meta.forked_from_id, _parent_id(meta), root_id)
        self._is_fork = first_name(meta.forked_from_id) is not None
        # Newer versions report usage twice. This has the reports whose other half is yet to come.
        self._unmatched: Counter[tuple[str, int, int]] = Counter()
        self._responses: set[str] = set()
        self._model: str | None = None
        self._service_tier: str | None = None
        # Whether an event has marked a person's message. The user items without one are injected.
        self._marks_prompts = False
        self._totals = Totals()
        self._names = CallNames()
        self._subagents: dict[str, ToolCall] = {}
        self._tool_calls: dict[str, ToolCall] = {}
        # The call that a usage event would belong to, and whether model items still would.
        self._current: Request | None = None
        self._is_streaming = False
        self._current_tools: list[ToolCall] = []
        self._turn_is_over = False
        self._burst_us: int | None = None
        self._in_burst = True
        self._copied: set[str] = set()

    def on_line(self, line: Line) -> None:
        """Raises ValueError for a damaged record."""
        payload = line.payload
        if line.type == "session_meta":
            if (other_id := first_name(payload.id)) != self._id:
                self._forked_from = self._forked_from if self._is_fork else other_id
                self._is_fork = True
            elif not self._is_fork and self._burst_us is None and line.timestamp is not None:
                # A subagent need not copy anything, so a burst must begin with its file.
                self._burst_us = moment_us(line.timestamp)
        elif line.type == "turn_context":
            self._model = first_name(payload.model, self._model)
            self._service_tier = first_name(payload.service_tier, self._service_tier)
        elif payload.type == "thread_settings_applied":
            self._service_tier = first_name(as_object(payload.thread_settings).get("service_tier"))
        elif line.type == "compacted":
            self._conversation.compacted, self._is_streaming = True, False
        elif line.type == "token_usage_record":
            self._on_usage_record(payload, self._time_us(line))
        elif line.type == "response_item" and payload.type in _ITEMS:
            self._on_item(payload, self._time_us(line))
        elif line.type == "event_msg" and payload.type in _EVENTS:
            self._on_event(payload, self._time_us(line))
        elif payload.info or (payload.usage and payload.response_id):
            raise ValueError(UNKNOWN_TYPE)
        else:
            self._log.skipped(f"{line.type} {payload.type or ''}".rstrip())

    def _time_us(self, line: Line) -> int:
        if line.timestamp is None:
            raise ValueError(f"a record of type {line.payload.type or line.type} needs a timestamp")
        time_us = moment_us(line.timestamp)
        if self._burst_us is not None and time_us - self._burst_us > _BURST_GAP_US:
            self._in_burst = False
        self._burst_us = time_us
        return time_us

    def _on_item(self, item: Payload, time_us: int) -> None:
        if item.type in _RESULTS:
            self._on_result(item, time_us)
        elif item.type == "agent_message" or (item.type == "message" and item.role != "assistant"):
            if item.role in ("user", None):
                is_person = item.type == "message" and not self._marks_prompts
                self._conversation.on_input("user" if is_person else "agent", time_us)
            self._is_streaming = False
        else:
            if self._is_streaming:
                self._conversation.on_more_output(time_us)
            else:
                self._begin(time_us)
            if item.type in _CALLS:
                call = self._conversation.on_tool_call(
                    first_name(item.call_id),
                    first_name(item.name, str(item.type).removesuffix("_call")),
                    _arguments(item),
                    time_us,
                )
                self._tool_calls[call.call_id] = call
                self._current_tools.append(call)

    def _on_result(self, item: Payload, time_us: int) -> None:
        self._is_streaming = False
        status, run_s = item.outcome()
        call = self._conversation.on_result(first_name(item.call_id), status, time_us)
        if call is None:
            self._log.skipped("tool output without its call")
            return
        call.run_s = run_s if call.run_s is None else call.run_s
        if call.tool == "spawn_agent" and (thread_id := item.spawned_thread()):
            self._subagents[thread_id] = call

    def _on_event(self, event: Payload, time_us: int) -> None:
        if event.type == "token_count":
            self._on_usage(event.info or Info(), time_us)
        elif event.type == "user_message":
            self._conversation.on_input("user", time_us)
            self._current, self._is_streaming, self._marks_prompts = None, False, True
        elif event.type == "context_compacted":
            self._conversation.compacted = True
        elif event.type in _TURN_ENDS:
            self._is_streaming, self._turn_is_over = False, True
        elif call := self._tool_calls.get(first_name(event.call_id) or ""):
            call.run_s = event.duration_s()
            if thread_id := first_name(event.new_thread_id):
                self._subagents[thread_id] = call

    def _begin(self, time_us: int) -> Request:
        provisional_id = f"{self._id}:call-{len(self._conversation.requests)}"
        self._current = self._conversation.on_call(provisional_id, self._model, end_us=time_us)
        self._current.service_tier = self._service_tier
        self._is_streaming, self._turn_is_over, self._current_tools = True, False, []
        if self._forked_from and self._in_burst:
            self._copied.add(provisional_id)
        return self._current

    def _on_usage(self, info: Info, time_us: int) -> None:
        totals, usage = info.total_token_usage, info.last_token_usage
        if totals == self._totals:
            usage = None
        elif totals:
            usage = usage or totals.since(self._totals)
            self._totals = totals
        if usage is None or not (usage.input_tokens or usage.output_tokens):
            self._log.skipped("token_count without new usage")
        elif self._is_first_report(usage, "count", "record"):
            self._record(usage, time_us)

    def _on_usage_record(self, record: Payload, time_us: int) -> None:
        """A compaction's call has only this, and leaves the running total as it was."""
        usage = msgspec.convert(record.usage or {}, Usage, strict=False)
        response_id = f"{record.response_id or time_us} {usage.input_tokens} {usage.output_tokens}"
        if response_id in self._responses or not (usage.input_tokens or usage.output_tokens):
            self._log.skipped("token_usage_record without new usage")
            return
        self._responses.add(response_id)
        if self._is_first_report(usage, "record", "count"):
            request = self._record(usage, time_us)
            if (owner := first_name(record.thread_id)) not in (None, self._id):
                request.copy_of = owner and request.request_id.replace(self._id, owner, 1)

    def _is_first_report(self, usage: Usage, kind: str, other_kind: str) -> bool:
        counts = (usage.input_tokens, usage.output_tokens)
        if self._unmatched[other_kind, *counts]:
            self._unmatched[other_kind, *counts] -= 1
            return False
        self._unmatched[kind, *counts] += 1
        return True

    def _record(self, usage: Usage, time_us: int) -> Request:
        request = self._current
        if request is None or request.input_tokens is not None:
            request = self._begin(time_us)
        record_usage(
            request,
            usage.input_tokens,
            usage.output_tokens,
            usage.cached_input_tokens,
            usage.cache_write_input_tokens,
            total=usage.total_tokens,
        )
        name = self._names.next(usage.input_tokens, usage.cached_input_tokens, usage.output_tokens)
        if request.request_id in self._copied:
            self._copied.add(f"{self._id}:{name}")
        request.request_id = f"{self._id}:{name}"
        request.copy_of = self._forked_from and f"{self._forked_from}:{name}"
        for call in self._current_tools:
            call.request_id = request.request_id
        return request

    def records(self) -> Records:
        left_out = dict.fromkeys(self._copied, "call copied from the parent thread")
        # Its usage will give it another id, so a later reading would count it again.
        if self._current and self._current.input_tokens is None and not self._turn_is_over:
            left_out.setdefault(self._current.request_id, "call still in progress")
        for record in self._conversation.records():
            if record.request_id not in left_out:
                yield record
            elif isinstance(record, Request):
                self._log.skipped(left_out[record.request_id])
        for thread_id, call in self._subagents.items():
            if call.request_id not in left_out:
                yield Context(context_id=thread_id, parent_request_id=call.request_id)


def _read(log: LogFile) -> Records:
    thread = None
    for number, line in log.json_lines(Line):
        if thread is None:
            meta = line.payload if line.type == "session_meta" else Payload()
            thread = _Thread(log, first_name(meta.id) or content_id(line.timestamp), meta)
        try:
            thread.on_line(line)
        except ValueError as error:
            log.damaged(number, str(error))
    if thread:
        yield from thread.records()


def _recognizes(log: LogFile) -> bool:
    types = (b'"session_meta"', b'"event_msg"', b'"response_item"')
    return log.head_has_keys("payload") and any(kind in log.head for kind in types)


READER = Reader(
    "codex",
    "Codex rollouts, with forks and subagents",
    _recognizes,
    _read,
    lambda start: bool(_FIRST_LINE.match(start)),
)
