"""Prompt logs: a JSON record a call, with its prompt as text, messages or token ids."""

import re
from itertools import islice
from typing import Any

import msgspec

from agenttrace.ingestion.dates import Moment, checked_end_us, optional_us
from agenttrace.ingestion.fields import Seconds, TokenIds
from agenttrace.ingestion.identity import CallIds, SessionIds, looks_unique, unique_id
from agenttrace.ingestion.log_file import LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.shared.call_log import ModelCall, call_records, link_calls
from agenttrace.ingestion.readers.shared.messages import (
    Message,
    parse_reply,
    request_messages,
    stop_reason,
)
from agenttrace.ingestion.readers.shared.records import as_object, content_id, first_name, first_of
from agenttrace.ingestion.readers.shared.terms import record_terms
from agenttrace.ingestion.readers.shared.usage import ApiUsage
from agenttrace.store.doubts import EARLIEST_DATE_US
from agenttrace.store.facts import Request
from agenttrace_predictors.cached_prompt import cache_salt

_Name = str | int | None
_PROMPT_KEY = re.compile(
    rb'"(?:messages|prompt_token_ids)"\s*:\s*\[|"(?:prompt|input)"\s*:\s*["\[]'
)
_RECORDS_TO_JUDGE_BY = 5
# A comment or a title may come before the first record.
_JSON_START, _TITLE_BYTES = re.compile(rb"^\s*[{\[]", re.MULTILINE), 1000
_ALIASES = {
    "start_time": ("timestamp", "time", "created"),
    "session_id": ("sessionId", "conversation_id"),
    "request_id": ("id",),
    "prompt": ("input",),
    "response": ("output", "completion"),
    "tenant": ("user",),
}


class _Row(msgspec.Struct, gc=False):
    start_time: Moment | None = None
    end_time: Moment | None = None
    duration_s: Seconds | None = None
    first_token_s: Seconds | None = None
    request_id: _Name = None
    session_id: _Name = None
    agent: _Name = None
    model: _Name = None
    tenant: _Name = None
    deployment: _Name = None
    declared_end: bool | None = None
    declared_wait_s: Seconds | None = None
    prompt: Any = None
    prompt_token_ids: TokenIds | None = None
    response: Any = None


class _Names:
    """Ids for the rows of one file."""

    def __init__(self) -> None:
        self._first_row: str | None = None
        self._calls = CallIds()
        self._sessions = SessionIds()

    def of(
        self, record: dict[str, Any], call_id: str | None, session_id: str | None, is_utc: bool
    ) -> tuple[str, str | None]:
        content = content_id(record)
        self._first_row = self._first_row or content
        # Without a date, two runs can hold equal rows. They differ in how they begin.
        content += "" if is_utc else self._first_row
        return (
            unique_id(call_id, content) if call_id else self._calls.of(content),
            session_id and self._sessions.of(session_id, content),
        )


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    fields = as_object(record.get("request")) | as_object(record.get("body")) | record
    return fields | {name: first_of(fields, name, *others) for name, others in _ALIASES.items()}


def _call(log: LogFile, record: dict[str, Any], names: _Names) -> ModelCall | None:
    """None for a call that failed before a model ran. Raises ValueError for a damaged record."""
    fields = _fields(record)
    row = msgspec.convert(fields, _Row, strict=False)
    response = as_object(row.response)
    start_us = optional_us(row.start_time)
    end_us = checked_end_us(start_us, optional_us(row.end_time))
    if start_us is not None and end_us is None and row.duration_s is not None:
        end_us = start_us + round(row.duration_s * 1e6)
    is_utc = start_us is not None and start_us >= EARLIEST_DATE_US
    logged_id = first_name(row.request_id, response.get("id"))
    request_id, session_id = names.of(record, logged_id, first_name(row.session_id), is_utc)
    request = Request(
        request_id=request_id,
        id_may_repeat=not (logged_id and looks_unique(logged_id)),
        session_id=session_id,
        agent=first_name(row.agent),
        model=first_name(row.model, response.get("model")),
        tenant=first_name(row.tenant),
        deployment=first_name(row.deployment),
        clock="utc" if is_utc else None if start_us is None else "trace",
        start_us=start_us,
        end_us=end_us,
        first_token_s=row.first_token_s,
        declared_end=row.declared_end,
        declared_wait_s=row.declared_wait_s,
        stop=stop_reason(response) or stop_reason(fields),
    )
    usage = fields.get("usage") or response.get("usage") or fields
    msgspec.convert(usage, ApiUsage, strict=False).record_in(request)
    record_terms(request, fields, response)

    has_failed = bool(fields.get("error") or response.get("error"))
    if has_failed and request.input_tokens is None:
        return None

    call = ModelCall(request, salt=cache_salt(fields))
    prompt = request_messages(fields | {"input": row.prompt}) or row.prompt
    token_ids = row.prompt_token_ids or msgspec.convert(
        response.get("prompt_token_ids") or [], TokenIds
    )
    if isinstance(row.prompt, list) and prompt is row.prompt:
        token_ids = token_ids or msgspec.convert(prompt, TokenIds)
    elif isinstance(prompt, str | list):
        call.set_prompt(prompt, log.options)
    elif not token_ids:
        raise ValueError("no prompt: expected prompt, input, messages or prompt_token_ids")
    if token_ids:
        call.set_token_ids(token_ids, log.options)
    reply = parse_reply(row.response)
    if reply is None and row.response and isinstance(row.response, str):
        # The model wrote JSON.
        reply = Message("assistant", [row.response])
    call.set_reply(reply, log.options)
    if has_failed and request.output_exact:
        request.output_exact = False
    if isinstance(row.response, str) and not call.tool_calls:
        # Bare text does not show whether tool calls came with it.
        request.calls_tool = None
    return call


def _read(log: LogFile) -> Records:
    calls = []
    names = _Names()
    for line, record in log.json_values():
        with log.guard(line):
            if not isinstance(record, dict):
                raise ValueError("a record must be a JSON object")
            if call := _call(log, record, names):
                calls.append(call)
            else:
                log.skipped("failed call")
    yield from call_records(link_calls(calls), log.options)


def _is_call(record: Any) -> bool:
    """A prompt key alone is too common: a time, a session or a model must stand beside it."""
    fields = _fields(as_object(record))
    prompts = map(fields.get, ("messages", "prompt", "prompt_token_ids"))
    # A table may have a column "input" of token counts.
    has_prompt = any(
        isinstance(p, list) or (isinstance(p, str) and not p.isdigit()) for p in prompts
    )
    return has_prompt and any(
        fields.get(key) is not None for key in ("start_time", "session_id", "model")
    )


def _recognizes(log: LogFile) -> bool:
    if not (_JSON_START.search(log.head, 0, _TITLE_BYTES) and _PROMPT_KEY.search(log.head)):
        return False
    return any(
        _is_call(value) for _, value in islice(log.preview().json_values(), _RECORDS_TO_JUDGE_BY)
    )


READER = Reader("prompt-log", "Prompts as text, messages or token ids", _recognizes, _read)
