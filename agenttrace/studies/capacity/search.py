"""The one search: the most requests an hour that a design serves steadily within its SLO.

Short runs find the rough number of open sessions at which the SLO breaks. Each seed then makes
several full runs around that load, more of them where they disagree, and its answer is where a line
through them meets the limit. No single run decides it, and it depends on no earlier search.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from agenttrace.experiment.evaluator import Row
from agenttrace.studies.capacity.peak import is_saturated, rough_peak, settled_peak
from agenttrace.studies.capacity.runs import (
    QUICK_LENGTH,
    TELLING_LOG_STRAIN,
    Candidate,
    Sweep,
    is_heavy,
    is_sound,
    is_telling,
    load_of,
    log_strain,
    measure,
    short_run,
)

# The first guess has this many requests running on each replica, and at most so many sessions open
# for each of those.
_GUESSED_BATCH, _MOST_GUESSED_IDLE = 8, 20
# Short runs bracket the limit this closely.
_BRACKET_RATIO = 1.3
# While the limit is not yet bracketed, strain is taken to grow as this power of the load.
_USUAL_POWER, _STEP_RATIOS = 2, (1.25, 2.5)
# An overloaded run is slow. So a heavy load rises by the smallest step, and one that is known to be
# near the limit moves by it for this many runs.
_CAREFUL_STEPS = 3
# The least and the most that the power is found to be.
_POWERS = (0.5, 12)
# A seed's full runs aim at these logarithms of strain, in turn.
_AIMS = (-0.1, 0.1, 0, -0.2, -0.05, -0.15)
# Runs go on to the end of their sessions, which is slow, until one this near to the limit has.
_SLOWDOWN_LOG_STRAIN = 0.7
# A seed stops at this many sound runs if they agree to within the share, or else once their mean
# is known as well as that of so many that agree.
_SOUND_RUNS, _AGREEING_SHARE, _MOST_RUNS = 3, 0.015, 18
# At a sheer cliff, a quick sweep closes in until a load that misses is this near to one that holds.
_PINNED_RATIO = 1.03
# With fewer sessions than this, a second run at one load would add nothing to the rounding.
_LEAST_REPEATED_LOAD = 20


def bracket(
    candidate: Candidate,
    near: float = 0,
    run_at: Callable[[Candidate, int], Row] = short_run,
    ratio: float = _BRACKET_RATIO,
) -> Sweep:
    """Steps until the SLO is kept at one load and missed at another, and then closes in until they
    are within ``ratio``. It starts from ``near`` sessions, or else from a guess."""
    pace, running = candidate[0].pace, _GUESSED_BATCH * candidate[1].cluster.replicas
    load, runs = near or running * min(pace.cycle_s / pace.mean_request_s, _MOST_GUESSED_IDLE), {}
    kept, missed = 0, pace.most_sessions + 1
    while missed > kept + 1 and (missed > kept * ratio or missed not in runs):
        sessions = int(np.clip(round(load), kept + 1, missed - 1))
        runs[sessions] = run = run_at(candidate, sessions)
        kept, missed = (sessions, missed) if run["strain"] <= 1 else (kept, sessions)
        step = np.clip(math.exp(abs(log_strain(run)) / _USUAL_POWER), *_STEP_RATIOS)
        is_rising = sessions == kept
        if (near and len(runs) <= _CAREFUL_STEPS) or (is_rising and is_heavy(candidate[0], kept)):
            step = _STEP_RATIOS[0]
        load = sessions * step if is_rising else sessions / step
        if kept and missed in runs:
            load = math.sqrt(kept * missed)
    rough = Sweep(list(runs.values()), kept, is_cut_short=kept > 0)
    if kept and missed in runs:
        load = np.interp(0, [log_strain(runs[end]) for end in (kept, missed)], [kept, missed])
        rough = Sweep(rough.runs, float(load))
    if kept and (rough.is_cut_short or is_saturated(runs[kept], runs[missed])):
        return rough_peak(rough, pace.cycle_s, partial(run_at, candidate))
    return rough


def settle(
    candidate: Candidate, rough: Sweep, is_quick: bool = False, with_slowdown: bool = True
) -> Sweep:
    """One seed's runs around the rough limit. Under a heavy load, and in a quick sweep, they need
    not agree. Under a light load, short runs seldom see a cache thrash, so put a cliff too high.
    """
    if not rough.sessions or rough.is_cut_short:
        return rough
    (evaluator, scenario), is_slow = candidate, is_heavy(candidate[0], rough.sessions)
    length = QUICK_LENGTH if is_quick else 1
    needs_slowdown = with_slowdown and not is_quick
    peak_needs_slowdown = needs_slowdown and not is_slow

    def run_at(load: int) -> Row:
        return measure(candidate, load, length, peak_needs_slowdown, is_quick)

    heavier = min((run for run in rough.runs if load_of(run) > rough.sessions), key=load_of)
    if rough.is_peak:
        return settled_peak(Sweep([heavier], 0), load_of(heavier), rough, run_at)
    ends = max((run for run in rough.runs if run["strain"] <= 1), key=load_of), heavier
    sweep, most, power = Sweep([], rough.sessions), evaluator.pace.most_sessions, _power(ends)
    for turn, aim in zip(range(_MOST_RUNS), itertools.cycle(_AIMS), strict=False):
        load = math.floor(sweep.sessions * math.exp(aim / max(power, _USUAL_POWER))) + (aim > 0)
        load = min(max(load, 1), most)
        if load >= _LEAST_REPEATED_LOAD or load not in map(load_of, sweep.runs):
            # Each run has the sessions in another order. The user's seeds are all below 2**33.
            reordered = replace(scenario, seed=scenario.seed + (turn << 33))
            run = measure((evaluator, reordered), load, length, needs_slowdown, is_quick)
            if needs_slowdown and run["session_slowdown_p99"] is not None:
                needs_slowdown = not is_slow and abs(log_strain(run)) > _SLOWDOWN_LOG_STRAIN
            runs = [*sweep.runs, run | {"seed": scenario.seed}]
            telling = [run for run in runs if is_telling(run)]
            power = _power([*ends, *telling])
            sweep = Sweep(runs, min(max(_crossing(runs, telling, power), 1), most))
        if _is_settled(sweep, power) or ((is_quick or is_slow) and _has_found_the_limit(sweep)):
            break
    sweep = replace(sweep, is_cut_short=sweep.sessions == most)
    return settled_peak(sweep, sweep.sessions, rough, run_at) if is_saturated(*ends) else sweep


def _power(runs: Sequence[Row]) -> float:
    """Near the limit, strain is taken to grow as this power of the load."""
    slope = np.polyfit(np.log([*map(load_of, runs)]), [*map(log_strain, runs)], 1)[0]
    return float(np.clip(slope, *_POWERS))


def _crossing(runs: list[Row], telling: list[Row], power: float) -> float:
    """The load at which strain reaches 1. It lies between the runs that were far on either side."""
    below = [load_of(run) for run in runs if log_strain(run) <= -TELLING_LOG_STRAIN]
    above = [load_of(run) for run in runs if log_strain(run) >= TELLING_LOG_STRAIN]
    if not telling and below and above:
        return math.sqrt(max(below) * min(above))
    load = math.exp(fmean(_log_limit(run, power) for run in telling or runs[-1:]))
    return min([max([load, *below]), *above])


def _log_limit(run: Row, power: float) -> float:
    """Where this run alone puts the limit."""
    return math.log(load_of(run)) - float(np.clip(log_strain(run) / power, -0.2, 0.2))


def _has_found_the_limit(sweep: Sweep) -> bool:
    """Some run kept the SLO. Two are sound, or one among three, or a miss came just past it."""
    kept = max((load_of(run) for run in sweep.runs if run["strain"] <= 1), default=0)
    is_pinned = any(kept < load_of(run) <= _PINNED_RATIO * kept for run in sweep.runs)
    sound, are_enough = sum(map(is_sound, sweep.runs)), len(sweep.runs) >= _SOUND_RUNS
    return kept > 0 and (sound > 1 or (are_enough and (sound > 0 or is_pinned)))


def _rate_is_flat(sweep: Sweep) -> bool:
    """Runs close by on both sides carried the same, so it matters little where the limit lies."""
    loads = sweep.sessions / _PINNED_RATIO, sweep.sessions * _PINNED_RATIO
    near = [run for run in sweep.runs if loads[0] < load_of(run) < loads[1]]
    if len(near) < _SOUND_RUNS or len({run["strain"] > 1 for run in near}) < 2:
        return False
    rates = [run["requests_per_hour"] for run in near]
    return bool(np.ptp(rates) < 2 * _AGREEING_SHARE * fmean(rates))


def _is_settled(sweep: Sweep, power: float) -> bool:
    if len(sweep.runs) < _SOUND_RUNS:
        return False
    if _rate_is_flat(sweep):
        return True
    if len(sound := sweep.sound) < _SOUND_RUNS:
        # At a sheer cliff, no run is near the limit but by its load.
        sides = {
            run["strain"] > 1
            for run in sweep.runs
            if abs(load_of(run) / sweep.sessions - 1) < _AGREEING_SHARE
        }
        return len(sides) == 2 and not any(map(is_telling, sweep.runs))
    log_rates = [math.log(max(run["requests_per_hour"], 1e-9) / load_of(run)) for run in sound]
    scatter = max(np.std([_log_limit(run, power) for run in sound]), np.std(log_rates))
    return bool(scatter < _AGREEING_SHARE * math.sqrt(len(sound) / _SOUND_RUNS))
