"""Charts and findings of a plan."""

from functools import partial
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from agenttrace.base.wording import byte_size, short_count
from agenttrace.report.charts import (
    COLORS,
    GREY,
    INK,
    count_axis,
    label,
    legend_above,
    percent_axis,
)
from agenttrace.report.registry import Chart, Finding
from agenttrace.studies.plan.result import BASELINE, RECOMMENDED, Plan, design_name
from agenttrace.studies.plan.support import ORACLE

_AXIS_TITLES = {"slo_share": "requests within the SLO", "hit_rate": "input tokens hit"}
_MAX_LINEAR_RATIO = 16


def _frontier(plan: Plan, axes: Axes) -> None:
    size = plan._size_column
    colors = iter(COLORS)
    for answer in plan.table.iter_rows(named=True):
        role, runs = answer["role"], plan._runs_of(answer).sort(size)
        color = {ORACLE: GREY, BASELINE: INK}.get(role) or next(colors)
        name = f"{label(design_name(answer), 34)} ({role})"
        line = "--" if role == ORACLE else "-"
        style: dict[str, Any] = {"color": color, "zorder": 3 if role == RECOMMENDED else 2}
        axes.plot(runs[size], runs[plan._measure], line, marker=".", label=name, **style)
        if answer["meets_target"]:
            axes.plot(answer[size], answer[plan._measure], "o", ms=10, fillstyle="none", **style)
    axes.axhline(plan.target[plan._measure], color=GREY, linewidth=1, linestyle=":")
    what = "replicas" if plan.question == "replicas" else "tokens of KV"
    axes.set(xlabel=f"{what} (ringed: the least that meets the target)")
    axes.set(ylabel=_AXIS_TITLES[plan._measure])
    sizes = plan.runs[size].to_list()
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    count_axis(axes.xaxis, log=max(sizes) > _MAX_LINEAR_RATIO * min(sizes))
    percent_axis(axes.yaxis)
    legend_above(axes, 1)


def _shapes(plan: Plan) -> pl.DataFrame:
    """The sweep, with each layout named but for its host memory."""
    prefills, replicas = pl.col("prefill_replicas"), pl.col("replicas")
    split = pl.format("{} prefill + {} decode", prefills, replicas - prefills)
    pools = pl.when(prefills > 0).then(split).otherwise(pl.format("{} pooled", replicas))
    host_bytes = pl.col("host_capacity_tokens") * (plan._kv_bytes_per_token or 0) * replicas
    return plan._sweep().with_columns(
        shape=pl.format("TP {}: {}", "tensor_parallel", pools),
        host_bytes=host_bytes.cast(pl.Float64).round_sig_figs(3),
    )


def _layouts(plan: Plan, sweep: pl.DataFrame, axes: Axes) -> None:
    shapes = sweep["shape"].unique(maintain_order=True).to_list()
    hosts = sweep.sort("host_bytes").partition_by("host_bytes", as_dict=True)
    for number, ((host_bytes,), runs) in enumerate(hosts.items()):
        # Side by side, since more host memory often changes nothing.
        shift = 0.5 * ((number + 0.5) / len(hosts) - 0.5)
        places = [shapes.index(shape) + shift for shape in runs["shape"]]
        name = f"{byte_size(host_bytes)} in all" if host_bytes else "no host memory"
        axes.plot(runs[plan._measure], places, "o", label=name)
    axes.axvline(plan.target[plan._measure], color=GREY, linewidth=1, linestyle=":")
    axes.set_yticks(range(len(shapes)), shapes)
    axes.set(ylim=(len(shapes) - 0.5, -0.5), xlabel=_AXIS_TITLES[plan._measure])
    percent_axis(axes.xaxis)
    legend_above(axes, 2)


def charts(plan: Plan) -> list[Chart]:
    if plan.question != "layout":
        return [Chart("frontier", "The frontier", partial(_frontier, plan), plan._title, 3.8)]
    sweep = _shapes(plan)
    height_in = max(3.0, 1.1 + 0.3 * sweep["shape"].n_unique())
    draw = partial(_layouts, plan, sweep)
    return [Chart("frontier", "Every layout", draw, plan._title, height_in)]


def findings(plan: Plan) -> list[Finding]:
    row = plan.recommended
    if plan.question == "layout" or not row["meets_target"]:
        verdict = "" if row["meets_target"] else " That is short of the target."
        text = f"of {_AXIS_TITLES[plan._measure]} on {plan._size(row)}, running {design_name(row)}."
        return [Finding(f"{row[plan._measure]:.1%}", text + verdict)]
    size = row[plan._size_column]
    what = "replicas" if plan.question == "replicas" else "tokens of KV"
    return [
        Finding(short_count(size), f"{what} give {plan._reached(row)}, with {design_name(row)}.")
    ]
