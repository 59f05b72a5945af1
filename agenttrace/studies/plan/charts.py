"""Charts of a plan."""

from functools import partial
from typing import Any

import polars as pl

from agenttrace.base.charts import (
    COLORS,
    GREY,
    INK,
    Axes,
    Chart,
    count_axis,
    label,
    legend_above,
    percent_axis,
)
from agenttrace.base.wording import byte_size
from agenttrace.studies.plan.support import BASELINE, ORACLE, RECOMMENDED

_AXIS_TITLES = {"slo_share": "requests within the SLO", "hit_rate": "input tokens hit"}
_MAX_LINEAR_RATIO = 16


def frontier(
    lines: list[tuple[dict[str, Any], str, pl.DataFrame]],
    size: str,
    measure: str,
    target: float,
    axes: Axes,
) -> None:
    """Each line is an answer's row, the name of its design, and that design's runs."""
    colors = iter(COLORS)
    for answer, design, runs in lines:
        role = answer["role"]
        color = {ORACLE: GREY, BASELINE: INK}.get(role) or next(colors)
        name = f"{label(design, 34)} ({role})"
        line = "--" if role == ORACLE else "-"
        style: dict[str, Any] = {"color": color, "zorder": 3 if role == RECOMMENDED else 2}
        axes.plot(runs[size], runs[measure], line, marker=".", label=name, **style)
        if answer["meets_target"]:
            axes.plot(answer[size], answer[measure], "o", ms=10, fillstyle="none", **style)
    axes.axhline(target, color=GREY, linewidth=1, linestyle=":")
    what = "replicas" if size == "replicas" else "tokens of KV"
    axes.set(xlabel=f"{what} (ringed: the least that meets the target)")
    axes.set(ylabel=_AXIS_TITLES[measure])
    sizes = [value for _, _, runs in lines for value in runs[size]]
    axes.locator_params("x", nbins=7, integer=True)
    count_axis(axes.xaxis, log=max(sizes) > _MAX_LINEAR_RATIO * min(sizes))
    percent_axis(axes.yaxis)
    legend_above(axes, 1)


def _shapes(sweep: pl.DataFrame, kv_bytes_per_token: int) -> pl.DataFrame:
    """The sweep, with each layout named but for its host memory."""
    prefills, replicas = pl.col("prefill_replicas"), pl.col("replicas")
    split = pl.format("{} prefill + {} decode", prefills, replicas - prefills)
    pools = pl.when(prefills > 0).then(split).otherwise(pl.format("{} pooled", replicas))
    host_bytes = pl.col("host_capacity_tokens") * kv_bytes_per_token * replicas
    return sweep.with_columns(
        shape=pl.format("TP {}: {}", "tensor_parallel", pools),
        host_bytes=host_bytes.cast(pl.Float64).round_sig_figs(3),
    )


def _layouts(sweep: pl.DataFrame, measure: str, target: float, axes: Axes) -> None:
    shapes = sweep["shape"].unique(maintain_order=True).to_list()
    hosts = sweep.sort("host_bytes").partition_by("host_bytes", as_dict=True)
    for number, ((host_bytes,), runs) in enumerate(hosts.items()):
        # Side by side, since more host memory often changes nothing.
        shift = 0.5 * ((number + 0.5) / len(hosts) - 0.5)
        places = [shapes.index(shape) + shift for shape in runs["shape"]]
        name = f"{byte_size(host_bytes)} in all" if host_bytes else "no host memory"
        axes.plot(runs[measure], places, "o", label=name)
    axes.axvline(target, color=GREY, linewidth=1, linestyle=":")
    axes.set_yticks(range(len(shapes)), shapes)
    axes.set(ylim=(len(shapes) - 0.5, -0.5), xlabel=_AXIS_TITLES[measure])
    percent_axis(axes.xaxis)
    legend_above(axes, 2)


def layouts_chart(
    sweep: pl.DataFrame, kv_bytes_per_token: int, measure: str, target: float
) -> Chart:
    sweep = _shapes(sweep, kv_bytes_per_token)
    height_in = max(3.0, 1.1 + 0.3 * sweep["shape"].n_unique())
    return Chart("frontier", "Every layout", partial(_layouts, sweep, measure, target), height_in)
