"""Measures designs on one workload, on a cluster or on one cache. Every study asks it."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from agenttrace.base.cores import on_all_cores
from agenttrace.base.errors import UnsupportedError
from agenttrace.base.progress import tracked
from agenttrace.experiment.cache.inputs import PolicyContext, recent_answers
from agenttrace.experiment.cache.policy import policy_arguments
from agenttrace.experiment.cache.rows import Contestant, Outcome, Setting, run_rows
from agenttrace.experiment.cluster.group import usual_cost
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.outcome import ClusterOutcome
from agenttrace.experiment.cluster.scenario import CacheScenario, Design, Scenario
from agenttrace.experiment.cluster.simulator import Simulator, UnsupportedPartError
from agenttrace.experiment.cluster.steady import Draw, DrawSize, Pace
from agenttrace.experiment.cluster.systems import SYSTEMS
from agenttrace.experiment.description import clusters_of, model_mapping
from agenttrace.experiment.options import Experiment
from agenttrace.experiment.scored_workload import (
    for_cluster,
    for_one_cache,
    on_busy_slots,
    unseen_by,
)
from agenttrace.experiment.tuned_config import plugin_folder, plugin_specs
from agenttrace.training.bundles import open_models
from agenttrace.workload.caveats import with_whole_prompts
from agenttrace.workload.compiled import Compiled, compile_workload
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source, load_workload
from agenttrace.workload.what_if.registry import apply_what_ifs
from agenttrace_predictors import Bundle

# Enough for every predictor of one design, so that a larger draw asks none of them again.
_ANSWERS_KEPT = 6
# In the draws that are kept and the one being made, at about 650 bytes each.
_REQUESTS_KEPT = 900_000
_USUAL_SESSIONS_PER_REPLICA = 16

Row = dict[str, Any]
Either = TypeVar("Either", Scenario, CacheScenario)
Task = TypeVar("Task")
Summary = TypeVar("Summary")


def for_each(
    title: str,
    function: Callable[[Task], Summary],
    tasks: Sequence[Task],
    designs: Iterable[Scenario],
) -> list[Summary]:
    """A user's router or policy may keep state, so its runs go one after another."""
    each = map if any(design.calls_python for design in designs) else on_all_cores
    return list(tracked(each(function, tasks), len(tasks), title))


class Evaluator:
    """It compiles the workload once, and makes each prediction once, however many runs follow."""

    def __init__(self, logged: Workload, experiment: Experiment, models: Bundle | None) -> None:
        self.logged = with_whole_prompts(logged)
        self.experiment, self._models = experiment, models
        self._caches: dict[int | None, PolicyContext] = {}
        self._contestants: dict[tuple[int | None, str], Contestant] = {}
        self._draws: dict[tuple[Evaluator, DrawSize], Simulator] = {}
        self._recent = recent_answers(_ANSWERS_KEPT)
        self._lock = threading.Lock()
        # What was left out or stood in for, and why.
        self.unsupported: dict[str, str] = {}

    @classmethod
    def open(cls, source: Source | Workload, experiment: Experiment) -> "Evaluator":
        models = None if experiment.models is None else open_models(experiment.models)
        return cls(unseen_by(experiment, load_workload(source), models), experiment, models)

    def with_what_ifs(self, what_ifs: Sequence[str]) -> "Evaluator":
        """Of the same logs, changed in these further ways."""
        experiment = replace(self.experiment, what_if=[*self.experiment.what_if, *what_ifs])
        changed = Evaluator(self.logged, experiment, self._models)
        changed._draws, changed._lock = self._draws, self._lock
        return changed

    @cached_property
    def plugin_tuning(self) -> dict[str, str]:
        """The queue and the policy that were tuned for the plug-in beside the bundle, if any."""
        return plugin_specs(self._models)

    @property
    def bundle_folder(self) -> Path | None:
        """Of a bundle that the plug-in could load."""
        return plugin_folder(self._models)

    @cached_property
    def workload(self) -> Workload:
        """As a cluster is sent it."""
        # Only the models matter here, so nothing needs calibrating.
        cluster = clusters_of(replace(self.experiment, calibration=None))[0]
        changed = apply_what_ifs(self.logged, self.experiment.what_if)
        return for_cluster(changed, cluster, model_mapping(self.experiment))

    @cached_property
    def pace(self) -> Pace:
        return Pace(self.workload, self.experiment.max_gap_s)

    @cached_property
    def simulator(self) -> Simulator:
        """Of the sessions as they were logged."""
        return self._simulator_of(None)

    def _simulator_of(self, size: DrawSize | None) -> Simulator:
        if size is None:
            return self.simulator_with(self.workload, self.experiment.max_gap_s)
        draw = self.pace.draw(size)
        return self.simulator_with(draw.workload, self.pace.max_gap_s, draw)

    def simulator_with(
        self, workload: Workload, max_gap_s: float | None = None, draw: Draw | None = None
    ) -> Simulator:
        """Of a workload that was made from ours."""
        return Simulator(
            workload,
            models=self._models,
            subagents=self.experiment.subagents,
            max_gap_s=max_gap_s,
            as_model=model_mapping(self.experiment),
            annotations=self.experiment.annotations,
            recent=self._recent,
            draw=draw,
        )

    def _drawn(self, size: DrawSize) -> Simulator:
        """The draws used longest ago make room for a new one, but for the last."""
        draws = self._draws
        if (found := draws.pop((self, size), None)) is None:
            room = _REQUESTS_KEPT - self.pace.expected_requests(size)
            while len(draws) > 1 and sum(len(d.trace.session) for d in draws.values()) > room:
                del draws[next(iter(draws))]
            found = self._simulator_of(size)
        draws[self, size] = found
        return found

    def simulator_for(self, scenario: Scenario, length: float = 1) -> Simulator:
        """Ready to run it. A steady load lasts ``length`` times as long as usual."""
        with self._lock:
            simulator = self.simulator
            if scenario.load.steady:
                sessions = scenario.load.open_sessions(self.pace.mean_session_s)
                simulator = self._drawn(self.pace.size(sessions, length))
            simulator.prepare(scenario)
        return simulator

    def forget_draws(self) -> None:
        """Frees the memory of the steady loads so far. One that is needed again is drawn anew."""
        self._draws.clear()

    def run(self, scenario: Scenario) -> ClusterOutcome:
        return self.simulator_for(scenario).run(scenario)

    def one_cache(self, concurrency: int | None) -> Compiled:
        """The workload as one cache sees it, re-timed onto that many slots."""
        if concurrency not in self._caches:
            given = self.experiment
            workload = for_one_cache(self.logged, given, on_busy_slots(concurrency))
            cost = usual_cost(given.model, given.weight_dtype, given.kv_dtype)
            self._caches[concurrency] = PolicyContext(
                compile_workload(workload, in_flight=True), self._models, cost=cost
            )
        return self._caches[concurrency].compiled

    def place(self, design: Design, base: Either) -> Either:
        """``base`` running that design. Its inputs are made now, so that a design is refused, with
        UnsupportedPartError, before any run."""
        scenario = replace(base, **vars(design))
        if design.system == "plugin":
            tuned: dict[str, Any] = self.plugin_tuning
            scenario = replace(scenario, **{k: tuned[k] for k in tuned.keys() - design.named})
        if isinstance(scenario, Scenario):
            return self._fitted_to_cluster(scenario)  # type: ignore[return-value]
        self.one_cache(scenario.concurrency).require_a_block(scenario.capacity_tokens)
        self._contestant(scenario)
        return scenario

    def _fitted_to_cluster(self, scenario: Scenario) -> Scenario:
        cluster = scenario.cluster.holding(self.workload.tokens_held)
        fitted, system = replace(scenario, cluster=cluster), SYSTEMS.get(scenario.system or "")
        if not cluster.plan.tiers and "prefetch" not in scenario.named:
            fitted = replace(fitted, prefetch="none")
        if system and not scenario.deadline_scale:
            fitted = replace(fitted, deadline_scale=system.deadline_scale)
        try:
            self.simulator_for(fitted)
        except UnsupportedPartError as refusal:
            is_spare = system and system.policy_is_optional and "policy" not in scenario.named
            if refusal.kind != "policy" or not is_spare:
                raise
            self.unsupported[f"{scenario.system}'s eviction (LRU stands in)"] = refusal.reason
            return self._fitted_to_cluster(replace(scenario, policy="lru"))
        return fitted

    def loaded(self, bases: Sequence[Scenario]) -> list[Scenario]:
        """Sessions that share no clock have no recorded load, and would all start at once. Unless
        a load is given, they get a steady one."""
        logged = self.logged
        has_a_load = logged.has_common_clock or logged.concurrency or logged.sessions.height < 2
        if has_a_load or getattr(self.experiment, "steady", None) is False:
            return list(bases)
        slots = _USUAL_SESSIONS_PER_REPLICA * bases[0].cluster.replicas
        usual = Load(slots, steady=True)
        return [replace(base, load=usual) if base.load == Load() else base for base in bases]

    def runnable(self, designs: Sequence[Design], bases: Iterable[Either]) -> list[Either]:
        """Every design on every base. One that came from ``all`` is left out if it cannot run."""
        scenarios = []
        for base, design in itertools.product(bases, designs):
            try:
                scenarios.append(self.place(design, base))
            except UnsupportedPartError as refusal:
                if not design.is_optional:
                    raise
                self.unsupported[design.system or refusal.label] = refusal.reason
        if not scenarios:
            reasons = "; ".join(dict.fromkeys(self.unsupported.values()))
            raise UnsupportedError(f"nothing can run: {reasons}")
        return scenarios

    def seeded(self, scenario: Either) -> list[Either]:
        """Once for each seed. One cache has nothing random in it."""
        if isinstance(scenario, CacheScenario):
            return [scenario]
        return [replace(scenario, seed=seed) for seed in self.experiment.seed]

    def simulate(
        self, scenarios: Sequence[Scenario], summary: Callable[[ClusterOutcome], Summary]
    ) -> list[Summary]:
        """A summary of each run, so that only the runs in progress are held in memory."""
        return for_each("Simulating", lambda one: summary(self.run(one)), scenarios, scenarios)

    def replay(self, scenario: CacheScenario) -> Outcome:
        compiled = self.one_cache(scenario.concurrency)
        setting = Setting(compiled, 0, scenario.host_tokens, True, host_mode=scenario.host_mode)
        return run_rows(setting, [self._contestant(scenario)], [scenario.capacity_tokens])[0]

    def measure(self, scenarios: Sequence[Scenario | CacheScenario]) -> list[Row]:
        """For each, the columns that say which run it is, and then its measures."""
        if clusters := [one for one in scenarios if isinstance(one, Scenario)]:
            return self.simulate(clusters, lambda run: run.scenario.labels() | run.measures())
        caches = [one for one in scenarios if isinstance(one, CacheScenario)]
        rates = on_all_cores(lambda one: self.replay(one).hit_rate, caches)
        return [one.labels() | {"hit_rate": rate} for one, rate in zip(caches, rates, strict=True)]

    def _contestant(self, scenario: CacheScenario) -> Contestant:
        key, policy = (scenario.concurrency, scenario.policy), scenario.eviction()
        if key not in self._contestants:
            self.one_cache(scenario.concurrency)
            try:
                arguments = policy_arguments(policy, self._caches[scenario.concurrency])
            except UnsupportedError as reason:
                raise UnsupportedPartError("policy", scenario.policy, reason) from None
            self._contestants[key] = Contestant(policy, arguments)
        return self._contestants[key]
