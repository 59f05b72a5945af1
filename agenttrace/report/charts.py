"""How charts look, and how they become inline SVG or a notebook figure."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, NullLocator

from agenttrace.base.wording import duration, short_count
from agenttrace.report.registry import Chart

# Okabe and Ito's colours, which stay apart under colour blindness, then darker spares.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6a4c93", "#7f6a00")
GREY = "#8a94a3"
PALE = "#ccd2db"
INK = "#1c2430"
WIDTH_IN = 5.0

_STYLE: dict[Any, Any] = {
    # Names from logs stay text: no mathematics between dollar signs.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "agenttrace",
    "font.size": 10,
    "text.color": INK,
    "axes.prop_cycle": f"cycler(color={COLORS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8c0cc",
    "axes.labelcolor": "#4a5565",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8ebf0",
    "xtick.color": "#b8c0cc",
    "ytick.color": "#b8c0cc",
    "xtick.labelcolor": "#4a5565",
    "ytick.labelcolor": "#4a5565",
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.4,
}
_ROUND_SECONDS = (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 36_000, 864_000)


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts for any script.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class ChartFigure(Figure):
    """Shows itself in a notebook without pyplot, and keeps its style whenever it is drawn."""

    def draw(self, renderer: RendererBase) -> None:
        with _styled():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def figure(charts: Sequence[Chart]) -> Figure:
    """The charts with their titles, two to a row."""
    columns = min(len(charts), 2)
    rows = [charts[at : at + columns] for at in range(0, len(charts), columns)]
    heights = [max(chart.height_in for chart in row) + 0.4 for row in rows]
    with _styled():
        drawn = ChartFigure(figsize=(1.15 * WIDTH_IN * columns, sum(heights)), layout="constrained")
        cells = drawn.subfigures(len(rows), columns, squeeze=False, height_ratios=heights)
        for chart, cell in zip(charts, cells.flat, strict=False):
            cell.suptitle(chart.title, fontweight="bold", fontsize=10.5)
            chart.draw(cell.subplots())
    return drawn


def svg(chart: Chart, id_prefix: str) -> str:
    """``id_prefix`` keeps the ids of one page's charts apart."""
    text = io.StringIO()
    with _styled():
        drawn = Figure(figsize=(WIDTH_IN, chart.height_in), layout="constrained")
        chart.draw(drawn.subplots())
        drawn.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    markup = text.getvalue()
    markup = re.sub(r"<metadata>.*?</metadata>", "", markup[markup.index("<svg") :], flags=re.S)

    def prefixed(tag: re.Match[str]) -> str:
        return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{id_prefix}", tag[0])

    return re.sub(r"<[^>]*>", prefixed, markup)


def label(name: object, most_chars: int = 26) -> str:
    """A name from a log, short and printable. A leading underscore would hide it from a legend."""
    text = "unknown" if name is None else "".join(filter(str.isprintable, str(name)))
    if len(text) > most_chars:
        half = most_chars // 2
        text = f"{text[: half - 1]}…{text[-half:]}"
    return f" {text}" if text.startswith("_") else text


def percent_axis(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(100 * value, 6):g}%"))


def count_axis(axis: Axis, log: bool = False) -> None:
    """Ticks such as 20k and 1.5M. Call it after plotting."""
    if log:
        low, high = _log_scale(axis)
        few_decades = math.log10(high / low) < 2.2
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if few_decades else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: short_count(value)))


def seconds_axis(axis: Axis, most_ticks: int = 7) -> None:
    """A log scale with ticks such as 10 ms and 1 h. Call it after plotting."""
    low, high = _log_scale(axis)
    ticks = [seconds for seconds in _ROUND_SECONDS if low <= seconds <= high]
    if len(ticks) < 2:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(FixedLocator(ticks[:: math.ceil(len(ticks) / most_ticks)]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: duration(value)))


def _log_scale(axis: Axis) -> tuple[float, float]:
    axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
    axis.set_minor_locator(NullLocator())
    low, high = sorted(axis.get_view_interval())
    return low, high


def legend_above(axes: Axes, columns: int = 3) -> None:
    """Clear of the data, and costs no width on a phone."""
    axes.legend(ncols=columns, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0.2)
