"""mini-swe-agent trajectories: one JSON document of chat messages."""

import re
from typing import Any

import msgspec

from agenttrace.ingestion.dates import Epoch, moment_us, optional_us
from agenttrace.ingestion.identity import RepeatedIds
from agenttrace.ingestion.log_file import UNKNOWN_TYPE, LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.shared.conversation import Conversation
from agenttrace.ingestion.readers.shared.messages import ToolUse, parse_messages
from agenttrace.ingestion.readers.shared.records import as_object, content_id, first_name, unique_id
from agenttrace.ingestion.readers.shared.terms import record_terms
from agenttrace.ingestion.readers.shared.usage import ApiResponse, count_cache_once
from agenttrace.store.facts import ToolStatus
from agenttrace.store.local_ids import local_id

_COMMAND = re.compile(r"```(?:mswea_bash_command|bash)\s*\n(.*?)\n```", re.DOTALL)
_RETURN_CODE = re.compile(r'<returncode>(-?\d+)</returncode>|"returncode": (-?\d+)')
_TIMEOUT = "timed out and has been killed"


class _Trajectory(msgspec.Struct, gc=False):
    messages: list[Any]
    instance_id: str | int | None = None
    info: Any = None


def _time_us(item: dict[str, Any]) -> int | None:
    """When the message was added, which only later versions record."""
    seconds = as_object(item.get("extra")).get("timestamp") or item.get("timestamp")
    return moment_us(msgspec.convert(seconds, Epoch, strict=False)) if seconds else None


def _status(observation: str) -> ToolStatus | None:
    if found := _RETURN_CODE.search(observation[:200]):
        return "ok" if (found[1] or found[2]) == "0" else "error"
    return "error" if _TIMEOUT in observation else None


def _on_message(conversation: Conversation, item: dict[str, Any], model: str | None) -> None:
    """Raises ValueError for a damaged message."""
    time_us = _time_us(item)
    message = next(iter(parse_messages([item])), None)
    if message is None:
        raise ValueError("it has no role")
    text = "\n".join(message.texts)
    if message.role == "assistant":
        logged = as_object(as_object(item.get("extra")).get("response"))
        response = msgspec.convert(logged, ApiResponse, strict=False)
        request = conversation.on_call(
            unique_id(response.id, conversation.session_id, len(conversation.requests), text),
            response.model or model,
            start_us=optional_us(response.created) if time_us is None else None,
            end_us=time_us,
        )
        response.record_in(request)
        record_terms(request, logged)
        # The agent runs nothing unless the text has exactly one command.
        commands = _COMMAND.findall(text)
        fenced = [ToolUse(None, "bash", {"command": commands[0]})] if len(commands) == 1 else []
        for use in message.tool_uses or fenced:
            conversation.on_tool_call(use.call_id or "bash", use.tool, use.arguments, time_us)
    elif message.role in ("user", "tool", "exit") and conversation.requests:
        if conversation.requests[-1].calls_tool:
            call_id = first_name(item.get("tool_call_id"), "bash")
            conversation.on_result(call_id, _status(text), time_us)
        else:
            conversation.on_input("agent", time_us)
    elif message.role not in ("system", "user") and "response" in as_object(item.get("extra")):
        raise ValueError(UNKNOWN_TYPE)
    else:
        conversation.on_input("user", time_us)


def _read(log: LogFile) -> Records:
    ids = RepeatedIds()
    for line, trajectory in log.json_records(_Trajectory):
        items = [as_object(item) for item in trajectory.messages]
        # An instance is run many times, so a run is named by its messages up to the first reply.
        first_reply = next((n for n, m in enumerate(items) if m.get("role") == "assistant"), 0)
        run = content_id(items[: first_reply + 1])
        name = first_name(trajectory.instance_id)
        conversation = Conversation(local_id(name, run) if name else run, file_ids=ids)
        settings = as_object(as_object(as_object(trajectory.info).get("config")).get("model"))
        for number, item in enumerate(items, 1):
            with log.guard(line, f"message {number}"):
                _on_message(conversation, item, first_name(settings.get("model_name")))
        count_cache_once((None, request) for request in conversation.requests)
        yield from conversation.records()


def _recognizes(log: LogFile) -> bool:
    return log.head_has_keys("mini_version") or (
        b'"mini-swe-agent' in log.head and log.head_has_keys("trajectory_format")
    )


READER = Reader("mini-swe-agent", "mini-swe-agent trajectories", _recognizes, _read)
