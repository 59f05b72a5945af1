"""What ``--redact`` takes out of facts: arguments, paths, and anything quoted from a log."""

import hashlib

import polars as pl

from agenttrace.store.facts import Fact, Problem, Request, SourceFile, ToolCall

PREFIX = "redacted-"


def pseudonym(path: str) -> str:
    """Equal paths stay equal, which finding unchanged files and shared projects needs."""
    if path.startswith(PREFIX):
        return path
    return PREFIX + hashlib.blake2b(path.encode(), digest_size=8).hexdigest()


def _pseudonyms(paths: pl.Series) -> pl.Series:
    distinct = paths.drop_nulls().unique()
    return paths.replace(
        distinct, pl.Series([pseudonym(path) for path in distinct], dtype=pl.String)
    )


def redacted(kind: type[Fact], facts: pl.DataFrame) -> pl.DataFrame:
    if kind is ToolCall:
        return facts.with_columns(arguments=pl.lit(None, pl.String))
    if kind is Request:
        return facts.with_columns(_pseudonyms(facts["project"]))
    if kind is SourceFile:
        return facts.with_columns(_pseudonyms(facts["path"]), _pseudonyms(facts["file"]))
    if kind is Problem:
        names_a_type = pl.col("kind").is_in(["skipped_type", "ignored_column", "doubtful"])
        return facts.with_columns(
            pl.when(names_a_type).then("detail").otherwise(pl.lit("redacted"))
        )
    return facts
