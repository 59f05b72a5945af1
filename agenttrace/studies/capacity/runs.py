"""One steady run of a design, and what several say of its capacity."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.steady import SCORED_REQUESTS
from agenttrace.experiment.evaluator import Evaluator, Row

# The shares of a full run's length that short runs and those of a quick sweep have.
SHORT_LENGTH, QUICK_LENGTH = 0.25, 0.5
# Further than this from the limit, a run says only which side of it the load is on.
TELLING_LOG_STRAIN = 0.5
# Further than this past the limit, a cluster may have collapsed, so its rate is left out.
_SOUND_LOG_STRAIN = 0.2

# A design on its hardware, with the evaluator of its workload.
Candidate = tuple[Evaluator, Scenario]


def is_heavy(evaluator: Evaluator, sessions: float, share: float = 1) -> bool:
    """Whether the warm-up alone has that share of the requests that a full run must score. A run's
    cost then grows with its load, and half of its usual time is enough."""
    pace = evaluator.pace
    copies = pace.size(min(sessions, pace.most_sessions), 0).copies
    return copies * evaluator.workload.requests.height >= share * SCORED_REQUESTS


def is_nearly_heavy(evaluator: Evaluator, sessions: float) -> bool:
    """From half of a heavy load, rough searches take shortcuts."""
    return is_heavy(evaluator, sessions, 1 / 2)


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
    length /= 1 + is_heavy(evaluator, sessions)
    is_slow = (is_nearly_heavy if is_rough else is_heavy)(evaluator, sessions)
    share = evaluator.pace.needed_share(sessions, length) if is_slow and not to_the_end else 1
    simulator = evaluator.simulator_for(scenario, length)
    run, slo = simulator.run(scenario, to_the_end, is_rough, may_give_up, share), scenario.slo
    service = run.service()
    service["hit_rate"] = service.pop("offered_hit_rate")
    strains = slo.strain(service)
    # A queue that bounds waits keeps the longest near that bound at any load, which says nothing of
    # how far off the limit is.
    if strains["ttft_max_s"] <= 1:
        del strains["ttft_max_s"]
    has_ended = run.outcome["fate"] >= 0
    is_whole = to_the_end and has_ended.all()
    slowdown = run.session_s / simulator.time_alone_s(scenario.cluster) if is_whole else np.nan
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


def log_strain(run: Row) -> float:
    return math.log(max(run["strain"], 1e-9))


def is_telling(run: Row) -> bool:
    return abs(log_strain(run)) < TELLING_LOG_STRAIN


def is_sound(run: Row) -> bool:
    return -TELLING_LOG_STRAIN < log_strain(run) < _SOUND_LOG_STRAIN


def load_of(run: Row) -> int:
    return int(run["concurrent_sessions"])


@dataclass(frozen=True)
class Sweep:
    """Runs of one seed, and the open sessions at the limit: 0 if even one misses the SLO."""

    runs: list[Row]
    sessions: float
    # The heaviest load that can be simulated kept the SLO.
    is_cut_short: bool = False
    # The limit is where requests peak. More sessions might keep the SLO, but would be served less.
    is_peak: bool = False

    @cached_property
    def sound(self) -> list[Row]:
        """The runs near the limit; failing that, the heaviest that kept the SLO or the lightest."""
        near = filter(is_sound, self.runs)
        kept = sorted((run for run in self.runs if run["strain"] <= 1), key=load_of)
        if self.is_cut_short or self.is_peak:
            return [run for run in kept if load_of(run) == self.sessions][-1:] or kept[-1:]
        return [*near] or kept[-1:] or [min(self.runs, key=load_of)]

    def at_limit(self, name: str) -> float | None:
        """A measure, from a line through the sound runs, and within what they saw."""
        known = [run for run in self.sound if run[name] is not None]
        # Few runs go on to measure the slowdown of sessions.
        nearest = sorted(self.runs, key=lambda run: abs(log_strain(run)))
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
        return self.at_limit("requests_per_hour") or 0.0
