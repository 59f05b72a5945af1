"""Which streams a step takes on. Its twin is agenttrace/core/cluster/turns.c.

On some kernels one more stream slows a step by more than its share. The streams that are furthest
ahead of their TPOT target then rest, so that the others make a batch of a better size.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import median

TURN_STEPS = 16
# Streams rest only if the smaller batch gives this many times the tokens a second.
LEAST_GAIN = 1.03
# A batch's time is the median of this many of its steps, at the least and at the most.
_TIMED_STEPS = 3, 8
# A slowdown is the mean of about this many of its latest sightings. It starts as if it had been
# seen to be nothing, so that a larger batch is tried until it proves worse.
_MOST_SIGHTINGS, _FIRST_SIGHTINGS = 24, 2


class BatchSizes:
    """Learns how much each further stream slows a step, from the steps just before and after one
    joins or leaves. Those have nearly the same contexts, which steps further apart do not."""

    def __init__(self) -> None:
        # From each size to the next, as a logarithm.
        self._slowdowns: defaultdict[int, float] = defaultdict(float)
        self._sightings: Counter[int] = Counter()
        self._size, self._times_s = 0, list[float]()
        self._before = 0, 0.0
        self._choices = 0

    def observe(self, streams: int, took_s: float) -> None:
        """Of a step with no prefill."""
        least, most = _TIMED_STEPS
        if streams != self._size:
            is_timed = len(self._times_s) >= least
            self._before = (self._size, median(self._times_s[-most:])) if is_timed else (0, 0.0)
            self._size, self._times_s = streams, []
        self._times_s.append(took_s)
        if len(self._times_s) > 8 * most:
            del self._times_s[:-most]
        size_before, before_s = self._before
        if len(self._times_s) == least and size_before and abs(streams - size_before) == 1:
            seen = (streams - size_before) * math.log(median(self._times_s) / before_s)
            size = min(streams, size_before)
            self._sightings[size] += 1
            self._slowdowns[size] += (seen - self._slowdowns[size]) / self._weight(size)

    def _weight(self, size: int) -> int:
        return min(_FIRST_SIGHTINGS + self._sightings[size], _MOST_SIGHTINGS)

    def best(self, streams: int) -> int:
        """Now and then it is one too many, to see whether that one is still so costly."""
        best, best_gain, gain = streams, math.log(LEAST_GAIN), 0.0
        for size in range(streams - 1, 0, -1):
            gain += self._slowdowns[size] - math.log1p(1 / size)
            if gain > best_gain:
                best, best_gain = size, gain
        if best == streams:
            return best
        self._choices += 1
        return best + (self._choices % self._weight(best) == 0)


def resting(
    leads_s: Mapping[str, float],
    since_s: Mapping[str, float],
    size: int,
    max_rest_s: float,
    now_s: float,
) -> dict[str, float]:
    """The streams that rest in the next turn, and since when. ``since_s`` has those of the last."""
    may_rest = [key for key in leads_s if now_s - since_s.get(key, now_s) < max_rest_s]
    may_rest.sort(key=leads_s.__getitem__)
    still_running = max(0, size - (len(leads_s) - len(may_rest)))
    return {key: since_s.get(key, now_s) for key in may_rest[still_running:]}
