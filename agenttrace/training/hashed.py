"""Replaces the words of logs before training, so that no trainer can write one to a file."""

from dataclasses import replace

import polars as pl

from agenttrace.workload.snapshot import Workload
from agenttrace_predictors.hashing import hash_words, holds_log_words


def as_trained(word: str, workload: Workload) -> str:
    """A word of agenttrace's own, such as a well-known tool's name, as this workload spells it."""
    return word if workload.hash_salt is None else hash_words(word, workload.hash_salt)


def with_hashed_words(workload: Workload, salt: str) -> Workload:
    def hashed(table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(
            column.replace({text: hash_words(text, salt) for text in column.drop_nulls().unique()})
            for column in table.select(pl.col(pl.String))
            if holds_log_words(column.name) and not column.name.endswith("_id")
        )

    requests, tool_calls = hashed(workload.requests), hashed(workload.tool_calls)
    return replace(workload, requests=requests, tool_calls=tool_calls, hash_salt=salt)
