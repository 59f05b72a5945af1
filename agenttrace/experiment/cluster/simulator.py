"""Compiles a workload once, and runs any number of scenarios on it."""

import functools
import math
import time
from dataclasses import replace

import msgspec
import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Arguments, Array, run_routine
from agenttrace.experiment.cache.inputs import RecentAnswers, recent_answers
from agenttrace.experiment.cache.policies import policy_arguments
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan
from agenttrace.experiment.cluster.dependencies import dependency_arguments
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.outcome import ClusterOutcome, Steady
from agenttrace.experiment.cluster.predictions import Predictions
from agenttrace.experiment.cluster.python_router import python_router_arguments
from agenttrace.experiment.cluster.rules import RuleContext, expected_output
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.steady import Draw
from agenttrace.experiment.cluster.trace import build_trace, served_models
from agenttrace.hardware.cost import Cost
from agenttrace.ingestion.side_tables import TableSource
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle

# A run has collapsed where most requests miss the SLO, and this many times as many as may.
_HOPELESS_STRAIN = 5


class UnsupportedPartError(UnsupportedError):
    def __init__(self, kind: str, label: str, reason: object) -> None:
        super().__init__(kind, label, reason)
        self.kind, self.label, self.reason = kind, label, str(reason)

    def __str__(self) -> str:
        return f"cannot run the {self.kind} {self.label}: {self.reason}"


class Simulator:
    """Predictions are made when a scenario first needs them, and kept. The core runs without the
    GIL, so threads may share a simulator."""

    def __init__(
        self,
        workload: Workload,
        *,
        models: Bundle | None = None,
        subagents: str = "recorded",
        max_gap_s: float | None = None,
        as_model: dict[str, str] | None = None,
        annotations: TableSource | None = None,
        recent: RecentAnswers | None = None,
        draw: Draw | None = None,
    ) -> None:
        """Only with the ``draw`` that ``workload`` came from can it run a steady load."""
        self.compiled = compile_workload(workload)
        self.trace = build_trace(workload, annotations)
        self._draw = draw
        self._models, self._as_model = models, as_model or {}
        self._arguments = {
            **self.compiled.arguments,
            **self.trace.arguments,
            **dependency_arguments(
                workload, subagents, math.inf if max_gap_s is None else max_gap_s, bool(draw)
            ),
        }
        self._recent = recent or recent_answers()
        self._predictions: dict[float, Predictions] = {}
        self._policies: dict[tuple[str, float, Cost], Arguments] = {}
        self._served_models: dict[tuple[str, ...], Array] = {}
        self._alone_s: dict[Cluster, Array] = {}

    @property
    def predicts_output(self) -> bool:
        return self._models is not None and "output-length" in self._models

    def run(
        self,
        scenario: Scenario,
        to_the_end: bool = True,
        is_rough: bool = False,
        may_give_up: bool = False,
        share: float = 1,
    ) -> ClusterOutcome:
        """A steady load can stop once its scored requests have ended, or give up after its warm-up
        once it has collapsed. Only the outcome's ``service`` then holds. It is scored until that
        ``share`` of its sessions have begun. For speed, a rough run lets replies take their blocks
        late."""
        arguments = {**self.arguments(scenario), "cluster_grows_late": int(is_rough)}
        if may_give_up and self._draw:
            arguments |= {
                "session_judged_s": self._draw.warm_up_s,
                "session_hopeless_share": max(1 / 2, _HOPELESS_STRAIN * (1 - scenario.slo.share)),
            }
        steady = None
        if self._draw and scenario.load.steady:
            order = np.asarray(arguments["session_order"])
            whole = order[~np.isin(order, self._under_way)]
            closing = int(whole[math.ceil(share * len(whole)) - 1])
            steady = Steady(self._under_way, self._draw.warm_up_s, closing)
            if not to_the_end:
                arguments["session_closing"] = closing
        started = time.perf_counter()
        outcome = run_routine("simulate", arguments)
        seconds = time.perf_counter() - started
        allowed_s = np.asarray(arguments["session_allowed_s"])
        return ClusterOutcome(
            scenario, self.compiled, self.trace, allowed_s, outcome, seconds, steady
        )

    def arguments(self, scenario: Scenario) -> Arguments:
        return {**self.prepare(scenario), **self._load_arguments(scenario)}

    def prepare(self, scenario: Scenario) -> Arguments:
        """What the core is given, but for the load. Raises InputError for a scenario that cannot
        run."""
        if scenario.noise not in self._predictions:
            noisy = Predictions(
                self.compiled, self._models, noise=scenario.noise, recent=self._recent
            )
            self._predictions[scenario.noise] = noisy
        context = RuleContext(
            self.trace,
            self._predictions[scenario.noise],
            scenario.cluster,
            self._allowed_s(scenario),
        )
        policy = self._policy_arguments(scenario, context.predictions)
        rules = scenario.rules().items()
        settings = (f"<{kind}_{name}>" for kind, spec in rules for name in spec.values)
        return {
            **policy,
            # The core fails if it has no use for one of these.
            "settings": "".join([str(policy["settings"]), *settings]),
            **self._arguments,
            **scenario.cluster.arguments(self.compiled.block_size, scenario.parts()["router"]),
            **self._rule_arguments(scenario, context),
            "job_model": self._model_of_requests(scenario.cluster),
            "session_allowed_s": context.allowed_s,
            "slo_ttft_s": scenario.slo.ttft_s,
            "slo_tpot_s": scenario.slo.tpot_s,
            "cluster_seed": scenario.seed,
            "cluster_grows_late": 0,
        }

    def _load_arguments(self, scenario: Scenario) -> Arguments:
        load, count = scenario.load, len(self._first_rows)
        if self._draw and load.steady:
            return load.steady_arguments(self._draw, self._under_way, count, scenario.seed)
        time_s = np.asarray(self._arguments["job_time_s"])
        return load.arguments(time_s, self._first_rows, scenario.seed)

    @functools.cached_property
    def _under_way(self) -> Array:
        assert self._draw is not None
        index = self.trace.sessions["session_index"].to_numpy()
        order = np.argsort(index)
        return np.asarray(order[np.searchsorted(index, self._draw.under_way, sorter=order)])

    @functools.cached_property
    def _first_rows(self) -> Array:
        return np.unique(self.trace.session, return_index=True)[1]

    def _model_of_requests(self, cluster: Cluster) -> Array:
        key = tuple(cluster.models)
        if key not in self._served_models:
            workload = self.compiled.workload
            self._served_models[key] = served_models(workload, self._as_model, cluster.models)
        return self._served_models[key]

    def _policy_arguments(self, scenario: Scenario, predictions: Predictions) -> Arguments:
        cost = scenario.cluster.groups[0].cost
        key = scenario.policy, scenario.noise, cost
        if key not in self._policies:
            try:
                arguments = policy_arguments(scenario.eviction(), replace(predictions, cost=cost))
            except UnsupportedError as reason:
                raise UnsupportedPartError("policy", scenario.policy, reason) from None
            self._policies[key] = arguments
        return self._policies[key]

    def _rule_arguments(self, scenario: Scenario, context: RuleContext) -> Arguments:
        arguments: dict[str, object] = {}
        for kind, spec in scenario.rules().items():
            arguments[kind] = spec.entry.core_name
            arguments |= {f"{kind}_{name}": value for name, value in spec.values.items()}
            try:
                for need in spec.entry.needs:
                    arguments |= need(replace(context, parameters=spec.values))
            except UnsupportedError as reason:
                raise UnsupportedPartError(kind, spec.label, reason) from None
        if not isinstance(scenario.router, str):
            arguments |= python_router_arguments(scenario.router, context)
            arguments |= expected_output(context)
        return arguments

    def _allowed_s(self, scenario: Scenario) -> Array:
        stated_s = self.trace.sessions["deadline_s"].fill_null(np.inf).to_numpy()
        if scenario.deadline_scale is None:
            return stated_s
        scaled_s = scenario.deadline_scale * self.time_alone_s(scenario.cluster)
        return np.where(np.isfinite(stated_s), stated_s, scaled_s)

    def time_alone_s(self, cluster: Cluster) -> Array:
        """Each session's time by itself, on one replica of each model that never evicts."""
        firsts = {group.model.name: group for group in reversed(cluster.groups)}
        groups = tuple(
            replace(group, plan=msgspec.structs.replace(group.plan, count=1, role="both"))
            for group in map(firsts.__getitem__, cluster.models)
        )
        alone = Cluster(ClusterPlan(tuple(group.plan for group in groups)), groups)
        if alone not in self._alone_s:
            scenario = Scenario(alone, Load(concurrency=1), policy="infinite")
            # With room for everything, it changes nothing to take blocks late.
            self._alone_s[alone] = self.run(scenario, is_rough=True).session_s
        return self._alone_s[alone]
