"""``capacity``: how much each design can carry."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from agenttrace.base.keywords import with_keywords
from agenttrace.base.wording import counted, duration
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Design, Slo
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.experiment.evaluator import Evaluator, Row
from agenttrace.experiment.options import CapacityOptions
from agenttrace.studies.capacity.limit import Limit, find_limits
from agenttrace.studies.capacity.result import Capacity
from agenttrace.studies.simulate.caveats import setup_notes
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source

# Memory binds where an infinite cache would carry this many times as much.
_MEMORY_BOUND_RATIO = 1.15
# A target that is only just met would leave room for one session and no more.
_TARGET_HEADROOM = 1.5


@with_keywords(CapacityOptions)
def capacity(source: Source | Workload, **options: Any) -> Capacity:
    """Find the most requests an hour that each design serves within the SLO, in a steady state.

    ``slo_share`` of the requests must meet both latency targets, the mean time to first token must
    meet its target, and its tail is bounded. Each combination of the options that are lists gets a
    row, with its range and the rule that binds. The search sets the load itself.
    """
    experiment = CapacityOptions.of(options)
    designs, bases = combined_designs(parts_of(experiment)), scenarios_of(experiment)
    evaluator = Evaluator.open(source, experiment)
    scenarios = evaluator.runnable(designs, bases)
    limits = find_limits([(evaluator, one) for one in scenarios], experiment.seed)
    runs = [
        {"design": number, **run, "meets_slo": run["strain"] <= 1}
        for number, limit in enumerate(limits)
        for sweep in (limit.rough, *limit.sweeps)
        if sweep is limit.rough or sweep.runs is not limit.rough.runs
        for run in sweep.runs
    ]
    table, notes = frame(described(limits)), capacity_notes(limits)
    return Capacity(table, frame(runs).drop("starts_slowly"), evaluator.unsupported, notes)


def described(limits: Sequence[Limit]) -> list[Row]:
    """Rows that also say what limits each design, or what target it would meet."""
    # The ceiling has the same router, and none of the rules that are there to save memory.
    unbounded = [
        replace(one.scenario, **vars(Design(router=one.scenario.router, policy="infinite")))
        for one in limits
    ]
    distinct = list(dict.fromkeys(unbounded))
    found = find_limits([(limits[0].evaluator, one) for one in distinct], [])
    evaluator, rows = limits[0].evaluator, []
    people, peak = (
        getattr(evaluator.experiment, "logged_people", None),
        evaluator.logged.busiest_hour_requests(),
    )
    for limit, scenario in zip(limits, unbounded, strict=True):
        ceiling = found[distinct.index(scenario)].rough
        resource = "prefill" if limit.commonest("starts_slowly") else "decode"
        is_short_of_memory = ceiling.requests_per_hour > _MEMORY_BOUND_RATIO * fmean(limit.rates)
        is_unknown = limit.is_cut_short or (ceiling.is_cut_short and not is_short_of_memory)
        rows.append(
            limit.row()
            | {
                "limit": None if is_unknown else "KV memory" if is_short_of_memory else resource,
                "ceiling_requests_per_hour": None
                if ceiling.is_cut_short
                else max(ceiling.requests_per_hour, fmean(limit.rates)),
                "people": people and peak and fmean(limit.rates) * people / peak,
                **reachable_targets(limit),
            }
        )
    return rows


def reachable_targets(limit: Limit) -> Row:
    """Where one session at a time misses the SLO, targets that it would meet. None help if too many
    requests are rejected."""
    slo, found = limit.scenario.slo, dict.fromkeys(("reachable_ttft_s", "reachable_tpot_s"))
    if limit.sessions:
        return found
    run = limit.evaluator.run(replace(limit.scenario, load=Load(1, steady=True)))
    spare_share = 1 - slo.share - np.mean(~run.is_served)
    if spare_share < 0:
        return found
    ttft_s, tpot_s = (
        np.nanquantile(np.append(each, 0), 1 - spare_share / 2) for each in (run.ttft_s, run.tpot_s)
    )
    # Under a target of one second, each rule's strain is the target that it needs.
    needs = Slo(1).strain(run.service())
    ttft_s = max(ttft_s, *(seconds for name, seconds in needs.items() if name.startswith("ttft")))
    return {
        "reachable_ttft_s": slo.ttft_s if ttft_s <= slo.ttft_s else _roomy(ttft_s),
        "reachable_tpot_s": slo.tpot_s if tpot_s <= slo.tpot_s else _roomy(tpot_s),
    }


def _roomy(seconds: float) -> float:
    seconds *= _TARGET_HEADROOM
    return round(float(seconds), 1 - math.floor(math.log10(seconds)))


def capacity_notes(limits: Sequence[Limit]) -> list[str]:
    scenarios = [replace(limit.scenario, load=Load(1, steady=True)) for limit in limits]
    slo, (low, high) = scenarios[0].slo, scenarios[0].cluster.throughput_range
    widening = f"{1 - low:.0%} down and {high - 1:.0%} up"
    widened = f", widened by the error measured for such costs: {widening}" if high > 1 else ""
    notes = [
        *setup_notes(limits[0].evaluator, scenarios),
        f"At capacity, {100 * slo.share:g}% of requests meet the SLO, the mean time to first token "
        f"meets it, the p99 is within {duration(slo.p99_ttft_s)}, and no request waits "
        f"{duration(slo.longest_ttft_s)}. A range is that of "
        f"{counted(len(limits[0].sweeps), 'seed')}{widened}.",
    ]
    if rejected := max(min(run["rejected_share"] for run in one.rough.runs) for one in limits):
        notes.append(
            f"Even at the lightest load tried, up to {100 * rejected:.3g}% of requests are "
            "rejected, and count as misses: they are over the context limit, fit no replica's KV "
            "memory, or are turned away by the admission rule."
        )
    return notes


def frame(rows: list[Row]) -> pl.DataFrame:
    """A column that is null in every row still gets its type."""
    table = pl.DataFrame(rows, infer_schema_length=None)
    texts = pl.selectors.by_name("system", "router", "limit", "binding_rule", require_all=False)
    return table.with_columns(texts.cast(pl.String)).cast({pl.Null: pl.Float64})
