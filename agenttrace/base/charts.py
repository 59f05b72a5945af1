"""What a result draws its charts with. Matplotlib is slow to import, so only drawing loads it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from agenttrace.base.wording import duration, short_count

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.axis

Axes: TypeAlias = "matplotlib.axes.Axes"
Axis: TypeAlias = "matplotlib.axis.Axis"

# Okabe and Ito's colours, which stay apart under colour blindness, then darker spares.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6a4c93", "#7f6a00")
GREY = "#8a94a3"
PALE = "#ccd2db"
INK = "#1c2430"
WIDTH_IN = 5.0
_ROUND_SECONDS = (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 36_000, 864_000)


@dataclass(frozen=True)
class Chart:
    # What ``result.plot(name)`` takes.
    name: str
    title: str
    draw: Callable[[Axes], None]
    height_in: float = 3.0
    width_in: float = WIDTH_IN


def label(name: object, most_chars: int = 26) -> str:
    """A name from a log, short and printable. A leading underscore would hide it from a legend."""
    text = "unknown" if name is None else "".join(filter(str.isprintable, str(name)))
    if len(text) > most_chars:
        half = most_chars // 2
        text = f"{text[: half - 1]}…{text[-half:]}"
    return f" {text}" if text.startswith("_") else text


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """For a chart with a row at each of y = 0, 1, 2 and so on, the first at the top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(visible=False, axis="y")


def percent_axis(axis: Axis) -> None:
    axis.set_major_formatter(lambda value, _: f"{round(100 * value, 6):g}%")


def count_axis(axis: Axis, log: bool = False) -> None:
    """Ticks such as 20k and 1.5M. Call it after plotting."""
    if log:
        low, high = _log_scale(axis)
        _log_ticks(axis, (1, 2, 5) if math.log10(high / low) < 2.2 else (1,))
    axis.set_major_formatter(lambda value, _: short_count(value))


def seconds_axis(axis: Axis, most_ticks: int = 7) -> None:
    """A log scale with ticks such as 10 ms and 1 h. Call it after plotting."""
    low, high = _log_scale(axis)
    ticks = [seconds for seconds in _ROUND_SECONDS if low <= seconds <= high]
    if len(ticks) < 2:
        _log_ticks(axis, (1, 2, 5))
    else:
        axis.set_ticks(ticks[:: math.ceil(len(ticks) / most_ticks)])
    axis.set_major_formatter(lambda value, _: duration(value))


def _log_scale(axis: Axis) -> tuple[float, float]:
    axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
    axis.set_ticks([], minor=True)
    low, high = sorted(axis.get_view_interval())
    return low, high


def _log_ticks(axis: Axis, multiples: tuple[int, ...]) -> None:
    from matplotlib.ticker import LogLocator

    axis.set_major_locator(LogLocator(subs=multiples))


def legend_above(axes: Axes, columns: int = 3) -> None:
    """Clear of the data, and costs no width on a phone."""
    axes.legend(ncols=columns, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0.2)
