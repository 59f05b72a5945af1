"""Brings users' frames, names and times into DuckDB as values, never as pasted SQL."""

import datetime
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from agenttrace.base.disk_errors import writing_to
from agenttrace.base.errors import InputError, unknown_name

if TYPE_CHECKING:
    import duckdb

Connection: TypeAlias = "duckdb.DuckDBPyConnection"

# The requests, with what else they can be chosen or grouped by.
LABELLED_REQUESTS = (
    "(SELECT *, start_time::DATE::VARCHAR AS day FROM requests "
    "LEFT JOIN (SELECT session_index, format FROM sessions) USING (session_index))"
)
_NAMES_SUGGESTED = 20


def is_frame(value: object) -> bool:
    return isinstance(value, pl.LazyFrame) or hasattr(value, "__arrow_c_stream__")


def as_frame(value: Any, name: str) -> pl.DataFrame:
    """From polars, pandas or Arrow."""
    if not is_frame(value):
        raise InputError(f"{name} must be a data frame, not a {type(value).__name__}")
    return value.collect() if isinstance(value, pl.LazyFrame) else pl.DataFrame(value)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def add_table(connection: Connection, name: str, frame: pl.DataFrame) -> None:
    """Through a file, since DuckDB reads polars frames only with pyarrow installed."""
    with tempfile.TemporaryDirectory(prefix="agenttrace-") as folder:
        with writing_to(Path(folder, "frame.parquet")) as path:
            frame.write_parquet(path)
        query = f"CREATE TEMP TABLE {quoted(name)} AS FROM read_parquet(?)"
        connection.execute(query, [str(path)])


def bound(connection: Connection, variable: str, value: object) -> str:
    """The SQL that stands for this value."""
    connection.execute(f"SET VARIABLE {variable} = ?", [value])
    return f"getvariable('{variable}')"


def name_condition(connection: Connection, column: str, patterns: list[str]) -> str:
    """Raises if a pattern matches no name, which is most likely a typing mistake."""
    query = f"SELECT DISTINCT {column} FROM {LABELLED_REQUESTS} WHERE {column} NOTNULL ORDER BY 1"
    present = [name for (name,) in connection.sql(query).fetchall()]
    if not present:
        raise InputError(f"cannot filter by {column}: the logs name none")
    matching = []
    for pattern in map(str, patterns):
        found = [name for name in present if name == pattern or fnmatchcase(name, pattern)]
        if not found:
            more = ["..."] * (len(present) > _NAMES_SUGGESTED)
            raise unknown_name(column, pattern, present[:_NAMES_SUGGESTED] + more)
        matching += found
    return f"list_contains({bound(connection, f'only_{column}', matching)}, {column})"


def seconds_before(connection: Connection, option: str, value: object) -> str:
    """The SQL for how long a request started before a date, or before a second of the logs."""
    try:
        return f"({bound(connection, option, float(str(value)))} - time_us / 1e6)"
    except ValueError:
        pass
    try:
        moment = datetime.datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(
            f"{option}: {value!r} is not a time. Give a date such as 2026-01-31 or "
            "2026-01-31T09:00, or seconds from the start of the logs."
        ) from None
    if not connection.sql("FROM sessions WHERE clock = 'utc' LIMIT 1").fetchall():
        raise InputError(f"{option}: these logs have no dates. Give seconds from their start.")
    in_utc = moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return f"((epoch_us({bound(connection, option, in_utc)}) - epoch_us(start_time)) / 1e6)"
