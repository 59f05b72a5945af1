"""Which cached blocks belong to which context, and which to evict next. The simulator's twin of
this is agenttrace/core/cache/claims.c.

Blocks are known by their hashes alone. A hash stands for the whole prefix that ends with it, so two
prompts share every block up to the last at which their hashes agree.
"""

import bisect
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, TypeVar

from agenttrace_predictors.plugin.history import History
from agenttrace_predictors.plugin.retention import IDLE_EDGES_S

Block = TypeVar("Block", bound=Hashable)
_EDGES_S = IDLE_EDGES_S.tolist()
# Worth changes slowly with age, so idle contexts are ranked again only this often.
_RANKING_S = 1.0
# This bounds the time and memory that contexts take. Beyond it, the next to be evicted are let go.
_MOST_CONTEXTS = 1024
_HASHES = attrgetter("hashes")


@dataclass(eq=False)
class Context:
    """A request's blocks, from its arrival until they are evicted or another request takes over."""

    hashes: list[bytes]
    history: History = field(default_factory=History)
    # A hybrid model's windows and states are kept from these depths: those that the latest request
    # resumed from, in case the next rewrites its end, and those of its own end.
    resumed_from: int = 0
    states_from: int = 0
    # These are set when the request ends.
    idle_since_s: float = math.inf
    pinned_until_s: float = 0.0
    worth: Sequence[float] = ()

    @property
    def is_idle(self) -> bool:
        return self.idle_since_s < math.inf

    def rank(self, now_s: float) -> tuple[bool, float, float]:
        if self.pinned_until_s > now_s:
            return True, self.pinned_until_s, self.idle_since_s
        age = bisect.bisect(_EDGES_S, now_s - self.idle_since_s)
        return False, self.worth[age] if age < len(self.worth) else 0, self.idle_since_s


@dataclass
class _Span:
    """Blocks to evict from the deep end. ``hashes`` begin at depth ``start``."""

    hashes: list[bytes]
    start: int
    states_only: bool = False


def shared_depth(one: Sequence[bytes], other: Sequence[bytes], other_start: int = 0) -> int:
    """How many of ``other``, which begins at that depth, are also in ``one``."""
    depths = range(min(len(one) - other_start, len(other)))
    return bisect.bisect(depths, False, key=lambda at: one[other_start + at] != other[at])


def distinct_depth(contexts: Iterable[Context]) -> int:
    """The blocks of all these together, with each shared one counted once."""
    ordered = sorted(map(_HASHES, contexts))
    return sum(map(len, ordered)) - sum(map(shared_depth, ordered, ordered[1:]))


class Claims(Generic[Block]):
    """The contexts that have blocks in one memory.

    ``free_blocks`` takes a hash, and whether only windows and states are meant. It gives the
    evictable blocks with that hash, or None if one of them is in use for now.
    """

    def __init__(self, free_blocks: Callable[[bytes, bool], list[Block] | None]) -> None:
        self._free_blocks = free_blocks
        self.clear()

    def clear(self) -> None:
        # In order of their hashes, so that a prompt's neighbours share the most with it.
        self._sorted: list[Context] = []
        # How many of each context's blocks are still here, as far as is known.
        self.depths: dict[Context, int] = {}
        self._stale: deque[_Span] = deque()
        self._checked: _Span | None = None
        self._ranked: list[Context] = []
        self._ranked_s = -math.inf
        self._floor: tuple[Context, int] | None = None

    def _neighbours(self, hashes: list[bytes], reach: int) -> list[tuple[int, Context]]:
        """Those within ``reach`` places, with the depth that each shares, the deepest first."""
        place = bisect.bisect_left(self._sorted, hashes, key=_HASHES)
        near = self._sorted[max(0, place - reach) : place + reach]
        shared = [(shared_depth(hashes, each.hashes), each) for each in near]
        return sorted(shared, key=lambda pair: -pair[0])

    def shared_with_any(self, hashes: list[bytes]) -> int:
        return max((shared for shared, _ in self._neighbours(hashes, 1)), default=0)

    def arrive(self, context: Context) -> tuple[int, int, Context | None]:
        """The new context takes over the idle one that shares more with it than any other does,
        whether it extends or rewrites it. Returns how many of its blocks are here, how many it
        shares with any context, and the one that it took over."""
        near = self._neighbours(context.hashes, 2)
        here = max((min(shared, self.depths[each]) for shared, each in near), default=0)
        (most, nearest), (next_most, _), *_ = [*near, (0, context), (0, context)]
        # If its next block is here too, it continues a context that was wrongly taken over.
        goes_further = any(
            self._free_blocks(h, False) != [] for h in context.hashes[most : most + 1]
        )
        takes_over = most > next_most and nearest.is_idle and not goes_further
        if takes_over:
            self.let_go(nearest.hashes[most : self.depths[nearest]], most)
            self.remove(nearest)
        # One copy of each shared hash saves memory, and makes comparing them quick.
        context.hashes[:most] = nearest.hashes[:most]
        self.add(context, here)
        return here, most, nearest if takes_over else None

    def resumable(self, hashes: list[bytes], depth: int, lowest: int) -> int:
        """A hybrid model resumes only from a window or a state. The greatest depth between
        ``lowest`` and ``depth`` that has one here, or else 0."""
        depths = range(depth, max(0, lowest - 1), -1)
        return next((at for at in depths if self._free_blocks(hashes[at - 1], True) != []), 0)

    def add(self, context: Context, depth: int) -> None:
        """It replaces an idle context of the very same blocks, or repeats would pile up."""
        place = bisect.bisect_left(self._sorted, context.hashes, key=_HASHES)
        self._sorted.insert(place, context)
        for other in self._sorted[place + 1 : place + 2]:
            if other.is_idle and other.hashes == context.hashes:
                depth = max(depth, self.depths[other])
                self.remove(other)
        self.depths[context] = depth
        self._checked = self._floor = None
        is_full = context.is_idle and len(self._sorted) > _MOST_CONTEXTS
        if is_full and (least := self._least_worth(context.idle_since_s)):
            floor = self._floor_of(least)
            self.let_go(least.hashes[floor : self.depths[least]], floor)
            self.remove(least)

    def remove(self, context: Context) -> None:
        if self.depths.pop(context, None) is not None:
            self._sorted.remove(context)
            self._floor = None

    def let_go(self, hashes: list[bytes], start: int, *, states_only: bool = False) -> None:
        """These go before any context's, unless one has claimed them by then."""
        if hashes:
            self._stale.append(_Span(hashes, start, states_only))

    def victims(self, count: int, now_s: float) -> list[Block]:
        """Up to ``count`` blocks that the caller must now evict."""
        found: dict[Block, None] = {}
        in_use: list[_Span] = []

        def take(span: _Span, end: int, floor: int) -> int:
            """From ``end`` up to ``floor``, until enough are found. Returns the new end."""
            while end > floor and len(found) < count:
                blocks = self._free_blocks(span.hashes[end - 1], span.states_only)
                if blocks is None:
                    in_use.append(
                        _Span(span.hashes[floor:end], span.start + floor, span.states_only)
                    )
                    return floor
                for block in blocks:
                    if len(found) == count:
                        return end
                    found[block] = None
                end -= 1
            return end

        while len(found) < count and self._stale:
            span = self._unclaimed(self._stale[0])
            del span.hashes[take(span, len(span.hashes), 0) :]
            if not span.hashes:
                self._stale.popleft()
        while len(found) < count and (context := self._least_worth(now_s)):
            floor = self._floor_of(context)
            self.depths[context] = take(_Span(context.hashes, 0), self.depths[context], floor)
            if self.depths[context] <= floor:
                self.remove(context)
        self._stale += in_use
        return [*found]

    def _unclaimed(self, span: _Span) -> _Span:
        """Cuts off the part that a context has claimed since it was let go."""
        if span is not self._checked and not span.states_only:
            start, first, claimed = span.start, span.hashes[:1], 0
            for context in (c for c in self._sorted if c.hashes[start : start + 1] == first):
                shared = shared_depth(context.hashes, span.hashes, start)
                self.deepen(context, start + shared)
                claimed = max(claimed, shared)
            del span.hashes[:claimed]
            span.start += claimed
        self._checked = span
        return span

    def deepen(self, context: Context, depth: int) -> None:
        self.depths[context] = max(self.depths[context], min(depth, len(context.hashes)))

    def _least_worth(self, now_s: float) -> Context | None:
        while self._ranked and self._ranked[-1] not in self.depths:
            self._ranked.pop()
        if not self._ranked or now_s - self._ranked_s >= _RANKING_S:
            idle = (each for each in self._sorted if each.is_idle)
            self._ranked = sorted(idle, key=lambda each: each.rank(now_s), reverse=True)
            self._ranked_s = now_s
        return self._ranked[-1] if self._ranked else None

    def _floor_of(self, context: Context) -> int:
        """How many of its blocks another context has too. That one answers for them from now on."""
        if self._floor is None or self._floor[0] is not context:
            place, floor = self._sorted.index(context), 0
            for other in self._sorted[max(0, place - 1) : place + 2]:
                if other is not context:
                    shared = shared_depth(context.hashes, other.hashes)
                    self.deepen(other, min(shared, self.depths[context]))
                    floor = max(floor, shared)
            self._floor = context, floor
        return self._floor[1]
