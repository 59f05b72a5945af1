"""The few kinds of chart that the analyses are drawn with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.base.charts import (
    COLORS,
    INK,
    PALE,
    Axes,
    count_axis,
    label,
    legend_above,
    name_rows,
    percent_axis,
    seconds_axis,
)

MAX_BARS = 12
_MAX_LINES = 6
_MAX_GRID = 8
# A log axis has no zero.
LEAST_S = 0.001


@dataclass(frozen=True)
class Drawing:
    """A table on its axes. ``by`` is the column that it is grouped by, if any."""

    table: pl.DataFrame
    by: str | None
    axes: Axes
    # The groups, largest first, so that each has one colour in every chart.
    groups: Sequence[object] = ()

    def series(self, *keys: str) -> Iterator[tuple[str, pl.DataFrame]]:
        """The rows of each line, with its name. Sets the colour of what is drawn next."""
        columns = self._with_group(keys)
        lines = self.table.partition_by(columns, as_dict=True) if columns else {(): self.table}
        places = {group: place for place, group in enumerate(self.groups)}
        ordered = sorted(lines, key=lambda key: places.get(key[0], 0) if places else 0)
        if len(ordered) > _MAX_LINES:
            note = f"{_MAX_LINES} of {len(ordered):,} shown"
            self.axes.annotate(note, (0.98, 0.04), xycoords="axes fraction", ha="right", size=9)
        keeps_colors = len(columns) == 1 and 0 < len(places) <= len(COLORS)
        for key in ordered[:_MAX_LINES]:
            if keeps_colors:
                self.axes.set_prop_cycle(color=[COLORS[places[key[0]]]])
            yield _name(key), lines[key]

    def _with_group(self, keys: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*filter(None, [self.by]), *keys]))

    def legend(self) -> None:
        names = self.axes.get_legend_handles_labels()[1]
        if names and not self.axes.get_legend():
            legend_above(self.axes, 3 if max(map(len, names)) < 16 else 2)

    def rows_down(self, *keys: str, by_size: str, counts: str = "") -> pl.DataFrame:
        """Name the largest rows down the y axis, with their ``counts``, and return them."""
        rows = self.table
        if self.by or rows.height > MAX_BARS:
            rows = rows.sort(by_size, descending=True, nulls_last=True, maintain_order=True)
        rows = rows.head(MAX_BARS)
        columns = self._with_group(keys)
        names = [_name(row) for row in rows.select(columns).rows()]
        if counts:
            names = [f"{name} ({count:,})" for name, count in zip(names, rows[counts], strict=True)]
        name_rows(self.axes, names)
        return rows

    def bars(
        self, key: str, value: str, text: Callable[[float], str], xlabel: str, counts: str = ""
    ) -> None:
        """A bar for each ``key``, with its total beside it. Groups are its colours."""
        is_stacked = self.by not in (None, key)
        totals = self.table
        if is_stacked:
            totals = totals.group_by(key, maintain_order=True).agg(pl.selectors.numeric().sum())
        rows = Drawing(totals, None, self.axes).rows_down(key, by_size=value, counts=counts)
        places, lengths = range(rows.height), rows[value].fill_null(0)
        bars = self.axes.barh(places, lengths, 0.65, color=PALE if is_stacked else COLORS[0])
        texts = ["not in the logs" if number is None else text(number) for number in rows[value]]
        self.axes.bar_label(bars, texts, padding=3, size=9)
        left = np.zeros(rows.height)
        for name, group in self.series() if is_stacked else ():
            amounts = dict(group.select(key, value).rows())
            widths = np.array([amounts.get(each) or 0 for each in rows[key]])
            self.axes.barh(places, widths, 0.65, left, label=name)
            left = left + widths
        self.axes.set(xlim=(0, 1.2 * max(lengths) or 1), xlabel=xlabel, xticks=[])

    def lines(self, x: str, y: str, *keys: str) -> None:
        for name, rows in self.series(*keys):
            self.axes.plot(rows[x], rows[y], marker=".", label=name)

    def steps(self, column: str, starts: Sequence[int], edges: Sequence[float]) -> None:
        """The requests of each period, which ``column`` names by its start."""
        for name, rows in self.series():
            counts = dict(rows.select(column, "requests").rows())
            heights = [counts.get(start, 0) for start in starts]
            self.axes.stairs(heights, edges, fill=not self.by, label=name)
        count_axis(self.axes.yaxis)

    def cdf(self, column: str, of: str, line: str = "") -> None:
        """From a table with a row for each statistic. ``of`` is the column that counts."""
        for name, rows in self.series():
            known = rows.filter(pl.col("statistic") != "mean", pl.col(column).is_not_null())
            values = known[column].clip(LEAST_S) if column.endswith("_s") else known[column]
            self.axes.plot(
                values, list(map(_rank, known["statistic"])), marker=".", label=name or line
            )
        total = self.table.filter(statistic="mean")[of].sum()
        self.axes.set(ylim=(0, 1.03), ylabel=f"{of} at or below (n = {total:,})")
        percent_axis(self.axes.yaxis)

    def published(self, points: Sequence[tuple[float, float]], source: str) -> None:
        """Only an ungrouped table has the note that cites the source."""
        if self.by:
            return
        places = zip(*points, strict=True)
        self.axes.plot(*places, "D", color=INK, fillstyle="none", label=f"published: {source}")

    def published_quantiles(self, values: Mapping[str, float], source: str) -> None:
        self.published([(value, _rank(name)) for name, value in values.items()], source)

    def latencies(self, key: str) -> None:
        rows = self.rows_down(key, by_size="calls", counts="calls")
        places = range(rows.height)
        seconds = rows.select(pl.col("p50_s", "p90_s", "p99_s", "max_s").clip(LEAST_S))
        self.axes.hlines(places, seconds["p50_s"], seconds["max_s"], PALE)
        for column, color in zip(seconds.columns[:3], COLORS, strict=False):
            self.axes.plot(seconds[column], places, "o", color=color, label=column[:-2])
        self.axes.plot(seconds["max_s"], places, "|", color=INK, label="max")
        self.axes.set_xlabel("call to result (calls in brackets)")
        seconds_axis(self.axes.xaxis, most_ticks=5)
        legend_above(self.axes, 4)

    def transitions(self) -> None:
        """A grid of the commonest names: each row's cells are shares of that row's transitions."""
        pairs = self.table.group_by("source", "target").agg(pl.col("transitions").sum())
        ends = pairs.unpivot(["source", "target"], index="transitions", value_name="name")
        totals = ends.group_by("name").agg(pl.col("transitions").sum())
        names = totals.sort("transitions", "name", descending=[True, False])["name"][:_MAX_GRID]
        place = {name: number for number, name in enumerate(names)}
        shares = np.zeros((len(names), len(names)))
        share = pl.col("transitions") / pl.col("transitions").sum().over("source")
        for source, target, value in pairs.with_columns(share).iter_rows():
            if source in place and target in place:
                shares[place[source], place[target]] = value
        edges = np.arange(len(names) + 1) - 0.5
        self.axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15 * shares.max())
        for row, column in np.argwhere(shares >= 0.005):
            color = "white" if shares[row, column] > 0.65 * shares.max() else INK
            text = f"{shares[row, column]:.0%}"
            self.axes.text(column, row, text, ha="center", va="center", size=8.5, color=color)
        short = [label(name, 16) for name in names]
        self.axes.set_xticks(range(len(names)), short, rotation=35, ha="right", size=9)
        self.axes.set_yticks(range(len(names)), short, size=9)
        self.axes.set(xlabel=f"next (n = {pairs['transitions'].sum():,})", ylabel="after")
        self.axes.invert_yaxis()
        self.axes.grid(visible=False)


def _name(key: Sequence[object]) -> str:
    return " · ".join(label(part, 26 if len(key) == 1 else 15) for part in key)


def _rank(statistic: str) -> float:
    return 1.0 if statistic == "max" else int(statistic[1:]) / 100
