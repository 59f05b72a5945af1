"""Rebuilds prompts from pieces of the present ones and from new blocks.

The forest matches a block only after all before it, so whatever follows an edit stops being shared
with the unedited prompt by construction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from agenttrace.core import Array, int64s
from agenttrace.store.forest import Forest, Prompts, build_forest
from agenttrace.workload.snapshot import Workload


@dataclass(frozen=True)
class Copied:
    """For each request, blocks ``start`` to ``end`` of its own prompt, or of row ``source``'s."""

    start: Array | int
    end: Array
    source: Array | None = None


@dataclass(frozen=True)
class Fresh:
    """For each request, the first ``blocks`` blocks of the new text numbered ``text``."""

    text: Array
    blocks: Array


def paths(prompts: Prompts) -> pl.DataFrame:
    """For each ``row``, root first, the chains that it follows from ``start`` to ``end``."""
    rows = np.flatnonzero(prompts.chain >= 0)
    chain, end = prompts.chain[rows], prompts.blocks[rows]
    levels: list[pl.DataFrame] = []
    while not levels or len(rows):
        start, parent = prompts.chain_start[chain], prompts.chain_parent[chain]
        levels.append(pl.DataFrame({"row": rows, "chain": chain, "start": start, "end": end}))
        rows, chain, end = rows[parent >= 0], parent[parent >= 0], start[parent >= 0]
    return pl.concat(levels).cast(pl.Int64).sort("row", "start")


def common_blocks(workload: Workload, other: Array) -> Array:
    """How long a prefix each prompt shares with that of row ``other``, which may be -1."""
    own = paths(workload.prompts)
    shared = own.with_columns(other=other[own["row"].to_numpy()]).join(
        own.select("chain", other="row", other_end="end"), on=["other", "chain"]
    )
    common = np.zeros(len(other), np.int64)
    ends = np.minimum(shared["end"].to_numpy(), shared["other_end"].to_numpy())
    np.maximum.at(common, shared["row"].to_numpy(), ends)
    return common


def _runs(piece: Copied | Fresh, present: pl.DataFrame, count: int) -> pl.DataFrame:
    """A present block's id is its chain and depth. New texts have the negative ids."""
    rows = np.arange(count)
    if isinstance(piece, Fresh):
        first_id = -(int64s(piece.text) + 1) << 32
        return pl.DataFrame({"row": rows, "first_id": first_id, "blocks": int64s(piece.blocks)})
    source = rows if piece.source is None else piece.source
    low = int64s(np.broadcast_to(piece.start, count))
    wanted = pl.DataFrame({"row": rows, "source": source, "low": low, "high": int64s(piece.end)})
    start = pl.max_horizontal("start", "low")
    return wanted.join(
        present.rename({"row": "source"}), on="source", maintain_order="left_right"
    ).select(
        "row",
        first_id=pl.col("chain") * 2**32 + start,
        blocks=pl.min_horizontal("end", "high") - start,
    )


def spliced(
    workload: Workload, pieces: Sequence[Copied | Fresh], scope: Array | None = None
) -> tuple[Forest, Array, Array]:
    """Place prompts that are these pieces in turn. Those of different scopes share nothing."""
    count, present = workload.requests.height, paths(workload.prompts)
    runs = pl.concat(_runs(piece, present, count) for piece in pieces)
    runs = runs.filter(pl.col("blocks") > 0).sort("row", maintain_order=True)
    return placed_runs(runs, count, scope)


def placed_runs(
    runs: pl.DataFrame, count: int, scope: Array | None = None
) -> tuple[Forest, Array, Array]:
    """The forest of ``count`` prompts, and each one's segment and length in blocks. ``runs`` has
    their consecutive ids in order, as ``row``, ``first_id`` and ``blocks``."""
    nothing = np.zeros(count, np.int32)
    return build_forest(
        scope=nothing if scope is None else scope,
        base=nothing - 1,
        kept_blocks=nothing,
        run_count=np.bincount(runs["row"].to_numpy(), minlength=count),
        runs=runs.select("first_id", "blocks").to_numpy(order="c"),
    )


def with_prompts(
    workload: Workload, placed: tuple[Forest, Array, Array], **columns: pl.Expr | pl.Series
) -> Workload:
    """The workload with these prompts, and these other ``columns``."""
    forest, segment, blocks = placed
    requests = workload.requests.with_columns(segment=segment, blocks=blocks, **columns)
    cached = pl.col("cached_tokens").clip(upper_bound="input_tokens")
    return replace(workload, forest=forest, requests=requests.with_columns(cached))


def resized(
    workload: Workload, pieces: Sequence[Copied | Fresh], **columns: pl.Expr | pl.Series
) -> Workload:
    """The workload with spliced prompts, whose token counts change by as many whole blocks."""
    placed = spliced(workload, pieces)
    added_blocks = pl.Series(int64s(placed[2]) - workload.prompts.blocks)
    tokens = pl.col("input_tokens") + added_blocks * pl.col("block_size")
    return with_prompts(workload, placed, input_tokens=tokens.clip(0), **columns)
