"""Gemini CLI chats: one JSON document, or JSON lines in which a message recurs as it is updated."""

import datetime
from typing import Any

import msgspec

from agenttrace.ingestion.fields import Tokens, epoch_us
from agenttrace.ingestion.log_file import LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.shared.conversation import TOOL_STATUSES, Conversation
from agenttrace.ingestion.readers.shared.records import as_object, content_id, first_name, unique_id
from agenttrace.ingestion.readers.shared.usage import record_usage


class _Tokens(msgspec.Struct, gc=False):
    """Cached tokens are part of the input, but thoughts are not part of the output."""

    input: Tokens = 0
    output: Tokens = 0
    thoughts: Tokens | None = None
    cached: Tokens | None = None
    # Results of the server's own tools, which it adds to the prompt.
    tool: Tokens | None = None
    total: Tokens | None = None


class _ToolCall(msgspec.Struct, gc=False):
    id: str | None = None
    name: str | None = None
    args: Any = None
    status: str | None = None
    # When it ended.
    timestamp: datetime.datetime | None = None


class _Thought(msgspec.Struct, gc=False):
    timestamp: datetime.datetime | None = None


class _Message(msgspec.Struct, gc=False, rename="camel"):
    type: str
    timestamp: datetime.datetime
    id: str | None = None
    model: str | None = None
    tokens: _Tokens | None = None
    thoughts: list[_Thought] | None = None
    tool_calls: list[_ToolCall] | None = None


def _on_reply(conversation: Conversation, message: _Message) -> None:
    tools = message.tool_calls or []
    end_us = epoch_us(message.timestamp)
    # A reply without text may be written only when its tools have ended. Its last thought is then
    # the best sign of when the model finished, and without one the tools' time is unknown.
    is_late = any(tool.timestamp == message.timestamp for tool in tools)
    thoughts_us = [epoch_us(t.timestamp) for t in message.thoughts or () if t.timestamp]
    if is_late:
        end_us = min(end_us, max(thoughts_us, default=end_us))
    request_id = unique_id(message.id, conversation.context_id, message.timestamp)
    request = conversation.on_call(request_id, message.model, end_us=end_us)
    if tokens := message.tokens:
        prompt, output = tokens.input + (tokens.tool or 0), tokens.output + (tokens.thoughts or 0)
        record_usage(request, prompt, output, tokens.cached, total=tokens.total)
    for tool in tools:
        call = conversation.on_tool_call(tool.id, tool.name, tool.args, None if is_late else end_us)
        if tool.status in TOOL_STATUSES:
            ended_us = epoch_us(tool.timestamp) if tool.timestamp else None
            conversation.on_result(call.call_id, TOOL_STATUSES[tool.status], ended_us)


def _conversation(log: LogFile, header: dict[str, Any], first: _Message) -> Conversation:
    own_id = first_name(header.get("sessionId")) or content_id(first.id, first.timestamp)
    project = first_name(header.get("projectHash"))
    if header.get("kind") != "subagent":
        return Conversation(own_id, project=project)
    # Only the name of its folder tells a subagent's parent.
    return Conversation(
        log.path.parent.name, own_id, agent="subagent", project=project, is_subagent=True
    )


def _read(log: LogFile) -> Records:
    header: dict[str, Any] = {}
    messages: dict[object, _Message] = {}
    after_rewind: set[int] = set()
    for line, value in log.json_values():
        record = as_object(value)
        if "$rewindTo" in record:
            # The calls that it takes out of the conversation were still made.
            after_rewind.add(len(messages))
            continue
        if "sessionId" in record:
            header = header or record
            items = record.get("messages", [])
        elif any(key.startswith("$") for key in record):
            items = as_object(record.get("$set")).get("messages", [])
        else:
            items = [value]
        for number, item in enumerate(items if isinstance(items, list) else [items], 1):
            if message := log.converted(line, item, _Message, f"message {number}"):
                key = message.id or len(messages)
                if message.tokens or key not in messages or not messages[key].tokens:
                    messages[key] = message
    if not messages:
        return
    conversation = _conversation(log, header, next(iter(messages.values())))
    for index, message in enumerate(messages.values()):
        conversation.compacted = conversation.compacted or index in after_rewind
        if message.type == "gemini":
            _on_reply(conversation, message)
        elif message.type == "user":
            conversation.on_input("user", epoch_us(message.timestamp))
        else:
            log.unknown_type(None, message.type, holds=message.tokens)
    yield from conversation.records()


def _recognizes(log: LogFile) -> bool:
    return log.head_has_keys("projectHash", "sessionId") or (
        b'"gemini"' in log.head and log.head_has_keys("sessionId", "messages", "tokens")
    )


READER = Reader("gemini-cli", "Gemini CLI chats", _recognizes, _read)
