"""Places each request's prompt in a forest: from logged block ids, or inferred from counts."""

import numpy as np
import polars as pl

from agenttrace.core import Array, int32s
from agenttrace.store.forest import Forest, build_forest
from agenttrace.store.parts import FactTable

_RUN_BYTES = 16


def dense_index(table: pl.DataFrame, *columns: str) -> pl.Series:
    """Numbers the distinct values from 0, in order of first appearance. Null is a value."""
    first_row = pl.col("index").first().over(columns)
    numbered = table.select(columns).with_row_index().select(first_row.rank("dense") - 1)
    return numbered.to_series().cast(pl.Int32)


def dense_keys(keys: Array) -> Array:
    """Numbers distinct 64-bit keys from 0, in order of first appearance, without a hash table."""
    order = np.argsort(keys).astype(np.uint32)
    ascending = keys[order]
    opens_group = np.ones(len(keys), bool)
    opens_group[1:] = ascending[1:] != ascending[:-1]
    del ascending
    first_rows = np.minimum.reduceat(order, np.flatnonzero(opens_group))
    is_first = np.zeros(len(keys), bool)
    is_first[first_rows] = True
    number_of_group = np.cumsum(is_first, dtype=np.int32)[first_rows] - 1
    numbers = np.empty(len(keys), np.int32)
    numbers[order] = number_of_group[np.cumsum(opens_group, dtype=np.int32) - 1]
    return numbers


def _joint_key(*columns: str) -> pl.Expr:
    return pl.struct(*columns).hash()


def logged_prefixes(facts: FactTable) -> tuple[Forest, Array, Array]:
    """Place every request fact, in the order in which they were read."""
    prompts = facts.select(
        pl.col("prefix_back", "prefix_kept").cast(pl.Int32),
        run_count=(pl.col("prefix_runs").bin.size().fill_null(0) // _RUN_BYTES).cast(pl.Int32),
    )
    run_count = prompts["run_count"].to_numpy()
    if not run_count.any():
        nothing = np.zeros(0, np.int32)
        return Forest(nothing, nothing), np.full_like(run_count, -1), np.zeros_like(run_count)
    scope = facts.select(_joint_key("prefix_scope", "model", "block_size")).to_series()
    runs = bytearray()
    for part in facts.each_part(pl.col("prefix_runs").drop_nulls()):
        runs += b"".join(part.to_series().to_list())
    return build_forest(
        scope=dense_keys(scope.to_numpy()),
        base=np.arange(prompts.height, dtype=np.int32) - prompts["prefix_back"].to_numpy(),
        kept_blocks=prompts["prefix_kept"].to_numpy(),
        run_count=run_count,
        runs=np.frombuffer(runs, "<i8"),
    )


def inferred_prefixes(requests: pl.DataFrame) -> tuple[Forest, Array, Array]:
    """Place requests that have only token counts, given in time order.

    A prompt extends the previous one of its context and model, unless it shrank or a compaction
    was logged between them: then it keeps what the provider reported as cached, or nothing. Agents
    drop a turn's reasoning when the next begins, so a prompt that only shrank keeps at least the
    one that opened the last turn, if it is still that long.
    """

    def column(expression: pl.Expr) -> Array:
        return requests.select(expression).to_series().to_numpy()

    base = previous_rows(column(_joint_key("context", "model", "block_size")))
    tokens, block_size = column(pl.col("input_tokens").fill_null(0)), column(pl.col("block_size"))
    cached_tokens = column(pl.col("cached_tokens"))
    was_compacted = np.zeros(len(base), bool)
    if requests["compacted"].any():
        compactions = column(pl.col("compacted").cast(pl.Int32).cum_sum().over("context"))
        was_compacted = compactions > compactions[base]
    was_rewritten = was_compacted | (tokens < tokens[base])
    known_tokens = cached_tokens
    if (may_drop_turn := was_rewritten & ~was_compacted & column(pl.col("opens_turn"))).any():
        opening = pl.when("opens_turn").then("input_tokens").forward_fill().over("context")
        turn_tokens = column(opening.fill_null(0))[base]
        drops_turn = may_drop_turn & (turn_tokens <= tokens)
        known_tokens = np.maximum(cached_tokens, np.where(drops_turn, turn_tokens, 0))
    blocks = int32s(tokens // block_size)
    kept = np.where(base < 0, 0, blocks[base])
    reported = int32s(np.minimum(known_tokens // block_size, blocks))
    kept = np.where(was_rewritten, np.minimum(kept, reported), kept)
    scope = dense_keys(column(_joint_key("project", "model", "block_size")))
    system = int32s(
        np.minimum(_system_prefix_tokens(base, scope, cached_tokens) // block_size, blocks)
    )
    # A prompt's own ids follow any from 0, which the first requests of a scope share.
    run_count = 1 + (system > 0)
    own = np.cumsum(run_count) - 1
    runs = np.zeros((own[-1] + 1, 2), np.int64)
    runs[own[system > 0] - 1, 1] = system[system > 0]
    runs[own, 0] = np.arange(1, requests.height + 1, dtype=np.int64) << 32
    runs[own, 1] = blocks - kept - system
    return build_forest(
        scope=scope,
        base=base,
        kept_blocks=kept,
        run_count=run_count,
        runs=runs,
        last_runs_are_new=True,
    )


def previous_rows(keys: Array) -> Array:
    """For each row, the last one before it that has the same key, or -1."""
    order = np.argsort(keys, kind="stable").astype(np.int32)
    previous = np.full(len(keys), -1, np.int32)
    ascending = keys[order]
    previous[order[1:]] = np.where(ascending[1:] == ascending[:-1], order[:-1], -1)
    return previous


def next_rows(keys: Array) -> Array:
    """For each row, the first one after it that has the same key, or -1."""
    from_end = previous_rows(keys[::-1])[::-1]
    return np.where(from_end < 0, -1, len(keys) - 1 - from_end)


def _system_prefix_tokens(base: Array, scopes: Array, cached_tokens: Array) -> Array:
    """A first request shares at most its own cached count, and at most the median of the non-zero
    counts of earlier first requests in its scope: a resumed session reports far more."""
    tokens = np.zeros(len(base), np.int64)
    firsts = np.flatnonzero((base < 0) & (cached_tokens > 0))
    rows = pl.DataFrame({"scope": scopes[firsts], "cached": cached_tokens[firsts]})
    so_far = pl.col("cached").rolling_median(max(rows.height, 1), min_samples=1).floor()
    tokens[firsts] = rows.select(pl.min_horizontal("cached", so_far.shift().over("scope")))[
        "cached"
    ]
    return tokens
