"""Writes sections and findings as one HTML file that needs no network."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agenttrace.base.atomic import replacing_file
from agenttrace.base.charts import WIDTH_IN
from agenttrace.base.sections import Finding, Section, readable, table_html
from agenttrace.base.version import __version__

_MOST_NARROW_COLUMNS = 4


@dataclass(frozen=True)
class Page:
    sections: Sequence[Section]
    findings: Sequence[Finding] = ()


def _named_figures(section: Section) -> list[tuple[str, str]]:
    """A table of one row reads better as named figures, on a phone above all."""
    if (table := section.table) is None or table.height != 1 or section.charts or section.anchor:
        return []
    return [
        (name.replace("_", " "), "unknown" if table[name][0] is None else cell)
        for name, cell in readable(table, section.formats).row(0, named=True).items()
    ]


def _is_wide(section: Section) -> bool:
    if section.anchor:
        return True
    if section.charts or section.table is None or section.table.height == 1:
        return len(section.charts) > 1
    return section.table.width > _MOST_NARROW_COLUMNS


def write_page(path: Path, parts: Sequence[Page], title: str) -> Path:
    import jinja2

    from agenttrace.base.figures import svg

    sections = [section for part in parts for section in part.sections]
    openings = [section for section in sections if section.opens_page]
    sections = [section for section in sections if not section.opens_page]
    chapters = itertools.groupby(sections, lambda section: section.chapter or section.title)
    chart_numbers = itertools.count()
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    text = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        openings=openings,
        version=__version__,
        findings=[finding for part in parts for finding in part.findings],
        chapters=[(name, list(members)) for name, members in chapters],
        svg=lambda chart: svg(chart, f"c{next(chart_numbers)}-"),
        table_html=table_html,
        named_figures=_named_figures,
        usual_width_in=WIDTH_IN,
        is_wide=_is_wide,
    )
    with replacing_file(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")
    return path
