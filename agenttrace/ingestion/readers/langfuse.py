"""Langfuse exports: traces with their observations, or observations alone."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from agenttrace.ingestion.dates import Moment, moment_us, optional_us
from agenttrace.ingestion.fields import Tokens
from agenttrace.ingestion.log_file import UNKNOWN_TYPE, LogFile
from agenttrace.ingestion.readers.base import Reader
from agenttrace.ingestion.readers.shared import span_attributes as keys
from agenttrace.ingestion.readers.shared.call_log import ModelCall
from agenttrace.ingestion.readers.shared.conversation import seconds_between, tool_call
from agenttrace.ingestion.readers.shared.exports import exported_rows, has_columns
from agenttrace.ingestion.readers.shared.messages import (
    parse_messages,
    parse_reply,
    request_messages,
)
from agenttrace.ingestion.readers.shared.records import as_object, first_name
from agenttrace.ingestion.readers.shared.spans import Span, SpanKind, span_records
from agenttrace.ingestion.readers.shared.terms import record_terms
from agenttrace.ingestion.readers.shared.usage import record_usage
from agenttrace.store.facts import Request
from agenttrace_predictors.cached_prompt import cache_salt

_KINDS: dict[str, SpanKind] = {"GENERATION": "model", "TOOL": "tool", "AGENT": "agent"}
_OTHER_TYPES = ("SPAN", "EVENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
# Emitters have many names for each count, and may write several. The first pattern to fit decides.
_BUCKETS = {
    "input": "(input|prompt)(_tokens)?",
    "output": "(output|completion)(_tokens)?",
    "total": "total(_tokens)?",
    "written_5m": ".*_5m(_.*)?",
    "written_1h": ".*_1h(_.*)?",
    "written": ".*cache_?(creation|write).*",
    "read": ".*cache(d|_?read|_hit).*",
    "more_input": "(input|cache_).*",
    "more_output": "output.*",
}
_BUCKET = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _BUCKETS.items()))


class _Observation(msgspec.Struct, gc=False, rename="camel"):
    id: str
    type: str
    start_time: Moment
    trace_id: str | None = None
    parent_observation_id: str | None = None
    end_time: Moment | None = None
    completion_start_time: Moment | None = None
    name: str | None = None
    level: str | None = None
    model: str | None = None
    provided_model_name: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    project_id: str | None = None
    usage_details: Any = None
    usage: Any = None
    metadata: Any = None
    input: Any = None
    output: Any = None
    model_parameters: Any = None


def _record_usage(request: Request, observation: _Observation) -> None:
    """Langfuse's usage types are separate buckets, unless the total shows that they overlap."""
    older = as_object(observation.usage)
    logged = as_object(observation.usage_details) or {
        key: older.get(key) for key in ("input", "output", "total")
    }
    usage = msgspec.convert(logged, dict[str, Tokens | None], strict=False)
    buckets: dict[str | None, list[int]] = {name: [] for name in _BUCKETS}
    for name, count in usage.items():
        if count is not None and (found := _BUCKET.fullmatch(name)):
            buckets[found.lastgroup].append(count)
    *counts, further_input, further_output = buckets.values()
    prompt, output, total, written_5m, written_1h, written, read = (
        max(bucket, default=None) for bucket in counts
    )
    if written_5m or written_1h:
        written = max(written or 0, (written_5m or 0) + (written_1h or 0))
    more_input, more_output = sum(further_input), sum(further_output)
    cache = (read or 0) + (written or 0)
    # Given no total, Langfuse adds up every key, even two names for one count.
    if not total or total == sum(n or 0 for n in usage.values()) - total:
        total = None
        if prompt is not None or cache:
            prompt = (prompt or 0) + more_input + cache
        output = None if output is None else output + more_output
    elif prompt is not None and total == prompt + more_input + cache + (output or 0) + more_output:
        prompt += more_input
    record_usage(
        *(request, prompt, output, read, written),
        written_1h=written_1h,
        reasoning=more_output,
        total=total,
    )


def _span(log: LogFile, observation: _Observation, trace: dict[str, Any]) -> Span:
    trace_id = first_name(observation.trace_id, trace.get("id"))
    if trace_id is None:
        raise ValueError("it has no traceId")
    kind = _KINDS.get(observation.type.upper(), "other")
    is_unknown = kind == "other" and observation.type.upper() not in _OTHER_TYPES
    if is_unknown and (observation.model or observation.provided_model_name):
        raise ValueError(UNKNOWN_TYPE)
    # What came in through OpenTelemetry keeps its original attributes here.
    attributes = keys.Attributes(as_object(as_object(observation.metadata).get("attributes")))
    span = Span(
        *(trace_id, observation.id, observation.parent_observation_id, kind),
        *(moment_us(observation.start_time), optional_us(observation.end_time)),
        failed=observation.level == "ERROR",
        session_id=first_name(observation.session_id, trace.get("sessionId")),
        tenant=first_name(observation.user_id, trace.get("userId")),
        agent=observation.name if kind == "agent" else None,
    )
    request = span.request()
    request.model = observation.model or observation.provided_model_name
    request.project, request.stop = observation.project_id, attributes.stop()
    first_token_us = optional_us(observation.completion_start_time)
    request.first_token_s = seconds_between(span.start_us, first_token_us)
    if kind == "tool":
        call_id = attributes.name(keys.TOOL_CALL_ID) or observation.id
        tool = attributes.name(keys.TOOL) or observation.name
        span.tool = tool_call(request, call_id, tool, observation.input)
    elif kind == "model":
        _record_usage(request, observation)
        record_terms(request, observation.model_parameters, observation.output)
        # Langfuse has added cached tokens to counts that already held them; the originals are safe.
        if attributes.has_usage() and request.cached_tokens:
            cached, written = request.cached_tokens, request.cache_write_tokens
            attributes.record_usage_in(request)
            request.cached_tokens, request.cache_write_tokens = cached, written
        span.call = ModelCall(request, salt=cache_salt(as_object(observation.input)))
        prompt = parse_messages(observation.input) or request_messages(as_object(observation.input))
        span.call.set_prompt(prompt, log.options)
        span.call.set_reply(parse_reply(observation.output), log.options)
    return span


def _observations(value: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each observation, with its trace where the export has it."""
    document = as_object(value)
    trace = as_object(document.get("trace")) or document
    listed = document.get("observations") or trace.get("observations")
    if isinstance(document.get("data"), list):
        for item in document["data"]:
            yield from _observations(item)
    elif isinstance(listed, list):
        # The trace list of the API names observations by id alone.
        yield from ((item, trace) for item in listed if not isinstance(item, str))
    elif "observations" not in document:
        yield value, {}


def _spans(log: LogFile) -> Iterator[Span]:
    for line, value in exported_rows(log, _Observation):
        for number, (item, trace) in enumerate(_observations(value), 1):
            if isinstance(item, dict) and "start_time" in item:
                item = {_camel_case(key): field for key, field in item.items()}
            with log.guard(line, f"observation {number}"):
                yield _span(log, msgspec.convert(item, _Observation, strict=False), trace)


def _camel_case(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.title() for word in rest)


def _recognizes(log: LogFile) -> bool:
    return (
        log.head_has_keys("parentObservationId")
        or log.head_has_keys("parent_observation_id")
        or log.head_has_keys("usageDetails", "startTime")
        or log.head_has_keys("observations", "startTime", "type")
        or has_columns(log, "usage_details", "startTime")
    )


READER = Reader(
    "langfuse",
    "Langfuse traces and observations",
    _recognizes,
    lambda log: span_records(log, _spans(log)),
)
