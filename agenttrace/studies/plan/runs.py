"""Every run of a plan. Each is made once, judged against the target, and kept."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from agenttrace.base.cores import usable_cores
from agenttrace.experiment.cluster.simulator import UnsupportedPartError
from agenttrace.studies.plan.designs import Design, levels
from agenttrace.studies.plan.layouts import Layout
from agenttrace.studies.plan.meters import Meter, Row
from agenttrace.studies.plan.support import Engine

# Each run in progress holds a whole cluster in memory.
_MAX_THREADS = 8


@dataclass(frozen=True)
class Point:
    design: Design
    layout: Layout
    mark: str
    measures: Row
    # By how much the measure that is furthest from its target is above it.
    margin: float

    @property
    def meets_target(self) -> bool:
        return self.margin >= 0

    def row(self) -> Row:
        return {
            **vars(self.design),
            "mark": self.mark,
            **self.measures,
            "meets_target": self.meets_target,
        }


class Runs:
    def __init__(self, meter: Meter, target: Mapping[str, float], engine: Engine | None) -> None:
        self._meter, self._target, self._engine = meter, target, engine
        self.points: dict[tuple[Design, Layout], Point] = {}
        self.refusals: dict[tuple[str, str], UnsupportedPartError] = {}

    def allows(self, design: Design, layout: Layout, level: str) -> bool:
        order = levels(self._engine)
        return order.index(self._mark(design, layout)) <= order.index(level)

    def measure(
        self, designs: Iterable[Design], layouts: Iterable[Layout], level: str
    ) -> list[Point]:
        """Every pair that can run, and is no harder to deploy than ``level``."""
        layouts = list(layouts)
        pairs = [(d, at) for d in designs for at in layouts if self.allows(d, at, level)]
        new = [pair for pair in pairs if pair not in self.points and self._can_run(*pair)]
        with ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS)) as pool:
            self.points |= zip(new, pool.map(lambda pair: self._point(*pair), new), strict=True)
        return [self.points[pair] for pair in pairs if pair in self.points]

    def never_run(self) -> list[UnsupportedPartError]:
        ran = {part for design, _ in self.points for part in vars(design).items()}
        return [refusal for part, refusal in self.refusals.items() if part not in ran]

    def _mark(self, design: Design, layout: Layout) -> str:
        return design.mark(self._engine, layout.prefill_replicas > 0)

    def _can_run(self, design: Design, layout: Layout) -> bool:
        try:
            self._meter.prepare(design, layout)
        except UnsupportedPartError as refusal:
            self.refusals[refusal.kind, refusal.label] = refusal
            return False
        return True

    def _point(self, design: Design, layout: Layout) -> Point:
        measures = self._meter.measure(design, layout)
        margin = min(measures[name] - least for name, least in self._target.items())
        return Point(design, layout, self._mark(design, layout), measures, margin)
