"""Whether hardware covers a load. For a cluster, the search for its capacity says so."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from agenttrace.base.errors import UnsupportedError
from agenttrace.engines.support import ORACLE, Engine
from agenttrace.experiment.cluster.scenario import CacheScenario, Scenario
from agenttrace.experiment.evaluator import Evaluator, Row, for_each
from agenttrace.studies.capacity.limit import Limit, find_limits, with_more_seeds
from agenttrace.studies.capacity.runs import measure

# Where no engine is named, the mark of all that is no oracle.
ONLINE = "online"
# Capacities this close count as equal, and the simpler layout or design is taken.
NEAR_BEST = 1.03
# The rough search settles a size if its capacity is this many times off the load, and the first
# seed does if it is the second.
_CLEAR_RATIOS = (1.35, 1.12)
# The search gives up where twice the replicas carry under this many times as much, and two more
# such doublings would not be enough.
_LEAST_GROWTH = 1.3


@dataclass(frozen=True)
class Demand:
    """What must be covered: so much of a column of ``capacity``, or for one cache a hit rate."""

    column: str
    amount: float


@dataclass(frozen=True)
class Point:
    """A design on some hardware. One cache has no ``limit``."""

    scenario: Any
    row: Row
    # What it carries, over the demand.
    headroom: float
    limit: Limit | None = None
    # The replicas or tokens of KV, where it answers a question for the least of those.
    size: int = 0

    @property
    def meets_target(self) -> bool:
        return self.headroom >= 1


class Sizing:
    """Keeps every point that it has measured."""

    def __init__(self, evaluator: Evaluator, demand: Demand, engine: Engine | None) -> None:
        self.evaluator, self.demand, self._engine = evaluator, demand, engine
        self.points: dict[Scenario | CacheScenario, Point] = {}

    def mark(self, scenario: Scenario | CacheScenario) -> str:
        if self._engine is None:
            return ORACLE if scenario.is_oracle else ONLINE
        return self._engine.mark_of(scenario, getattr(scenario, "cluster", None))

    def point(self, scenario: Scenario | CacheScenario, *, whole: bool = False) -> Point:
        """With every seed if it is to be ``whole``, and else with as few as settle the verdict."""
        if isinstance(scenario, CacheScenario):
            (found,) = self.evaluator.measure([scenario])
            sizes = {
                "router": None,
                "policy": scenario.policy,
                **found,
                "host_capacity_tokens": scenario.host_tokens,
            }
            return self._kept(scenario, sizes)
        known, seeds = self.points.get(scenario), self.evaluator.experiment.seed
        limit = (known and known.limit) or find_limits([(self.evaluator, scenario)], [])[0]
        for count, clear_ratio in zip((1, len(seeds)), _CLEAR_RATIOS, strict=True):
            headroom = self.of_limit(limit).headroom
            if whole or 1 / clear_ratio < headroom < clear_ratio:
                (limit,) = with_more_seeds([limit], seeds[len(limit.sweeps) : count])
        return self.of_limit(limit)

    def of_limit(self, limit: Limit) -> Point:
        row = replace(limit, sweeps=limit.sweeps or [limit.rough]).row()
        row["host_capacity_tokens"] = limit.scenario.cluster.tier_tokens("host")
        return self._kept(limit.scenario, row, limit)

    def _kept(
        self, scenario: Scenario | CacheScenario, row: Row, limit: Limit | None = None
    ) -> Point:
        headroom = (row[self.demand.column] or 0) / self.demand.amount
        row |= {"mark": self.mark(scenario), "meets_target": headroom >= 1}
        self.points[scenario] = Point(scenario, row, headroom, limit)
        return self.points[scenario]

    def least(self, sizes: Sequence[int], at: Callable[[int], Any], *, doubling: bool) -> Point:
        """The least of the sizes that meets the target, or else the nearest to doing so. Which size
        is tried next depends only on the verdicts so far, so no noise in them can give a heavier
        load a smaller answer."""
        low, high, missed = 0, 0 if doubling else len(sizes) - 1, []
        while not (point := self.point(at(sizes[high]))).meets_target:
            if point.limit and point.limit.is_cut_short:
                raise UnsupportedError("this load is too heavy to simulate. Plan for a part of it.")
            missed.append(point)
            growth = point.headroom / missed[-2].headroom if len(missed) > 2 else math.inf
            has_levelled_off = growth < _LEAST_GROWTH and point.headroom * growth**2 < 1
            if high == len(sizes) - 1 or not point.headroom or has_levelled_off:
                return self.point(max(missed, key=lambda each: each.headroom).scenario, whole=True)
            low, high = high + 1, min(2 * high + 1, len(sizes) - 1)
        place = bisect.bisect_left(
            sizes, True, low, high, key=lambda size: self.point(at(size)).meets_target
        )
        return replace(self.point(at(sizes[place]), whole=True), size=sizes[place])

    def under_the_load(self, point: Point) -> Row:
        """Its row, with the service that it gives at the plan's load and not at its limit."""
        if point.limit is None or not point.headroom:
            return point.row
        sessions = max(1, round(point.row["concurrent_sessions"] / point.headroom))
        seeded = self.evaluator.seeded(point.scenario)
        runs = for_each(
            "Checking",
            lambda one: measure((self.evaluator, one), sessions, may_give_up=False),
            seeded,
            seeded,
        )
        names = point.row.keys() & runs[0].keys() - {"requests_per_hour", "concurrent_sessions"}
        means = {
            n: fmean(run[n] for run in runs)
            for n in names
            if all(run[n] is not None for run in runs)
        }
        lows = {f"{name}_low": min(run[name] for run in runs) for name in ("slo_share", "hit_rate")}
        return point.row | means | lows
