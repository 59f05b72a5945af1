"""Gives each kind of result its charts and findings, for the report and for ``.plot()``.

A kind of result has one line in ``VIEWS`` and one module in this package, which may define

    def charts(result) -> list[Chart]
    def findings(result) -> list[Finding]

A result without a line still gets its tables and notes.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agenttrace.base.results import Finding as Finding
from agenttrace.base.results import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The name of a Result class, and its module here.
VIEWS = {
    "Analysis": "analysis_charts",
    "Comparison": "what_if_charts",
    "Evaluation": "predictor_charts",
    "Labelled": "labelled",
    "Plan": "plan_charts",
    "Scoreboard": "replay_charts",
    "Simulation": "cluster_charts",
    "Tuning": "tuning_charts",
}


@dataclass(frozen=True)
class Chart:
    # What ``result.plot(name)`` takes.
    name: str
    title: str
    draw: Callable[["Axes"], None]
    # The title of the section that it stands in; by default the result's first.
    section: str | None = None
    height_in: float = 3.0


def _view(result: Result, part: str) -> list[Any]:
    for kind in type(result).__mro__:
        if kind.__name__ in VIEWS:
            module = importlib.import_module(f"agenttrace.report.{VIEWS[kind.__name__]}")
            return list(getattr(module, part)(result)) if hasattr(module, part) else []
    return []


def charts_of(result: Result) -> list[Chart]:
    return _view(result, "charts")


def findings_of(result: Result) -> list[Finding]:
    return _view(result, "findings")
