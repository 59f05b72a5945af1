"""Turns a workload into the flat arrays that the C core reads, once for all policies and sizes."""

import math
from dataclasses import dataclass

import numpy as np

from agenttrace.base.errors import InputError
from agenttrace.core import Arguments, Array, int64s, run_routine
from agenttrace.store.forest import Uses
from agenttrace.workload.snapshot import Workload


@dataclass(frozen=True)
class Compiled:
    workload: Workload
    block_size: int
    input_tokens: Array
    arguments: Arguments
    # The future: only oracles are given it.
    next_uses: Uses

    def run(self, arguments: Arguments, capacity_blocks: int) -> dict[str, Array]:
        """Replays under the policy that ``arguments`` describe. See core/replay.c."""
        settings = {**self.arguments, **arguments, "capacity_blocks": capacity_blocks}
        return run_routine("replay", settings)

    def hit_blocks(self, policy: str, inputs: Arguments, capacity_blocks: int) -> Array:
        """Each request's hit under one of the core's policies."""
        return self.run({**inputs, "policy": policy}, capacity_blocks)["hit_blocks"]

    def blocks_in(self, capacity_tokens: int) -> int:
        return self.workload.capacity_blocks(capacity_tokens, self.block_size)

    def hit_tokens(self, hit_blocks: Array) -> Array:
        return np.minimum(int64s(hit_blocks) * self.block_size, self.input_tokens)

    def hit_rate(self, hit_blocks: Array, first_scored: int = 0) -> float:
        """Of all input tokens, so a cache gains nothing by rejecting long prompts."""
        hit_tokens = int(self.hit_tokens(hit_blocks)[first_scored:].sum())
        return hit_tokens / max(int(self.input_tokens[first_scored:].sum()), 1)

    def live_blocks(self) -> Array:
        """After each request, how many blocks have been used and will be again."""
        uses = self.next_uses
        reused = np.bincount(uses.user, uses.end - uses.start(), len(self.input_tokens))
        return np.cumsum(uses.deepest()[0] - int64s(reused))

    def require_a_block(self, capacity_tokens: int) -> None:
        if not self.blocks_in(capacity_tokens):
            raise InputError(
                f"a capacity of {capacity_tokens:,} tokens is less than one block of "
                f"{self.block_size}. Write 2M for two million."
            )

    def default_capacities(self) -> list[int]:
        """A quarter, a half and all of the median live set, none below the largest prompt."""
        live = np.median(self.live_blocks())
        largest = max(int(self.workload.prompts.blocks.max()), 1)
        block_tokens = self.block_size * self.workload.kv_scale
        return sorted(
            {math.ceil(max(int(live * share), largest) * block_tokens) for share in (0.25, 0.5, 1)}
        )


def compile_workload(workload: Workload) -> Compiled:
    block_size = workload.block_size()
    return Compiled(
        workload,
        block_size,
        workload.requests["input_tokens"].fill_null(0).to_numpy(),
        {**workload.prompts.arguments(), "time_us": int64s(workload.time_us)},
        workload.prompts.next_uses(),
    )
