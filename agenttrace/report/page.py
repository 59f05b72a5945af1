"""Several results on one page or one screen."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from agenttrace.base.errors import InputError
from agenttrace.base.page import Page, write_page
from agenttrace.base.results import Result, Section, page_of


def write_report(
    path: str | os.PathLike[str], *results: Result, title: str = "agenttrace report"
) -> Path:
    """Write results as one HTML page that needs no network, and return its path.

    Parameters
    ----------
    path : str or path
        The file to write.
    *results
        What ``analyze``, ``replay``, ``simulate`` and the other functions return.
    title : str
        The page's heading.
    """
    for result in results:
        if not isinstance(result, Result):
            raise InputError(f"a report takes agenttrace results, not a {type(result).__name__}")
    return write_page(Path(path).expanduser(), list(map(page_of, results)), title)


def labelled(page: Page, label: str) -> Page:
    """With ``label`` after each heading and finding, to tell it from others of its kind."""
    suffix = f" ({label})" if label else ""
    return Page(
        [
            replace(part, title=part.title + suffix, chapter=part.chapter and part.chapter + suffix)
            for part in page.sections
        ],
        [replace(finding, text=finding.text + suffix) for finding in page.findings],
    )


def with_caveats_once(
    sections: Iterable[Section], already_said: Iterable[str]
) -> Iterator[Section]:
    said = set(already_said)
    for section in sections:
        yield replace(section, caveats=[note for note in section.caveats if note not in said])
        said.update(section.caveats)
