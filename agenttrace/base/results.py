"""What result objects share: they print, plot, save and join a report alike."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from agenttrace.base.charts import WIDTH_IN
from agenttrace.base.errors import InputError, unknown_name
from agenttrace.base.json_values import json_rows as json_rows
from agenttrace.base.json_values import json_value as json_value
from agenttrace.base.page import Page, write_page
from agenttrace.base.sections import Finding as Finding
from agenttrace.base.sections import Section as Section
from agenttrace.base.sections import section_html, section_text
from agenttrace.base.table_files import save_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    """A subclass declares its views by overriding the private methods. They are private only to
    keep them out of the public API: other modules read them through the functions below."""

    @abstractmethod
    def to_json(self) -> Any:
        """The plain lists and dicts that ``--json`` prints."""

    @abstractmethod
    def _sections(self) -> list[Section]:
        """What a terminal or a notebook shows."""

    def _page_sections(self) -> list[Section]:
        """What the report shows, which has room for more."""
        return self._sections()

    def _summary(self) -> list[Section]:
        """The few lines that a pipeline prints."""
        return self._sections()

    def _findings(self) -> list[Finding]:
        """What opens the report."""
        return []

    def _said_caveats(self) -> list[str]:
        return [note for part in sections_of(self) for note in part.caveats]

    def _with_caveats(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """For JSON that is a list of rows, and so has no other place for them."""
        caveats = self._said_caveats()
        return [{**row, "caveats": caveats} for row in rows]

    def _tables(self) -> dict[str, pl.DataFrame]:
        """What ``save`` can write, by name: by default, the public attributes that are tables."""
        names = dict.fromkeys(["table", *(name for name in vars(self) if name[0] != "_")])
        found = {name: getattr(self, name, None) for name in names}
        return {name: table for name, table in found.items() if isinstance(table, pl.DataFrame)}

    def plot(self, *names: str) -> "Figure":
        """Draw the result's charts as one matplotlib figure.

        Parameters
        ----------
        *names : str
            The charts to draw; by default all but the wide pictures of sessions.
        """
        from agenttrace.base.figures import figure

        charts = {chart.name: chart for part in self._page_sections() for chart in part.charts}
        if not charts:
            raise InputError("this result has nothing to plot")
        for name in names:
            if name not in charts:
                raise unknown_name("chart", name, charts)
        narrow = [name for name, chart in charts.items() if chart.width_in == WIDTH_IN]
        return figure([charts[name] for name in names or narrow or charts])

    def save(self, path: str | os.PathLike[str], name: str | None = None) -> Path:
        """Write a table, or the whole result as a report, and return the path.

        Parameters
        ----------
        path : str or path
            A .csv, .json or .parquet file for a table, or an .html file for the report.
        name : str, optional
            The table to write, where the result has several.
        """
        target = Path(path).expanduser()
        if target.suffix.lower() == ".html":
            return write_page(target, [page_of(self)], "agenttrace report")
        tables = self._tables()
        if not tables:
            raise InputError("this result has no table to save")
        if name is None and "table" not in tables and len(tables) > 1:
            raise InputError(f"name the table to save. Choose from: {', '.join(tables)}")
        if name is not None and name not in tables:
            raise unknown_name("table", name, tables)
        return save_table(tables[name or next(iter(tables))], target)

    def __repr__(self) -> str:
        return "\n\n".join(map(section_text, sections_of(self)))

    def _repr_html_(self) -> str:
        return "".join(map(section_html, sections_of(self)))


def sections_of(result: Result, warned: Collection[str] = ()) -> list[Section]:
    """What a terminal or a notebook shows: each caveat only where it first comes, and nothing that
    the user has been ``warned`` of there."""
    said, sections = set(warned), []
    for section in result._sections():  # noqa: SLF001
        caveats = [note for note in dict.fromkeys(section.caveats) if note not in said]
        notes = [note for note in section.notes if note not in warned]
        sections.append(replace(section, caveats=caveats, notes=notes))
        said.update(section.all_notes)
    return sections


def summary_of(result: Result) -> list[Section]:
    return result._summary()  # noqa: SLF001


def page_of(result: Result) -> Page:
    return Page(result._page_sections(), result._findings())  # noqa: SLF001


def tables_of(result: Result) -> dict[str, pl.DataFrame]:
    return result._tables()  # noqa: SLF001
