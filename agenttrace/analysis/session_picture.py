"""Draws a session: its prompts and misses, above a lane for each context and each tool."""

import numpy as np
import polars as pl

from agenttrace.base.charts import (
    COLORS,
    GREY,
    INK,
    PALE,
    Axes,
    count_axis,
    label,
    legend_above,
    name_rows,
)
from agenttrace.base.wording import dollars, duration, short_count
from agenttrace.core import Array

_WIDTH_IN, _PROMPTS_IN, _LANE_IN, _MARGINS_IN = 11.0, 2.6, 0.22, 1.3
_MOST_LANES = 8
_LABELLED_MISSES = 3
# A silence is a stretch in which no model call starts or ends. One of over five minutes is drawn
# shorter, or a night would leave no room for the work.
_LONG_SILENCE_S = 300
# These are shares of the picture's width.
_SILENCE_SHARE, _LEAST_SPAN_SHARE, _LABEL_SHARE = 0.02, 0.0012, 0.06
_CAUSE_COLORS = {
    "expiry": COLORS[4],
    "edit or eviction": COLORS[3],
    "compaction": COLORS[2],
    "model switch": COLORS[5],
    "tools changed": COLORS[0],
    "system prompt changed": COLORS[6],
    "messages changed": COLORS[7],
}
_WAITS = {
    "tool": (COLORS[1], ["tool"]),
    "another agent": (COLORS[2], ["subagent", "agent"]),
    "person": (COLORS[3], ["user", "approval", "stalled tool", "stalled agent"]),
    "unknown": (GREY, ["unknown"]),
}
CALL_END_S = pl.col("start_s") + pl.col("duration_s").fill_null(0)


def dearest_first(misses: pl.DataFrame) -> pl.DataFrame:
    return misses.sort("lost_usd", "lost_tokens", descending=True, nulls_last=True)


class _Clock:
    """Places the session's seconds from 0 to 1."""

    def __init__(self, calls: pl.DataFrame) -> None:
        moments_s = calls.select(pl.concat([pl.col("start_s"), CALL_END_S])).to_series().to_numpy()
        self.moments_s = np.unique(np.append(moments_s, max(moments_s.max(), 1)))
        self.gaps_s = np.diff(self.moments_s)
        is_long = self.gaps_s > _LONG_SILENCE_S
        # However many the long silences are, they get at most a third of the width.
        share = min(_SILENCE_SHARE, 0.5 / max(is_long.sum(), 1))
        widths = np.where(is_long, share * self.gaps_s[~is_long].sum() or 1, self.gaps_s)
        self.places = np.append(0, widths.cumsum()) / widths.sum()

    def __call__(self, seconds: pl.Series) -> Array:
        return np.asarray(np.interp(seconds.to_numpy(), self.moments_s, self.places))

    def mark_silences(self, panels: list[Axes]) -> None:
        """Shades them all, and names the longest that there is room for."""
        long = [at for at in np.argsort(-self.gaps_s) if self.gaps_s[at] > _LONG_SILENCE_S]
        spans = [(self.places[at], self.places[at + 1] - self.places[at]) for at in long]
        for axes in panels:
            height = axes.get_xaxis_transform()
            axes.broken_barh(spans, (0, 1), transform=height, facecolor=PALE, alpha=0.35, zorder=0)
        names: dict[float, str] = {}
        for at, (left, width) in zip(long, spans, strict=True):
            if all(abs(left + width / 2 - other) > _LABEL_SHARE for other in names):
                names[left + width / 2] = duration(self.gaps_s[at])
        top = panels[0].secondary_xaxis("top")
        top.set_xticks(list(names), list(names.values()), size=8.5)
        top.spines["top"].set_visible(False)


def _lanes(rows: pl.DataFrame, key: str, name: pl.Expr, weight: pl.Expr) -> pl.DataFrame:
    """Gives the rows a ``lane`` and its ``lane_name``. The lightest keys share the last lane."""
    lanes = rows.group_by(key, maintain_order=True).agg(lane_name=name.first(), weight=weight)
    is_kept = pl.col("weight").rank("ordinal", descending=True) < _MOST_LANES
    is_kept |= pl.len() <= _MOST_LANES
    others = pl.lit(f"{lanes.height - _MOST_LANES + 1:,} others")
    lanes = lanes.select(
        key,
        lane=pl.when(is_kept).then(is_kept.cum_sum() - 1).otherwise(_MOST_LANES - 1),
        lane_name=pl.when(is_kept).then("lane_name").otherwise(others),
    )
    return rows.join(lanes, on=key, nulls_equal=True, maintain_order="left")


def _spans(
    axes: Axes,
    clock: _Clock,
    rows: pl.DataFrame,
    ends: tuple[pl.Expr, pl.Expr],
    color: str,
    name: str = "",
) -> None:
    """One broken line for all of them, which keeps a long session's page small."""
    if rows.height:
        left, right = map(clock, rows.select(left=ends[0], right=ends[1]))
        right = np.maximum(right, left + _LEAST_SPAN_SHARE)
        x = np.column_stack([left, right, np.full(rows.height, np.nan)]).ravel()
        y = np.repeat(rows["lane"].to_numpy(), 3)
        axes.plot(x, y, color=color, linewidth=9, solid_capstyle="butt", label=name)


def _name_lanes(axes: Axes, rows: pl.DataFrame) -> None:
    names = rows.unique("lane").sort("lane")["lane_name"]
    name_rows(axes, [label(name, 18) for name in names])
    axes.tick_params(axis="y", labelsize=9)
    axes.grid(visible=False)


def _prompts(axes: Axes, clock: _Clock, calls: pl.DataFrame) -> None:
    named = set()
    for own in calls.drop_nulls("input_tokens").partition_by("context_id"):
        name, color = ("subagent", GREY) if own["is_subagent"][0] else ("main agent", INK)
        line = clock(own["start_s"]), own["input_tokens"]
        axes.step(
            *line,
            "." if own.height == 1 else "-",
            where="post",
            color=color,
            linewidth=1.2,
            label="" if name in named else name,
        )
        named.add(name)
    misses = calls.drop_nulls("cause").with_columns(
        top=pl.col("read_tokens") + pl.col("lost_tokens")
    )
    for cause, color in _CAUSE_COLORS.items():
        if (own := misses.filter(cause=cause)).height:
            places = clock(own["start_s"])
            axes.vlines(places, own["read_tokens"], own["top"], color, linewidth=1.5)
            axes.plot(places, own["top"], "v", color=color, label=f"miss: {cause}")
    dearest = dearest_first(misses)
    labelled: list[float] = []
    for place, miss in zip(clock(dearest["start_s"]), dearest.iter_rows(named=True), strict=True):
        if len(labelled) < _LABELLED_MISSES and all(
            abs(place - x) > _LABEL_SHARE for x in labelled
        ):
            labelled.append(place)
            usd = miss["lost_usd"]
            text = short_count(miss["lost_tokens"]) if usd is None else dollars(usd)
            axes.annotate(
                text, (place, miss["top"]), (0, 6), textcoords="offset points", ha="center", size=9
            )
    axes.set(ylabel="prompt tokens", ylim=(0, 1.12 * axes.get_ylim()[1]))
    axes.grid(visible=False, axis="x")
    count_axis(axes.yaxis)
    if named:
        axes.legend(ncols=5, loc="lower right", bbox_to_anchor=(1, 1.08), borderaxespad=0.2)


def _contexts(axes: Axes, clock: _Clock, calls: pl.DataFrame) -> None:
    kind = pl.when("is_subagent").then(pl.lit("subagent")).otherwise(pl.lit("main"))
    rows = _lanes(calls, "context_id", pl.coalesce("agent", kind), pl.len())
    start_s = pl.col("start_s")
    for name, (color, kinds) in _WAITS.items():
        waits = rows.filter(pl.col("waited_for").is_in(kinds), pl.col("wait_s") > 0)
        _spans(axes, clock, waits, (start_s - pl.col("wait_s"), start_s), color, f"wait: {name}")
    _spans(axes, clock, rows, (start_s, CALL_END_S), COLORS[0], "model call")
    _name_lanes(axes, rows)
    legend_above(axes, 5)


def _tools(axes: Axes, clock: _Clock, tools: pl.DataFrame) -> None:
    # A call counts for a second more than it took, so that frequent quick tools get a lane too.
    weight = pl.len() + pl.col("elapsed_s").clip(0, _LONG_SILENCE_S).sum()
    rows = _lanes(tools, "tool", pl.col("tool"), weight)
    ends = pl.col("start_s"), pl.col("start_s") + pl.col("elapsed_s").fill_null(0)
    _spans(axes, clock, rows, ends, COLORS[1])
    _name_lanes(axes, rows)


def _heights_in(calls: pl.DataFrame, tools: pl.DataFrame) -> list[float]:
    counts = calls["context_id"].n_unique(), tools.drop_nulls("start_s")["tool"].n_unique()
    return [_PROMPTS_IN, *(_LANE_IN * (1 + min(count, _MOST_LANES)) for count in counts if count)]


def size_in(calls: pl.DataFrame, tools: pl.DataFrame) -> tuple[float, float]:
    """The picture's height and width."""
    return sum(_heights_in(calls, tools)) + _MARGINS_IN, _WIDTH_IN


def draw(calls: pl.DataFrame, tools: pl.DataFrame, axes: Axes) -> None:
    """Takes the place of ``axes``. Calls without a time are left out, unless none has one."""
    heights, cell, figure = _heights_in(calls, tools), axes.get_subplotspec(), axes.figure
    assert cell is not None
    axes.remove()
    grid = cell.subgridspec(len(heights), 1, height_ratios=heights)
    panels = [figure.add_subplot(grid[row]) for row in range(len(heights))]
    is_timed = calls["start_s"].count() > 0
    if not is_timed:
        calls = calls.with_columns(start_s=pl.int_range(pl.len()).cast(pl.Float64), duration_s=0.0)
    clock = _Clock(calls := calls.drop_nulls("start_s"))
    _prompts(panels[0], clock, calls)
    _contexts(panels[1], clock, calls)
    if panels[2:]:
        _tools(panels[2], clock, tools.drop_nulls("start_s"))
    clock.mark_silences(panels)
    for panel in panels:
        panel.set(xlim=(-0.01, 1.01), xticks=[])
    places = np.linspace(0, 1, 9)
    moments_s = np.interp(places, clock.places, clock.moments_s)
    names = [duration(s) if is_timed and s else f"{s:,.0f}" for s in moments_s]
    panels[-1].set_xticks(places, names)
    cut = (
        ". Shaded stretches of over 5 minutes are drawn shorter"
        if clock.gaps_s.max() > _LONG_SILENCE_S
        else ""
    )
    panels[-1].set_xlabel(f"{'time' if is_timed else 'calls'} since the first call{cut}")
