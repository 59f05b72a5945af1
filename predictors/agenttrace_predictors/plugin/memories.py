"""A request's place in a replica's memories: the GPU, and the host tier if there is one."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from agenttrace_predictors.plugin.contexts import Claims, Context, distinct_depth
from agenttrace_predictors.plugin.history import Histories


@dataclass(frozen=True)
class Stay:
    """What a request found when it came."""

    context: Context
    cached_tokens: int
    # Most of its prompt was on the GPU.
    is_warm: bool
    # The depth from which its context had kept windows and states.
    earlier_from: int
    # The depth from which its blocks were new.
    new_from: int


class Memories:
    """Of a hybrid model's windows and states, ``states_tokens`` is how far back from a prompt's end
    they are needed, and ``state_room_tokens`` the tokens whose room they take. Both are 0 for any
    other model."""

    def __init__(
        self,
        gpu: Claims[Any],
        host: Claims[Any] | None,
        free_tokens: Callable[[], int],
        hash_tokens: int,
        states_tokens: int,
        state_room_tokens: int,
    ) -> None:
        self.gpu, self.host = gpu, host
        self._all = [gpu] if host is None else [gpu, host]
        self._free_tokens, self._hash_tokens = free_tokens, hash_tokens
        self._states_tokens, self._state_room_tokens = states_tokens, state_room_tokens
        self._histories = Histories()

    def arrive(self, hashes: list[bytes], prompt_tokens: int) -> Stay:
        context, size = Context(hashes), self._hash_tokens
        states_depth = max(1, math.ceil(self._states_tokens / size))
        here, shared, before = zip(*(each.arrive(context) for each in self._all), strict=True)
        context.resumed_from = earlier_from = new_from = max(shared)
        if earlier := [each for each in before if each]:
            latest = max(earlier, key=lambda each: each.idle_since_s)
            context.history = latest.history
            context.resumed_from = min(max(0, new_from - states_depth), latest.states_from)
            earlier_from = min(context.resumed_from, latest.resumed_from)
        else:
            context.history = self._histories.recall(hashes)
        if self._states_tokens:
            on_gpu, lowest = here[0], earlier_from - states_depth
            pairs = zip(self._all, here, strict=True)
            here = tuple(each.resumable(hashes, depth, lowest) for each, depth in pairs)
            if 2 * max(here) < on_gpu:
                # What it cannot resume from must not keep others out while it waits.
                self.gpu.let_go(hashes[:on_gpu], 0)
                self.gpu.remove(context)
        is_warm = 2 * here[0] * size > prompt_tokens
        return Stay(context, max(here) * size, is_warm, earlier_from, new_from)

    def computed(self, context: Context, tokens: int) -> None:
        for each in self._all:
            if context not in each.depths:
                each.add(context, 0)
            each.deepen(context, tokens // self._hash_tokens)

    def leave(self, stay: Stay, hashes: list[bytes], prompt_tokens: int, has_run: bool) -> None:
        """Its context has become idle. ``hashes`` have those of the reply too."""
        context = stay.context
        depths = [each.depths.get(context, 0) for each in self._all]
        for each in self._all:
            each.remove(context)
        # A first prompt that is nearly all a shared one would lend its history to every other.
        if len(context.hashes) - 1 > stay.new_from or context.history.count > 1:
            self._histories.remember(context.hashes, context.history)
        context.hashes = context.hashes + hashes[len(context.hashes) :]
        needed_from = (prompt_tokens - self._states_tokens) // self._hash_tokens
        context.states_from = max(context.resumed_from, needed_from if self._states_tokens else 0)
        dead = (stay.earlier_from, context.resumed_from), (stay.new_from, context.states_from)
        for each, depth in zip(self._all, depths, strict=True):
            # Another context may yet resume from a state in the part that they share.
            shared = each.shared_with_any(context.hashes) if self._states_tokens else 0
            if context.hashes:
                each.add(context, len(context.hashes) if has_run else depth)
            for start, end in ((max(start, shared), end) for start, end in dead):
                each.let_go(context.hashes[start:end], start, states_only=True)

    def have_room(self, kept: Collection[Context], held: set[Context], owed_tokens: int) -> bool:
        """Whether the GPU can keep all these. Those ``held`` are running, and owed more."""
        # Each of the others keeps two sets of states, and a new request computes in a third.
        owed_tokens += (2 * (len(kept) - len(held)) + 1) * self._state_room_tokens
        room = (self._free_tokens() - owed_tokens) // self._hash_tokens
        if sum(len(each.hashes) for each in kept if each not in held) < room:
            return True
        return distinct_depth(kept) - distinct_depth(held) < room

    def reset(self, in_flight: Collection[Context], gpu: bool, host: bool) -> None:
        """vLLM was asked to empty its caches, and did empty these."""
        for claims, is_empty in zip(self._all, (gpu, host), strict=False):
            if is_empty:
                claims.clear()
                for context in in_flight:
                    claims.add(context, 0)
