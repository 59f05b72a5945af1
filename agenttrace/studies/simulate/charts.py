"""Charts of a simulated cluster."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from agenttrace.base.charts import (
    COLORS,
    GREY,
    Axes,
    Chart,
    count_axis,
    label,
    legend_above,
    name_rows,
    percent_axis,
    seconds_axis,
)
from agenttrace.base.wording import duration
from agenttrace.core import Array
from agenttrace.studies.simulate.rows import LOADS, MERGED_CAUSES, cause_shares, like_first

_CAUSE_COLORS = {
    "compulsory": GREY,
    "capacity": COLORS[1],
    "routing": COLORS[0],
    "eviction": COLORS[2],
    MERGED_CAUSES: COLORS[3],
}
_AXIS_TITLES = {
    "concurrency": "concurrent sessions",
    "sessions_per_s": "sessions a second",
    "speedup": "multiple of the recorded load",
    "replicas": "replicas",
    "capacity_tokens": "tokens of KV on a replica",
}
_MAX_BARS = 30


def _causes(runs: pl.DataFrame, axes: Axes) -> None:
    shares = [cause_shares(row) for row in runs.iter_rows(named=True)]
    left = np.zeros(runs.height)
    for cause, color in _CAUSE_COLORS.items():
        if any(cause in row for row in shares):
            widths = np.array([row.get(cause, 0) for row in shares])
            axes.barh(range(runs.height), widths, 0.7, left, color=color, label=cause)
            left = left + widths
    name_rows(axes, [label(name) for name in runs["run"]])
    axes.set_xlabel("input blocks missed")
    percent_axis(axes.xaxis)
    legend_above(axes, 4)


def _first_tokens(runs: pl.DataFrame, axes: Axes) -> None:
    places = range(runs.height)
    axes.hlines(places, runs["ttft_p50_s"], runs["ttft_p99_s"], "#b8c0cc")
    for quantile in ("p50", "p90", "p99"):
        axes.plot(runs[f"ttft_{quantile}_s"], places, "o", label=quantile)
    name_rows(axes, [label(name) for name in runs["run"]])
    axes.set_xlabel("time to first token")
    seconds_axis(axes.xaxis)
    legend_above(axes)


def _latency_against(setting: str, runs: pl.DataFrame, axes: Axes) -> None:
    """The first design and the best of the others; more lines could not be told apart."""
    ranked = runs.group_by("run").agg(pl.col("ttft_p90_s").log().mean()).sort("ttft_p90_s", "run")
    for name in list(dict.fromkeys([runs["run"][0], *ranked["run"]]))[: len(COLORS)]:
        rows = runs.filter(run=name).sort(setting)
        axes.plot(rows[setting], rows["ttft_p90_s"], marker="o", label=label(name))
    axes.set(xlabel=_AXIS_TITLES[setting], ylabel="p90 time to first token")
    count_axis(axes.xaxis)
    seconds_axis(axes.yaxis)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _replicas(timeline: Array, loaded_s: float, most: float, axes: Axes) -> None:
    extent = (0, loaded_s, len(timeline) - 0.5, -0.5)
    image = axes.imshow(
        timeline, "Blues", aspect="auto", interpolation="none", extent=extent, vmin=0, vmax=most
    )
    ticks_s = np.linspace(0, loaded_s, 4)
    axes.set_xticks(ticks_s, ["0", *map(duration, ticks_s[1:])])
    axes.set_yticks(range(0, len(timeline), 1 + len(timeline) // 12))
    axes.set(xlabel="simulated time", ylabel="replica")
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="requests running or queued")


def _timelines(timelines: list[Array], runs: pl.DataFrame) -> list[Chart]:
    """Of the first design and the best, on one scale."""
    best = runs.sort("oracle", "slo_share", descending=[False, True], maintain_order=True)
    rows = pl.concat([runs.head(1), best.head(1)]).unique("row", maintain_order=True)
    most = max(float(timelines[row].max()) for row in rows["row"])
    return [
        Chart(
            name,
            f"Replicas over time: {label(run)}",
            partial(_replicas, timelines[row], end_s, most),
        )
        for name, (row, run, end_s) in zip(
            ("replicas", "best_replicas"),
            rows.select("row", "run", "timeline_s").rows(),
            strict=False,
        )
    ]


def latency_charts(means: pl.DataFrame, varying: list[str], timelines: list[Array]) -> list[Chart]:
    """``means`` has a row for each design and setting, ``varying`` the settings that differ."""
    served = means.filter(pl.col("ttft_p50_s") > 0)
    if served.is_empty():
        return []
    drawn = [
        _bar_chart("ttft", "First tokens", _first_tokens, served, varying),
        *_timelines(timelines, like_first(served).head(_MAX_BARS)),
    ]
    for setting in (*LOADS, "replicas", "capacity_tokens"):
        if setting in varying:
            draw = partial(_latency_against, setting, like_first(served, but=setting))
            title = "Latency against load" if setting in LOADS else "Latency against cluster size"
            return [Chart("load", title, draw), *drawn]
    return drawn


def cause_charts(means: pl.DataFrame, varying: list[str]) -> list[Chart]:
    served = means.filter(pl.col("ttft_p50_s") > 0)
    if served.is_empty():
        return []
    return [_bar_chart("causes", "Missed blocks by cause", _causes, served, varying)]


def _bar_chart(
    name: str,
    title: str,
    draw: Callable[[pl.DataFrame, Axes], None],
    served: pl.DataFrame,
    varying: list[str],
) -> Chart:
    runs = like_first(served).head(_MAX_BARS)
    where = "".join(f", {_AXIS_TITLES.get(key, key)}: {runs[key][0]:,.10g}" for key in varying)
    return Chart(name, title + where, partial(draw, runs), max(2.4, 1.0 + 0.25 * runs.height))
