"""Charts of a replay."""

from functools import partial

import polars as pl

from agenttrace.base.charts import (
    COLORS,
    GREY,
    INK,
    Axes,
    Chart,
    count_axis,
    label,
    name_rows,
    percent_axis,
)
from agenttrace.base.wording import short_count

# Their markers differ too, since a single capacity draws no line.
_ORACLE_LINES = ("^--", "s-.", "D:")
# One policy far below LRU would squeeze all the others into a corner of the chart.
_LOWEST_GAP = -1.0


def _hit_rates(table: pl.DataFrame, axes: Axes) -> None:
    """LRU and the best of the others; more lines could not be told apart."""
    others = table.filter(~pl.col("oracle"), pl.col("policy") != "lru")
    ranked = others.group_by("policy").agg(pl.col("hit_rate").mean()).sort("hit_rate", "policy")
    oracles = table.filter("oracle")["policy"].unique(maintain_order=True)
    styles = {
        **{name: (GREY, line) for name, line in zip(oracles, _ORACLE_LINES, strict=False)},
        **{
            name: (hue, "o-") for name, hue in zip(ranked["policy"][::-1], COLORS[:5], strict=False)
        },
        "lru": (INK, "o-"),
    }
    for policy, (color, line) in styles.items():
        rows = table.filter(policy=policy).sort("capacity_tokens")
        if rows.height:
            points = rows["capacity_tokens"], rows["hit_rate"]
            axes.plot(*points, line, markersize=4, color=color, label=label(policy))
    capacity = "capacity in tokens"
    if "overloaded" in table.columns and table["overloaded"].any():
        too_small = table.filter("overloaded")["capacity_tokens"].unique()
        axes.vlines(
            too_small,
            0,
            1,
            "#b8c0cc",
            linewidth=6,
            alpha=0.5,
            label="overloaded",
            transform=axes.get_xaxis_transform(),
        )
    if "host_capacity_tokens" in table.columns:
        capacity += f", over a {short_count(table['host_capacity_tokens'][0])} host tier"
    axes.set(xlabel=f"{capacity} (grey: oracles)", ylabel="input tokens hit")
    count_axis(axes.xaxis)
    percent_axis(axes.yaxis)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _gap_closed(gaps: pl.DataFrame, axes: Axes) -> None:
    places = range(gaps.height)
    axes.hlines(places, gaps["least"], gaps["most"], "#b8c0cc", linewidth=3)
    axes.plot(gaps["gap_closed"].clip(_LOWEST_GAP), places, "o")
    if (gaps["least"] < _LOWEST_GAP).any():
        axes.set_xlim(_LOWEST_GAP - 0.05, max(1, *gaps["most"]) + 0.1)
    for place, gap in enumerate(gaps["gap_closed"]):
        if gap < _LOWEST_GAP:
            axes.annotate(
                f"off scale: {gap:.1f}",
                (_LOWEST_GAP, place),
                (7, 0),
                textcoords="offset points",
                va="center",
                fontsize=8,
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
            )
    for reference in (0, 1):
        axes.axvline(reference, color=GREY, linewidth=1)
    name_rows(axes, [label(name) for name in gaps["policy"]])
    axes.set_xlabel("0 is LRU, 1 is Belady (pooled, and range over sizes)")


def charts(table: pl.DataFrame, pooled: pl.DataFrame) -> list[Chart]:
    drawn = [Chart("hit_rate", "Hit rate by capacity", partial(_hit_rates, table))]
    gaps = pooled.filter(~pl.col("oracle"))
    if gaps.height > 1:
        title = "Share of the gap to Belady closed"
        height_in = max(3.0, 0.7 + 0.21 * gaps.height)
        drawn.append(Chart("gap_closed", title, partial(_gap_closed, gaps), height_in))
    return drawn
