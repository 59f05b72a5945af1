"""How charts look, and how they become inline SVG or a notebook figure."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure

from agenttrace.base.charts import COLORS, INK, Chart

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
    width_in = 1.15 * max(chart.width_in for chart in charts) * columns
    with _styled():
        drawn = ChartFigure(figsize=(width_in, sum(heights)), layout="constrained")
        cells = drawn.subfigures(len(rows), columns, squeeze=False, height_ratios=heights)
        for chart, cell in zip(charts, cells.flat, strict=False):
            cell.suptitle(chart.title, fontweight="bold", fontsize=10.5)
            chart.draw(cell.subplots())
    return drawn


def svg(chart: Chart, id_prefix: str) -> str:
    """``id_prefix`` keeps the ids of one page's charts apart."""
    text = io.StringIO()
    with _styled():
        drawn = Figure(figsize=(chart.width_in, chart.height_in), layout="constrained")
        chart.draw(drawn.subplots())
        drawn.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    markup = text.getvalue()
    markup = re.sub(r"<metadata>.*?</metadata>", "", markup[markup.index("<svg") :], flags=re.S)

    def prefixed(tag: re.Match[str]) -> str:
        return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{id_prefix}", tag[0])

    return re.sub(r"<[^>]*>", prefixed, markup)
