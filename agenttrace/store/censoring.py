"""Hides what a log taken at some moment would not yet have held."""

import polars as pl


def requests_so_far(waited_s: pl.Expr) -> list[pl.Expr]:
    """The times of requests that began ``waited_s`` before the moment."""
    ends = pl.selectors.by_name("duration_s", "end_us", "end_time", require_all=False)
    return [
        pl.when(pl.col("duration_s") <= waited_s).then(ends).name.keep(),
        pl.when(pl.col("first_token_s") <= waited_s).then("first_token_s").name.keep(),
    ]


def tool_calls_so_far(running_s: pl.Expr) -> list[pl.Expr]:
    """The outcomes of tool calls that began ``running_s`` before the moment."""
    is_open = pl.coalesce("elapsed_s", "censored_s") > running_s
    return [
        pl.when(~is_open).then(pl.col("elapsed_s", "run_s")).name.keep(),
        pl.when(is_open).then(running_s.clip(0)).otherwise("censored_s").alias("censored_s"),
        pl.when(is_open).then(pl.lit("unfinished")).otherwise("status").alias("status"),
    ]
