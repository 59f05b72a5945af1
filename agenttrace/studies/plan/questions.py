"""What a plan is asked: the least size that meets the target, or the best use of some GPUs."""

import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from agenttrace.experiment.cluster.scenario import Design
from agenttrace.studies.plan.layouts import Layout
from agenttrace.studies.plan.points import Point, Points

# More replicas are no use once doubling them gains less than this while they are mostly idle.
_LEAST_GAIN = 0.001
_MOSTLY_IDLE = 0.25
# Layouts this close to the best count as equal, and the simplest of them is taken.
_NEAR_BEST = 0.005
_SHORTLIST_OF_EACH_KIND = 3


class Question(Protocol):
    def answer(self, design: Design, level: str) -> Point | None:
        """The design's best layout; the nearest to the target if none meets it; None if it cannot
        run, or be deployed at ``level``."""

    def explore(self, design: Design, level: str) -> None:
        """Makes sure that no layout has been passed over for this design."""

    def telling_layouts(self, answer: Point, level: str) -> list[Layout]:
        """Where a better design than the answer's would show itself."""

    def best(self, answers: Sequence[Point]) -> Point:
        """The first of equals."""


def nearest(points: Sequence[Point]) -> Point:
    return max(points, key=lambda point: point.margin)


def round_sizes(least: int, most: int) -> list[int]:
    """The numbers of two significant digits, from ``least`` to the first that reaches ``most``."""
    sizes = sorted({digits * 10**zeros for zeros in range(17) for digits in range(1, 100)})
    return sizes[bisect.bisect_left(sizes, least) : bisect.bisect_left(sizes, max(least, most)) + 1]


class LeastSize:
    """Doubles or halves ``field`` of the layout until the target lies between two sizes, then
    bisects. So an answer meets the target, and the size below it was seen not to."""

    def __init__(self, points: Points, start: Layout, field: str, sizes: Sequence[int]) -> None:
        self._tried, self._start, self._field, self._sizes = points, start, field, sizes

    def _size(self, point: Point) -> int:
        return int(getattr(point.layout, self._field))

    def _layout(self, place: int) -> Layout:
        size: dict[str, Any] = {self._field: self._sizes[place]}
        return replace(self._start, **size)

    def _place(self, size: float) -> int:
        return min(bisect.bisect_left(self._sizes, size), len(self._sizes) - 1)

    def answer(self, design: Design, level: str) -> Point | None:
        def at(place: int) -> Point:
            return self._tried.measure([design], [self._layout(place)], level)[0]

        high = self._place(getattr(self._start, self._field))
        if not self._tried.measure([design], [self._layout(high)], level):
            return None
        low, tried = -1, [at(high)]
        while not tried[-1].meets_target:
            if high == len(self._sizes) - 1 or self._has_levelled_off(tried):
                return nearest(tried)
            low, high = high, self._place(2 * self._sizes[high])
            tried.append(at(high))
        while high - low > 1:
            halved = min(self._place(self._sizes[high] / 2), high - 1)
            middle = halved if low < 0 else (low + high) // 2
            low, high = (low, middle) if at(middle).meets_target else (middle, high)
        return at(high)

    def _has_levelled_off(self, tried: list[Point]) -> bool:
        return (
            self._field == "replicas"
            and len(tried) > 1
            and tried[-1].margin - tried[-2].margin < _LEAST_GAIN
            and tried[-1].measures["busy_share"] < _MOSTLY_IDLE
        )

    def explore(self, design: Design, level: str) -> None:
        pass

    def telling_layouts(self, answer: Point, level: str) -> list[Layout]:
        """Just too small for it; but on one replica all routers are alike."""
        place = self._place(self._size(answer)) - answer.meets_target
        return [self._layout(max(place, 1 if self._field == "replicas" else 0))]

    def best(self, answers: Sequence[Point]) -> Point:
        meeting = [answer for answer in answers if answer.meets_target]
        return min(meeting, key=self._size) if meeting else nearest(answers)


class BestLayout:
    """A design that is explored runs on every layout. Others run on those that served one best."""

    def __init__(self, points: Points, layouts: Sequence[Layout]) -> None:
        self._tried, self._layouts = points, layouts
        self._shortlist: dict[Layout, None] = {}

    def explore(self, design: Design, level: str) -> None:
        points = self._tried.measure([design], self._layouts, level)
        for kind in _pooled_and_split(points):
            kept = [self.best(kind), *sorted(kind, key=lambda point: -point.margin)]
            self._shortlist |= dict.fromkeys(p.layout for p in kept[:_SHORTLIST_OF_EACH_KIND])

    def _points(self, design: Design, level: str) -> list[Point]:
        if not self._shortlist:
            self.explore(design, level)
        return self._tried.measure([design], self._shortlist, level) or self._tried.measure(
            [design], self._layouts, level
        )

    def answer(self, design: Design, level: str) -> Point | None:
        points = self._points(design, level)
        return self.best(points) if points else None

    def telling_layouts(self, answer: Point, level: str) -> list[Layout]:
        kinds = _pooled_and_split(self._points(answer.design, level))
        return [self.best(kind).layout for kind in kinds]

    def best(self, answers: Sequence[Point]) -> Point:
        top = nearest(answers)
        near = [
            point
            for point in answers
            if point.margin >= top.margin - _NEAR_BEST and point.meets_target == top.meets_target
        ]
        least = min(map(_effort, near))
        return nearest([point for point in near if _effort(point) == least])


def _effort(point: Point) -> tuple[bool, int]:
    host_tokens = point.measures["host_capacity_tokens"] * point.layout.replicas
    # Equal amounts of memory differ by rounding to tokens, so only the leading digits count.
    return point.layout.prefill_replicas > 0, int(float(f"{host_tokens:.3g}"))


def _pooled_and_split(points: Sequence[Point]) -> list[list[Point]]:
    kinds = ([p for p in points if (p.layout.prefill_replicas > 0) == split] for split in (0, 1))
    return [kind for kind in kinds if kind]
