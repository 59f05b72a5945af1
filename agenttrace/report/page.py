"""The report: one HTML file that needs no network."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2

from agenttrace.base.atomic import replacing_file
from agenttrace.base.errors import InputError
from agenttrace.base.results import Result, Section, readable, table_html
from agenttrace.base.version import __version__
from agenttrace.report.charts import svg
from agenttrace.report.registry import charts_of, findings_of

_MOST_NARROW_COLUMNS = 4


@dataclass(frozen=True)
class _Card:
    section: Section
    # Each chart's title and SVG.
    charts: list[tuple[str, str]]

    @property
    def figures(self) -> list[tuple[str, str]]:
        """A table of one row reads better as named figures, on a phone above all."""
        table = self.section.table
        if table is None or table.height != 1 or self.charts:
            return []
        return [
            (name.replace("_", " "), "unknown" if table[name][0] is None else cell)
            for name, cell in readable(table).row(0, named=True).items()
        ]

    @property
    def is_wide(self) -> bool:
        table = self.section.table
        if self.charts or self.figures or table is None:
            return len(self.charts) > 1
        return table.width > _MOST_NARROW_COLUMNS


def write_report(
    path: str | os.PathLike[str], *results: Result, title: str = "agenttrace report"
) -> Path:
    """Write any of the results that agenttrace's functions return as one page."""
    for result in results:
        if not isinstance(result, Result):
            raise InputError(f"a report takes agenttrace results, not a {type(result).__name__}")
    chart_numbers = itertools.count()
    cards = [card for result in results for card in _cards(result, chart_numbers)]
    chapters = itertools.groupby(cards, lambda card: card.section.chapter or card.section.title)
    template = jinja2.Template(
        Path(__file__).with_suffix(".html").read_text(encoding="utf-8"),
        autoescape=True,
        trim_blocks=True,
    )
    page = template.render(
        title=title,
        version=__version__,
        findings=[finding for result in results for finding in findings_of(result)],
        chapters=[(name, list(members)) for name, members in chapters],
        table_html=table_html,
    )
    target = Path(path).expanduser()
    with replacing_file(target) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return target


def _cards(result: Result, chart_numbers: Iterator[int]) -> list[_Card]:
    cards = [_Card(section, []) for section in result._page_sections()]
    by_title = {card.section.title: card for card in cards}
    for chart in charts_of(result):
        card = by_title.get(chart.section or "", cards[0])
        card.charts.append((chart.title, svg(chart, f"c{next(chart_numbers)}-")))
    return cards
