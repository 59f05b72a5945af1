"""Charts and findings of a comparison."""

from functools import partial

import polars as pl

from agenttrace.base.charts import COLORS, GREY, Axes, Chart, label, name_rows
from agenttrace.base.sections import Finding

_TITLES = {
    "prefill_change": "Tokens prefilled",
    "cost_change": "Cost at a provider",
    "session_change": "Session time",
}
_LEAST_SHOWN = 0.0005


def _changes(table: pl.DataFrame, column: str, baseline: str, axes: Axes) -> None:
    changes = table[column]
    colors = [COLORS[0] if change < 0 else COLORS[4] for change in changes]
    bars = axes.barh(range(table.height), changes, 0.65, color=colors)
    axes.bar_label(bars, [f"{change:+.1%}" for change in changes], padding=3, size=9)
    axes.axvline(0, color=GREY, linewidth=1)
    name_rows(axes, [label(name, 36) for name in table["what_if"]])
    low, high = min(0, *changes), max(0, *changes)
    room = 0.4 * (high - low)
    axes.set(
        xlim=(low - room * (low < 0), high + room), xlabel=f"change from {baseline}", xticks=[]
    )
    axes.grid(visible=False)


def _chart(name: str, title: str, rows: pl.DataFrame, column: str, baseline: str) -> list[Chart]:
    """Of the rows that change that figure, if any do."""
    rows = rows.filter(pl.col(column).abs() >= _LEAST_SHOWN).sort(column)
    draw = partial(_changes, rows, column, baseline)
    return [Chart(name, title, draw, 0.8 + 0.28 * rows.height)] if rows.height else []


def what_if_charts(table: pl.DataFrame) -> list[Chart]:
    return [
        chart
        for column, title in _TITLES.items()
        for chart in _chart(column, title, table, column, "the original")
    ]


def retention_charts(table: pl.DataFrame) -> list[Chart]:
    baselines = {"retention": "a 5-minute TTL", "compaction": "the best fixed retention"}
    return [
        chart
        for name, baseline in baselines.items()
        for chart in _chart(
            name, f"The bill by {name}", table.filter(choice=name), "cost_change", baseline
        )
    ]


def findings(table: pl.DataFrame) -> list[Finding]:
    found = []
    for column, title in _TITLES.items():
        best = table.filter(pl.col(column) <= -0.01).sort(column).head(1)
        for name, change in best.select("what_if", column).rows():
            text = f"in {title.lower()} with {name}, whatever it does to the answers."
            found.append(Finding(f"{change:+.0%}", text))
    return found
