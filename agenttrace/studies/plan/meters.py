"""Measures a design on a layout: on a simulated cluster, or on one cache."""

from dataclasses import replace
from typing import Any, Protocol

from agenttrace.base.options import capacity_tokens
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.compile import Compiled, compile_workload
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policies import find_policy
from agenttrace.experiment.cache.rows import Contestant, Setting, run_rows
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.studies.plan.designs import Design
from agenttrace.studies.plan.layouts import Layout
from agenttrace.studies.tune.benches import cache_arguments
from agenttrace.studies.tune.conditions import Conditions
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle

Row = dict[str, Any]
_KEPT = ("slo_share", "goodput_per_s", "ttft_p50_s", "ttft_p99_s", "tpot_p50_s", "rejected")


class Meter(Protocol):
    compiled: Compiled
    # The room that all replies together would take, imputed ones included.
    reply_tokens: int

    def prepare(self, design: Design, layout: Layout) -> None:
        """Makes its predictions, so that threads can measure it; or raises UnsupportedPartError."""

    def measure(self, design: Design, layout: Layout) -> Row: ...

    def as_logged(self, design: Design, layout: Layout) -> tuple[Workload, dict[str, Array]]:
        """By request, under the names of the log's columns: at the recorded times where sessions
        share a clock, and else at the plan's load."""


class ClusterMeter:
    def __init__(self, workload: Workload, conditions: Conditions, models: Bundle | None) -> None:
        self._simulator = Simulator(workload, models=models, max_gap_s=conditions.max_gap_s)
        self._conditions = conditions
        self.compiled = self._simulator.compiled
        self.reply_tokens = int(self._simulator.trace.output_tokens.sum())

    def scenario(self, design: Design, layout: Layout) -> Scenario:
        (base,) = self._conditions.scenarios(layout.cluster(self._conditions))
        return replace(base, router=design.router or base.router, policy=design.policy)

    def prepare(self, design: Design, layout: Layout) -> None:
        self._simulator.arguments(self.scenario(design, layout))

    def measure(self, design: Design, layout: Layout) -> Row:
        run = self._simulator.run(self.scenario(design, layout))
        measures, group = run.measures(), run.scenario.cluster.groups[0]
        host = layout.host_capacity
        host_tokens = 0 if host is None else capacity_tokens(host, group.model.kv_bytes_per_token)
        return {
            "replicas": layout.replicas,
            "prefill_replicas": layout.prefill_replicas,
            "tensor_parallel": group.gpus,
            "gpus": layout.replicas * group.gpus,
            "capacity_tokens": group.capacity_tokens,
            "host_capacity_tokens": host_tokens,
            # Of all input, or a small cache would gain by rejecting the long prompts.
            "hit_rate": measures["hit_tokens"] / max(int(self.compiled.input_tokens.sum()), 1),
            **{name: measures[name] for name in _KEPT},
            "busy_share": measures["busy_gpu_hours"] / (measures["gpu_hours"] or 1),
        }

    def as_logged(self, design: Design, layout: Layout) -> tuple[Workload, dict[str, Array]]:
        workload, scenario = self.compiled.workload, self.scenario(design, layout)
        if workload.has_common_clock:
            scenario = replace(scenario, load=Load())
        requests = self._simulator.run(scenario).requests()
        took_s = (requests["finish_s"] - requests["arrival_s"]).set(
            requests["fate"] != "served", None
        )
        return workload, {
            "cached_tokens": requests["hit_tokens"].to_numpy(),
            "first_token_s": requests["ttft_s"].to_numpy(),
            "duration_s": took_s.to_numpy(),
        }


class CacheMeter:
    """``Layout.capacity`` and ``Layout.host_capacity`` are in tokens."""

    reply_tokens = 0

    def __init__(self, workload: Workload, conditions: Conditions, models: Bundle | None) -> None:
        self._workload, self._models = workload, models
        self.compiled = compile_workload(workload.retime(conditions.loads[0].concurrency))
        self._arguments: dict[str, Arguments] = {}

    def prepare(self, design: Design, layout: Layout) -> None:
        if design.policy not in self._arguments:
            arguments = cache_arguments(design.policy, PolicyContext(self.compiled, self._models))
            self._arguments[design.policy] = arguments

    def measure(self, design: Design, layout: Layout) -> Row:
        hits = _hit_tokens(self.compiled, design, self._arguments[design.policy], layout)
        return {
            "capacity_tokens": layout.capacity,
            "host_capacity_tokens": layout.host_capacity or 0,
            "hit_rate": int(hits.sum()) / max(int(self.compiled.input_tokens.sum()), 1),
        }

    def as_logged(self, design: Design, layout: Layout) -> tuple[Workload, dict[str, Array]]:
        as_recorded = self._workload.has_common_clock
        compiled = compile_workload(self._workload) if as_recorded else self.compiled
        arguments = cache_arguments(design.policy, PolicyContext(compiled, self._models))
        hits = _hit_tokens(compiled, design, arguments, layout)
        return compiled.workload, {"cached_tokens": hits}


def _hit_tokens(compiled: Compiled, design: Design, arguments: Arguments, layout: Layout) -> Array:
    setting = Setting(compiled, host_tokens=int(layout.host_capacity or 0), keeps_request_hits=True)
    contestant = Contestant(find_policy(design.policy), arguments)
    (outcome,) = run_rows(setting, [contestant], [int(layout.capacity or 0)])
    assert outcome.request_hit_blocks is not None
    return compiled.hit_tokens(outcome.request_hit_blocks)
