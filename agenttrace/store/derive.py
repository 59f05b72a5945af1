"""Builds a store's tables from its facts. Nothing here depends on how the facts were batched.

A table comes in chunks of rows, each built from the timeline's numbers and the facts' names.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.store import doubts, local_ids, namesakes, twins
from agenttrace.store.distinct import DistinctCalls, distinct_calls, distinct_tool_calls, repeated
from agenttrace.store.facts import CONTEXT_ID, Context, Fact, Problem, Request, SourceFile, ToolCall
from agenttrace.store.forest import Uses
from agenttrace.store.layout import ADDED_COLUMNS
from agenttrace.store.lineage import with_whole_sessions
from agenttrace.store.parts import FactTable
from agenttrace.store.redaction import Numbering
from agenttrace.store.relayed_counts import with_cache_counted_once
from agenttrace.store.timeline import Timeline, build_timeline

MIN_CHUNK_ROWS = 1 << 16
# A chunk may have to read every part, so a bound on their number keeps the work linear.
_MAX_CHUNKS = 20

REQUEST_COLUMNS = (
    *("request_id", "session_id", "context_id", "parent_request_id"),
    *("agent", "model", "tenant", "deployment", "project", "trigger"),
    *("start_time", "end_time", "start_us", "end_us", "time_us", "duration_s", "first_token_s"),
    *("input_tokens", "input_exact", "cached_tokens", "cache_write_tokens", "reusable_tokens"),
    *("moved_tokens", "output_tokens", "output_exact", "stop", "calls_tool", "compacted"),
    *("prefix_source", "block_size", "blocks", "segment"),
    *("request_index", "session_index", "context_index", "log_order"),
    *ADDED_COLUMNS["requests"],
)
_TOOL_CALL_COLUMNS = (
    *("request_id", "session_id", "context_id", "call_id", "tool", "command", "arguments"),
    *("start_us", "elapsed_s", "run_s", "censored_s", "status", "request_index", "arguments_id"),
)
_ARGUMENTS_KEY = pl.col("arguments_digest").bin.reinterpret(dtype=pl.UInt64)
_START_TIME, _END_TIME = (
    pl.when(pl.col("clock") == "utc").then(column).cast(pl.Datetime("us"))
    for column in ("start_us", "end_us")
)


def derive_tables(
    facts: Mapping[type[Fact], FactTable],
) -> Iterator[tuple[str, Iterable[pl.DataFrame]]]:
    """Each table's name and its chunks, of which there is at least one."""
    sources = Numbering().apply(facts[SourceFile].select(pl.all()), "path", "file")
    yield "sources", [sources]

    facts, calls = resolve_calls(facts, sources)
    requests = facts[Request]
    problems = calls.problems + doubts.impossible_counts(requests)
    yield "problems", [_problems(facts[Problem].select(pl.all()), problems, sources)]

    timeline = build_timeline(requests, calls.rows, sources)
    forest = timeline.forest
    yield "segments", [pl.DataFrame({"parent": forest.parent, "start_block": forest.start})]
    yield "reuses", _reuses(timeline)

    tables = _NamedTables(requests, timeline)
    named = tables.requests(facts[Context].select(pl.all()))
    yield "requests", _with_numbers(named, "project", "model")
    yield "tool_calls", _with_numbers(tables.tool_calls(facts[ToolCall]), "arguments", "tool")
    yield "sessions", tables.sessions(sources, calls.session_groups)


def resolve_calls(
    facts: Mapping[type[Fact], FactTable], sources: pl.DataFrame
) -> tuple[dict[type[Fact], FactTable], DistinctCalls]:
    """The facts with true times and with one id for each call and session, and those that count."""
    requests, untimed = doubts.without_placeholder_times(facts[Request])
    requests = with_whole_sessions(twins.with_one_hour_writes(requests), facts[Context])
    resolved = namesakes.with_calls_told_apart({**facts, Request: requests})
    calls = distinct_calls(resolved[Request], sources)
    requests, relayed = with_cache_counted_once(resolved[Request])
    resolved[Request] = namesakes.with_tenants_told_apart(requests)
    return resolved, replace(calls, problems=untimed + relayed + calls.problems)


def _chunks(rows: int) -> Iterator[slice]:
    size = max(MIN_CHUNK_ROWS, -(-rows // _MAX_CHUNKS))
    return (slice(first, min(first + size, rows)) for first in range(0, max(rows, 1), size))


def _with_numbers(chunks: Iterable[pl.DataFrame], *columns: str) -> Iterator[pl.DataFrame]:
    numbering = Numbering()
    return (numbering.apply(chunk, *columns) for chunk in chunks)


def _numbered(keys: pl.Series) -> pl.Series:
    """For each key, the place of the first that equals it. So no table holds a digest."""
    known = keys.to_frame("key").with_row_index("place").drop_nulls()
    first = known.select(pl.col("place").min().over("key").cast(pl.Int64)).to_series()
    return first.clear(len(keys)).scatter(known["place"], first)


def _problems(
    read: pl.DataFrame, derived: list[pl.DataFrame], sources: pl.DataFrame
) -> pl.DataFrame:
    """Those of each file's latest reading: a cut last line is often whole the next time."""
    files = sources.select("source_id", source="path", is_latest=pl.col("path").is_last_distinct())
    problems = pl.concat([read, *derived], how="diagonal")
    return (
        problems.join(files, on="source_id", maintain_order="left")
        .filter(pl.col("is_latest") | (pl.col("kind") == "merged"))
        .sort("source", maintain_order=True)
        .select("source", "line", "kind", "detail", "count")
    )


def _reuses(timeline: Timeline) -> Iterator[pl.DataFrame]:
    """A row for each stretch of a prompt that one earlier request was the last to use."""
    for chunk in _chunks(len(timeline.rows)):
        yield _reuses_of(timeline.requests, timeline.previous.of_prompts(chunk), chunk.start)


def _reuses_of(requests: pl.DataFrame, previous: Uses, first_request: int) -> pl.DataFrame:
    now, start = previous.prompt() + first_request, previous.start()

    compared = requests.select("time_us", "context_index", "session_index")
    own, earlier = compared[now], compared[previous.user]
    sizes = requests["block_size", "input_tokens"][now]

    def tokens_up_to(depth: Array) -> pl.Expr:
        return pl.min_horizontal(
            sizes["block_size"].cast(pl.Int64) * pl.Series(depth), sizes["input_tokens"]
        )

    return pl.select(
        request_index=pl.Series(now),
        previous_index=pl.Series(previous.user),
        start_block=pl.Series(start),
        blocks=pl.Series(previous.end - start),
        tokens=tokens_up_to(previous.end) - tokens_up_to(start),
        gap_s=(own["time_us"] - earlier["time_us"]) / 1e6,
        same_context=own["context_index"] == earlier["context_index"],
        same_session=own["session_index"] == earlier["session_index"],
    )


class _NamedTables:
    """The tables that show ids."""

    def __init__(self, facts: FactTable, timeline: Timeline) -> None:
        self._facts = facts
        self._timeline = timeline
        session_index = timeline.requests["session_index"]
        self._first_requests = session_index.arg_unique().sort().to_numpy()
        # A recovered session is named after its first request.
        name = pl.coalesce("session_id", "request_id")
        first_rows = timeline.rows[self._first_requests]
        names = facts.take(first_rows, session_id=name)
        ids = pl.col("request_id", "session_id", "context_id")
        marks = pl.concat(facts.each_part(ids.str.contains(local_ids.MARK, literal=True).any()))
        # The columns in which some id has a fingerprint.
        self._marked = {column.name for column in marks if column.any()}
        if names.to_series().str.contains(local_ids.MARK, literal=True).any():
            self._marked.add("session_id")
        self._is_ambiguous_session = self._is_ambiguous(first_rows, name, "session_id")
        self._is_ambiguous_request = self._is_ambiguous(
            timeline.rows, pl.col("request_id"), "request_id"
        )
        shown = self._shown("session_id", self._is_ambiguous_session)
        self._marked_session_ids = names.to_series()
        self._session_ids = names.select(shown).to_series()

    def _is_ambiguous(self, rows: Array, ids: pl.Expr, column: str) -> Array:
        if column not in self._marked:
            return np.zeros(len(rows), bool)
        return repeated(
            self._facts.take(rows, local_ids.as_logged(ids).hash()).to_series().to_numpy()
        )

    def _with_ids(self, table: pl.DataFrame, request_index: Array) -> pl.DataFrame:
        """Show the ids of a table that has the facts' ``request_id`` and ``context_id``."""
        session_index = self._timeline.requests["session_index"].to_numpy()[request_index]
        table = table.with_columns(
            self._shown("request_id", self._is_ambiguous_request[request_index]),
            self._shown("context_id", self._is_ambiguous_session[session_index]),
            session_id=self._session_ids.gather(session_index),
            request_index=pl.Series(request_index, dtype=pl.Int32),
        )
        return table.with_columns(context_id=CONTEXT_ID)

    def _shown(self, column: str, is_ambiguous: Array) -> pl.Expr:
        if column not in self._marked:
            return pl.col(column)
        if not is_ambiguous.any():
            return local_ids.as_logged(pl.col(column))
        return local_ids.as_shown(pl.col(column), pl.lit(pl.Series(is_ambiguous)))

    def requests(self, contexts: pl.DataFrame) -> Iterator[pl.DataFrame]:
        timeline = self._timeline
        subagents = contexts.group_by("context_id").agg(pl.min("agent", "parent_request_id"))
        if subagents["parent_request_id"].str.contains(local_ids.MARK, literal=True).any():
            ambiguous = self._facts.take(timeline.rows[self._is_ambiguous_request], "request_id")
            parent = pl.col("parent_request_id")
            is_ambiguous = parent.is_in(ambiguous.to_series().implode())
            subagents = subagents.with_columns(local_ids.as_shown(parent, is_ambiguous))
        context = (
            namesakes.without_tenant(CONTEXT_ID) if "session_id" in self._marked else CONTEXT_ID
        )

        def of_subagent(column: str) -> pl.Expr:
            if subagents.is_empty():
                return pl.lit(None, pl.String)
            return context.replace_strict(subagents["context_id"], subagents[column], default=None)

        logged = pl.exclude("^prefix_(scope|back|kept|runs)$", "input_tokens", "block_size")
        has_prefix = pl.col("prefix_source") != "none"
        for chunk in _chunks(len(timeline.rows)):
            shared_blocks = pl.lit(pl.Series(timeline.previous.of_prompts(chunk).deepest()[0]))
            block_size = pl.col("block_size").cast(pl.Int64)
            reusable = pl.min_horizontal(shared_blocks * block_size, "input_tokens")
            requests = (
                self._facts.take(timeline.rows[chunk], logged)
                .hstack(timeline.requests[chunk])
                .with_columns(
                    block_size,
                    pl.when(has_prefix).then(pl.col("blocks", "segment")).name.keep(),
                    start_time=_START_TIME,
                    end_time=_END_TIME,
                    duration_s=(pl.col("end_us") - pl.col("start_us")) / 1e6,
                    input_exact=pl.when(pl.col("input_tokens").is_not_null()).then(
                        ~pl.col("input_estimated")
                    ),
                    output_exact=doubts.OUTPUT_EXACT,
                    reusable_tokens=pl.when(has_prefix).then(reusable),
                    agent=pl.coalesce(of_subagent("agent"), "agent"),
                    parent_request_id=of_subagent("parent_request_id"),
                )
            )
            yield self._with_ids(requests, np.arange(chunk.start, chunk.stop)).select(
                REQUEST_COLUMNS
            )

    def tool_calls(self, facts: FactTable) -> Iterator[pl.DataFrame]:
        rows = self._timeline.rows if facts.height else self._timeline.rows[:0]
        owners = self._facts.take(rows, "source_id", key=pl.col("request_id").hash())
        calls = distinct_tool_calls(facts, owners)
        del owners
        arguments_ids = _numbered(facts.take(calls["row"].to_numpy(), _ARGUMENTS_KEY).to_series())
        for chunk in _chunks(calls.height):
            request_index = calls["request_index"][chunk].to_numpy()
            table = facts.take(calls["row"][chunk].to_numpy(), pl.all()).hstack(
                self._facts.take(rows[request_index], "context_id", "clock")
            )
            table = doubts.without_placeholder_tool_times(table)
            table = table.with_columns(arguments_id=arguments_ids[chunk])
            yield self._with_ids(table, request_index).select(_TOOL_CALL_COLUMNS)

    def sessions(self, sources: pl.DataFrame, groups: dict[str, str]) -> Iterator[pl.DataFrame]:
        timeline = self._timeline
        count = len(self._first_requests)
        session_index = timeline.requests["session_index"].to_numpy()
        first_of_context = timeline.requests["context_index"].arg_unique().to_numpy()
        requests = np.bincount(session_index, minlength=count)
        contexts = np.bincount(session_index[first_of_context], minlength=count)
        duration_s = self._session_durations_s(session_index, count)
        files = sources.select("source_id", "format", source="path")
        for chunk in _chunks(count):
            is_ambiguous = pl.lit(pl.Series(self._is_ambiguous_session[chunk]))
            session_id = pl.lit(self._marked_session_ids[chunk])
            yield (
                self._facts.take(
                    timeline.rows[self._first_requests[chunk]],
                    *("source_id", "tenant", "clock"),
                    recovered=pl.col("session_id").is_null(),
                    start_time=_START_TIME,
                )
                .join(files, on="source_id", how="left", maintain_order="left")
                .select(
                    self._session_ids[chunk],
                    *("format", "source", "tenant", "clock", "recovered"),
                    local_ids.as_shown(session_id.replace(groups), is_ambiguous).alias("group_id"),
                    "start_time",
                    duration_s=pl.Series(duration_s[chunk], nan_to_null=True),
                    requests=pl.Series(requests[chunk]),
                    contexts=pl.Series(contexts[chunk]),
                    session_index=pl.int_range(chunk.start, chunk.stop, dtype=pl.Int32),
                )
            )

    def _session_durations_s(self, session_index: Array, count: int) -> Array:
        """NaN for a session without times."""
        spans = []
        for moment, extreme in (
            (pl.col("start_us"), np.fmin),
            (pl.coalesce("end_us", "start_us"), np.fmax),
        ):
            time_us = self._facts.take(self._timeline.rows, moment.cast(pl.Float64)).to_series()
            spans.append(np.full(count, np.nan))
            extreme.at(spans[-1], session_index, time_us.to_numpy())
        duration_s: Array = (spans[1] - spans[0]) / 1e6
        return duration_s
