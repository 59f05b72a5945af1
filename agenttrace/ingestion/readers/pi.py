"""Sessions of the pi coding agent."""

import datetime
from typing import Any

import msgspec

from agenttrace.ingestion.dates import Epoch, optional_us
from agenttrace.ingestion.fields import Tokens, epoch_us
from agenttrace.ingestion.log_file import LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.shared.conversation import Conversation
from agenttrace.ingestion.readers.shared.records import content_id
from agenttrace.ingestion.readers.shared.usage import record_usage
from agenttrace.store.facts import Request

_SUMMARIES = ("compaction", "branch_summary")


class _Usage(msgspec.Struct, gc=False, rename="camel"):
    # Only the part that was neither read from nor written to the cache.
    input: Tokens = 0
    output: Tokens = 0
    cache_read: Tokens | None = None
    cache_write: Tokens | None = None
    cache_write_1h: Tokens | None = msgspec.field(default=None, name="cacheWrite1h")
    total_tokens: Tokens | None = None

    def record_in(self, request: Request) -> None:
        prompt = self.input + (self.cache_read or 0) + (self.cache_write or 0)
        record_usage(
            *(request, prompt, self.output, self.cache_read, self.cache_write),
            written_1h=self.cache_write_1h,
            total=self.total_tokens,
        )


class _Block(msgspec.Struct, gc=False):
    type: str = ""
    id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Message(msgspec.Struct, gc=False, rename="camel"):
    role: str
    # On a reply, the start of the request. The entry's own time is its end.
    timestamp: Epoch | None = None
    model: str | None = None
    usage: _Usage | None = None
    stop_reason: str | None = None
    content: list[_Block] | str | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None


class _Entry(msgspec.Struct, gc=False, rename="camel"):
    type: str
    timestamp: datetime.datetime
    id: str | None = None
    parent_id: str | None = None
    cwd: str | None = None
    message: _Message | None = None
    # On a summary, that of the calls that wrote it.
    usage: _Usage | None = None


def _on_reply(conversation: Conversation, message: _Message, end_us: int) -> None:
    start_us = optional_us(message.timestamp)
    usage = message.usage or _Usage()
    # A branched session copies its parent's entries unchanged, so the id must not name the session.
    counts = {"input": usage.input, "output": usage.output}
    counts_and_cache = counts | {"cacheRead": usage.cache_read, "cacheWrite": usage.cache_write}
    request_id = content_id("pi", start_us, end_us, message.model, counts_and_cache)
    request = conversation.on_call(request_id, message.model, start_us=start_us, end_us=end_us)
    request.stop = message.stop_reason
    usage.record_in(request)
    for block in message.content if isinstance(message.content, list) else ():
        if block.type == "toolCall":
            conversation.on_tool_call(block.id, block.name, block.arguments, end_us)


def _summary_call(conversation: Conversation, entry: _Entry, usage: _Usage) -> Request:
    """Its prompt is the history written out anew, so it extends no conversation."""
    time_us = epoch_us(entry.timestamp)
    request_id = content_id("pi", entry.type, time_us, usage.input, usage.output)
    request = Request(
        request_id=request_id,
        session_id=conversation.session_id,
        context_id=f"{conversation.session_id}/{request_id}",
        agent=entry.type,
        model=conversation.requests[-1].model if conversation.requests else None,
        trigger="agent",
        clock="utc",
        start_us=time_us,
        calls_tool=False,
    )
    usage.record_in(request)
    return request


def _read(log: LogFile) -> Records:
    conversation = None
    previous_id = None
    for number, entry in log.json_lines(_Entry):
        time_us, message = epoch_us(entry.timestamp), entry.message
        if entry.type == "session" or conversation is None:
            if conversation:
                yield from conversation.records()
            session_id = entry.id if entry.type == "session" else None
            conversation = Conversation(session_id or content_id("pi", time_us), project=entry.cwd)
        # Entries form a tree: one that does not follow the previous went back to an earlier point.
        if entry.type == "compaction" or entry.parent_id not in (None, previous_id):
            conversation.compacted = True
        previous_id = entry.id
        if entry.type in _SUMMARIES and entry.usage:
            yield _summary_call(conversation, entry, entry.usage)
        elif entry.type == "custom_message":
            conversation.on_input("agent", time_us)
        elif entry.type != "message" or message is None:
            if entry.type not in ("session", "compaction"):
                log.unknown_type(number, entry.type, holds=message and message.usage)
        elif message.role == "assistant":
            _on_reply(conversation, message, time_us)
        elif message.role == "toolResult":
            if not conversation.on_result(
                message.tool_call_id, "error" if message.is_error else "ok", time_us
            ):
                log.skipped("toolResult without its call")
        elif message.role == "user":
            conversation.on_input("user", time_us)
        else:
            log.unknown_type(number, f"message {message.role}", holds=message.usage)
    if conversation:
        yield from conversation.records()


def _recognizes(log: LogFile) -> bool:
    first_line = log.head.lstrip().partition(b"\n")[0]
    is_header = len(first_line) < 2000 and b'"session"' in first_line and b'"cwd"' in first_line
    return is_header or log.head_has_keys("cacheRead", "stopReason", "role")


READER = Reader("pi", "pi coding agent sessions", _recognizes, _read)
