"""The most requests an hour that a design serves, in a steady state, within its SLO."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from agenttrace.base.cores import on_all_cores
from agenttrace.base.progress import tracked
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.evaluator import Evaluator, Row

# The search ends when a load that keeps the SLO and one that does not are this close.
_CLOSE_RATIO = 1.1
# The first step from a rough guess. Each later step is the square of the last, up to 2.
_ROUGH_STEP = 1.45
_GUESSED_SESSIONS_PER_REPLICA = 12

# A design on its hardware, with the evaluator of its workload.
Candidate = tuple[Evaluator, Scenario]


@dataclass(frozen=True)
class Sweep:
    """One seed's runs, in order of load."""

    runs: list[Row]

    @property
    def best(self) -> Row | None:
        kept = [run for run in self.runs if run["margin"] >= 0]
        return max(kept, key=lambda run: run["requests_per_hour"], default=None)

    @property
    def is_cut_short(self) -> bool:
        """Whether even the heaviest load that can be simulated keeps the SLO."""
        return all(run["margin"] >= 0 for run in self.runs)

    @property
    def failed(self) -> Row:
        """The lightest load that misses the SLO."""
        return next(run for run in self.runs if run["margin"] < 0)

    @property
    def requests_per_hour(self) -> float:
        """Between the last load that keeps the SLO and the first that misses it, in proportion to
        their margins. Latency rises ever faster with load, so this errs on the low side."""
        if self.best is None:
            return 0.0
        if self.is_cut_short:
            return float(self.best["requests_per_hour"])
        part = self.best["margin"] / (self.best["margin"] - self.failed["margin"])
        beyond = max(0, self.failed["requests_per_hour"] - self.best["requests_per_hour"])
        return float(self.best["requests_per_hour"] + part * beyond)


@dataclass(frozen=True)
class Limit:
    """A design's capacity, from a sweep for each seed."""

    evaluator: Evaluator
    scenario: Scenario
    sweeps: list[Sweep]

    @property
    def rates(self) -> list[float]:
        return [sweep.requests_per_hour for sweep in self.sweeps]

    @property
    def is_cut_short(self) -> bool:
        return any(sweep.is_cut_short for sweep in self.sweeps)

    @property
    def sessions(self) -> int:
        """The concurrent sessions at which to start a like search."""
        return max(1, round(self._mean("concurrent_sessions") or 1))

    def _mean(self, name: str) -> float | None:
        values = [sweep.best[name] for sweep in self.sweeps if sweep.best]
        return None if not values or None in values else fmean(values)

    def row(self) -> Row:
        trace, loads = self.evaluator.simulator.trace, (*vars(Load()), "seed")
        cluster, per_session = self.scenario.cluster, len(trace.session) / trace.sessions.height
        return {
            **{name: value for name, value in self.scenario.labels().items() if name not in loads},
            "gpus": cluster.gpus,
            **cluster.assumptions(),
            "slo_ttft_s": self.scenario.slo.ttft_s,
            "slo_tpot_s": self.scenario.slo.tpot_s,
            "oracle": self.scenario.is_oracle,
            "requests_per_hour": fmean(self.rates),
            "requests_per_hour_low": min(self.rates),
            "requests_per_hour_high": max(self.rates),
            "at_least": self.is_cut_short,
            "sessions_per_hour": fmean(self.rates) / per_session,
            **{name: self._mean(name) for name in _AT_CAPACITY},
        }

    def misses_pace_first(self) -> bool:
        """Whether slow tokens, more than slow first tokens, end its capacity."""
        return sum(s.failed["slow_tokens"] - s.failed["slow_starts"] for s in self.sweeps) > 0


_AT_CAPACITY = (
    *("concurrent_sessions", "slo_share", "hit_rate"),
    *("ttft_mean_s", "ttft_p99_s", "tpot_p99_s"),
)


def _measure(candidate: Candidate, sessions: int) -> Row:
    evaluator, scenario = candidate
    run = evaluator.run(replace(scenario, load=Load(sessions, steady=True)))
    service, slo, target = run.service(), scenario.slo, evaluator.experiment["slo_share"]
    # Both as a share of what is allowed. The mean keeps a design from starving a few sessions.
    share_margin = ((service["slo_share"] or 0) - target) / max(1 - target, 0.01)
    mean_margin = 1 - (service["ttft_mean_s"] or 0) / slo.ttft_s
    return {
        "seed": scenario.seed,
        "concurrent_sessions": sessions,
        "requests_per_hour": 3600 * (service["requests_per_s"] or 0),
        "hit_rate": run.compiled.hit_rate(run.outcome["hit_blocks"]),
        **service,
        "slow_starts": int(np.sum(~(run.ttft_s <= slo.ttft_s) & run.is_scored)),
        "slow_tokens": int(np.sum((run.tpot_s > slo.tpot_s) & run.is_scored)),
        "rejected_share": float(np.mean(~run.is_served)),
        "margin": min(share_margin, mean_margin),
    }


def _sweep(candidate: Candidate, seed: int, sessions: int, step: float) -> Sweep:
    """Steps until the SLO is kept at one load and missed at another, and then bisects."""
    candidate = candidate[0], replace(candidate[1], seed=seed)
    runs, kept, missed = {}, 0, math.inf
    most = max(1, candidate[0].simulator.pace().most_sessions)
    while kept < most and missed > max(kept + 1, kept * _CLOSE_RATIO):
        sessions = min(sessions, most)
        runs[sessions] = _measure(candidate, sessions)
        kept, missed = (sessions, missed) if runs[sessions]["margin"] >= 0 else (kept, sessions)
        if missed == math.inf:
            sessions = max(kept + 1, int(kept * step))
        else:
            lighter = min(int(missed) - 1, math.ceil(missed / step))
            sessions = (kept + int(missed)) // 2 if kept else lighter
        step = min(step * step, 2)
    return Sweep([runs[load] for load in sorted(runs)])


def _sweeps(title: str, tasks: list[tuple[Candidate, int, int, float]]) -> list[Sweep]:
    each = map if any(scenario.calls_python for (_, scenario), *_ in tasks) else on_all_cores
    return list(tracked(each(lambda task: _sweep(*task), tasks), len(tasks), title))


def find_limits(
    candidates: Sequence[Candidate], seeds: Sequence[int], sessions: int | None = None
) -> list[Limit]:
    """``sessions`` is a guess at the concurrency that they carry."""

    def guess(scenario: Scenario) -> int:
        return sessions or scenario.cluster.replicas * _GUESSED_SESSIONS_PER_REPLICA

    firsts = _sweeps("Searching", [(c, seeds[0], guess(c[1]), _ROUGH_STEP) for c in candidates])
    limits = [Limit(*one, [first]) for one, first in zip(candidates, firsts, strict=True)]
    return with_more_seeds(limits, seeds[1:])


def with_more_seeds(limits: Sequence[Limit], seeds: Sequence[int]) -> list[Limit]:
    """Each search starts from what has been found."""
    tasks = [
        ((limit.evaluator, limit.scenario), seed, limit.sessions, _CLOSE_RATIO)
        for limit in limits
        for seed in seeds
    ]
    others = iter(_sweeps("Trying other seeds", tasks))
    return [replace(one, sweeps=[*one.sweeps, *(next(others) for _ in seeds)]) for one in limits]
