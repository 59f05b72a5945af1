"""The small tables that a user hands to ``simulate``."""

import os
from pathlib import Path

import polars as pl

from agenttrace.base.errors import InputError

TableSource = pl.DataFrame | str | os.PathLike[str]


def read_table(source: TableSource, what: str) -> tuple[pl.DataFrame, str]:
    """A frame, or a CSV or Parquet file; and what messages should call it."""
    if isinstance(source, pl.DataFrame):
        return source, what
    path = Path(source).expanduser()
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".parquet":
                return pl.read_parquet(file), str(path)
            return pl.read_csv(file, infer_schema=False), str(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: not a CSV or Parquet table of {what} ({reason})") from None


def number_column(table: pl.DataFrame, name: str, place: str) -> pl.Series:
    """Finite and not negative, or null. A column that is absent is all null."""
    if name not in table.columns:
        return pl.repeat(None, table.height, dtype=pl.Float64, eager=True).alias(name)
    numbers = table[name].cast(pl.Float64, strict=False)
    is_bad = table[name].is_not_null() & ~(numbers.is_finite() & (numbers >= 0)).fill_null(False)
    if is_bad.any():
        row = is_bad.arg_true()[0]
        raise InputError(
            f"{place}: {name} in row {row + 1} is {table[name][row]!r}, not a number from 0 up"
        )
    return numbers
