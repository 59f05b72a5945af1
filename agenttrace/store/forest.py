"""Prompts as paths in a forest of blocks; the Python side of core/prefixes."""

from dataclasses import dataclass

import numpy as np

from agenttrace.core import Array, int32s, int64s, run_routine


@dataclass(frozen=True)
class Forest:
    """Segments of blocks. Each hangs from its parent (-1 for a root) at depth ``start``.

    A prompt is the segment of its last block (-1 if it has none) and its length in blocks.
    """

    parent: Array
    start: Array


def build_forest(
    *,
    scope: Array,
    base: Array,
    kept_blocks: Array,
    run_count: Array,
    runs: Array,
    last_runs_are_new: bool = False,
) -> tuple[Forest, Array, Array]:
    """Return the forest, and each prompt's segment and length.

    Prompt i is the first ``kept_blocks[i]`` blocks of the earlier prompt ``base[i]``, then the next
    ``run_count[i]`` pairs of ``runs``, each a first id and a count of consecutive ids. Prompts of
    different scopes share nothing. It is faster where no other prompt lists the ids of a last run.
    """
    small = {"scope": scope, "base": base, "kept_blocks": kept_blocks, "run_count": run_count}
    arguments = {name: int32s(values) for name, values in small.items()}
    given = {"runs": int64s(runs).ravel(), "last_runs_are_new": int(last_runs_are_new)}
    built = run_routine("build_forest", {**arguments, **given})
    forest = Forest(built["segment_parent"], built["segment_start"])
    return forest, built["segment"], built["blocks"]


@dataclass(frozen=True)
class Uses:
    """For prompt p, entries ``first[p]`` to ``first[p + 1]``, shallowest first: its blocks from
    the entry before up to depth ``end`` were last (or are next) used by prompt ``user``."""

    first: Array
    end: Array
    user: Array

    def of_prompts(self, prompts: slice) -> "Uses":
        """The entries of consecutive prompts. ``user`` keeps its numbering."""
        first = self.first[prompts.start : prompts.stop + 1]
        entries = slice(first[0], first[-1])
        return Uses(first - first[0], self.end[entries], self.user[entries])

    def prompt(self) -> Array:
        """The prompt that each entry belongs to."""
        return np.repeat(np.arange(len(self.first) - 1, dtype=np.int32), np.diff(self.first))

    def start(self) -> Array:
        """The depth at which each entry begins."""
        start = np.roll(self.end, 1)
        start[self.first[:-1][np.diff(self.first) > 0]] = 0
        return start

    def deepest(self) -> tuple[Array, Array]:
        """For each prompt, how many of its blocks have another user, and the last block's user."""
        has_entries = np.diff(self.first) > 0
        last_entry = self.first[1:][has_entries] - 1
        blocks = np.zeros(len(has_entries), np.int32)
        user = np.full(len(has_entries), -1, np.int32)
        blocks[has_entries], user[has_entries] = self.end[last_entry], self.user[last_entry]
        return blocks, user


@dataclass(frozen=True)
class Prompts:
    """A sequence of prompts in the form that the C core walks (see core/prefixes/prompts.h)."""

    blocks: Array
    chain: Array
    chain_parent: Array
    chain_start: Array

    @classmethod
    def from_forest(cls, forest: Forest, segment: Array, blocks: Array) -> "Prompts":
        # A node is a place where a prompt ends or a segment hangs. Sorted by segment and depth,
        # nodes come after their parents.
        hangs_at = _place(forest.parent, forest.start)
        ends_at = _place(segment, blocks)
        # np.unique hashes, which is many times slower than a sort on millions of places.
        places = np.sort(np.concatenate([hangs_at, ends_at]))
        places = places[(places >= 0) & (np.diff(places, prepend=-1) != 0)]

        def node_at(wanted: Array) -> Array:
            return np.where(wanted < 0, -1, np.searchsorted(places, wanted))

        node_segment = places >> 32
        opens_segment = np.diff(node_segment, prepend=-1) != 0
        parent = np.arange(len(places)) - 1
        parent[opens_segment] = node_at(hangs_at[node_segment[opens_segment]])
        cut = run_routine(
            "find_chains", {"parent": int32s(parent), "depth": int32s(places & 0xFFFFFFFF)}
        )
        chain = np.append(cut["chain"], -1)[node_at(ends_at)]
        return cls(int32s(blocks), int32s(chain), cut["chain_parent"], cut["chain_start"])

    def take(self, rows: Array) -> "Prompts":
        """Some of the prompts, in any order."""
        return Prompts(self.blocks[rows], self.chain[rows], self.chain_parent, self.chain_start)

    def arguments(self) -> dict[str, Array]:
        return dict(vars(self))

    def previous_uses(self) -> Uses:
        return Uses(**run_routine("find_uses", {**self.arguments(), "backward": 0}))

    def next_uses(self) -> Uses:
        return Uses(**run_routine("find_uses", {**self.arguments(), "backward": 1}))


def _place(segment: Array, depth: Array) -> Array:
    return (int64s(segment) << 32) | int64s(depth)
