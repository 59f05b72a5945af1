"""Charts of an analysis: a function for each table that has one, under the table's name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from agenttrace.analysis import published
from agenttrace.analysis.drawing import MAX_BARS, Drawing
from agenttrace.base.charts import (
    COLORS,
    GREY,
    PALE,
    Axes,
    Chart,
    count_axis,
    label,
    legend_above,
    name_rows,
    percent_axis,
    seconds_axis,
)
from agenttrace.base.wording import dollars, duration, short_count

# The median of fewer is noise.
_MIN_CONTEXTS = 5
_MISS_GROUPS = {
    "tenant": "By person or tenant",
    "after_tool": "By the tool that came before",
    "trigger": "By what the call answered",
    "day": "By day, the dearest first",
}
_MOST_MISS_GROUPS = 6


def _latency(column: str, title: str, chart: Drawing) -> None:
    chart.cdf(column, "requests")
    chart.axes.set_xlabel(title)
    seconds_axis(chart.axes.xaxis)


def side_by_side(chart: Drawing) -> None:
    known = chart.table.drop_nulls("relative_change")
    rows = known.head(MAX_BARS)
    is_one = known[chart.by or ""].n_unique() < 2
    names = (
        m if is_one else f"{label(g, 14)} · {m}" for g, m in rows.select(chart.by, "metric").rows()
    )
    ends = rows.select(
        pl.col("low", "high").fill_null(pl.col("difference")) / pl.col("control_value")
    )
    chart.axes.hlines(range(rows.height), ends["low"], ends["high"], PALE, linewidth=4)
    chart.axes.plot(rows["relative_change"], range(rows.height), "o")
    chart.axes.axvline(0, color=GREY, linewidth=1)
    name_rows(chart.axes, list(names))
    chart.axes.set_xlabel(f"change from {label(chart.table['control'][0])}, with its 95% interval")
    percent_axis(chart.axes.xaxis)


def reuse(chart: Drawing) -> None:
    rest = chart.table.with_columns(new_share=1 - pl.col("ceiling_share"))
    parts = {
        "same_context_share": "same context",
        "other_context_share": "same session",
        "across_sessions_share": "other sessions",
        "new_share": "never seen before",
    }
    of = f"share of {short_count(float(rest['input_tokens'].sum()))} input tokens"
    if chart.by is None:
        long = pl.DataFrame({"origin": parts.values(), "share": rest.select(*parts).row(0)})
        Drawing(long, None, chart.axes).bars("origin", "share", "{:.1%}".format, of)
        return
    rows = Drawing(rest, chart.by, chart.axes).rows_down(by_size="input_tokens").fill_null(0)
    left = pl.zeros(rows.height, eager=True)
    for (column, name), color in zip(parts.items(), [*COLORS[:3], PALE], strict=True):
        chart.axes.barh(range(rows.height), rows[column], 0.65, left, label=name, color=color)
        left += rows[column]
    chart.axes.set(xlim=(0, 1), xlabel="share of input tokens")
    percent_axis(chart.axes.xaxis)
    legend_above(chart.axes, 2)


def session_reuse(chart: Drawing) -> None:
    chart.cdf("hit_rate", "sessions")
    chart.published_quantiles(published.WEKA_HIT_RATES, "Weka")
    chart.axes.set_xlabel("input tokens hit")
    percent_axis(chart.axes.xaxis)


def reuse_time(chart: Drawing) -> None:
    chart.lines("within_s", "reused_share")
    times = published.ALIBABA_REUSE_TIMES
    chart.published([(seconds, share) for share, seconds in times.values()], "Alibaba Cloud")
    for name, (share, seconds) in () if chart.by else times.items():
        chart.axes.annotate(
            name, (seconds, share), (0, 7), textcoords="offset points", size=9, ha="center"
        )
    chart.axes.set(ylim=(0, 1.03), xlabel="time since last use", ylabel="reused tokens within")
    seconds_axis(chart.axes.xaxis)
    percent_axis(chart.axes.yaxis)


def reuse_skew(chart: Drawing) -> None:
    curves = {"blocks_reuse_share": "blocks' reuse", "sessions_input_share": "sessions' input"}
    if chart.by:
        del curves["sessions_input_share"]
    for name, rows in chart.series():
        for column, curve in curves.items():
            if rows[column].count():
                points = [0, *rows["top_share"]], [0, *rows[column]]
                chart.axes.plot(*points, marker=".", label=name or curve)
    chart.published([published.ALIBABA_SKEW], "Alibaba blocks")
    chart.axes.set(ylim=(0, 1.03), xlabel="the heaviest blocks or sessions", ylabel="their share")
    percent_axis(chart.axes.xaxis)
    percent_axis(chart.axes.yaxis)


def _losses(key: str, chart: Drawing, counts: str) -> None:
    """In dollars, or in tokens where the calls have no price."""
    if chart.table["lost_usd"].sum():
        chart.bars(key, "lost_usd", dollars, f"dollars lost ({counts} in brackets)", counts)
    else:
        lost = f"tokens prefilled again ({counts} in brackets)"
        chart.bars(key, "lost_tokens", short_count, lost, counts)


def cache_breaks(chart: Drawing) -> None:
    _losses("cause", chart, "breaks")


def _misses_by(key: str, misses: pl.DataFrame, axes: Axes) -> None:
    groups = misses.drop_nulls(key).group_by(key)
    sums = groups.agg(pl.col("lost_usd", "lost_tokens").sum(), misses=pl.len())
    largest = sums.sort("lost_usd", "lost_tokens", key, descending=True).head(_MOST_MISS_GROUPS)
    _losses(key, Drawing(largest, None, axes), "misses")


def prompt_cache_cost(chart: Drawing) -> None:
    chart.bars("cache", "total_usd", dollars, "input and output, in dollars")


def duplicate_calls(chart: Drawing) -> None:
    repeats = f"repeats in a session, of {chart.table['comparable_calls'].sum():,} calls"
    chart.bars("tool", "session_repeats", "{:,}".format, repeats)


def session_length(chart: Drawing) -> None:
    if chart.table.filter(statistic="p50")["duration_s"].sum():
        chart.cdf("duration_s", "sessions")
        chart.published_quantiles(published.WEKA_DURATIONS_S, "Weka")
        chart.axes.set_xlabel("first request to last reply")
        seconds_axis(chart.axes.xaxis)
    else:
        chart.cdf("requests", "sessions")
        chart.axes.set_xlabel("requests in a session")
        count_axis(chart.axes.xaxis, log=True)


def context_growth(chart: Drawing) -> None:
    enough = pl.col("contexts") >= pl.col("contexts").max().clip(upper_bound=_MIN_CONTEXTS)
    chart = replace(chart, table=chart.table.filter(enough))
    for name, rows in chart.series():
        calls = rows["call_number"]
        chart.axes.plot(calls, rows["p50_tokens"], marker=".", label=name or "median")
        if not chart.by:
            band = rows["p10_tokens"], rows["p90_tokens"]
            chart.axes.fill_between(calls, *band, alpha=0.15, linewidth=0, label="p10 to p90")
    counts = chart.table.group_by("call_number").agg(pl.col("contexts").sum()).sort("call_number")
    fewer = f"from {counts['contexts'][0]:,} contexts to {counts['contexts'][-1]:,}"
    chart.axes.set(xlabel=f"call in its context ({fewer})", ylabel="prompt tokens", ylim=(0, None))
    count_axis(chart.axes.xaxis, log=True)
    count_axis(chart.axes.yaxis)


def wall_time(chart: Drawing) -> None:
    total = duration(float(chart.table["seconds"].sum()))
    if chart.by:
        chart.bars("activity", "seconds", duration, "sessions' time")
    else:
        chart.bars("activity", "share", "{:.1%}".format, f"share of {total} of sessions' time")


def turns(chart: Drawing) -> None:
    chart.cdf("requests", "turns")
    chart.axes.set_xlabel("model calls for one user message")
    count_axis(chart.axes.xaxis, log=True)


def fan_out(chart: Drawing) -> None:
    for name, rows in chart.series("kind"):
        chart.axes.plot(rows["width"], rows["requests"], "o", label=name)
    chart.axes.set(xlabel="started by one reply", ylabel="replies")
    chart.axes.locator_params("x", integer=True, min_n_ticks=1)
    chart.axes.set_ylim(0.7, 1.5 * chart.table["requests"].sort()[-1])
    count_axis(chart.axes.yaxis, log=True)


def critical_path(chart: Drawing) -> None:
    if not chart.by:
        chart.cdf("model_s", "sessions", "all model time")
    chart.cdf("critical_path_s", "sessions", "critical path")
    if not chart.by:
        chart.axes.lines[-1].set_linestyle("--")
        widest = chart.table.filter(statistic="max").row(0, named=True)
        text = f"{widest['linear_share']:.0%} linear\ngreatest width {widest['width']:,.0f}"
        chart.axes.annotate(text, (0.04, 0.95), xycoords="axes fraction", va="top")
    chart.axes.set_xlabel("model time in a session")
    seconds_axis(chart.axes.xaxis)


def arrivals(chart: Drawing) -> None:
    period_s, last_s = chart.table["period_s"][0], chart.table["offset_s"].sort()[-1]
    units = ((86_400, "days"), (3600, "hours"), (60, "minutes"))
    unit_s, unit = next((pair for pair in units if last_s >= 3 * pair[0]), (1, "seconds"))
    edges_s = range(chart.table["offset_s"].sort()[0], last_s + 2 * period_s, period_s)
    chart.steps("offset_s", edges_s[:-1], [s / unit_s for s in edges_s])
    chart.axes.set(xlabel=f"{unit} from the start", ylabel=f"requests in {duration(period_s)}")


def demand_by_hour(chart: Drawing) -> None:
    chart.steps("hour", range(24), range(25))
    chart.axes.set(xlabel="hour of the day, UTC", ylabel="requests", xticks=range(0, 25, 3))


def parked_kv(chart: Drawing) -> None:
    held = "GB-hours of KV (waits in brackets)"
    chart.bars("waiting_for", "gb_hours", short_count, held, counts="waits")


def cold_starts(chart: Drawing) -> None:
    chart.lines("keep_warm_s", "cold_starts", "model")
    chart.axes.set(xlabel="keep-warm time", ylabel="cold starts", ylim=(0, None))
    chart.axes.locator_params("y", integer=True)
    seconds_axis(chart.axes.xaxis)


def idle_windows(chart: Drawing) -> None:
    chart.lines("at_least_s", "time_share", "scope")
    chart.axes.set(xlabel="windows at least this long", ylabel="share of the time", ylim=(0, None))
    seconds_axis(chart.axes.xaxis)
    percent_axis(chart.axes.yaxis)


_DRAWN: dict[str, Callable[[Drawing], None]] = {
    **{
        draw.__name__: draw
        for draw in (
            *(reuse, session_reuse, reuse_time, reuse_skew, cache_breaks, prompt_cache_cost),
            *(duplicate_calls, session_length, context_growth),
            *(wall_time, turns, fan_out, arrivals, demand_by_hour, parked_kv, cold_starts),
            *(idle_windows, critical_path, side_by_side),
        )
    },
    "ttft": partial(_latency, "ttft_s", "time to first token"),
    "tpot": partial(_latency, "tpot_s", "time per output token"),
    "tool_transitions": Drawing.transitions,
    "agent_transitions": Drawing.transitions,
    "tool_latency": lambda chart: chart.latencies("tool"),
    "command_latency": lambda chart: chart.latencies("command"),
    "demand_by_model": lambda chart: chart.bars("model", "requests", "{:,}".format, "requests"),
    "demand_by_tenant": lambda chart: chart.bars("tenant", "requests", "{:,}".format, "requests"),
}
_TALL = ("tool_latency", "command_latency", "duplicate_calls", "tool_transitions")


def charts(
    name: str, title: str, tables: Mapping[str, pl.DataFrame], by: str | None
) -> list[Chart]:
    """The charts of the named table."""
    if name == "cache_misses":
        return [
            Chart(f"misses_by_{key}", heading, partial(_misses_by, key, tables[name]), 2.0)
            for key, heading in _MISS_GROUPS.items()
            if tables[name][key].count()
        ]

    def draw(axes: Axes) -> None:
        groups = []
        if by and "overview" in tables:
            groups = tables["overview"].sort("requests", by, descending=[True, False])[by].to_list()
        _DRAWN[name](chart := Drawing(tables[name], by, axes, groups))
        chart.legend()

    height_in = 3.5 if by or name in _TALL else 2.8
    return [Chart(name, title, draw, height_in)] if name in _DRAWN else []
