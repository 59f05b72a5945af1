"""The tables that a user hands to a study, such as latencies or deadlines, read as logs are."""

import io
import os
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.ingestion import cells
from agenttrace.ingestion.containers import Entry, entries_of
from agenttrace.ingestion.log_file import LogFile, place
from agenttrace.ingestion.options import ReadOptions
from agenttrace.ingestion.readers import table_columns as columns
from agenttrace.ingestion.readers.table_rows import find_layout, rows_of
from agenttrace.ingestion.readers.table_values import TypedColumns

TableSource = pl.DataFrame | str | os.PathLike[str]

_TIME_FIELDS = (
    *(*columns.START_FIELDS, *columns.END_FIELDS),
    *(*columns.DURATION_FIELDS, *columns.FIRST_TOKEN_FIELDS),
)


class SideTable:
    """A column goes by its header, in any letter case and punctuation, or by the field that ingest
    takes it for. A damaged row is refused, since a study has nowhere to list it."""

    def __init__(
        self, source: TableSource, what: str, column_map: Mapping[str, str] | None = None
    ) -> None:
        """``what`` names a frame in messages, and ``column_map`` is as for ingest."""
        options = ReadOptions(strict=True, column_map=column_map or {})
        if isinstance(source, pl.DataFrame):
            text = source.write_ndjson().encode()
            self._read(LogFile(Entry(Path(what), lambda: io.BytesIO(text)), options))
            return
        path = Path(source).expanduser()
        try:
            entries = entries_of(path, path.stat().st_size)
            self._read(LogFile(next(entries), options))
            if next(entries, None):
                raise InputError(f"{path}: an archive of several files is not one table of {what}")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from None

    def _read(self, log: LogFile) -> None:
        layout = find_layout(log)
        rows = list(rows_of(log, layout, range(len(layout.header)))) if layout else []
        log.problems()
        if layout is None or not rows:
            raise InputError(f"{log.location}: not a table with a header and rows")
        self._log, self._rows, self._has_semicolons = log, rows, layout.delimiter == ";"
        self.place, self.header, self.height = str(log.location), layout.header, len(rows)
        self._fields = columns.find_fields(layout.header, log.options.column_map)

    def position(self, name: str) -> int | None:
        """Where the column is in ``header``, if it is there."""
        if name in self.header:
            return self.header.index(name)
        plain = columns.plain_name(name)
        found = (at for at, header in enumerate(self.header) if columns.plain_name(header) == plain)
        return self._fields.get(name, next(found, None))

    def text(self, name: str) -> pl.Series:
        """Null where a cell is empty, or the column is absent."""
        at = self.position(name)
        texts = [None if at is None else (row[at] or "").strip() or None for _, row in self._rows]
        return pl.Series(name, texts, pl.String)

    def numbers(self, name: str) -> pl.Series:
        """Finite and not negative, or null."""
        text = cells.without_null_words(self.text(name))
        reader = cells.NumberColumn(name in columns.COUNT_FIELDS, self._has_semicolons)
        try:
            numbers = reader.read(text)
        except cells.AmbiguousCell as error:
            raise InputError(f"{self._place_of(error.row)}: {name} {error}") from None
        is_bad = text.is_not_null() & ~(numbers.is_finite() & (numbers >= 0)).fill_null(False)
        if is_bad.any():
            row = is_bad.arg_true()[0]
            raise InputError(
                f"{self._place_of(row)}: {name} is {text[row][:40]!r}, not a number from 0 up"
            )
        return numbers.alias(name)

    def times(self) -> pl.DataFrame:
        """``start_us``, ``end_us`` and ``first_token_s``, from whichever columns give them."""
        present = {field: at for field, at in self._fields.items() if field in _TIME_FIELDS}
        headers = {field: self.header[at] for field, at in present.items()}
        # A constant last cell keeps a row with no times from counting as empty.
        rows = [(line, [*(row[at] for at in present.values()), "1"]) for line, row in self._rows]
        typed = TypedColumns(self._log, {**headers, "step": "step"}, self._has_semicolons)
        return typed.read(rows).select("start_us", "end_us", "first_token_s")

    def _place_of(self, row: int) -> str:
        return place(self.place, self._rows[row][0])
