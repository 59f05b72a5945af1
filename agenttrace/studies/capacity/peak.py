"""Where a design's requests peak before its SLO breaks.

Once the GPUs are full, more sessions only crowd the cache. Under a loose SLO it may then thrash,
and serve a fraction of what it could. No session sends more often than one did under a lighter
load, so each run bounds what any heavier one can carry.
"""

import math
from collections.abc import Callable
from itertools import pairwise

from agenttrace.experiment.evaluator import Row
from agenttrace.studies.capacity.runs import Sweep, load_of

RunAt = Callable[[int], Row]
# Requests have stopped growing where they grow by less than this power of the load.
_SATURATED_POWER = 0.3
# Short runs go on until no load that they skipped could carry this many times the best of them.
_ROUGH_RATIO = 1.3
# A short run is past the peak if it carries less than this share of what a lighter one did.
FALLEN_SHARE = 0.97
# Full runs lower the load by the first ratio, or by the second while short runs show more to come.
_STEP_RATIOS = 0.92, 0.96
# A full run is a peak if it carries this many times as much as all the heavier ones.
_LEAST_RISE = 1.01


def is_saturated(lighter: Row, heavier: Row) -> bool:
    growth = (load_of(heavier) / load_of(lighter)) ** _SATURATED_POWER
    return bool(heavier["requests_per_hour"] <= growth * lighter["requests_per_hour"])


def _kept_rates(runs: list[Row]) -> dict[float, float]:
    """The requests an hour at each load that kept the SLO, the lightest first."""
    kept = (run for run in sorted(runs, key=load_of) if run["strain"] <= 1)
    return {load_of(run): run["requests_per_hour"] for run in kept}


def rough_peak(rough: Sweep, cycle_s: float, run_at: RunAt) -> Sweep:
    """``cycle_s`` is the time from one request of a logged session to the next."""
    runs = [*rough.runs]
    while best := max((rates := _kept_rates(runs)).values()):
        least = min(best * cycle_s / 3600, *rates)
        gaps = pairwise(({least: least * 3600 / cycle_s} | rates).items())
        bounds = [(rate * high / low, math.sqrt(low * high)) for (low, rate), (high, _) in gaps]
        most, middle = max(bounds, default=(0, 0))
        if most <= _ROUGH_RATIO * best or round(middle) in (0, *map(load_of, runs)):
            break
        runs.append(run_at(round(middle)))
    if rates[max(rates)] >= FALLEN_SHARE * best:
        return Sweep(runs, rough.sessions, rough.is_cut_short)
    return Sweep(runs, max(rates, key=rates.__getitem__), is_peak=True)


def settled_peak(sweep: Sweep, load: float, rough: Sweep, run_at: RunAt) -> Sweep:
    """``sweep``, or else the load below ``load`` that carries the most, if that is more."""
    rates, runs = _kept_rates(rough.runs), sweep.runs
    while True:
        wanted = _LEAST_RISE * sweep.requests_per_hour
        is_more_to_come = any(rate > wanted for at, rate in rates.items() if at < load)
        load = math.floor(_STEP_RATIOS[is_more_to_come] * load)
        if not load or any(rate * load / at <= wanted for at, rate in rates.items() if at <= load):
            return sweep
        runs = [*runs, run := run_at(load)]
        if run["strain"] <= 1 and run["requests_per_hour"] > wanted:
            sweep = Sweep(runs, load, is_peak=True)
        elif wanted and not is_more_to_come:
            return sweep
