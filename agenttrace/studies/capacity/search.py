"""The one search: the most requests an hour that a design serves steadily within its SLO.

Short runs find the rough number of open sessions at which the SLO breaks. Each seed then makes
several full runs around that load, more of them where they disagree, and its answer is where a line
through them meets the limit. No single run decides it, and it depends on no earlier search.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.steady import SCORED_REQUESTS
from agenttrace.experiment.evaluator import Evaluator, Row

# The first guess has this many requests running on each replica, and at most so many sessions open
# for each of those.
_GUESSED_BATCH, _MOST_GUESSED_IDLE = 8, 20
# The shares of a full run's length that short runs and those of a quick sweep have.
SHORT_LENGTH, QUICK_LENGTH = 0.25, 0.5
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
# Further than this from the limit, a run says only which side of it the load is on.
_TELLING_LOG_STRAIN = 0.5
# Runs go on to the end of their sessions, which is slow, until one this near to the limit has.
_SLOWDOWN_LOG_STRAIN = 0.7
# Further than this past the limit, a cluster may have collapsed, so its rate is left out.
_SOUND_LOG_STRAIN = 0.2
# A seed stops at this many sound runs if they agree to within the share, or else once their mean
# is known as well as that of so many that agree.
_SOUND_RUNS, _AGREEING_SHARE, _MOST_RUNS = 3, 0.015, 18
# At a sheer cliff, a quick sweep closes in until a load that misses is this near to one that holds.
_PINNED_RATIO = 1.03
# With fewer sessions than this, a second run at one load would add nothing to the rounding.
_LEAST_REPEATED_LOAD = 20
# A lighter load sets the capacity if it carries this many times as much as the limit does.
_THRASHING_RATIO = 1.12
# Where requests grow by less than this power of the load, their peak may come before the limit. The
# load then falls by the first ratio, for as long as the requests rise by the second.
_SATURATED_POWER, _PEAK_RATIOS = 0.3, (0.92, 1.01)

# A design on its hardware, with the evaluator of its workload.
Candidate = tuple[Evaluator, Scenario]


def is_heavy(evaluator: Evaluator, sessions: float, share: float = 1) -> bool:
    """Whether the warm-up alone has that share of the requests that a full run must score. A run's
    cost then grows with its load, and half of its usual time is enough."""
    pace = evaluator.pace
    copies = pace.size(min(sessions, pace.most_sessions), 0).copies
    return copies * evaluator.workload.requests.height >= share * SCORED_REQUESTS


def measure(
    candidate: Candidate,
    sessions: int,
    length: float = 1,
    to_the_end: bool = True,
    is_rough: bool = False,
    may_give_up: bool = True,
) -> Row:
    """One steady run. Its ``strain`` is that of the rule which is nearest to breaking. Only the
    slowdown of sessions needs it to go on ``to_the_end`` of them all. One that gives up has
    collapsed, and says only that."""
    evaluator, sessions = candidate[0], min(sessions, candidate[0].pace.most_sessions)
    scenario = replace(candidate[1], load=Load(sessions, steady=True))
    simulator = evaluator.simulator_for(scenario, length / (1 + is_heavy(evaluator, sessions)))
    run, slo = simulator.run(scenario, to_the_end, is_rough, may_give_up), scenario.slo
    service = run.service()
    service["hit_rate"] = service.pop("offered_hit_rate")
    strains = slo.strain(service)
    # A queue that bounds waits keeps the longest near that bound at any load, which says nothing of
    # how far off the limit is.
    if strains["ttft_max_s"] <= 1:
        del strains["ttft_max_s"]
    has_ended = run.outcome["fate"] >= 0
    alone_s = simulator.time_alone_s(scenario.cluster) if to_the_end and has_ended.all() else np.nan
    slowdown = run.session_s / alone_s
    is_slow_to_start = ~(run.ttft_s <= slo.ttft_s)[run.is_scored]
    return {
        "seed": scenario.seed,
        "concurrent_sessions": sessions,
        "requests_per_hour": 3600 * (service.pop("requests_per_s") or 0),
        **service,
        "session_slowdown_p99": np.nanquantile(slowdown, 0.99)
        if np.isfinite(slowdown).any()
        else None,
        "rejected_share": float(np.mean(~run.is_served[has_ended])),
        "strain": max(strains.values()),
        "rule": max(strains, key=strains.__getitem__),
        "starts_slowly": np.sum(is_slow_to_start) >= np.sum(run.tpot_s[run.is_scored] > slo.tpot_s),
    }


def short_run(candidate: Candidate, sessions: int, length: float = SHORT_LENGTH) -> Row:
    """Every design gets the same sessions in the same order, so such runs compare well."""
    seeded = candidate[0], replace(candidate[1], seed=0)
    return measure(seeded, sessions, length, to_the_end=False, is_rough=True)


def _log_strain(run: Row) -> float:
    return math.log(max(run["strain"], 1e-9))


def is_telling(run: Row) -> bool:
    return abs(_log_strain(run)) < _TELLING_LOG_STRAIN


def _is_sound(run: Row) -> bool:
    return -_TELLING_LOG_STRAIN < _log_strain(run) < _SOUND_LOG_STRAIN


def load_of(run: Row) -> int:
    return int(run["concurrent_sessions"])


@dataclass(frozen=True)
class Sweep:
    """Runs of one seed, and the open sessions at the limit: 0 if even one misses the SLO."""

    runs: list[Row]
    sessions: float
    # The heaviest load that can be simulated kept the SLO.
    is_cut_short: bool = False
    # What a lighter load carried, if that was clearly more.
    peak_per_hour: float = 0

    @cached_property
    def sound(self) -> list[Row]:
        """The runs near the limit; failing that, the heaviest that kept the SLO or the lightest."""
        near = filter(_is_sound, self.runs)
        kept = sorted((run for run in self.runs if run["strain"] <= 1), key=load_of)
        if self.is_cut_short:
            return kept[-1:]
        return [*near] or kept[-1:] or [min(self.runs, key=load_of)]

    def at_limit(self, name: str) -> float | None:
        """A measure, from a line through the sound runs, and within what they saw."""
        known = [run for run in self.sound if run[name] is not None]
        # Few runs go on to measure the slowdown of sessions.
        nearest = sorted(self.runs, key=lambda run: abs(_log_strain(run)))
        known = known or [run for run in nearest if run[name] is not None][:1]
        loads, values = [*map(load_of, known)], [run[name] for run in known]
        if not self.sessions or not known:
            return None
        line = np.polyfit(loads, values, int(len(set(loads)) > 1))
        if name == "requests_per_hour":
            # Where more load carries less, the runs straddle the peak.
            slope = np.clip(line[0] * (len(line) > 1), 0, fmean(values) / fmean(loads))
            return float(fmean(values) + slope * (self.sessions - fmean(loads)))
        return float(np.clip(np.polyval(line, self.sessions), min(values), max(values)))

    @property
    def requests_per_hour(self) -> float:
        """Under a loose SLO a cluster may thrash, and so carry more at a lighter load."""
        rate = self.at_limit("requests_per_hour") or 0.0
        best = max((run["requests_per_hour"] for run in self.runs if run["strain"] <= 1), default=0)
        return max(self.peak_per_hour, float(best) if best > _THRASHING_RATIO * rate else rate)


def bracket(
    candidate: Candidate, near: float = 0, run_at: Callable[[Candidate, int], Row] = short_run
) -> Sweep:
    """Steps until the SLO is kept at one load and missed at another, and then closes in. It starts
    from ``near`` sessions, or else from a guess."""
    pace, running = candidate[0].pace, _GUESSED_BATCH * candidate[1].cluster.replicas
    load, runs = near or running * min(pace.cycle_s / pace.mean_request_s, _MOST_GUESSED_IDLE), {}
    kept, missed = 0, pace.most_sessions + 1
    while missed > kept + 1 and (missed > kept * _BRACKET_RATIO or missed not in runs):
        sessions = int(np.clip(round(load), kept + 1, missed - 1))
        runs[sessions] = run = run_at(candidate, sessions)
        kept, missed = (sessions, missed) if run["strain"] <= 1 else (kept, sessions)
        step = np.clip(math.exp(abs(_log_strain(run)) / _USUAL_POWER), *_STEP_RATIOS)
        is_rising = sessions == kept
        if (near and len(runs) <= _CAREFUL_STEPS) or (is_rising and is_heavy(candidate[0], kept)):
            step = _STEP_RATIOS[0]
        load = sessions * step if is_rising else sessions / step
        if kept and missed in runs:
            load = math.sqrt(kept * missed)
    if kept and missed in runs:
        load = np.interp(0, [_log_strain(runs[end]) for end in (kept, missed)], [kept, missed])
        return Sweep(list(runs.values()), float(load))
    return Sweep(list(runs.values()), kept, is_cut_short=kept > 0)


def settle(candidate: Candidate, rough: Sweep, is_quick: bool = False) -> Sweep:
    """One seed's runs around the rough limit. Under a heavy load, and in a quick sweep, they need
    not agree. Short runs would not do: they seldom see a cache thrash, so put a cliff too high."""
    if not rough.sessions or rough.is_cut_short:
        return rough
    ends = (
        max((run for run in rough.runs if run["strain"] <= 1), key=load_of),
        min((run for run in rough.runs if run["strain"] > 1), key=load_of),
    )
    most, power, (evaluator, scenario) = candidate[0].pace.most_sessions, _power(ends), candidate
    sweep, is_slow = Sweep([], rough.sessions), is_heavy(evaluator, rough.sessions)
    length, needs_slowdown = QUICK_LENGTH if is_quick and not is_slow else 1, not is_quick
    for turn, aim in zip(range(_MOST_RUNS), itertools.cycle(_AIMS), strict=False):
        load = math.floor(sweep.sessions * math.exp(aim / max(power, _USUAL_POWER))) + (aim > 0)
        load = min(max(load, 1), most)
        if load >= _LEAST_REPEATED_LOAD or load not in map(load_of, sweep.runs):
            # Each run has the sessions in another order. The user's seeds are all below 2**33.
            reordered = replace(scenario, seed=scenario.seed + (turn << 33))
            run = measure((evaluator, reordered), load, length, needs_slowdown, is_quick)
            if needs_slowdown and run["session_slowdown_p99"] is not None:
                needs_slowdown = not is_slow and abs(_log_strain(run)) > _SLOWDOWN_LOG_STRAIN
            runs = [*sweep.runs, run | {"seed": scenario.seed}]
            telling = [run for run in runs if is_telling(run)]
            power = _power([*ends, *telling])
            sweep = Sweep(runs, min(max(_crossing(runs, telling, power), 1), most))
        if _is_settled(sweep, power) or ((is_quick or is_slow) and _has_found_the_limit(sweep)):
            break
    sweep = replace(sweep, is_cut_short=sweep.sessions == most)
    kept, missed = (run["requests_per_hour"] / load_of(run) ** _SATURATED_POWER for run in ends)
    if missed >= kept:
        return sweep
    return _with_peak(sweep, rough, lambda load: measure(candidate, load, length, False, is_quick))


def _with_peak(sweep: Sweep, rough: Sweep, run_at: Callable[[int], Row]) -> Sweep:
    """Once the GPUs are full, more sessions only crowd the cache, though the SLO may still hold."""
    load, (lighter, more) = sweep.sessions, _PEAK_RATIOS
    while (load := math.floor(lighter * load)) >= _LEAST_REPEATED_LOAD:
        wanted = more * sweep.requests_per_hour
        # No session sends more often than one did under a lighter load.
        below = (run for run in rough.runs if load_of(run) <= load)
        if any(run["requests_per_hour"] / load_of(run) * load <= wanted for run in below):
            break
        run = run_at(load)
        if run["strain"] > 1 or run["requests_per_hour"] <= wanted:
            break
        sweep = replace(sweep, peak_per_hour=run["requests_per_hour"])
    return sweep


def _power(runs: Sequence[Row]) -> float:
    """Near the limit, strain is taken to grow as this power of the load."""
    slope = np.polyfit(np.log([*map(load_of, runs)]), [*map(_log_strain, runs)], 1)[0]
    return float(np.clip(slope, *_POWERS))


def _crossing(runs: list[Row], telling: list[Row], power: float) -> float:
    """The load at which strain reaches 1. It lies between the runs that were far on either side."""
    below = [load_of(run) for run in runs if _log_strain(run) <= -_TELLING_LOG_STRAIN]
    above = [load_of(run) for run in runs if _log_strain(run) >= _TELLING_LOG_STRAIN]
    if not telling and below and above:
        return math.sqrt(max(below) * min(above))
    load = math.exp(fmean(_log_limit(run, power) for run in telling or runs[-1:]))
    return min([max([load, *below]), *above])


def _log_limit(run: Row, power: float) -> float:
    """Where this run alone puts the limit."""
    return math.log(load_of(run)) - float(np.clip(_log_strain(run) / power, -0.2, 0.2))


def _has_found_the_limit(sweep: Sweep) -> bool:
    """Some run kept the SLO. Two are sound, or one among three, or a miss came just past it."""
    kept = max((load_of(run) for run in sweep.runs if run["strain"] <= 1), default=0)
    is_pinned = any(kept < load_of(run) <= _PINNED_RATIO * kept for run in sweep.runs)
    sound, are_enough = sum(map(_is_sound, sweep.runs)), len(sweep.runs) >= _SOUND_RUNS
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
