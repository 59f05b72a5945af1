"""Where a design is measured: on one cache, or on a cluster. A bench compiles its workload once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Arguments
from agenttrace.experiment.cache.compile import Compiled
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policies import find_policy
from agenttrace.experiment.cache.policy import policy_arguments
from agenttrace.experiment.cache.rows import Contestant, Setting, run_rows
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator, UnsupportedPartError
from agenttrace_predictors import Bundle

# A spec for each of its parts, such as {"router": "dynamo:prefill_weight=4"}.
Design = Mapping[str, str]
# The columns that tell a bench's settings apart.
SETTINGS = ("replicas", "capacity_tokens", "concurrency", "sessions_per_s", "speedup")


class Bench(Protocol):
    def measure(self, design: Design) -> list[dict[str, Any]]:
        """A row for each setting. Raises UnsupportedPartError for a design that cannot run."""


def cache_arguments(policy: str, context: PolicyContext) -> Arguments:
    try:
        return policy_arguments(find_policy(policy), context)
    except UnsupportedError as reason:
        raise UnsupportedPartError("policy", policy, reason) from None


class CacheBench:
    def __init__(
        self,
        loads: Sequence[Compiled],
        capacities_tokens: Sequence[int],
        host_tokens: int,
        models: Bundle | None,
    ) -> None:
        # A context recalls its latest predictions, so all trials share one inference.
        self._contexts = [PolicyContext(compiled, models) for compiled in loads]
        self._capacities, self._host_tokens = capacities_tokens, host_tokens

    def measure(self, design: Design) -> list[dict[str, Any]]:
        rows = []
        for context in self._contexts:
            compiled, policy = context.compiled, design["policy"]
            setting = Setting(compiled, host_tokens=self._host_tokens)
            contestant = Contestant(find_policy(policy), cache_arguments(policy, context))
            rows += [
                {
                    "capacity_tokens": outcome.capacity_tokens,
                    "concurrency": compiled.workload.concurrency,
                    "hit_rate": outcome.hit_tokens / max(int(compiled.input_tokens.sum()), 1),
                }
                for outcome in run_rows(setting, [contestant], self._capacities)
            ]
        return rows


class ClusterBench:
    def __init__(self, simulator: Simulator, bases: Sequence[Scenario]) -> None:
        self._simulator, self._bases = simulator, bases

    def measure(self, design: Design) -> list[dict[str, Any]]:
        parts: dict[str, Any] = dict(design)
        runs = (self._simulator.run(replace(base, **parts)) for base in self._bases)
        return [
            {**{name: run.scenario.labels()[name] for name in SETTINGS}, **run.measures()}
            for run in runs
        ]
