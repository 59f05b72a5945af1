"""Calibration charts of predictors."""

from collections.abc import Mapping
from functools import partial

from agenttrace.base.charts import GREY, Axes, Chart, percent_axis
from agenttrace.core import Array

_AXIS_LABELS = {
    "return-time": ("predicted chance of a return in a bin", "returned"),
    "reuse": ("predicted chance of a return in a bin", "returned"),
    "tool-latency": ("predicted quantile", "calls done by then"),
    "tool-intent": ("predicted chance of a tool call", "called a tool"),
    "output-length": ("predicted quantile", "replies no longer"),
    "next-agent": ("chance given to the likeliest step", "it came next"),
}


def _calibration(name: str, predicted: Array, observed: Array, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="perfect")
    axes.plot(predicted, observed, marker="o", markersize=4, label="observed")
    xlabel, ylabel = _AXIS_LABELS.get(name, ("predicted", "observed"))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    percent_axis(axes.xaxis)
    percent_axis(axes.yaxis)
    axes.legend(loc="upper left")


def calibration_charts(calibration: Mapping[str, tuple[Array, Array]]) -> list[Chart]:
    return [
        Chart(name, f"Calibration of {name}", partial(_calibration, name, *points))
        for name, points in calibration.items()
    ]
