"""Turns a table's rows of text into typed columns, a batch at a time."""

from collections.abc import Mapping, Sequence
from typing import get_args

import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.ingestion import cells, dates
from agenttrace.ingestion.fields import MAX_SECONDS, MAX_TOKENS
from agenttrace.ingestion.log_file import LogFile, place
from agenttrace.ingestion.readers import table_columns as columns
from agenttrace.ingestion.readers.table_rows import Row
from agenttrace.store.doubts import EARLIEST_DATE_US
from agenttrace.store.facts import Clock, Trigger

_MAX_US = MAX_SECONDS * 1e6
# A number of seconds since 1970 is at least this, and a trace is shorter: three years.
_EARLIEST_EPOCH_S = 1e8
# The year 2100.
_LATEST_EPOCH_US = 4.1e15
# From 2020 to 2050.
_SPREADSHEET_DAYS = (43_831, 54_789)
_SHOWN_CHARS = 40
_SAMPLE_ROWS = 1000


class TypedColumns:
    """What the first batch shows of a column, such as its unit, holds for the later ones."""

    def __init__(self, log: LogFile, headers: Mapping[str, str], has_semicolons: bool) -> None:
        """``headers`` has each field's header, in the order of the rows' cells."""
        self._log = log
        self._headers = headers
        self._numbers = {
            field: cells.NumberColumn(field in columns.COUNT_FIELDS, has_semicolons)
            for field in headers
        }
        self._dates = cells.DateColumn()
        # For each column of times, microseconds a unit; None for dates.
        self._units_us: dict[str, float | None] = {}
        self._start_field: str | None = None
        self.clock: Clock | None = None
        self._text = pl.DataFrame()
        self._faults: dict[int, str] = {}

    def read(self, rows: Sequence[Row]) -> pl.DataFrame:
        """The sound rows, with their ``line``. The others are reported."""
        lines, texts = zip(*rows, strict=True)
        by_field = dict(zip(self._headers, zip(*texts, strict=True), strict=True))
        stripped = pl.all().str.strip_chars()
        self._text = pl.DataFrame(by_field, schema=dict.fromkeys(by_field, pl.String)).select(
            pl.when(stripped != "").then(stripped).name.keep()
        )
        self._faults = {}
        try:
            typed = self._text.with_columns(**self._typed(), line=pl.Series(lines))
        except cells.AmbiguousCell as error:
            raise InputError(f"{place(self._log.location, lines[error.row])}: {error}") from None
        for row, fault in sorted(self._faults.items()):
            self._log.damaged(lines[row], fault)
        return typed.filter(~pl.int_range(pl.len()).is_in(list(self._faults)))

    def _typed(self) -> dict[str, pl.Series]:
        times = ("start_us", "end_us", "first_token_s")
        typed = dict.fromkeys(times, pl.Series(dtype=pl.Int64).clear(self._text.height))
        typed |= self._times()
        for field in self._headers:
            if field in columns.COUNT_FIELDS:
                count = self._number(field, MAX_TOKENS)
                self._reject(field, count != count.floor(), "is not a whole number")
                typed[field] = count.cast(pl.Int64, strict=False)
            elif field in ("elapsed_s", "run_s", "step", "declared_wait_s", "cache_ttl_s"):
                typed[field] = self._number(field, MAX_SECONDS)
            elif field in columns.FLAG_FIELDS:
                text = self._value_text(field)
                typed[field] = cells.flags(text)
                self._reject(
                    field, text.is_not_null() & typed[field].is_null(), "is not true or false"
                )
            elif field.endswith(("_id", "tool")):
                typed[field] = self._value_text(field)
            elif field == "tenant":
                # Two ways to encode an accent would make two tenants, and part their sessions.
                typed[field] = self._text[field].str.normalize("NFC")
            elif field == "trigger":
                known = {name: name for name in get_args(Trigger)}
                typed[field] = (
                    self._text[field].str.to_lowercase().replace_strict(known, default=None)
                )
        if timer := self._first_of(columns.FIRST_TOKEN_FIELDS):
            typed["first_token_s"] = self._span_us(timer, columns.FIRST_TOKEN_FIELDS[timer]) / 1e6
        is_empty = self._text.select(pl.all_horizontal(pl.all().is_null())).to_series()
        self._faults |= dict.fromkeys(is_empty.arg_true(), "none of the table's fields has a value")
        return typed

    def _times(self) -> dict[str, pl.Series]:
        field = self._start_field = self._start_field or self._first_of(columns.START_FIELDS)
        if field is None:
            return {}
        start_us = self._moment_us(field, columns.START_FIELDS[field])
        self._reject(field, self._value_text(field).is_null(), "is empty")
        if self.clock is None and start_us.count():
            is_late = start_us >= _EARLIEST_EPOCH_S * 1e6
            is_epoch = self._units_us[field] is None or 2 * is_late.sum() > (start_us > 0).sum()
            self.clock = "utc" if is_epoch else "trace"
        if field := self._first_of(columns.END_FIELDS):
            end_us = self._moment_us(field, columns.END_FIELDS[field])
            is_placeholder = (end_us < EARLIEST_DATE_US) & (start_us >= EARLIEST_DATE_US)
            self._reject(field, (end_us < start_us) & ~is_placeholder, "is before the start")
        elif field := self._first_of(columns.DURATION_FIELDS):
            end_us = start_us + self._span_us(field, columns.DURATION_FIELDS[field])
        else:
            return {"start_us": start_us}
        return {"start_us": start_us, "end_us": end_us}

    def _first_of(self, fields: Mapping[str, object]) -> str | None:
        present = (field for field in fields if field in self._headers)
        return next((f for f in present if self._value_text(f).is_not_null().any()), None)

    def _value_text(self, field: str) -> pl.Series:
        return cells.without_null_words(self._text[field])

    def _reject(self, field: str, is_bad: pl.Series, fault: str) -> None:
        rows = is_bad.arg_true()
        for row, cell in zip(rows, self._text[field].gather(rows), strict=True):
            shown = f" {cell[:_SHOWN_CHARS]!r}" if cell else ""
            self._faults.setdefault(row, f"{self._headers[field]}{shown} {fault}")

    def _number(self, field: str, highest: float) -> pl.Series:
        text = self._value_text(field)
        number = self._numbers[field].read(text)
        is_bad = text.is_not_null() & ~number.is_between(0, highest).fill_null(False)
        self._reject(field, is_bad, f"is not a number from 0 to {highest:,.0f}")
        return number.set(is_bad, None)

    def _span_us(self, field: str, unit_us: float) -> pl.Series:
        return (self._number(field, _MAX_US / unit_us) * unit_us).round().cast(pl.Int64)

    def _moment_us(self, field: str, unit_us: float | None) -> pl.Series:
        text = self._value_text(field)
        if field not in self._units_us:
            self._units_us[field] = unit_us or self._unit_us(field, text)
        if unit_us := self._units_us[field]:
            return self._span_us(field, unit_us)
        time_us = self._dates.read(text)
        self._reject(field, text.is_not_null() & time_us.is_null(), "is not a date and time")
        return time_us

    def _unit_us(self, field: str, text: pl.Series) -> float | None:
        """Small numbers are seconds from the trace's start; large ones count from 1970."""
        # A 0 may stand for no time, and is the same in every unit.
        text = text.filter(~text.str.contains(r"^0(?:\.0*)?$"))
        if text.is_empty():
            return self._units_us.get(self._start_field or "", 1e6)
        numbers = self._numbers[field].read(text).drop_nulls().drop_nans().sort()
        is_compact = text.head(_SAMPLE_ROWS).str.contains(dates.COMPACT).all()
        if is_compact or 2 * len(numbers) <= text.count():
            return None
        if field == self._start_field and numbers.is_between(*_SPREADSHEET_DAYS).all():
            header = self._headers[field]
            raise cells.AmbiguousCell(
                0,
                f"{header} may hold a spreadsheet's day numbers. Save them as dates, or if they "
                f"are seconds, add --map {header}=timestamp_s",
            )
        typical = numbers[len(numbers) // 2]
        units_us = (1e-3, 1.0, 1e3)
        unit_us = next((u for u in units_us if typical * u >= _EARLIEST_EPOCH_S * 1e6), 1e6)
        is_date = EARLIEST_DATE_US <= typical * unit_us <= _LATEST_EPOCH_US
        if field == self._start_field and typical >= _EARLIEST_EPOCH_S and not is_date:
            header = self._headers[field]
            raise cells.AmbiguousCell(
                0,
                f"{header} holds numbers such as {typical:.0f}, which are no recent time in any "
                f"unit. Name the unit, as with --map {header}=timestamp_ns or timestamp_ms",
            )
        return unit_us
