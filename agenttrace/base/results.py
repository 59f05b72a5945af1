"""What result objects share: tables and notes, shown alike in a terminal and a notebook."""

import datetime
import decimal
import html
import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from agenttrace.base.errors import InputError, unknown_name
from agenttrace.base.wording import byte_size, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    """A titled table, or just notes where the data cannot give one."""

    title: str
    table: pl.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    # In the report, neighbours with one chapter share a heading, and charts fold their tables away.
    chapter: str | None = None


@dataclass(frozen=True)
class Finding:
    """A figure to show large, as ``"96%"``, and the plain sentence that goes on from it."""

    figure: str
    text: str


class Result(ABC):
    @abstractmethod
    def to_json(self) -> Any:
        """The plain lists and dicts that ``--json`` prints."""

    @abstractmethod
    def _sections(self) -> list[Section]:
        """The result as a person reads it."""

    def _page_sections(self) -> list[Section]:
        """The report has room for more than a terminal."""
        return self._sections()

    def _tables(self) -> dict[str, pl.DataFrame]:
        """What ``save`` can write, by name: by default, the public attributes that are tables."""
        names = dict.fromkeys(["table", *(name for name in vars(self) if name[0] != "_")])
        found = {name: getattr(self, name, None) for name in names}
        return {name: table for name, table in found.items() if isinstance(table, pl.DataFrame)}

    def plot(self, *names: str) -> "Figure":
        """A matplotlib figure of the named charts, or of them all."""
        from agenttrace.report.charts import figure
        from agenttrace.report.registry import charts_of

        charts = {chart.name: chart for chart in charts_of(self)}
        if not charts:
            raise InputError("this result has nothing to plot")
        for name in names:
            if name not in charts:
                raise unknown_name("chart", name, charts)
        return figure([charts[name] for name in names or charts])

    def save(self, path: str | os.PathLike[str], name: str | None = None) -> Path:
        """Write a table as .csv, .json or .parquet, or the whole result as an .html report.

        ``name`` chooses among several tables.
        """
        from agenttrace.base.table_files import save_table

        target = Path(path).expanduser()
        if target.suffix.lower() == ".html":
            from agenttrace.report.page import write_report

            return write_report(target, self)
        tables = self._tables()
        if not tables:
            raise InputError("this result has no table to save")
        if name is None and "table" not in tables and len(tables) > 1:
            raise InputError(f"name the table to save. Choose from: {', '.join(tables)}")
        if name is not None and name not in tables:
            raise unknown_name("table", name, tables)
        return save_table(tables[name or next(iter(tables))], target)

    def __repr__(self) -> str:
        return "\n\n".join(map(_section_text, self._sections()))

    def _repr_html_(self) -> str:
        return "".join(section_html(section) for section in self._sections())


def _section_text(section: Section) -> str:
    columns = []
    if section.table is not None:
        for column, dtype in zip(readable(section.table), section.table.dtypes, strict=True):
            cells = [printable(cell) for cell in (column.name, *column)]
            pad = str.rjust if dtype.is_numeric() else str.ljust
            width = max(map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
    rows = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return "\n".join([printable(section.title), *rows, *map(printable, section.notes)])


def section_html(section: Section) -> str:
    table = "" if section.table is None else table_html(section.table)
    notes = "".join(f"<p>{html.escape(note)}</p>" for note in section.notes)
    return f"<h4>{html.escape(section.title)}</h4>{table}{notes}"


def table_html(table: pl.DataFrame) -> str:
    sides = ["right" if dtype.is_numeric() else "left" for dtype in table.dtypes]

    def row(tag: str, cells: Any) -> str:
        return "".join(
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )

    shown = readable(table)
    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in shown.iter_rows())
    return f"<table><thead><tr>{row('th', shown.columns)}</tr></thead><tbody>{body}</tbody></table>"


def readable(table: pl.DataFrame) -> pl.DataFrame:
    """Every cell as short text. Columns named ``*_share`` or ``*_rate`` become percentages."""
    return pl.DataFrame(
        {name: [_cell(name, value) for value in table[name].to_list()] for name in table.columns},
        schema=dict.fromkeys(table.columns, pl.String),
    )


def _cell(column: str, value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool) or not isinstance(value, int | float | decimal.Decimal):
        return str(value)
    if not isinstance(value, float):
        return f"{value:,}"
    if column.endswith(("share", "_rate")) or column.startswith("hit at "):
        return f"{value:.1%}"
    if column.endswith("_change"):
        return f"{value:+z.1%}"
    if column in ("gap_closed", "lru_memory") or column.endswith("_usd"):
        return f"{value:z,.2f}"
    if column.endswith("_bytes") and math.isfinite(value):
        return byte_size(value)
    return f"{value:,.0f}" if abs(value) >= 100 or value.is_integer() else f"{value:#.3g}"


def json_rows(table: pl.DataFrame) -> list[dict[str, Any]]:
    return [json_value(row) for row in table.iter_rows(named=True)]


def json_value(value: Any) -> Any:
    """Valid JSON has no NaN, decimals, dates or bytes."""
    match value:
        case dict():
            return {key: json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [json_value(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case decimal.Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case bytes():
            return value.hex()
    return value
