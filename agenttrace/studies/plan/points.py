"""Every design and layout that a plan tries. Each is measured once, judged and kept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from agenttrace.experiment.cluster.scenario import CacheScenario, Design, Scenario
from agenttrace.experiment.cluster.simulator import UnsupportedPartError
from agenttrace.experiment.evaluator import Evaluator, Row
from agenttrace.studies.plan.designs import levels, mark_of
from agenttrace.studies.plan.layouts import Layout
from agenttrace.studies.plan.support import Engine

Pair = tuple[Design, Layout]
_KEPT = ("slo_share", "goodput_per_s", "ttft_p50_s", "ttft_p99_s", "tpot_p50_s", "rejected")


@dataclass(frozen=True)
class Point:
    design: Design
    layout: Layout
    mark: str
    # Those of the first seed.
    measures: Row
    # By how much the measure that is furthest from its target is above it, in the worst seed.
    margin: float

    @property
    def meets_target(self) -> bool:
        return self.margin >= 0

    def row(self) -> Row:
        return {
            "router": self.design.router if "replicas" in self.measures else None,
            "policy": self.design.policy,
            "mark": self.mark,
            **self.measures,
            "meets_target": self.meets_target,
        }


class Points:
    def __init__(
        self,
        evaluator: Evaluator,
        is_cluster: bool,
        target: Mapping[str, float],
        engine: Engine | None,
    ) -> None:
        self.evaluator, self.is_cluster = evaluator, is_cluster
        self._target, self._engine = target, engine
        self.measured: dict[Pair, Point] = {}
        self._refusals: dict[tuple[str, str], UnsupportedPartError] = {}

    def scenario(self, design: Design, layout: Layout) -> Any:
        """A Scenario, or for one cache a CacheScenario."""
        experiment = layout.applied_to(self.evaluator.experiment)
        bases: Any = experiment.scenarios() if self.is_cluster else experiment.cache_scenarios([])
        return self.evaluator.place(design, bases[0])

    def measure(
        self, designs: Iterable[Design], layouts: Iterable[Layout], level: str
    ) -> list[Point]:
        """Every pair that can run, and is no harder to deploy than ``level``."""
        layouts, order = list(layouts), levels(self._engine)
        allowed = order[: order.index(level) + 1]
        pairs = [(d, at) for d in designs for at in layouts if self._mark(d, at) in allowed]
        new = {}
        for pair in pairs:
            try:
                if pair not in self.measured:
                    new[pair] = self.evaluator.seeded(self.scenario(*pair))
            except UnsupportedPartError as refusal:
                self._refusals[refusal.kind, refusal.label] = refusal
        firsts = self._rows({pair: runs[:1] for pair, runs in new.items()})
        # What misses the target with its first seed is out, whatever the others would show.
        others = self._rows(
            {p: runs[1:] for p, runs in new.items() if self._margin(firsts[p]) >= 0}
        )
        for pair, runs in new.items():
            seeds = firsts[pair] + others.get(pair, [])
            lows = {f"{name}_low": min(seed[name] for seed in seeds) for name in self._target}
            measures, margin = seeds[0] | (lows if runs[1:] else {}), self._margin(seeds)
            self.measured[pair] = Point(*pair, self._mark(*pair), measures, margin)
        return [self.measured[pair] for pair in pairs if pair in self.measured]

    def _rows(self, runs: Mapping[Pair, list[Any]]) -> dict[Pair, list[Row]]:
        rows = iter(self.evaluator.measure([run for own in runs.values() for run in own]))
        return {pair: [_plan_columns(run, next(rows)) for run in own] for pair, own in runs.items()}

    def _margin(self, seeds: list[Row]) -> float:
        return float(
            min(seed[name] - least for seed in seeds for name, least in self._target.items())
        )

    def never_run(self) -> list[UnsupportedPartError]:
        ran = {part for design, _ in self.measured for part in design.parts().items()}
        return [refusal for part, refusal in self._refusals.items() if part not in ran]

    def _mark(self, design: Design, layout: Layout) -> str:
        return mark_of(design, self._engine, layout.prefill_replicas > 0, self.is_cluster)


def _plan_columns(scenario: Scenario | CacheScenario, row: Row) -> Row:
    mode = {"host_mode": row["host_mode"]} if "host_mode" in row else {}
    if isinstance(scenario, CacheScenario):
        sizes = {
            "capacity_tokens": scenario.capacity_tokens,
            "host_capacity_tokens": scenario.host_tokens,
        }
        return sizes | mode | {"hit_rate": row["hit_rate"]}
    group = scenario.cluster.groups[0]
    return {
        **{name: row[name] for name in ("replicas", "prefill_replicas")},
        **scenario.cluster.assumptions(),
        "tensor_parallel": group.deployment.tensor_parallel,
        "gpus": row["replicas"] * group.gpus,
        "capacity_tokens": group.capacity_tokens,
        "host_capacity_tokens": scenario.cluster.tier_tokens("host"),
        **mode,
        "hit_rate": row["offered_hit_rate"],
        **{name: row[name] for name in _KEPT},
        "busy_share": row["busy_gpu_hours"] / (row["gpu_hours"] or 1),
    }
