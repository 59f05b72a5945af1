"""``advise``: the best use of the present GPUs, and what each change gains alone."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from agenttrace.base.cores import on_all_cores
from agenttrace.base.errors import InputError
from agenttrace.base.keywords import with_keywords
from agenttrace.base.wording import counted, short_count
from agenttrace.engines.registry import ENGINES
from agenttrace.engines.settings import engine_settings
from agenttrace.engines.support import Engine
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.experiment.cluster.scenario import Design, Scenario
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.experiment.evaluator import Evaluator, Row, for_each
from agenttrace.experiment.options import CapacityOptions
from agenttrace.studies.advise.changes import RISKY_KINDS, Change, changes_to
from agenttrace.studies.advise.result import Advice
from agenttrace.studies.advise.search import (
    SEARCHED_KINDS,
    Changes,
    Deployments,
    best_changes,
    quickly_best,
    rivals_alone,
)
from agenttrace.studies.capacity.api import capacity_notes, described, frame
from agenttrace.studies.capacity.limit import Limit, find_limits
from agenttrace.studies.capacity.runs import is_heavy
from agenttrace.studies.capacity.search import bracket
from agenttrace.studies.costs import HOURS_PER_MONTH, gpu_rents, monthly_usd
from agenttrace.studies.options import AdviseOptions
from agenttrace.workload.caveats import workload_caveats
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source

# A capacity from a few runs lay this near to that of the full search in nine cases of ten.
_QUICK_ERROR = 0.05
# A single seed has no range of its own. Most lie this near to the others.
_ONE_SEED_ERROR = 0.02
# The search for the capacity with FP8 KV starts at this many times the load without it.
_USUAL_FP8_GAIN = 1.15
# Where the warm-up has this share of a full run's requests, runs are slow and seeds differ little.
_ONE_SEED_FROM_SHARE = 0.25
_QUICK_NOTE = (
    "Only the present and the best deployment get the full search. The other rows come from "
    f"a few runs of one seed, so a difference of under {_QUICK_ERROR:.0%} is noise."
)


def present_deployment(experiment: AdviseOptions) -> tuple[Design, Scenario]:
    (design, *designs), (base, *bases) = (
        combined_designs(parts_of(experiment)),
        scenarios_of(experiment),
    )
    if designs or bases:
        raise InputError("advise starts from one deployment, so give one value for each option")
    if callable(design.router) or design.policy.partition(":")[0] not in POLICIES:
        raise InputError("advise gives an engine's settings, so it takes no rule written in Python")
    offered = ENGINES[base.cluster.groups[0].plan.engine].offers["router"]
    if design.router not in offered and not design.named & {"router", "system"}:
        design = replace(design, router="consistent-hash")
    return design, base


@with_keywords(AdviseOptions)
def advise(source: Source | Workload, **options: Any) -> Advice:
    """Find the best deployment on the present GPUs, and what each change gains alone.

    The options describe what you run now. The best deployment comes with the commands for your
    ``engine``, and each change with its cost and what it asks of you. No models are needed.
    """
    experiment = AdviseOptions.of(options)
    design, base = present_deployment(experiment)
    engine = ENGINES[base.cluster.groups[0].plan.engine]
    evaluator = Evaluator.open(source, experiment)
    deployments = Deployments(evaluator, design, base, engine)
    (rough,) = find_limits([deployments.changed(())], [])
    input_tokens = evaluator.simulator.trace.input_tokens
    changes = changes_to(rough.scenario, engine, experiment, input_tokens, evaluator.plugin_tuning)
    fields, refusals = rivals_alone(deployments, changes)
    sessions = max(1, round(rough.rough.sessions))
    (chosen, found), (present, present_row) = _all_of(
        "Searching deployments",
        partial(_searched, deployments, changes, sessions),
        partial(_described_in_full, rough, experiment.seed),
    )
    with_fp8, _ = deployments.possible((*chosen, one) for one in changes if one.kind == "precision")
    fp8_sessions = max(1, round(_USUAL_FP8_GAIN * found.rough.sessions))
    # The longest tasks go first, so that the short ones keep the other cores busy meanwhile.
    searched, combined, *alone = _all_of(
        "Trying changes",
        lambda: _in_full(found, experiment.seed) if chosen else present,
        lambda: quickly_best(with_fp8, fp8_sessions) if with_fp8 else None,
        *(partial(quickly_best, entrants, sessions) for entrants in fields),
    )
    alone.sort(key=lambda each: -each[1].rates[0])

    finalists = [((), present), (chosen, searched)]
    for single, limit in [each for each in alone if each[0][0].kind in SEARCHED_KINDS][:1]:
        if all(single != chosen and _beats(limit, other) for chosen, other in finalists):
            finalists.append((single, _in_full(limit, experiment.seed)))
    gaining = (each for each in finalists if _beats(each[1], present))
    chosen, best = max(gaining, key=lambda each: fmean(each[1].rates), default=finalists[0])

    row = partial(_row, present, engine, experiment)
    return Advice(
        _priced(present_row, present, experiment),
        frame([row(*each) for each in alone]),
        row(chosen, best, 0)
        | {"settings": _settings(engine, best), "options": deployments.applied(chosen)[1]},
        row(*combined) if combined and _beats(combined[1], best, _QUICK_ERROR) else None,
        evaluator.unsupported | refusals,
        _workload_text(evaluator),
        workload_caveats(evaluator.workload),
        [*capacity_notes([present]), _price_note(base, experiment), _QUICK_NOTE],
    )


def _all_of(title: str, *tasks: Callable[[], Any]) -> list[Any]:
    return for_each(title, operator.call, tasks, [])


def _searched(
    deployments: Deployments, changes: list[Change], sessions: int
) -> tuple[Changes, Limit]:
    """The best changes, with their rough limit. Under a light load that is found as `capacity`
    finds it, so that the same seeds give the same figure."""
    chosen, rough = best_changes(deployments, changes, sessions)
    candidate = deployments.changed(chosen)
    return chosen, Limit(*candidate, rough or bracket(candidate), [])


def _described_in_full(limit: Limit, seeds: list[int]) -> tuple[Limit, Row]:
    limit = _in_full(limit, seeds)
    return limit, described([limit])[0]


def _in_full(limit: Limit, seeds: list[int]) -> Limit:
    """``seeds`` are the user's, if any."""
    if not seeds and is_heavy(limit.evaluator, limit.rough.sessions, _ONE_SEED_FROM_SHARE):
        return replace(limit, sweeps=[limit.sweep_of(0, with_slowdown=False)])
    return replace(limit, sweeps=[*on_all_cores(limit.sweep_of, seeds or CapacityOptions().seed)])


def _beats(one: Limit, other: Limit, error: float = 0) -> bool:
    if len(one.rates) == 1 or len(other.rates) == 1:
        error = max(error, _ONE_SEED_ERROR)
    return min(one.rates) > (1 + error) * max(other.rates)


def _settings(engine: Engine, limit: Limit) -> dict[str, str]:
    return engine_settings(
        engine, limit.scenario, limit.scenario.cluster, limit.evaluator.bundle_folder
    )


def _row(
    present: Limit,
    engine: Engine,
    experiment: AdviseOptions,
    changes: Changes,
    limit: Limit,
    error: float = _QUICK_ERROR,
) -> Row:
    before, after = _settings(engine, present), _settings(engine, limit)
    how = [f"{where}: {text}" for where, text in after.items() if before.get(where) != text]
    # A cluster that cannot keep a session open on each replica is no base for a ratio.
    has_ratio = present.sessions >= present.scenario.cluster.replicas
    return {
        "change": " + ".join(change.name for change in changes) or "none",
        "kind": "+".join(change.kind for change in changes),
        "gain": fmean(limit.rates) / fmean(present.rates) if has_ratio else None,
        "within_noise": not (_beats(limit, present, error) or _beats(present, limit, error)),
        "risks_quality": any(change.kind in RISKY_KINDS for change in changes),
        **_priced(limit.row(), limit, experiment),
        "asks": "; ".join(dict.fromkeys(change.asks for change in changes)),
        "how": "\n".join([*how, *(change.advice for change in changes if change.advice)]),
    }


def _priced(row: Row, limit: Limit, experiment: AdviseOptions) -> Row:
    prices = experiment.gpu_usd_per_hour, experiment.memory_usd_per_gb_month
    usd = monthly_usd(limit.scenario.cluster, *prices)
    millions = row["requests_per_hour"] * HOURS_PER_MONTH / 1e6
    million_usd = usd / millions if usd and millions else None
    return row | {"monthly_usd": usd, "million_requests_usd": million_usd}


def _workload_text(evaluator: Evaluator) -> str:
    compiled, trace = evaluator.simulator.compiled, evaluator.simulator.trace
    reusable = compiled.hit_rate_ceiling
    return (
        f"The logs hold {counted(evaluator.logged.requests.height, 'request')} in "
        f"{counted(trace.sessions.height, 'session')}. The mean prompt has "
        f"{short_count(trace.input_tokens.mean())} tokens, and {reusable:.0%} of all prompt tokens "
        "had been sent before."
    )


def _price_note(present: Scenario, experiment: AdviseOptions) -> str:
    rents = gpu_rents(present.cluster, experiment.gpu_usd_per_hour)
    if unpriced := [name for name, usd in rents.items() if usd is None]:
        return f"{unpriced[0]} has no usual rent. To see costs, give --gpu-usd-per-hour."
    gpus = ", ".join(f"one {name.upper()} at ${usd:.2f} an hour" for name, usd in rents.items())
    return (
        f"Costs take {gpus} and tier memory at ${experiment.memory_usd_per_gb_month:g} a GB a "
        "month. The cost of a million requests is for a cluster that is at capacity all month."
    )
