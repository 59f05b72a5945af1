"""Eviction in the host tier of vLLM's OffloadingConnector."""

from collections.abc import Callable, Container
from typing import Any

from vllm.v1.kv_offload.cpu.policies.lru import LRUCachePolicy


class TierPolicy(LRUCachePolicy):  # type: ignore[misc]
    """It is vLLM's LRU until the plug-in's scheduler gives it ``victims`` to ask first."""

    victims: Callable[[int], list[bytes]] | None = None
    # As in internals.Blocks.
    suffixes: tuple[list[bytes], list[bytes]]
    _protected: Container[bytes] = ()

    def free_keys(self, block_hash: bytes, states_only: bool) -> list[bytes] | None:
        """See contexts.Claims. A chunk under a client's retention lease counts as in use."""
        found = []
        for suffix in self.suffixes[states_only]:
            if (chunk := self.get(key := block_hash + suffix)) is not None:
                if chunk.ref_cnt or key in self._protected or getattr(chunk, "retained", False):
                    return None
                found.append(key)
        return found

    def evict(self, n: int, protected: set[bytes]) -> list[tuple[bytes, Any]] | None:
        self._protected = protected
        chosen = self.victims(n) if self.victims else []
        rest = super().evict(n - len(chosen), protected.union(chosen)) if len(chosen) < n else []
        if rest is None:
            return None
        evicted = [(key, self.get(key)) for key in chosen]
        for key in chosen:
            self.remove(key)
        return [*evicted, *rest]
