"""The parts that a result is shown in, and how each reads as text or HTML."""

import decimal
import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from agenttrace.base.charts import Chart
from agenttrace.base.wording import byte_size, printable


@dataclass(frozen=True)
class Section:
    """A titled table, or just notes where the data cannot give one."""

    title: str
    table: pl.DataFrame | None = None
    notes: Sequence[str] = ()
    # In the report, neighbours with one chapter share a heading, and charts fold their tables away.
    chapter: str | None = None
    charts: Sequence[Chart] = ()
    # Notes on the data or the setup. On a screen, each is said once.
    caveats: Sequence[str] = ()
    # Format specs, such as ".1%", for columns whose name gives no unit.
    formats: Mapping[str, str] = field(default_factory=dict)
    # Its notes head the report, and the chapters are then folded away under them.
    opens_page: bool = False
    # The name by which the report links to it, and for some columns the name that a cell links to.
    anchor: str = ""
    links: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Shown large above an opening's notes.
    findings: "Sequence[Finding]" = ()
    # Its notes are to be pasted into a shell, so a page sets them in a fixed-width face.
    has_commands: bool = False

    @property
    def all_notes(self) -> list[str]:
        figures = (f"{each.figure} {each.text}" for each in self.findings)
        return [*figures, *self.caveats, *self.notes]


@dataclass(frozen=True)
class Finding:
    """A figure to show large, as ``"96%"``, and the plain sentence that goes on from it."""

    figure: str
    text: str
    # The anchor of the section that says more.
    leads_to: str = ""


def not_run_notes(unsupported: Mapping[str, str]) -> list[str]:
    """One note for each reason, with the names that it holds for."""
    names: dict[str, list[str]] = {}
    for name, reason in unsupported.items():
        names.setdefault(reason, []).append(name)
    return [
        f"Not run: {', '.join(same)}, because "
        f"{reason.replace('it needs', 'each needs', 1) if same[1:] else reason}."
        for reason, same in names.items()
    ]


def section_text(section: Section) -> str:
    columns = []
    if section.table is not None:
        for column, dtype in zip(
            readable(section.table, section.formats), section.table.dtypes, strict=True
        ):
            cells = [printable(cell) for cell in (column.name, *column)]
            pad = str.rjust if dtype.is_numeric() else str.ljust
            width = max(map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
    rows = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return "\n".join([printable(section.title), *rows, *map(printable, section.all_notes)])


def section_html(section: Section) -> str:
    notes = "".join(f"<p>{html.escape(note)}</p>" for note in section.all_notes)
    return f"<h4>{html.escape(section.title)}</h4>{table_html(section)}{notes}"


def table_html(section: Section) -> str:
    if (table := section.table) is None:
        return ""
    sides = ["right" if dtype.is_numeric() else "left" for dtype in table.dtypes]

    def linked(column: str, cell: str) -> str:
        anchor = section.links.get(column, {}).get(cell)
        return f'<a href="#{anchor}">{html.escape(cell)}</a>' if anchor else html.escape(cell)

    def row(tag: str, cells: Iterable[str]) -> str:
        return "".join(
            f'<{tag} style="text-align:{side}">{linked(column, cell)}</{tag}>'
            for side, column, cell in zip(sides, table.columns, cells, strict=True)
        )

    shown = readable(table, section.formats)
    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in shown.iter_rows())
    return f"<table><thead><tr>{row('th', shown.columns)}</tr></thead><tbody>{body}</tbody></table>"


def readable(table: pl.DataFrame, formats: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Every cell as short text. The end of a column's name, such as ``_share``, gives its unit."""
    specs = formats or {}
    return pl.DataFrame(
        {c.name: [_cell(c.name, value, specs.get(c.name)) for value in c.to_list()] for c in table},
        schema=dict.fromkeys(table.columns, pl.String),
    )


def _cell(column: str, value: object, spec: str | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool) or not isinstance(value, int | float | decimal.Decimal):
        return str(value)
    if not isinstance(value, float):
        return f"{value:,}"
    if spec:
        return format(value, spec)
    if column.endswith(("share", "_rate")):
        return f"{value:.1%}"
    if column.endswith("_change"):
        return f"{value:+z.1%}"
    if column.endswith("_usd"):
        return f"{value:z,.2f}"
    if column.endswith("_bytes") and math.isfinite(value):
        return byte_size(value)
    return f"{value:,.0f}" if abs(value) >= 100 or value.is_integer() else f"{value:#.3g}"
