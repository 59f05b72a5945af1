"""Qwen Code chats. The envelope is like Claude Code's, and the messages are like Gemini's.

Each model call leaves a telemetry record. The main agent's calls also leave an ``assistant`` record
just after it; subagents' and side calls are known by their telemetry alone.
"""

import datetime
import re
from typing import Any

import msgspec

from agenttrace.ingestion.fields import Milliseconds, Tokens, epoch_us
from agenttrace.ingestion.log_file import LogFile, has_keys
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.shared.conversation import TOOL_STATUSES, Conversation
from agenttrace.ingestion.readers.shared.records import unique_id
from agenttrace.ingestion.readers.shared.usage import record_usage
from agenttrace.store.facts import Request

# The subtypes of the user records that no person wrote.
_WAKINGS = ("notification", "cron", "goal_runtime")
# The first message or payload of a file, and the key that follows a message's role.
_FIRST_CONTENT = re.compile(
    rb'"(systemPayload)"\s*:|"message"\s*:\s*\{\s*(?:"role"\s*:\s*"\w+"\s*,\s*)?"(\w+)"'
)


class _Usage(msgspec.Struct, gc=False, rename="camel"):
    prompt_token_count: Tokens | None = None
    candidates_token_count: Tokens | None = None
    cached_content_token_count: Tokens | None = None
    total_token_count: Tokens | None = None


class _Event(msgspec.Struct, gc=False):
    name: str | None = msgspec.field(default=None, name="event.name")
    model: str | None = None
    duration_ms: Milliseconds | None = None
    prompt_id: str | None = None
    subagent_name: str | None = None
    input_token_count: Tokens | None = None
    output_token_count: Tokens | None = None
    cached_content_token_count: Tokens | None = None
    total_token_count: Tokens | None = None

    def usage(self) -> _Usage:
        cached, total = self.cached_content_token_count, self.total_token_count
        return _Usage(self.input_token_count, self.output_token_count, cached, total)


class _Payload(msgspec.Struct, gc=False, rename="camel"):
    ui_event: _Event | None = None


class _Function(msgspec.Struct, gc=False):
    id: str | None = None
    name: str | None = None
    args: Any = None


class _Part(msgspec.Struct, gc=False, rename="camel"):
    function_call: _Function | None = None
    function_response: _Function | None = None


class _Message(msgspec.Struct, gc=False):
    parts: list[_Part] = []


class _Result(msgspec.Struct, gc=False):
    status: str | None = None


class _Line(msgspec.Struct, gc=False, rename="camel"):
    type: str
    uuid: str
    session_id: str
    timestamp: datetime.datetime
    subtype: str | None = None
    cwd: str | None = None
    is_sidechain: bool | None = None
    model: str | None = None
    message: _Message = msgspec.field(default_factory=_Message)
    usage_metadata: _Usage | None = None
    tool_call_result: _Result | None = None
    system_payload: _Payload | None = None


_Response = tuple[_Line, _Event]


def _record(request: Request, usage: _Usage) -> None:
    """Thoughts are inside the reply's count with most providers, and always inside the total."""
    prompt, output = usage.prompt_token_count, usage.candidates_token_count
    cached, total = usage.cached_content_token_count, usage.total_token_count
    if prompt is not None and output is not None:
        output = max(output, (total or 0) - prompt)
    record_usage(request, prompt, output, cached, total=total)


def _on_call(conversation: Conversation, line: _Line, response: _Response | None) -> Request:
    # A fork copies records with their ids, so the id must not name the session.
    request_id = unique_id(line.uuid, line.timestamp)
    logged, event = response or (line, _Event())
    end_us = epoch_us(logged.timestamp)
    start_us = None if event.duration_ms is None else end_us - round(event.duration_ms * 1000)
    model = line.model or event.model
    request = conversation.on_call(request_id, model, start_us=start_us, end_us=end_us)
    _record(request, line.usage_metadata or event.usage())
    return request


class _Chat:
    def __init__(self, first: _Line) -> None:
        self._main = Conversation(first.session_id, project=first.cwd)
        self._project = first.cwd
        # The telemetry of calls that no assistant record has claimed.
        self._responses: list[_Response] = []

    def take(self, line: _Line) -> bool:
        """Returns whether the line says anything about calls."""
        time_us = epoch_us(line.timestamp)
        event = line.system_payload.ui_event if line.system_payload else None
        if event and event.name == "qwen-code.api_response":
            self._responses.append((line, event))
        elif line.type == "assistant":
            _on_call(self._main, line, self._claim(line.usage_metadata))
            for call in filter(None, (part.function_call for part in line.message.parts)):
                self._main.on_tool_call(call.id, call.name, call.args, time_us)
        elif line.type == "tool_result":
            status = TOOL_STATUSES.get(
                line.tool_call_result.status if line.tool_call_result else None
            )
            for result in filter(None, (part.function_response for part in line.message.parts)):
                self._main.on_result(result.id, status, time_us)
        elif line.type == "user":
            self._main.on_input("agent" if line.subtype in _WAKINGS else "user", time_us)
        elif line.subtype in ("chat_compression", "rewind"):
            self._main.compacted = True
        else:
            return False
        return True

    def _claim(self, usage: _Usage | None) -> _Response | None:
        """The telemetry of a reply: the main agent's latest, since its last, with its prompt."""
        latest_us = self._main.requests[-1].end_us if self._main.requests else None
        for place in reversed(range(len(self._responses))):
            line, event = self._responses[place]
            if epoch_us(line.timestamp) < (latest_us or 0):
                break
            fits = usage is None or event.input_token_count in (None, usage.prompt_token_count)
            if fits and not event.subagent_name:
                return self._responses.pop(place)
        return None

    def records(self) -> Records:
        yield from self._main.records()
        session = self._main.session_id
        others: dict[str, Conversation] = {}
        for line, event in self._responses:
            # A subagent's prompt id is the session's id, its own and its turn, joined by `#`.
            subagent = (event.prompt_id or "").removeprefix(session).rpartition("#")[0].strip("#")
            context = f"{session}/{subagent or line.uuid}"
            agent = event.subagent_name or ("subagent" if subagent else "side")
            own = others.setdefault(
                context, Conversation(session, context, agent=agent, project=self._project)
            )
            _on_call(own, line, (line, event)).calls_tool = None
        for conversation in others.values():
            yield from conversation.records()


def _read(log: LogFile) -> Records:
    chats: dict[str, _Chat] = {}
    for number, line in log.json_lines(_Line):
        if line.is_sidechain:
            log.skipped("subagent's record, whose calls are in its parent's chat")
            continue
        if line.session_id not in chats:
            chats[line.session_id] = _Chat(line)
        if not chats[line.session_id].take(line):
            name = f"{line.type} {line.subtype or ''}".rstrip()
            log.unknown_type(number, name, holds=line.usage_metadata)
    for chat in chats.values():
        yield from chat.records()


def _is_chat(start: bytes) -> bool:
    if not has_keys(start, "parentUuid", "sessionId"):
        return False
    found = _FIRST_CONTENT.search(start)
    return found is not None and (found[1] or found[2]) in (b"systemPayload", b"parts")


READER = Reader("qwen-code", "Qwen Code chats", lambda log: _is_chat(log.head), _read, _is_chat)
