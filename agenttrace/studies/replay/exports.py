"""The tables that replay can write beside its scoreboard."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from agenttrace.core import Array, int64s
from agenttrace.experiment.cache.rows import Outcome
from agenttrace.workload.compiled import Compiled


def _row_key(outcome: Outcome) -> list[pl.Expr]:
    return [
        pl.lit(outcome.spec.label).alias("policy"),
        pl.lit(outcome.capacity_tokens, pl.Int64).alias("capacity_tokens"),
    ]


def request_hits(compiled: Compiled, outcomes: Sequence[Outcome], first: int) -> pl.DataFrame:
    """The scored requests, from position ``first`` on."""
    request_ids = compiled.workload.request_ids()
    return pl.concat(
        pl.select(
            *_row_key(outcome),
            position=pl.int_range(len(request_ids)),
            request_id=request_ids,
            hit_tokens=pl.Series(compiled.hit_tokens(outcome.request_hit_blocks)),
        ).slice(first)
        for outcome in outcomes
        if outcome.request_hit_blocks is not None
    )


def evictions(compiled: Compiled, outcomes: Sequence[Outcome]) -> pl.DataFrame:
    request_ids = compiled.workload.request_ids()
    return pl.concat(
        _victims(compiled, outcome.evictions, request_ids).select(*_row_key(outcome), pl.all())
        for outcome in outcomes
        if outcome.evictions is not None
    )


def _by_next_user(compiled: Compiled, user: Array, start: Array, end: Array) -> Array:
    """Cuts these spans of each user's prompt wherever their next user changes. The rows of the
    result are each piece's span number, start, end, and next user or -1."""
    uses = compiled.next_uses
    # One more stretch for each prompt, after its last entry: the blocks never used again.
    after = uses.first[1:]
    stretch_end = np.insert(uses.end, after, compiled.workload.prompts.blocks)
    next_user = np.insert(uses.user, after, -1)
    prompt = np.insert(uses.prompt(), after, np.arange(len(after)))
    places = (int64s(prompt) << 32) | stretch_end
    shallowest = np.searchsorted(places, (user << 32) | start, side="right")
    deepest = np.searchsorted(places, (user << 32) | end)

    pieces = deepest - shallowest + 1
    span = np.repeat(np.arange(len(pieces)), pieces)
    stretch = np.repeat(deepest + np.cumsum(pieces) - pieces, pieces) - np.arange(len(span))
    first_block = np.where(stretch == shallowest[span], start[span], stretch_end[stretch - 1])
    return int64s(
        [span, first_block, np.minimum(end[span], stretch_end[stretch]), next_user[stretch]]
    )


def _victims(compiled: Compiled, logged: Array, request_ids: pl.Series) -> pl.DataFrame:
    """A row for each piece of a logged eviction that has one next user, deepest first.

    Requests in flight end out of order, so the last to release a block may not be the last that
    asked for it. Its next users are then followed until one is still to come.
    """
    position, user, start, end = int64s(logged).reshape(-1, 4).T
    pieces = _by_next_user(compiled, user, start, end)
    while (has_come := (pieces[3] >= 0) & (pieces[3] < position[pieces[0]])).any():
        row, start, end, returns_at = pieces[:, has_come]
        later = _by_next_user(compiled, returns_at, start, end)
        later[0] = row[later[0]]
        pieces = np.hstack([pieces[:, ~has_come], later])
    row, first_block, end, returns_at = pieces[:, np.lexsort((-pieces[1], pieces[0]))]
    position, user = position[row], user[row]
    time_us = compiled.workload.time_us
    released_us = time_us if compiled.end_us is None else compiled.end_us
    return pl.DataFrame(
        {
            "position": position,
            "request_id": request_ids.gather(position),
            "last_position": user,
            "last_request_id": request_ids.gather(user),
            "start_block": first_block,
            "end_block": end,
            "idle_s": (time_us[position] - released_us[user]) / 1e6,
            "next_position": returns_at,
            "next_use_in_s": (time_us[returns_at] - time_us[position]) / 1e6,
        }
    ).with_columns(
        pl.when(pl.col("next_position") >= 0)
        .then(pl.col("next_position", "next_use_in_s"))
        .name.keep()
    )
