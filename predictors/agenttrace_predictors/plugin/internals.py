"""All that the plug-in knows of vLLM beyond its public names. Check it against each new release."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager


class Hooks:
    """Goes before a scheduler among a class's bases."""

    # The most tokens that each prefill or resting stream may take in the step being scheduled.
    limits: dict[str, int]
    on_finish: Callable[[Any], None]

    def _reserve_prefill_lookahead(self: Any, request: Any, computed: int, tokens: int) -> Any:
        """The one call that may shorten any chunk. vLLM passes over a request with none."""
        limit = self.limits.get(request.request_id)
        # A model may need all of an image in one chunk, and speculation pads a prompt's last token.
        if limit is not None:
            is_whole = request.has_encoder_inputs or request.num_tokens - computed <= limit
            tokens = tokens if limit and is_whole else min(tokens, limit)
        return super()._reserve_prefill_lookahead(request, computed, tokens)  # type: ignore[misc]

    def _mamba_block_aligned_split(self: Any, request: Any, tokens: int, *hits: int) -> Any:
        """A state is saved only where a chunk ends, so vLLM must align the shorter chunk."""
        if (limit := self.limits.get(request.request_id)) and not request.has_encoder_inputs:
            self.limits[request.request_id] = limit = max(limit, self.cache_config.block_size)
            tokens = min(tokens, limit)
        return super()._mamba_block_aligned_split(request, tokens, *hits)  # type: ignore[misc]

    def _free_request(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        self.on_finish(request)
        return super()._free_request(request, *args, **kwargs)  # type: ignore[misc]


def host_policy(scheduler: Any) -> object:
    """The eviction policy of its OffloadingConnector, or None."""
    manager = getattr(getattr(scheduler.connector, "connector_scheduler", None), "manager", None)
    return getattr(manager, "_policy", None)


class Blocks:
    """The GPU's blocks. A group's blocks are cached under a hash with the group's number added."""

    def __init__(self, scheduler: Any) -> None:
        self._pool = scheduler.kv_cache_manager.block_pool
        self._cached = self._pool.cached_block_hash_to_block
        groups = scheduler.kv_cache_manager.coordinator.single_type_managers
        states = [each for each in groups if not isinstance(each, FullAttentionManager)]
        suffixes = [number.to_bytes(4, "big") for number in range(len(groups))]
        # Of all groups, and of those that keep only a window or a state.
        self.suffixes = suffixes, [s for s, g in zip(suffixes, groups, strict=True) if g in states]
        windows = [
            getattr(g, "num_retained_tokens", getattr(g, "sliding_window", 0)) for g in states
        ]
        self.states_tokens: int = max(windows, default=0) + 2 * scheduler.block_size * bool(states)
        growing = [each for each in groups if each not in states] or groups
        self._tokens_per_block = 1 / sum(1 / each.block_size for each in growing)
        state_blocks = sum(1 + w // g.block_size for w, g in zip(windows, states, strict=True))
        self.state_room_tokens = int(state_blocks * self._tokens_per_block)

    def free_tokens(self) -> int:
        return int(self._pool.get_num_free_blocks() * self._tokens_per_block)

    def free_ids(self, block_hash: bytes, states_only: bool) -> list[int] | None:
        """See contexts.Claims."""
        found = []
        for suffix in self.suffixes[states_only]:
            if (first := self._cached._cache.get(key := block_hash + suffix)) is not None:
                for block_id in self._cached._dup_ids.get(key) or (first,):
                    if self._pool.blocks[block_id].ref_cnt:
                        return None
                    found.append(block_id)
        return found

    def spare_copies(self, count: int) -> list[int]:
        """A hybrid model computes again what it cannot resume from, and vLLM keeps both copies.
        Those that are looked at go to the back, in case all their copies are in use."""
        copies, found = self._cached._dup_ids, []
        for key in [*islice(copies, count)]:
            copies[key] = ids = copies.pop(key)
            found += [each for each in ids if not self._pool.blocks[each].ref_cnt][: len(ids) - 1]
        return found[:count]

    def evict_by(self, victims: Callable[[int], list[int]]) -> None:
        """vLLM takes blocks from the front of one queue, where it keeps the empty ones. After those
        it will now take what ``victims`` gives, and only then the least recently used."""
        queue, blocks = self._pool.free_block_queue, self._pool.blocks
        take_first = queue.popleft_n

        def take(count: int) -> Any:
            empty, block = 0, queue.fake_free_list_head.next_free_block
            while empty < count and block.block_hash is None:
                empty, block = empty + 1, block.next_free_block
            if empty == count:
                return take_first(count)
            chosen = [blocks[block_id] for block_id in victims(count - empty)]
            for block in chosen:
                queue.remove(block)
            return take_first(count - len(chosen)) + chosen

        queue.popleft_n = take
