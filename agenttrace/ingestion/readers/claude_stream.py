"""What Claude Code prints with ``--output-format stream-json``, as the Agent SDK receives it.

Its messages are those of a transcript in another envelope, so they are read as one.
"""

import datetime
from collections.abc import Hashable, Iterator
from typing import Any

import msgspec

from agenttrace.ingestion.identity import unique_id
from agenttrace.ingestion.log_file import LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.claude_code import Transcript
from agenttrace.ingestion.readers.claude_code_lines import Line, Message, Progress, Usage
from agenttrace.store.facts import Request, ToolCall


class _Event(msgspec.Struct, gc=False):
    """One of the API's own events, which ``--include-partial-messages`` passes on."""

    type: str
    message: Message | None = None
    delta: Message | None = None
    usage: Usage | None = None


class _Line(msgspec.Struct, gc=False):
    type: str
    subtype: str | None = None
    session_id: str | None = None
    # On a subagent's lines, the call that spawned it.
    parent_tool_use_id: str | None = None
    timestamp: datetime.datetime | None = None
    cwd: str | None = None
    origin: Any = None
    message: Message | str | None = None
    event: _Event | str | None = None


def _call_key(line: _Line, message: Message) -> Hashable:
    """A relay may give every reply one id, but the prompts of two calls differ in length."""
    return line.parent_tool_use_id, message.id, message.usage and message.usage.prompt_tokens()


def _endings(log: LogFile) -> dict[Hashable, _Event]:
    """The event that ends each call. It names none, and may come before or after its lines."""
    streaming, endings = {}, {}
    for _, line in log.preview().json_lines(_Line):
        match line.event:
            case _Event("message_start", Message() as message):
                streaming[line.parent_tool_use_id] = _call_key(line, message)
            case _Event("message_delta") as ending if line.parent_tool_use_id in streaming:
                endings[streaming.pop(line.parent_tool_use_id)] = ending
    return endings


def _complete(reply: Message, ending: _Event) -> None:
    """A reply's own lines have no stop reason, and only the counts from the start of its stream."""
    reply.stop_reason = reply.stop_reason or (ending.delta or reply).stop_reason
    first, last = reply.usage or Usage(), ending.usage or Usage()
    reply.usage = max(first, last, key=lambda usage: usage.prompt_tokens() or 0)
    reply.usage.output_tokens = max(first.output_tokens or 0, last.output_tokens or 0)


def _as_transcript_line(line: _Line, moment: datetime.datetime) -> Line:
    spawn = line.parent_tool_use_id
    own = Line(line.type, line.subtype, session_id=line.session_id, cwd=line.cwd, timestamp=moment)
    own.message, own.origin, own.agent_id = line.message, line.origin, spawn
    own.is_sidechain = bool(spawn)
    if line.subtype == "task_notification":
        own.type, own.message, own.origin = "user", Message(), {"kind": line.subtype}
    if not (spawn and own.message and own.type in ("assistant", "user")):
        return own
    data = Progress(message=own)
    return Line("progress", session_id=line.session_id, data=data, parent_tool_use_id=spawn)


def _lines(
    log: LogFile, transcript: Transcript, stamp: datetime.datetime | None
) -> Iterator[tuple[int, Line]]:
    """Without a first ``stamp``, made-up times keep the lines in order."""
    endings, sessions = _endings(log), set()
    for number, line in log.json_lines(_Line):
        if isinstance(reply := line.message, Message) and reply.id:
            if ending := endings.get(_call_key(line, reply)):
                _complete(reply, ending)
            reply.id = unique_id(reply.id, f"{line.session_id} {line.parent_tool_use_id}")
        stamp = stamp and (line.timestamp or stamp)
        moment = stamp or datetime.datetime.fromtimestamp(60 * number, datetime.UTC)
        own = _as_transcript_line(line, moment)
        if line.type == "result" or line.session_id not in sessions:
            # The prompt that begins a turn is seldom printed.
            sessions.add(line.session_id)
            transcript.conversation_of(own).trigger = "user"
        if not line.event and line.type != "result":
            yield number, own


def _read(log: LogFile) -> Records:
    # Some versions stamp only the user's lines, which gives no call its end.
    replies = (line for _, line in log.preview().json_lines(_Line) if line.type == "assistant")
    stamp, transcript = next((reply.timestamp for reply in replies), None), Transcript(log)
    for record in transcript.read(_lines(log, transcript, stamp)):
        if not stamp and isinstance(record, Request):
            record.clock = record.start_us = record.end_us = None
        elif not stamp and isinstance(record, ToolCall):
            record.start_us = record.elapsed_s = record.censored_s = None
        yield record


def _recognizes(log: LogFile) -> bool:
    """Qwen Code prints the same shapes with other meanings: a call has several ids there."""
    is_alike = log.head_has_keys("parent_tool_use_id", "session_id", "message")
    return is_alike and not log.head_has_keys("qwen_code_version")


READER = Reader("claude-stream", "Claude Code's stream-json output", _recognizes, _read)
