"""Finds the rows of a table that a corrected export to the same path has replaced.

A log that was rotated also leaves an earlier reading behind, and that one still counts.
"""

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.store import local_ids
from agenttrace.store.parts import FactTable


def is_replaced(requests: FactTable, sources: pl.DataFrame) -> Array:
    """Whether a later reading of its table has taken each request's place."""
    replaced = np.zeros(requests.height, bool)
    pairs = (
        sources.filter(format="table")
        .sort("source_id")
        .select("source_id", next_id=pl.col("source_id").shift(-1).over("path"))
        .drop_nulls()
    )
    if pairs.is_empty():
        return replaced
    readings = requests.locate(
        pl.col("source_id").is_in([*pairs["source_id"], *pairs["next_id"]]),
        *("source_id", "start_us"),
        counts=pl.struct("input_tokens", "output_tokens", "tenant").hash(),
        # Without times, a row's session is all that places it.
        place=pl.when(pl.col("start_us").is_null())
        .then(pl.struct(local_ids.as_logged(pl.col("session_id")), "tenant").hash())
        .otherwise(pl.struct("start_us", "tenant", "deployment").hash()),
    ).partition_by("source_id", as_dict=True)
    for old_id, new_id in pairs.rows():
        if (old_id,) in readings and (new_id,) in readings:
            replaced[_replaced_rows(readings[old_id,], readings[new_id,]).to_numpy()] = True
    return replaced


def _replaced_rows(old: pl.DataFrame, new: pl.DataFrame) -> pl.Series:
    if old["counts"].equals(new["counts"]) and old["counts"].n_unique() > 1:
        # The same calls, row for row, with their times corrected.
        return old["row"]
    start = pl.col("start_us")
    first_us, last_us = new.select(first=start.min(), last=start.max()).row(0)
    if first_us is not None:
        # A rotated log may begin in the very second in which the one before it ended.
        begins_later = old.select((start < first_us).any()).item()
        is_inside = start.is_between(first_us, last_us, "right" if begins_later else "both")
        old = old.filter(is_inside | start.is_null())
    is_again = old["place"].is_in(new["place"].implode())
    return old["row"] if 2 * is_again.sum() > old.height else old["row"].clear()
