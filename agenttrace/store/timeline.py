"""Every distinct request in the order of serving, with its place in the prefix forest.

Only numbers are held here, a few for each request. Names stay in the facts until they are needed.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.store.facts import CONTEXT_ID
from agenttrace.store.forest import Forest, Prompts, Uses
from agenttrace.store.parts import FactTable
from agenttrace.store.prefixes import dense_keys, inferred_prefixes, logged_prefixes
from agenttrace.store.sessions import session_openers


@dataclass(frozen=True)
class Timeline:
    # Where each request is in the facts.
    rows: Array
    # log_order, time_us, input_tokens, block_size, segment, blocks, session_index, context_index
    requests: pl.DataFrame
    forest: Forest
    previous: Uses


def build_timeline(facts: FactTable, rows: Array, sources: pl.DataFrame) -> Timeline:
    """``rows`` are the distinct requests in log order."""
    requests = _in_time_order(facts, rows)
    rows = rows[requests["log_order"].to_numpy()]
    default_size = pl.col("source_id").replace_strict(
        sources["source_id"], sources["block_size"], return_dtype=pl.Int64
    )
    has_prefix = pl.col("prefix_source") != "none"
    requests = requests.hstack(
        facts.take(
            rows,
            "input_tokens",
            block_size=pl.when(has_prefix)
            .then(pl.coalesce("block_size", default_size))
            .cast(pl.Int32),
            is_inferred=pl.col("prefix_source") == "inferred",
        )
    )
    forest, segment, blocks = _placed(facts, rows, requests)
    previous = Prompts.from_forest(forest, segment, blocks).previous_uses()
    requests = requests.drop("is_inferred").with_columns(segment=segment, blocks=blocks)
    return Timeline(rows, _with_sessions(facts, rows, requests, previous), forest, previous)


def _in_time_order(facts: FactTable, rows: Array) -> pl.DataFrame:
    """Put every clock's first request at time 0. A session with its own clock starts at 0."""
    has_own_clock = pl.col("clock") == "session"
    clock = pl.when(has_own_clock).then(pl.col("session_id").hash(1))
    times = facts.take(rows, "start_us", clock=clock.otherwise(pl.col("clock").hash(2)))
    times = times.select(
        log_order=pl.int_range(pl.len(), dtype=pl.Int32),
        time_us=pl.col("start_us") - pl.col("start_us").min().over("clock"),
    )
    if 0 < times["time_us"].null_count() < times.height:
        times = _with_untimed_in_place(times, facts, rows)
    return times.sort("time_us", maintain_order=True)


def _with_untimed_in_place(times: pl.DataFrame, facts: FactTable, rows: Array) -> pl.DataFrame:
    """A call that lacks a time, in a log that has them, goes next to its neighbour in the log."""
    neighbours = (
        filled.over(among)
        for among in (["source_id", "session"], ["source_id"])
        for filled in (pl.col("time_us").forward_fill(), pl.col("time_us").backward_fill())
    )
    places = facts.take(rows, "source_id", session=pl.col("session_id").hash())
    return times.hstack(places).select("log_order", time_us=pl.coalesce(neighbours))


def _placed(facts: FactTable, rows: Array, requests: pl.DataFrame) -> tuple[Forest, Array, Array]:
    logged, segment, blocks = logged_prefixes(facts)
    segment, blocks = segment[rows], blocks[rows]
    counted = np.flatnonzero(requests["is_inferred"].to_numpy()).astype(np.uint32)
    if not len(counted):
        return logged, segment, blocks
    columns = facts.take(
        rows[counted],
        "compacted",
        pl.col("cached_tokens").fill_null(0),
        pl.col("model", "project").hash(),
        context=CONTEXT_ID.hash(),
        opens_turn=pl.col("trigger").eq_missing("user"),
    ).hstack(requests.select("input_tokens", "block_size")[counted])
    inferred, own_segment, blocks[counted] = inferred_prefixes(columns)

    def after_logged(segments: Array) -> Array:
        return np.where(segments < 0, -1, segments + len(logged.parent))

    segment[counted] = after_logged(own_segment)
    forest = Forest(
        np.concatenate([logged.parent, after_logged(inferred.parent)]),
        np.concatenate([logged.start, inferred.start]),
    )
    return forest, segment, blocks


def _with_sessions(
    facts: FactTable, rows: Array, requests: pl.DataFrame, previous: Uses
) -> pl.DataFrame:
    keys = facts.take(
        rows,
        is_unnamed=pl.col("session_id").is_null(),
        is_main=CONTEXT_ID.eq_missing(pl.col("session_id")),
        session=pl.coalesce("session_id", "request_id").hash(),
        context=CONTEXT_ID.hash(),
    )
    session = keys["session"].to_numpy()
    if keys["is_unnamed"].any():
        sizes = (requests[name].fill_null(0).to_numpy() for name in ("blocks", "input_tokens"))
        blocks, tokens = sizes
        session = session[session_openers(keys["is_unnamed"].to_numpy(), blocks, tokens, previous)]
    context = np.where(keys["is_main"].to_numpy(), session, keys["context"].to_numpy())
    return requests.with_columns(
        session_index=dense_keys(session), context_index=dense_keys(context)
    )
