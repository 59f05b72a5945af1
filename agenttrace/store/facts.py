"""What a source said, before any de-duplication. Readers yield these; all else is derived.

Unknown is None, never 0. A field added later needs a default, since older stores lack it.
"""

import functools
import types
import typing
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import polars as pl

import agenttrace._core as _core

# utc: microseconds since 1970. trace: since a moment common to the file's sessions.
# session: since a moment of the session's own.
Clock = Literal["utc", "trace", "session"]
Trigger = Literal["user", "tool", "agent"]
PrefixSource = Literal["hashes", "text", "inferred", "none"]
ToolStatus = Literal["ok", "error", "refused", "unfinished"]
ProblemKind = Literal[
    "damaged", "unknown_file", "skipped_type", "ignored_column", "doubtful", "merged"
]


class Request(msgspec.Struct, kw_only=True, gc=False):
    """One model call. Readers yield calls in the order of the file."""

    # Rows with one id are one call, whichever files they are in, unless namesakes.py finds that
    # they cannot be. Within a file, a reader marks an id that it meets again on another call.
    request_id: str
    # The id is short, counted or made from content, so only rows that agree are one call.
    id_may_repeat: bool = False
    # The id that other formats give this call. Their rows give way to this one.
    alias: str | None = None
    # The id that this call has if the row only repeats another log's history. The row is dropped
    # when that id is in the store.
    copy_of: str | None = None
    # Above 0 where better records of the call may exist under other ids. The lowest one counts.
    secondhand: int = 0
    # For a span with an ancestor in another file: `TRACE:SPAN`, or `TRACE` if that ancestor cannot
    # be a report of the same call.
    part_of: str | None = None
    # None where the log has no sessions; they are then recovered from prefixes.
    session_id: str | None = None
    # Unique across sessions. None means the session's main conversation.
    context_id: str | None = None
    agent: str | None = None
    model: str | None = None
    tenant: str | None = None
    # Which of a model's endpoints served the call.
    deployment: str | None = None
    # First requests of one project and model are taken to share a system prefix.
    project: str | None = None
    trigger: Trigger | None = None
    clock: Clock | None = None
    start_us: int | None = None
    end_us: int | None = None
    first_token_s: float | None = None
    input_tokens: int | None = None
    # The count is a guess from the prompt's text, or the sum of several calls.
    input_estimated: bool = False
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    # The part of those writes that went to the provider's one-hour tier.
    cache_write_1h_tokens: int | None = None
    # How long the provider keeps the prompt, where the log says so other than by those writes.
    cache_ttl_s: float | None = None
    # These three are in the provider's own words, such as tools_changed, fast and priority.
    cache_miss_reason: str | None = None
    speed: str | None = None
    service_tier: str | None = None
    # The engine that served it, where a deployment has several.
    replica: str | None = None
    # Text that an earlier prompt of this source had, but not as a prefix of this one.
    moved_tokens: int | None = None
    output_tokens: int | None = None
    output_exact: bool | None = None
    # Input and output together, where the log states that too.
    total_tokens: int | None = None
    stop: str | None = None
    calls_tool: bool | None = None
    # What the client declared with the call: that its session ends here, or when it will be back.
    declared_end: bool | None = None
    declared_wait_s: float | None = None
    # The log says that the context was rewritten since its previous call.
    compacted: bool = False
    prefix_source: PrefixSource = "none"
    block_size: int | None = None
    # For `hashes` and `text`, the prompt's block ids: the first `prefix_kept` of the request
    # `prefix_back` rows earlier in this source, then `prefix_runs`, little-endian 64-bit pairs of
    # (first id, count of consecutive ids). Ids are comparable within one scope and model.
    prefix_scope: str | None = None
    prefix_back: int = 0
    prefix_kept: int = 0
    prefix_runs: bytes | None = None


class ToolCall(msgspec.Struct, kw_only=True, gc=False):
    request_id: str
    # Tells apart the calls of one request.
    call_id: str
    tool: str
    command: str | None = None
    arguments: str | None = None
    # Equal for calls whose whole arguments are equal. It is keyed before it is written.
    arguments_digest: bytes | None = None
    # On the request's clock.
    start_us: int | None = None
    elapsed_s: float | None = None
    run_s: float | None = None
    # Only for an unfinished call: how long it is known to have lasted.
    censored_s: float | None = None
    status: ToolStatus | None = None


class Context(msgspec.Struct, kw_only=True, gc=False):
    """What is known of a subagent, often from another file than its calls."""

    context_id: str
    agent: str | None = None
    parent_request_id: str | None = None
    # Calls that name this context as their session belong to this session.
    session_id: str | None = None


class Problem(msgspec.Struct, kw_only=True, gc=False):
    kind: ProblemKind
    detail: str
    line: int | None = None
    count: int = 1


class SourceFile(msgspec.Struct, kw_only=True, gc=False):
    """One reading of a file. A file that changed is read again, as another source."""

    path: str
    format: str | None
    size_bytes: int
    modified_ns: int
    # The block size for prompts whose source sets none.
    block_size: int
    # The file on disk, which size and time describe: `path` itself, or the archive that holds it.
    file: str | None = None
    # A digest of the file's first and last bytes, to tell later whether it has only grown.
    ends_digest: str | None = None
    # A digest of the options and the release that it was read with.
    options_digest: str | None = None


# The conversation that a request is in.
CONTEXT_ID = pl.coalesce("context_id", "session_id")

Fact = Request | ToolCall | Context | Problem | SourceFile

FACT_TABLES: dict[type[Fact], str] = {
    Request: "requests",
    ToolCall: "tool_calls",
    Context: "contexts",
    Problem: "problems",
    SourceFile: "sources",
}

_DTYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean, bytes: pl.Binary}


def _dtype(annotation: Any) -> type[pl.DataType]:
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        return _dtype(typing.get_args(annotation)[0])
    return pl.String if typing.get_origin(annotation) is Literal else _DTYPES[annotation]


@functools.cache
def fact_schema(kind: type[Fact]) -> dict[str, type[pl.DataType]]:
    fields = {field.name: _dtype(field.type) for field in msgspec.structs.fields(kind)}
    return {**fields, "source_id": pl.Int64}


@functools.cache
def fact_defaults(kind: type[Fact]) -> dict[str, Any]:
    return {f.name: f.default for f in msgspec.structs.fields(kind) if not f.required}


def fact_frame(kind: type[Fact], facts: Sequence[Fact], source_ids: list[int]) -> pl.DataFrame:
    schema = fact_schema(kind)
    if not facts:
        return pl.DataFrame(schema=schema)
    first = msgspec.structs.astuple(facts[0])
    columns = _core.transpose(map(msgspec.structs.astuple, facts), len(facts), first)
    return pl.DataFrame(
        [
            pl.Series(name, values, dtype)
            if values
            else pl.Series(name, [value], dtype).new_from_index(0, len(facts))
            for (name, dtype), values, value in zip(
                schema.items(), [*columns, source_ids], [*first, None], strict=True
            )
        ]
    )
