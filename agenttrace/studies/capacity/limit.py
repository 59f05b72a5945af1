"""A design's capacity over several seeds, and the row that describes it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np

from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.evaluator import Evaluator, Row, for_each
from agenttrace.studies.capacity.runs import Candidate, Sweep, is_telling, load_of
from agenttrace.studies.capacity.search import bracket, settle

_AT_CAPACITY = (
    *("slo_share", "hit_rate", "ttft_mean_s", "ttft_p99_s", "ttft_max_s", "tpot_p99_s"),
    *("request_mean_s", "session_slowdown_p99"),
)


@dataclass(frozen=True)
class Limit:
    """A design's capacity: the rough search, and a sweep for each seed."""

    evaluator: Evaluator
    scenario: Scenario
    rough: Sweep
    sweeps: list[Sweep]

    @property
    def rates(self) -> list[float]:
        return [sweep.requests_per_hour for sweep in self.sweeps]

    @property
    def sessions(self) -> float:
        return fmean(sweep.sessions for sweep in self.sweeps)

    @property
    def is_cut_short(self) -> bool:
        return any(sweep.is_cut_short for sweep in self.sweeps)

    def sweep_of(self, seed: int, with_slowdown: bool = True) -> Sweep:
        seeded = self.evaluator, replace(self.scenario, seed=seed)
        return settle(seeded, self.rough, with_slowdown=with_slowdown)

    def commonest(self, name: str) -> object:
        """Of a column's values in the runs near the limit, or else in the lightest past it."""
        runs = [run for sweep in self.sweeps for run in sweep.runs]
        near = [run for run in runs if is_telling(run)]
        lightest_past = min(runs, key=lambda run: (run["strain"] <= 1, load_of(run)))
        values = [run[name] for run in near or [lightest_past]]
        return max(values, key=values.count)

    def row(self) -> Row:
        scenario, workload = self.scenario, self.evaluator.workload
        rates, (low, high) = self.rates, scenario.cluster.throughput_range
        per_session = np.sum(~workload.is_summary) / workload.sessions.height
        is_peak = 2 * sum(sweep.is_peak for sweep in self.sweeps) > len(self.sweeps)
        rule = "peak" if is_peak else self.commonest("rule")
        of_load = (*vars(Load()), "seed")
        measures = {name: [s.at_limit(name) for s in self.sweeps] for name in _AT_CAPACITY}
        return {
            **{name: value for name, value in scenario.labels().items() if name not in of_load},
            "gpus": scenario.cluster.gpus,
            **scenario.cluster.assumptions(),
            "slo_ttft_s": scenario.slo.ttft_s,
            "slo_tpot_s": scenario.slo.tpot_s,
            "slo_p99_ttft_s": scenario.slo.p99_ttft_s,
            "oracle": scenario.is_oracle,
            "requests_per_hour": fmean(rates),
            "requests_per_hour_low": min(rates) * low,
            "requests_per_hour_high": max(rates) * high,
            "seed_low": min(rates),
            "seed_high": max(rates),
            "at_least": self.is_cut_short,
            "binding_rule": None if self.is_cut_short else rule,
            "sessions_per_hour": float(fmean(rates) / per_session),
            "concurrent_sessions": self.sessions or None,
            **{name: None if None in v else fmean(v) for name, v in measures.items()},  # type: ignore[arg-type]
        }


def find_limits(candidates: Sequence[Candidate], seeds: Sequence[int]) -> list[Limit]:
    """With no seeds, only each limit's ``rough`` is known."""
    found = for_each("Searching", bracket, list(candidates), (one for _, one in candidates))
    limits = [Limit(*one, rough, []) for one, rough in zip(candidates, found, strict=True)]
    return with_more_seeds(limits, seeds)


def with_more_seeds(limits: Sequence[Limit], seeds: Sequence[int]) -> list[Limit]:
    tasks = [partial(limit.sweep_of, seed) for limit in limits for seed in seeds]
    designs = (limit.scenario for limit in limits)
    found = iter(for_each("Settling the limit", operator.call, tasks, designs))
    return [replace(one, sweeps=[*one.sweeps, *(next(found) for _ in seeds)]) for one in limits]
