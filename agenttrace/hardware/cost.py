"""How long a step of the engine takes. core/cluster/cost.h holds the same formula."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Times = NDArray[np.float64]

# Engines replay a recorded CUDA graph for a step of up to this many tokens.
GRAPH_TOKENS = 512
# A batch that its kernel spreads unevenly over the GPU takes this many times as long to read.
# We measured 1.41 to 1.46. This is exact in binary, so that tests can compare times exactly.
UNEVEN_READS = 1.4375
_ROUNDING_S = 1e-12


class Cost(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The terms of a step's time, and of the delay before a request joins the queue."""

    step_s: Seconds
    # For each token that is prefilled.
    token_s: Seconds = 0.0
    # For each pair of tokens that a prefill attends over.
    attention_s: Seconds = 0.0
    # For each context token of a decoding request.
    kv_read_s: Seconds = 0.0
    # Before a request joins the queue: once, and for each token of its prompt, cached or not.
    request_s: Seconds = 0.0
    prompt_token_s: Seconds = 0.0
    # For each decoding request. None stands for token_s.
    decode_s: Seconds | None = None
    # Reading every expert takes expert_s, and one token needs expert_share of them.
    expert_s: Seconds = 0.0
    expert_share: Share = 0.0
    # In each step of a prefill, for each token before its chunk, whether cached or just computed.
    prefix_token_s: Seconds = 0.0
    # The least that a step takes if it prefills more than GRAPH_TOKENS: the host then launches its
    # kernels one by one, and the GPU waits for them.
    launch_s: Seconds = 0.0
    # See read_tokens.
    attention_slots: Annotated[int, msgspec.Meta(ge=0, le=2**30)] = 0
    # A batch of more decodes than this is spread unevenly. 0 means that none is.
    even_decodes: Annotated[int, msgspec.Meta(ge=0, le=2**30)] = 0

    @property
    def each_decode_s(self) -> float:
        return self.token_s if self.decode_s is None else self.decode_s

    def prefill_work_s(self, start: ArrayLike, end: ArrayLike) -> Times:
        """The arithmetic of computing a prompt's tokens from ``start`` to ``end``."""
        tokens, mean_depth = np.subtract(end, start), np.add(start, end) / 2
        return np.asarray(tokens * (self.token_s + self.attention_s * mean_depth))

    def read_tokens(
        self, decodes: ArrayLike, context_tokens: ArrayLike, longest_tokens: ArrayLike
    ) -> Times:
        """The tokens of KV that a batch of decodes pays for: at least all of its contexts.

        Some kernels deal the GPU's ``attention_slots`` out equally among the requests, after the
        batch is padded to the size of a CUDA graph: 1, 2, 4 or a multiple of 8. All slots are then
        taken until the longest context has been read."""
        count = np.maximum(decodes, 1)
        padded = np.where(count > 4, 8 * np.ceil(count / 8), 2 ** np.ceil(np.log2(count)))
        width = self.attention_slots / np.maximum(1, self.attention_slots // padded)
        factor = np.where((count > self.even_decodes) & (self.even_decodes > 0), UNEVEN_READS, 1)
        return np.asarray(factor * np.maximum(context_tokens, width * longest_tokens))

    def step_time_s(
        self,
        decodes: ArrayLike = 0,
        read_tokens: ArrayLike = 0,
        prefill_tokens: ArrayLike = 0,
        prefill_s: ArrayLike = 0,
    ) -> Times:
        """One step. ``prefill_s`` is the work on its ``prefill_tokens`` and on their prefixes."""
        untouched = np.power(1 - self.expert_share, np.add(decodes, prefill_tokens))
        weights_s = self.step_s + self.expert_s * (1 - untouched)
        decode_s = np.multiply(decodes, self.each_decode_s)
        gpu_s = weights_s + decode_s + np.multiply(read_tokens, self.kv_read_s) + prefill_s
        least_s = np.where(np.greater(prefill_tokens, GRAPH_TOKENS), self.launch_s, 0)
        return np.asarray(np.maximum(gpu_s, least_s))

    def sizes_before_a_slowdown(
        self, mean_tokens: float, longest_tokens: float, most_s: float
    ) -> list[int]:
        """The numbers of decodes at which one more would lower the tokens a second, among those
        whose step takes at most ``most_s``."""
        decodes = np.arange(1, GRAPH_TOKENS + 1)
        read_tokens = self.read_tokens(decodes, decodes * mean_tokens, longest_tokens)
        step_s = self.step_time_s(decodes, read_tokens)
        is_full = np.diff(step_s / decodes) > _ROUNDING_S
        return [*map(int, decodes[:-1][is_full & (step_s[:-1] <= most_s)])]


@dataclass(frozen=True)
class Speculation:
    """Each step drafts ``draft_tokens`` for a request, and keeps them up to the first that fails.
    Each passes with the probability ``acceptance``."""

    draft_tokens: int
    acceptance: float

    @property
    def tokens_per_step(self) -> float:
        return sum(self.acceptance**kept for kept in range(self.draft_tokens + 1))

    def steps_per_token(self, layers: int) -> float:
        """With the drafting itself: as under MTP and EAGLE, one layer for each drafted token."""
        return (1 + self.draft_tokens / layers) / self.tokens_per_step
