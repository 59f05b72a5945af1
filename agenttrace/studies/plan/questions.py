"""What a plan is asked: the least size that covers the load, or the best use of some GPUs."""

import bisect
from dataclasses import dataclass, replace
from typing import Any

from agenttrace.base.errors import InputError
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.scenario import CacheScenario, Design
from agenttrace.experiment.description import cache_scenarios_of, scenarios_of
from agenttrace.experiment.options import MAX_REPLICAS, CapacityOptions
from agenttrace.studies.capacity.limit import find_limits
from agenttrace.studies.options import PlanOptions
from agenttrace.studies.plan.layouts import layouts_of
from agenttrace.studies.plan.sizing import NEAR_BEST, Point, Sizing

# The sizes of KV that are tried, in tokens: the numbers of two significant digits.
_ROUND_SIZES = sorted({digits * 10**zeros for zeros in range(10) for digits in range(1, 100)})


@dataclass(frozen=True)
class Question:
    # replicas, memory or layout.
    name: str
    # With no load, and with the first of each list that a plan sweeps.
    experiment: CapacityOptions
    # A Scenario, or for one cache a CacheScenario.
    base: Any
    layouts: list[Cluster]

    @classmethod
    def of(cls, given: PlanOptions) -> "Question":
        name, hosts = _name(given), [None if str(s) == "0" else s for s in given.host_capacity]
        values = {key: getattr(given, key) for key in CapacityOptions.declared()}
        values["host_capacity"] = next(iter(hosts), None)
        values |= {
            key: next(iter(values[key]), None) for key in ("tensor_parallel", "model", "gpu")
        }
        experiment = CapacityOptions.of(values)
        of_cluster = given.slo_share or given.rate or given.speedup or experiment.needs_cluster
        if name == "memory" and given.hit_rate and not of_cluster:
            return cls(
                name, experiment, cache_scenarios_of(experiment, given.concurrency, [1])[0], []
            )
        if not (given.replicas or given.cluster_file):
            experiment = replace(experiment, replicas=[sum(given.prefill_replicas) + 1])
        (base,) = scenarios_of(experiment)
        layouts = (
            layouts_of(given.gpus, base.cluster, given.tensor_parallel, hosts) if given.gpus else []
        )
        return cls(
            name, experiment, replace(base, slo=replace(base.slo, hit_rate=given.hit_rate)), layouts
        )

    @property
    def is_cluster(self) -> bool:
        return not isinstance(self.base, CacheScenario)

    def answer(self, sizing: Sizing, design: Design) -> Point:
        """The design's best hardware, or the nearest to the target if none meets it."""
        if self.name == "layout":
            return self._best_layout(sizing, design)

        def sized(size: int) -> Any:
            if not self.is_cluster:
                return sizing.evaluator.place(design, replace(self.base, capacity_tokens=size))
            cluster = self.base.cluster.but(
                **{"capacity" if self.name == "memory" else "replicas": size}
            )
            return sizing.evaluator.place(design, replace(self.base, cluster=cluster))

        if self.name == "replicas":
            counts = range(self.base.cluster.prefill_replicas + 1, MAX_REPLICAS + 1)
            return sizing.least(counts, sized, doubling=True)
        one_block = bisect.bisect_left(_ROUND_SIZES, sizing.evaluator.logged.block_size())
        return sizing.least(_ROUND_SIZES[one_block:], sized, doubling=False)

    def _best_layout(self, sizing: Sizing, design: Design) -> Point:
        """Among those near the best, a pooled one with the least host memory."""
        evaluator, bases = sizing.evaluator, (replace(self.base, cluster=c) for c in self.layouts)
        placed = evaluator.runnable([replace(design, is_optional=True)], bases)
        limits = find_limits([(evaluator, one) for one in placed], self.experiment.seed[:1])
        points = sorted(map(sizing.of_limit, limits), key=lambda point: -point.headroom)
        least = max(points[0].headroom / NEAR_BEST, 1 if points[0].meets_target else 0)
        near = (point.scenario for point in points if point.headroom >= least)
        simplest = min(near, key=lambda one: (one.cluster.is_split, one.cluster.memory_tier_bytes))
        return sizing.point(simplest, whole=True)


def _name(given: PlanOptions) -> str:
    if any(
        values[1:]
        for values in (given.replicas, given.prefill_replicas, given.capacity, given.noise)
    ):
        raise InputError(
            "a plan takes one value for replicas, prefill_replicas, capacity and noise"
        )
    if given.model[1:] or given.gpu[1:]:
        raise InputError("several models or GPUs are compared only for people or traffic")
    if given.gpus is None:
        if given.tensor_parallel[1:] or given.host_capacity[1:]:
            raise InputError("several layouts are swept only for a number of gpus")
        is_hit_rate_alone = given.hit_rate and not given.slo_share
        return given.minimize or ("memory" if is_hit_rate_alone else "replicas")
    if given.minimize is not None:
        raise InputError("give gpus or minimize, not both: gpus fixes the size of the cluster")
    if given.prefill_replicas:
        raise InputError("a plan for gpus chooses the pools, so leave out prefill_replicas")
    return "layout"
