"""Finds the records of one call that share no id, by their times, counts and places.

The functions named for rows give those that another record makes needless.
"""

import polars as pl

from agenttrace.core import Array
from agenttrace.store import local_ids
from agenttrace.store.parts import FactTable

# Two logs of one client write the end of a call this much apart at most.
_SAME_END_US = 2_000_000
# These name a call by its content, so a correction changes its id.
_FORMATS_OF_ROWS = ("table", "prompt-log", "mooncake")
_ID = pl.col("request_id")


def with_one_hour_writes(facts: FactTable) -> FactTable:
    """Claude Code's event tells how much was cached for an hour, where the call's span does not."""
    call = pl.struct("session_id", "input_tokens", "cached_tokens", "cache_write_tokens").hash()
    stated = pl.col("cache_write_1h_tokens")
    known = facts.filter((pl.col("secondhand") > 0) & stated.is_not_null(), call, stated)
    if known.is_empty():
        return facts
    filled = stated.fill_null(call.replace_strict(dict(known.rows()), default=None))
    return facts.changed(lambda part: part.with_columns(filled))


def secondhand_rows(facts: FactTable) -> Array:
    """Secondhand records whose call a better record has, with the same prompt and the same end.

    The end may be a little off within one session. Under another session's id it must be exact.
    """
    counts = pl.struct("input_tokens", "cached_tokens").hash()
    doubted = facts.locate(pl.col("secondhand") > 0, counts=counts)
    if doubted.is_empty():
        return doubted["row"].to_numpy()
    is_alike = counts.is_in(doubted["counts"].implode()) & (pl.col("end_us") > 0)
    records = facts.locate(is_alike, "secondhand", "end_us", "session_id", counts=counts)
    records = records.sort("end_us")
    found = [doubted["row"].clear()]
    for (rank,), own in records.filter(pl.col("secondhand") > 0).group_by("secondhand"):
        better = records.filter(pl.col("secondhand") < rank)
        for by, apart_us in ((["counts", "session_id"], _SAME_END_US), (["counts"], 0)):
            pairs = own.join_asof(
                better,
                on="end_us",
                by=by,
                strategy="nearest",
                tolerance=apart_us,
                check_sortedness=False,
            )
            found.append(pairs.drop_nulls("row_right")["row"])
    return pl.concat(found).to_numpy()


def wrapper_rows(facts: FactTable) -> Array:
    """Spans that report a call of another file again, where rotation cut their trace in two.

    The outer span ran around the call. It is the call's missing parent, or has its counts, or has
    only a sum or a guess. As within a file, the innermost span with usage counts.
    """
    trace, span = (pl.col("part_of").str.split_exact(":", 1).struct[part] for part in (0, 1))
    columns = (
        *("source_id", "start_us", "end_us", local_ids.as_logged(_ID)),
        pl.struct("input_tokens", "output_tokens").hash().alias("counts"),
        (pl.col("input_tokens").is_not_null() & ~pl.col("input_estimated")).alias("has_usage"),
    )
    inner = facts.locate(pl.col("part_of").is_not_null(), *columns, trace=trace, parent=span)
    if inner.is_empty():
        return inner["row"].to_numpy()
    trace, span = (_ID.str.split_exact(":", 1).struct[part] for part in (0, 1))
    outer = facts.locate(trace.is_in(inner["trace"].implode()), *columns, trace=trace, span=span)
    is_split = pl.col("source_id").n_unique().over("trace") > 1
    start, end, outer_start, outer_end = (
        pl.col(name + side) for side in ("", "_right") for name in ("start_us", "end_us")
    )
    pairs = inner.join(outer.filter(is_split), on="trace").filter(
        ((start + end) // 2).is_between(outer_start, outer_end),
        (pl.col("parent") == pl.col("span"))
        | (
            pl.col("has_usage")
            & (outer_end - outer_start > end - start)
            & (~pl.col("has_usage_right") | (pl.col("counts") == pl.col("counts_right")))
        ),
    )
    # A file that holds both has already told them apart.
    together = outer.select("source_id", request_id_right=_ID)
    pairs = pairs.join(together, on=together.columns, how="anti")
    loser = pl.when(pl.col("has_usage_right") & ~pl.col("has_usage")).then("row")
    return pairs.select(loser.otherwise("row_right")).to_series().to_numpy()


def corrected_rows(facts: FactTable, sources: pl.DataFrame) -> pl.DataFrame:
    """Each ``row`` that a newer file repeats, the ``newer`` row, and whether that ``differs``.

    A file is a copy of another if most rows of the shorter recur at the same dates with the same
    ids. Short ids recur by chance, so with those one column of counts must agree as well.
    """
    files = sources.filter(pl.col("format").is_in(_FORMATS_OF_ROWS)).sort(
        "modified_ns", "source_id"
    )
    if files["path"].n_unique() < 2:
        return pl.DataFrame(schema={"row": pl.UInt32, "newer": pl.UInt32, "differs": pl.Boolean})
    has_id = _ID.str.contains(local_ids.MARK, literal=True)
    logged_id = pl.when(has_id).then(local_ids.as_logged(_ID))
    session = local_ids.as_logged(pl.col("session_id"))
    is_named = pl.col("id_may_repeat") & (pl.col("session_id").is_not_null() | has_id)
    is_listed = pl.col("source_id").is_in(files["source_id"].implode())
    rows = facts.locate(
        is_listed & is_named & (pl.col("clock") == "utc"),
        *("source_id", "input_tokens", "output_tokens"),
        place=pl.struct("start_us", "tenant", "deployment", session, id=logged_id).hash(),
        has_long_id=~pl.col("session_id").str.contains(local_ids.MARK),
    ).with_columns(height=pl.len().over("source_id"))
    rows = (
        rows.filter(pl.col("place").is_duplicated())
        .with_columns(number=pl.int_range(pl.len()).over("source_id", "place"))
        .join(files.select("source_id").with_row_index("age"), on="source_id")
    )
    newest = rows.sort("age").unique(["place", "number"], keep="last")
    pairs = rows.join(newest, on=["place", "number"]).filter(pl.col("age") < pl.col("age_right"))
    counts = ("input_tokens", "output_tokens")
    agree = [pl.col(name).eq_missing(pl.col(f"{name}_right")) for name in counts]
    is_copy = (
        2 * pl.len() > pl.min_horizontal("height", "height_right").min()
    ) & pl.any_horizontal(
        pl.col("has_long_id").fill_null(False).all() & (pl.len() > 1),
        *(
            same.all() & (pl.col(name).n_unique() > 1)
            for name, same in zip(counts, agree, strict=True)
        ),
    )
    return pairs.filter(is_copy.over("age", "age_right")).select(
        "row", newer="row_right", differs=~pl.all_horizontal(agree)
    )
