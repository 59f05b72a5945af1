"""More sessions than a log has: copies of them all, with fresh blocks but for those that sessions
really share, such as a system prompt."""

from dataclasses import replace

import numpy as np
import polars as pl

from agenttrace.core import Array, int32s
from agenttrace.store.forest import Forest
from agenttrace.workload.snapshot import Workload

_INDEXES = ("request_index", "session_index", "context_index", "log_order")


def copied(workload: Workload, copies: int) -> Workload:
    """Each row is followed by its copies, so row ``r`` is a copy of the logged ``r // copies``."""
    if copies == 1:
        return workload

    def repeated(table: pl.DataFrame) -> pl.DataFrame:
        rows = table[np.repeat(np.arange(table.height), copies)]
        indexes = pl.selectors.by_name(_INDEXES, require_all=False)
        return rows.with_columns(indexes * copies + pl.int_range(pl.len(), dtype=pl.Int32) % copies)

    forest, segment = _copied_forest(workload, copies)
    copy = pl.int_range(pl.len()) % copies
    requests = repeated(workload.requests).with_columns(
        segment=pl.Series(int32s(segment)),
        parent_request_id=pl.format("{}#{}", "parent_request_id", copy),
    )
    return replace(
        workload,
        sessions=repeated(workload.sessions),
        requests=requests,
        tool_calls=repeated(workload.tool_calls),
        forest=forest,
        copy_of=workload,
    )


def _copied_forest(workload: Workload, copies: int) -> tuple[Forest, Array]:
    """The logged forest serves the first copy, and holds the shared blocks of all. Also gives each
    copied request's segment."""
    used, segment = _used_forest(workload)
    parent, start = used.parent, used.start
    shared_end = _shared_ends(workload, used, segment)
    offsets = np.arange(copies)[:, None] * len(parent)

    def moved(segments: Array, depths: Array) -> Array:
        """Copies x places: where the block at that depth of that segment now is."""
        stays = (segments < 0) | (depths <= np.append(shared_end, 0)[segments])
        return np.where(stays, segments, segments + offsets)

    has_shared_part = (shared_end > start) & (offsets > 0)
    parents = np.where(has_shared_part, np.arange(len(parent)), moved(parent, start))
    starts = np.where(has_shared_part, shared_end, start)
    forest = Forest(int32s(parents.ravel()), int32s(starts.ravel()))
    return forest, moved(segment, workload.prompts.blocks).T.ravel()


def _used_forest(workload: Workload) -> tuple[Forest, Array]:
    """A selection has the whole store's forest, which may be far too large to copy. Also gives each
    request's segment."""
    forest, segment = workload.forest, workload.requests["segment"].fill_null(-1).to_numpy()
    is_used, at = np.zeros(len(forest.parent), bool), segment[segment >= 0]
    while len(at := at[~is_used[at]]):
        is_used[at] = True
        at = forest.parent[at]
        at = at[at >= 0]
    renumbered = np.append(np.cumsum(is_used) - 1, -1)
    return Forest(renumbered[forest.parent[is_used]], forest.start[is_used]), renumbered[segment]


def _shared_ends(workload: Workload, forest: Forest, segment: Array) -> Array:
    """For each segment, the depth down to which two sessions or more use it; 0 if they do not."""
    uses = workload.prompts.previous_uses()
    session = workload.requests["session_index"].to_numpy()
    crosses = session[uses.prompt()] != session[uses.user]
    at, depth = segment[uses.prompt()[crosses]], uses.end[crosses]
    shared_end = np.zeros(len(forest.parent), np.int32)
    while len(at):
        # A climb ends where an earlier one has already gone at least as deep.
        is_new = shared_end[at] < depth
        at, depth = at[is_new], depth[is_new]
        is_within = forest.start[at] < depth
        np.maximum.at(shared_end, at[is_within], depth[is_within])
        at, depth = forest.parent[at], np.minimum(depth, forest.start[at])
        at, depth = at[at >= 0], depth[at >= 0]
    return shared_end
