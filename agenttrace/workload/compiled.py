"""Turns a workload into the flat arrays that the C core reads, once for all policies and sizes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.core import Arguments, Array, int64s, run_routine
from agenttrace.store.forest import Uses
from agenttrace.workload.snapshot import Workload

# A cache is overloaded if running prompts alone pass its size at more than this share of arrivals.
MAX_OVERFLOW_SHARE = 0.05


@dataclass(frozen=True)
class Compiled:
    workload: Workload
    block_size: int
    input_tokens: Array
    arguments: Arguments
    # When each request ends, if its blocks are to be pinned until then.
    end_us: Array | None = None

    def run(self, arguments: Arguments, capacity_blocks: int) -> dict[str, Array]:
        """Replays under the policy that ``arguments`` describe. See core/cache/replay.c."""
        settings = {**self.arguments, **arguments, "capacity_blocks": capacity_blocks}
        if self.end_us is not None:
            settings["end_us"] = self.end_us
        return run_routine("replay", settings)

    def hit_blocks(self, policy: str, inputs: Arguments, capacity_blocks: int) -> Array:
        """Each request's hit under one of the core's policies."""
        return self.run({**inputs, "policy": policy}, capacity_blocks)["hit_blocks"]

    @cached_property
    def next_uses(self) -> Uses:
        """The future: only oracles are given it."""
        return self.workload.prompts.next_uses()

    @property
    def foresight(self) -> Arguments:
        """What an oracle is given."""
        return {f"next_{name}": values for name, values in vars(self.next_uses).items()}

    def blocks_in(self, capacity_tokens: int) -> int:
        return self.workload.tokens_held(capacity_tokens) // self.block_size

    def hit_tokens(self, hit_blocks: Array) -> Array:
        return np.minimum(int64s(hit_blocks) * self.block_size, self.input_tokens)

    def hit_rate(self, hit_blocks: Array) -> float:
        """Of all input tokens, so a cache gains nothing by rejecting long prompts."""
        hit_tokens = int(self.hit_tokens(hit_blocks).sum())
        return hit_tokens / max(int(self.input_tokens.sum()), 1)

    @property
    def hit_rate_ceiling(self) -> float:
        """That of a cache that never evicts."""
        return self.hit_rate(self.workload.prompts.previous_uses().deepest()[0])

    def live_blocks(self) -> Array:
        """After each request, how many blocks have been used and will be again."""
        uses = self.next_uses
        reused = np.bincount(uses.user, uses.end - uses.start(), len(self.input_tokens))
        return np.cumsum(uses.deepest()[0] - int64s(reused))

    @cached_property
    def running_blocks(self) -> Array:
        """With requests in flight, the blocks of all running prompts as each one starts."""
        return self.run({"policy": "infinite"}, 0)["running_blocks"]

    def require_a_block(self, capacity_tokens: int) -> None:
        if not self.blocks_in(capacity_tokens):
            raise InputError(
                f"a capacity of {capacity_tokens:,} tokens is less than one block of "
                f"{self.block_size}. Write 2M for two million."
            )

    def default_capacities(self) -> list[int]:
        """A quarter, a half and all of the median live set, none below the largest prompt
        and none overloaded."""
        live = np.median(self.live_blocks())
        largest = max(int(self.workload.prompts.blocks.max()), 1)
        if self.end_us is not None:
            usual = np.quantile(self.running_blocks, 1 - MAX_OVERFLOW_SHARE, method="higher")
            largest = max(largest, int(usual))
        block_tokens = self.block_size * self.workload.kv_scale
        return sorted(
            {math.ceil(max(int(live * share), largest) * block_tokens) for share in (0.25, 0.5, 1)}
        )


def recorded_durations_s(workload: Workload) -> Array:
    """Where the log has none, the median of those that it has."""
    duration_s = pl.col("duration_s").clip(0)
    known = duration_s.fill_null(duration_s.median()).fill_null(0)
    return workload.requests.select(known).to_series().to_numpy()


def compile_workload(workload: Workload, *, in_flight: bool = False) -> Compiled:
    block_size, end_us = workload.block_size(), None
    if in_flight:
        end_us = int64s(workload.time_us + int64s(np.round(recorded_durations_s(workload) * 1e6)))
    return Compiled(
        workload,
        block_size,
        workload.requests["input_tokens"].fill_null(0).to_numpy(),
        {**workload.prompts.arguments(), "time_us": int64s(workload.time_us)},
        end_us,
    )
