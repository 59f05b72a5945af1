"""LRU's hits at every capacity, from one pass over the trace."""

import bisect
import functools
import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.core import Array, int64s, run_routine
from agenttrace.workload.compiled import Compiled

_GRID_RATIO = 1.01
_SIZES_TRIED_AT_ONCE = 256


@dataclass(frozen=True)
class _Ramps:
    """The sum over ``knees`` of max(0, x - knee). It may wrap around; a difference of two that
    fits in 64 bits is still exact."""

    knees: Array
    running_sums: Array

    @classmethod
    def at(cls, knees: Array) -> "_Ramps":
        knees.sort()
        running_sums = np.zeros(len(knees) + 1, np.int64)
        np.cumsum(knees, out=running_sums[1:])
        return cls(knees, running_sums)

    def __call__(self, x: Array) -> Array:
        passed = np.searchsorted(self.knees, x)
        return np.asarray(passed * x - self.running_sums[passed])


@dataclass(frozen=True)
class LruCurve:
    """Each reused stretch of a prompt starts to hit at one capacity, and from there every added
    token of capacity is a token hit until the stretch is whole. See core/cache/lru_depths.c."""

    block_size: int
    kv_scale: float
    input_tokens: int
    _starting: _Ramps
    _whole: _Ramps

    @classmethod
    def of(cls, compiled: Compiled, first_scored: int = 0) -> "LruCurve":
        size, workload = compiled.block_size, compiled.workload
        arguments = {"input_tokens": int64s(compiled.input_tokens), "block_tokens": size}
        found = run_routine(
            "lru_depths", {**compiled.arguments, **arguments, "first_scored": first_scored}
        )
        ramps = _Ramps.at(found["starts_at"]), _Ramps.at(found["whole_at"])
        return cls(size, workload.kv_scale, int(compiled.input_tokens[first_scored:].sum()), *ramps)

    def hit_tokens(self, capacity_blocks: Array | int) -> Array:
        tokens = np.minimum(capacity_blocks, self._enough_blocks()) * self.block_size
        with np.errstate(over="ignore"):
            return np.asarray(self._starting(tokens) - self._whole(tokens))

    def _enough_blocks(self) -> int:
        return -(-int(self._whole.knees[-1:].sum()) // self.block_size)

    def memory_multiple(self, capacity_blocks: int, hit_tokens: int) -> float:
        """How many times this capacity LRU needs to hit as many tokens."""
        if hit_tokens == self.hit_tokens(capacity_blocks):
            return 1.0
        too_few, enough = -1, self._enough_blocks() + 1
        while enough - too_few > 1:
            sizes = np.arange(too_few + 1, enough, (enough - too_few) // _SIZES_TRIED_AT_ONCE + 1)
            first = int(np.searchsorted(self.hit_tokens(sizes), hit_tokens))
            too_few, enough = [too_few, *sizes.tolist(), enough][first : first + 2]
        return enough / capacity_blocks

    def table(self) -> pl.DataFrame:
        """A row for each corner: between two, hits grow evenly with each block."""
        knees = np.concatenate([[0], self._starting.knees, self._whole.knees])
        around = np.concatenate([knees // self.block_size, -(-knees // self.block_size)])
        blocks = pl.Series(around).sort().unique(maintain_order=True).to_numpy()
        capacity_tokens = int64s(np.ceil(blocks * self.block_size * self.kv_scale))
        return pl.DataFrame(
            {"capacity_tokens": capacity_tokens, "hit_tokens": self.hit_tokens(blocks)}
        ).with_columns(hit_rate=pl.col("hit_tokens") / max(self.input_tokens, 1))


class InFlightLru:
    """No single pass gives LRU's hits with requests in flight, so it is run at the sizes that a
    search asks for. Those lie on one grid, so that searches share their runs."""

    def __init__(self, compiled: Compiled, first_scored: int) -> None:
        @functools.cache
        def hit_tokens(step: int) -> int:
            hits = compiled.hit_blocks("lru", {}, math.ceil(_GRID_RATIO**step))
            return int(compiled.hit_tokens(hits)[first_scored:].sum())

        self._hit_tokens = hit_tokens
        all_blocks = max(1, int(compiled.workload.prompts.blocks.sum(dtype="int64")))
        self._steps = range(math.ceil(math.log(all_blocks, _GRID_RATIO)) + 1)

    def memory_multiple(self, capacity_blocks: int, hit_tokens: int) -> float:
        """How many times this capacity LRU needs to hit as many tokens, to within 1%."""
        step = bisect.bisect_left(self._steps, hit_tokens, key=self._hit_tokens)
        return math.ceil(_GRID_RATIO**step) / capacity_blocks
