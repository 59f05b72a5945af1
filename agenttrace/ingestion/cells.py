"""Reads columns of text as people and spreadsheets write numbers, times and flags.

Each function takes stripped text and gives null for a cell that it cannot read. A column's
convention is decided from all its cells; where they allow two readings, that is an error.
"""

from dataclasses import dataclass

import polars as pl

from agenttrace.ingestion.dates import YEAR_LAST, written_us

NULL_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"]
_SPACING = "[ '\u2019_]"
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_ISO_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z")


class AmbiguousCell(ValueError):
    def __init__(self, row: int, explanation: str) -> None:
        super().__init__(explanation)
        self.row = row


def without_null_words(text: pl.Series) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(NULL_WORDS).fill_null(False), None)


def flags(text: pl.Series) -> pl.Series:
    meanings = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
    return text.str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def _numbers(text: pl.Series, mark: str) -> pl.Series:
    """With this decimal mark. The other mark can only stand between thousands."""
    other = "," if mark == "." else "."
    grouped = rf"^[+-]?[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}}(?:[{mark}]\d*)?$"
    is_readable = ~text.str.contains(other, literal=True) | text.str.contains(grouped)
    plain = text.str.replace_many([other, mark], ["", "."]).set(~is_readable.fill_null(True), None)
    return plain.cast(pl.Float64, strict=False)


@dataclass
class NumberColumn:
    """Reads one column, batch after batch, and remembers its decimal mark once that is known."""

    is_count: bool
    # Spreadsheets write semicolons between cells where the comma is the decimal mark.
    has_semicolons: bool
    decimal_mark: str | None = None

    def read(self, text: pl.Series) -> pl.Series:
        if not text.str.contains(r"[^0-9.]" if self.decimal_mark == "." else r"[^0-9]").any():
            return text.cast(pl.Float64, strict=False)
        text = text.str.normalize("NFKC")
        for _ in range(2):
            text = text.str.replace_all(rf"(\d){_SPACING}(\d{{3}})", "${1}${2}")
        point, comma = (_numbers(text, mark) for mark in ".,")
        if not self.decimal_mark and point.count() != comma.count():
            self.decimal_mark = "." if point.count() > comma.count() else ","
        return point if (self.decimal_mark or self._likely_mark(text)) == "." else comma

    def _likely_mark(self, text: pl.Series) -> str:
        """For a column in which any mark has exactly three digits after it."""
        has_commas = text.str.contains(r"^\d+,\d{3}$")
        if self.is_count:
            # A count has no fraction, unless every cell is written with zeros for one.
            for mark in ".,":
                if text.drop_nulls().str.contains(rf"^\d+[{mark}]000$").all():
                    return mark
            return "," if text.str.contains(r"^\d+(?:\.\d{3})+$").any() else "."
        if has_commas.any() and not self.has_semicolons:
            row = has_commas.arg_true()[0]
            raise AmbiguousCell(
                row, f"{text[row]!r} may have a decimal comma or a thousands comma. Use a point."
            )
        return "," if has_commas.any() else "."


@dataclass
class DateColumn:
    """Reads dates with times as microseconds since 1970. Without a zone, they are in UTC."""

    is_day_first: bool | None = None

    def read(self, text: pl.Series) -> pl.Series:
        iso = text.str.replace(r"^(\d{4}-\d\d-\d\d) ", "${1}T").str.replace(r" ?(?:Z|UTC)$", "")
        time_us = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
        # Among dates, a 0 stands for none.
        time_us = time_us.set(text.str.contains(r"^0(?:\.0*)?$").fill_null(False), 0)
        for layout in _ISO_FORMATS:
            if time_us.null_count() > text.null_count():
                found = iso.str.to_datetime(layout, time_unit="us", strict=False)
                time_us = time_us.fill_null(found.dt.epoch("us"))
        rest = (time_us.is_null() & text.is_not_null()).arg_true()
        if rest.is_empty():
            return time_us
        if self.is_day_first is None:
            self.is_day_first = _is_day_first(text)
        spelt = [written_us(cell, bool(self.is_day_first)) for cell in text.gather(rest)]
        return time_us.scatter(rest, pl.Series(spelt, dtype=pl.Int64))


def _is_day_first(text: pl.Series) -> bool | None:
    parts = text.str.extract_groups(YEAR_LAST).struct.unnest()
    first, second = (parts[name].cast(pl.Int32, strict=False) for name in ("1", "3"))
    if (first > 12).any() or (second > 12).any() or (parts["2"] == ".").any():
        return (first > 12).sum() >= (second > 12).sum()
    if (first != second).any():
        row = (first != second).arg_true()[0]
        raise AmbiguousCell(
            row, f"{text[row]!r} may have the day or the month first. Write dates as YYYY-MM-DD."
        )
    return None
