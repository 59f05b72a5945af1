"""Charts of a search for parameters."""

from functools import partial

from matplotlib.axes import Axes

from agenttrace.report.charts import COLORS, GREY, INK, label, legend_above
from agenttrace.report.registry import Chart
from agenttrace.studies.tune.objectives import Objective
from agenttrace.studies.tune.tuning import Tuning


def _search(tuning: Tuning, axes: Axes) -> None:
    trials = tuning.trials.drop_nulls(tuning.objective)
    values = trials[tuning.objective]
    best = values.cum_max() if Objective(tuning.objective).sign > 0 else values.cum_min()
    axes.plot(trials["trial"], values, ".", color=GREY, label="each trial")
    axes.step(trials["trial"], best, where="post", color=COLORS[0], label="best so far")
    axes.set(xlabel="trial (0: the defaults)", ylabel=tuning.objective)
    legend_above(axes)


def _held_out(tuning: Tuning, axes: Axes) -> None:
    means = tuning._means()
    colors = [{"tuned": COLORS[0], "default": INK}.get(design, GREY) for design in means]
    axes.barh(range(len(means)), list(means.values()), 0.7, color=colors)
    axes.set_yticks(range(len(means)), [label(design) for design in means])
    axes.set(ylim=(len(means) - 0.5, -0.5), xlabel=tuning.objective)
    axes.grid(False, axis="y")


def charts(tuning: Tuning) -> list[Chart]:
    height_in = max(2.0, 0.7 + 0.21 * len(tuning._means()))
    return [
        Chart("search", "Trials", partial(_search, tuning), tuning._search_title),
        Chart("held_out", "Held out", partial(_held_out, tuning), tuning._title, height_in),
    ]
