"""Gives each missed block one cause, by oracles run on the order and placement of a run."""

from dataclasses import dataclass

import numpy as np

from agenttrace.core import Array, run_routine
from agenttrace.store.forest import Prompts, Uses

CAUSES = ("compulsory", "capacity", "routing", "eviction")


@dataclass(frozen=True)
class Bounds:
    """Hits in blocks, each under more constraints than the last."""

    input_blocks: int
    infinite: int
    pooled: int
    # None where KV moves between replicas, so that a replica's own requests bound nothing.
    placed: int | None
    achieved: int

    def missed_blocks(self) -> dict[str, int | None]:
        """Without ``placed``, routing is None and eviction holds the sum of the two."""
        placed = self.pooled if self.placed is None else self.placed
        return {
            "compulsory": self.input_blocks - self.infinite,
            "capacity": self.infinite - self.pooled,
            "routing": None if self.placed is None else self.pooled - placed,
            "eviction": placed - self.achieved,
        }


def find_bounds(
    prompts: Prompts,
    replica: Array,
    hit_blocks: Array,
    *,
    replica_blocks: Array,
    shared_blocks: int,
    moves_kv: bool,
    recomputed: bool,
) -> Bounds:
    """``prompts`` are in order of first admission.

    A prompt that is ``recomputed`` after preemption comes back into the cache with no request of
    the oracles' own, so such a run can beat them. Its own hits are then the bound.
    """
    next_uses = prompts.next_uses()
    achieved = int(hit_blocks.sum(dtype=np.int64))
    floor = achieved if recomputed else 0
    placed = None
    if not moves_kv:
        by_replica = np.argsort(replica, kind="stable")
        rows = np.split(
            by_replica, np.searchsorted(replica[by_replica], range(1, len(replica_blocks)))
        )
        shares = ((prompts.take(own), size) for own, size in zip(rows, replica_blocks, strict=True))
        placed = max(floor, sum(_best_hits(own, own.next_uses(), size) for own, size in shares))
    total_blocks = sum(replica_blocks.tolist()) + shared_blocks
    return Bounds(
        input_blocks=int(prompts.blocks.sum(dtype=np.int64)),
        infinite=int(next_uses.deepest()[0].sum(dtype=np.int64)),
        pooled=max(floor, _best_hits(prompts, next_uses, total_blocks)),
        placed=placed,
        achieved=achieved,
    )


def _best_hits(prompts: Prompts, next_uses: Uses, capacity_blocks: int) -> int:
    arguments = {
        **prompts.arguments(),
        **{f"next_{name}": values for name, values in vars(next_uses).items()},
        "time_us": np.zeros(len(prompts.blocks), np.int64),
        "policy": "belady_bypass",
        "capacity_blocks": min(int(capacity_blocks), int(prompts.blocks.sum(dtype=np.int64))),
    }
    return int(run_routine("replay", arguments)["hit_blocks"].sum(dtype=np.int64))
