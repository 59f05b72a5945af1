"""Charts of a search for parameters."""

import polars as pl

from agenttrace.base.charts import COLORS, GREY, INK, Axes, label, legend_above, name_rows
from agenttrace.studies.tune.objectives import Objective


def search(trials: pl.DataFrame, objective: Objective, axes: Axes) -> None:
    trials = trials.drop_nulls(objective.name)
    values = trials[objective.name]
    best = values.cum_max() if objective.sign > 0 else values.cum_min()
    axes.plot(trials["trial"], values, ".", color=GREY, label="each trial")
    axes.step(trials["trial"], best, where="post", color=COLORS[0], label="best so far")
    axes.set(xlabel="trial (0: the defaults)", ylabel=objective.name)
    legend_above(axes)


def held_out(means: dict[str, float], objective: str, axes: Axes) -> None:
    colors = [{"tuned": COLORS[0], "default": INK}.get(design, GREY) for design in means]
    axes.barh(range(len(means)), list(means.values()), 0.7, color=colors)
    name_rows(axes, [label(design) for design in means])
    axes.set_xlabel(objective)
