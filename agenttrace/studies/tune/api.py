"""``tune``: search parameters on training sessions, and score them on held-out ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from agenttrace.base.errors import InputError, UnsupportedError
from agenttrace.base.extras import require_extra
from agenttrace.base.keywords import with_keywords
from agenttrace.base.options import parse_specs
from agenttrace.base.progress import announce
from agenttrace.base.wording import counted
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import PARTS, REGISTRIES, Design
from agenttrace.experiment.cluster.simulator import UnsupportedPartError
from agenttrace.experiment.description import (
    cache_scenarios_of,
    clusters_of,
    loads_of,
    scenarios_of,
)
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.experiment.evaluator import Evaluator, Row
from agenttrace.experiment.options import CapacityOptions
from agenttrace.experiment.scored_workload import unseen
from agenttrace.experiment.tuned_config import plugin_folder, tuned_on, write_config
from agenttrace.studies.capacity.limit import find_limits
from agenttrace.studies.options import TuneOptions
from agenttrace.studies.simulate.caveats import setup_notes
from agenttrace.studies.tune.objectives import CAPACITY, Objective
from agenttrace.studies.tune.search import Values, search
from agenttrace.studies.tune.space import Space, search_space
from agenttrace.studies.tune.tuning import ORACLE_TAG, OWN, Tuning
from agenttrace.training.bundles import open_models
from agenttrace.training.overlap import content_digests
from agenttrace.training.split import split
from agenttrace.workload.caveats import workload_caveats
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source, load_workload
from agenttrace_predictors.plugin.settings import TUNED_FILE, Settings

# A spec for some parts, such as {"router": "dynamo:prefill_weight=4"}.
Specs = Mapping[str, str]
# Of the plug-in's settings, the ranges that have ever done well. Beside a tier it pins nothing.
_PLUGIN_QUEUE = "slack:burst=0.01..0.15:backlog=0.3..4:late=0.1..1:aging=0.003..0.1:max_wait=5..25"
_PLUGIN_PINS = {
    False: "pin_wait=0.3..25:pin_rate=0.003..0.03",
    True: f"pin_wait={Settings.pin_wait}:pin_rate={Settings.pin_rate}",
}


@with_keywords(TuneOptions)
def tune(source: Source | Workload, **options: Any) -> Tuning:
    """Search a design's parameters on training sessions, and score them on held-out ones.

    The parts that are named are searched, or else all those of the ``system``, for the best mean
    ``objective`` over the loads, sizes and seeds. ``name:key=value`` fixes a parameter, and
    ``key=low..high`` bounds it. A ``policy`` alone is tuned on one cache, as in ``replay``; any
    other part, objective or cluster option makes it a cluster, as in ``simulate``.

    The held-out sessions are those that ``fit`` holds out with the first ``seed``.
    """
    experiment = TuneOptions.of(options)
    is_plugin = experiment.system == ["plugin"]
    objective, out = experiment.objective or (CAPACITY if is_plugin else None), experiment.out
    if not experiment.seed:
        seeds = CapacityOptions().seed if objective == CAPACITY else [0]
        experiment = replace(experiment, seed=seeds)
    design, space = _design_and_space(experiment)
    rivals, loads = _rivals(space, experiment.against), loads_of(experiment)
    is_cluster = (
        objective not in (None, "hit_rate")
        or experiment.needs_cluster
        or bool(experiment.rate or experiment.speedup)
    )
    goal = Objective(objective or ("goodput_per_s" if is_cluster else "hit_rate"))
    bases: Any = scenarios_of(experiment) if is_cluster else []
    if objective == CAPACITY and loads != [Load()]:
        raise InputError("the search for a capacity sets the load, so give none")
    if out is not None and Path(out).expanduser().is_dir():
        raise InputError(f"{out} is a folder: name the file to write, such as tuned.toml")
    require_extra("tune", "optuna", subject="tune")

    models = None if experiment.models is None else open_models(experiment.models)
    if is_plugin and out is None and (folder := plugin_folder(models)):
        out = folder / TUNED_FILE
    train, held_out, how = _train_and_held_out(load_workload(source), experiment)
    seen = [*content_digests(train), *tuned_on(experiment.config)]
    training = Evaluator(train, experiment, models)
    # The sides of one log share no session, however alike scripted ones may open.
    left_out = tuned_on(experiment.config) if experiment.test_logs is None else seen
    scoring = Evaluator(unseen(held_out, models, left_out), experiment, models)
    sizes = (counted(side.logged.sessions.height, "session") for side in (training, scoring))
    caveats = ["Tuned on {}, and scored on {} ({}).".format(*sizes, how)]
    if is_cluster:
        bases = bases if objective == CAPACITY else training.loaded(bases)
        caveats += setup_notes(scoring, bases)
    else:
        usual_capacities = training.one_cache(loads[0].concurrency).default_capacities()
        bases = cache_scenarios_of(experiment, experiment.concurrency, usual_capacities)
        caveats += workload_caveats(scoring.logged)

    def measure(evaluator: Evaluator, specs: Specs) -> list[Row]:
        placed = (evaluator.place(_with(design, specs), base) for base in bases)
        if objective == CAPACITY:
            limits = find_limits([(evaluator, one) for one in placed], experiment.seed)
            return [limit.row() for limit in limits]
        return evaluator.measure([run for one in placed for run in evaluator.seeded(one)])

    trials, seed = experiment.trials, experiment.seed[0]
    announce(f"Searching {counted(len(space.dimensions), 'parameter')} in {trials} trials")
    tried, best = _search(lambda specs: measure(training, specs), space, goal, trials, seed)
    if objective == CAPACITY and not tried[CAPACITY][best]:
        raise UnsupportedError(
            "every trial misses the SLO even with one session at a time: loosen it, or use faster "
            "replicas"
        )
    tuned = space.specs({each.key: tried[each.key][best] for each in space.dimensions})
    whole = training.place(_with(design, tuned), bases[0]).parts()
    comment = f"Tuned for {goal.name} on {counted(train.sessions.height, 'session')}."
    config = (
        write_config(out, whole if is_cluster else tuned, tuned, comment, seen) if out else None
    )

    announce("Scoring on the held-out sessions")
    rows, unsupported = [], scoring.unsupported
    for name, specs in {"default": space.fixed, "tuned": tuned, **rivals}.items():
        try:
            rows += [{"design": name, **row} for row in measure(scoring, specs)]
        except UnsupportedPartError as error:
            if name in OWN:
                raise
            unsupported[name] = error.reason
    table = pl.DataFrame(rows, infer_schema_length=None)
    return Tuning(tuned, goal.name, table, tried, unsupported, config, best, caveats)


def _with(design: Design, specs: Specs) -> Design:
    changes: dict[str, Any] = dict(specs)
    return replace(design, **changes)


def _design_and_space(experiment: TuneOptions) -> tuple[Design, Space]:
    """The parts that are not searched come from the system, the tuned file or the defaults."""
    named = {part: specs for part in PARTS if (specs := getattr(experiment, part))}
    for part, specs in named.items():
        if len(specs) != 1 or not isinstance(specs[0], str):
            raise InputError(f"tune takes one {part} by name; others to compare go in `against`")
    if not named and len(experiment.system) != 1:
        raise InputError("name what to tune, as in --router learned or --policy saga")
    rest = {part: specs for part, specs in parts_of(experiment).items() if part not in named}
    design, *others = combined_designs(rest)
    if others:
        raise InputError("tune takes one system")
    searched = {part: specs[0] for part, specs in named.items()} or design.parts()
    if not named and not clusters_of(experiment)[0].plan.tiers:
        del searched["prefetch"]
    if not named and design.system == "plugin":
        pins = _PLUGIN_PINS[bool(clusters_of(experiment)[0].plan.tiers)]
        named = searched = {"queue": f"{_PLUGIN_QUEUE}:{pins}", "policy": design.policy}
    space = search_space(searched, REGISTRIES)
    return replace(design, named=design.named.union(named)), space


def _rivals(space: Space, against: list[str]) -> dict[str, Specs]:
    part, own = next(iter(space.fixed.items()))
    return {
        spec.label + (ORACLE_TAG if spec.entry.oracle else ""): {**space.fixed, part: spec.label}
        for spec in parse_specs(part, against, REGISTRIES[part])
        if spec.label != own and (not spec.entry.oracle or spec.label in against)
    }


def _train_and_held_out(logs: Workload, experiment: TuneOptions) -> tuple[Workload, Workload, str]:
    if experiment.test_logs is not None:
        return logs, load_workload(experiment.test_logs), "given apart"
    data = split(logs, experiment.holdout, experiment.seed[0])
    return data.train, data.held_out, f"split by {data.method}"


def _search(
    measure: Callable[[Specs], list[Row]], space: Space, goal: Objective, trials: int, seed: int
) -> tuple[pl.DataFrame, int]:
    """The trials, and the first of the best."""
    default_rows = measure(space.fixed)
    if goal.mean(default_rows) is None:
        raise UnsupportedError(f"the training sessions give no {goal.name} on this cluster")

    def merit(values: Values) -> float | None:
        rows = measure(space.specs(values))
        mean = goal.mean(rows)
        return goal.sign * mean if mean is not None and goal.is_fair(rows, default_rows) else None

    tried = search(space, merit, trials, seed % 2**32)
    merits = pl.Series(goal.name, [found for _, found in tried], pl.Float64)
    table = pl.DataFrame([values for values, _ in tried]).with_columns(merits * goal.sign)
    return table.with_row_index("trial"), merits.arg_max() or 0
