"""Claude Code's OpenTelemetry log events, as the spans that it would have written for them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from agenttrace.ingestion.fields import Milliseconds
from agenttrace.ingestion.readers.otel_dialects import CLAUDE_CODE
from agenttrace.ingestion.readers.otel_layouts import RawSpan, plain_attributes, plain_value
from agenttrace.ingestion.readers.shared.records import (
    as_object,
    as_objects,
    content_id,
    first_name,
    moment_us,
)

_SPAN_NAMES = {"api_request": "llm_request", "tool_result": "tool", "user_prompt": "interaction"}


def log_records(batch: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each log record, with the attributes of its resource.

    Parameters
    ----------
    batch
        An OTLP document of logs.
    """
    for group in as_objects(batch.get("resourceLogs")):
        resource = plain_attributes(as_object(group.get("resource")).get("attributes"))
        for scope in as_objects(group.get("scopeLogs")):
            for record in as_objects(scope.get("logRecords")):
                yield record, resource


def as_span(record: dict[str, Any], resource: dict[str, Any]) -> RawSpan | None:
    """None for a record that tells of no call. Raises ValueError for a damaged one.

    Parameters
    ----------
    record
        An OTLP log record.
    resource
        The attributes of what wrote it.
    """
    attributes = plain_attributes(record.get("attributes"))
    names = (plain_value(record.get("body")), record.get("eventName"), attributes.get("event.name"))
    event = next((str(name) for name in names if str(name).startswith(CLAUDE_CODE)), "")
    event = event.removeprefix(CLAUDE_CODE)
    # A tool that was refused has no result.
    is_refusal = event == "tool_decision" and attributes.get("decision") == "reject"
    name = "tool" if is_refusal else _SPAN_NAMES.get(event)
    if name is None:
        return None
    moment = first_name(attributes.get("event.timestamp"), record.get("timeUnixNano"))
    if moment is None:
        raise ValueError("it has no time")
    # An event is written when what it tells of has ended.
    end_us = moment_us(moment)
    duration_ms = msgspec.convert(attributes.get("duration_ms", 0), Milliseconds, strict=False)
    span_id = content_id(end_us, attributes)
    return RawSpan(
        trace_id=first_name(attributes.get("session.id"), resource.get("session.id"), span_id)
        or "",
        span_id=span_id,
        parent_id=None,
        name=CLAUDE_CODE + name,
        start_us=end_us - round(duration_ms * 1000),
        end_us=end_us,
        failed=False,
        attributes=attributes,
        resource=resource,
        scope=None,
    )
