"""A model as it is served: its sizes, at the precision of its weights and its KV."""

from dataclasses import dataclass

from agenttrace.hardware.precision import Quantization


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What a model's config fixes, whatever the precision. Counts are sums over its layers."""

    model_type: str = ""
    layers: int
    # Further layers that the checkpoint has, to draft tokens with. They are left out of its sizes.
    draft_layers: int = 0
    hidden_size: int
    # The longest sequence that the config allows, if it says.
    context_tokens: int | None = None

    # The matrix that gives the logits. A model has a second of that size unless it ties them.
    head_parameters: int
    embedding_parameters: int
    # They take memory, though no token of text passes them.
    vision_parameters: int = 0
    # Of attention, and of the Mamba or linear layers that take its place.
    attention_parameters: int = 0
    # Of the feed-forward blocks that every token passes, shared experts included.
    feed_forward_parameters: int = 0
    expert_parameters: int = 0
    expert_layers: int = 0
    # How many routed experts a layer has, and the width of each.
    experts: int = 0
    expert_width: int = 0
    # The share of a layer's routed experts that one token passes.
    expert_share: float = 0.0

    query_heads: int
    # The numbers in one head's key, in the layers that keep every token.
    head_width: int = 128
    # Tensor parallelism divides the KV among at most this many GPUs, and copies it beyond.
    kv_heads: int = 1
    is_latent: bool = False
    # Above 1 where FP8 KV keeps scales, and some of its numbers in 16 bits.
    fp8_value_bytes: float = 1
    # Of the layers that keep every token: the numbers kept for one, and the arithmetic for a pair.
    kv_values: int = 0
    prefill_pair_flops: int = 0
    decode_pair_flops: int = 0
    # Sparse attention ranks the context by an index, and attends to this many tokens of it.
    selected_tokens: int = 0
    index_layers: int = 0
    index_bytes_per_token: int = 0
    index_pair_flops: int = 0
    # Of the layers that keep only the latest tokens.
    window_tokens: int = 0
    window_values: int = 0
    window_pair_flops: int = 0
    # Of the layers that keep one state for a whole sequence.
    recurrent_state_bytes: int = 0


@dataclass(frozen=True)
class ServedModel:
    """Bytes are those of one copy, however many GPUs then divide or repeat it."""

    name: str
    shape: Shape
    weights: Quantization
    kv_dtype: str
    # What the checkpoint itself holds, or None if its config names a format that we do not know.
    checkpoint_dtype: str | None

    @property
    def weight_dtype(self) -> str:
        return self.weights.dtype

    @property
    def is_mixture(self) -> bool:
        return self.shape.expert_parameters > 0

    @property
    def is_latent(self) -> bool:
        return self.shape.is_latent

    @property
    def kv_heads(self) -> int:
        return self.shape.kv_heads

    @property
    def context_tokens(self) -> int | None:
        return self.shape.context_tokens

    @property
    def parameters(self) -> int:
        shape = self.shape
        dense = shape.attention_parameters + shape.feed_forward_parameters
        return self._unquantized_parameters + dense + shape.expert_parameters

    @property
    def _unquantized_parameters(self) -> int:
        return self.shape.embedding_parameters + self.shape.vision_parameters

    @property
    def active_parameters(self) -> int:
        """Those that one token passes through: fewer than all in a mixture of experts."""
        idle = round(self.shape.expert_parameters * (1 - self.shape.expert_share))
        return self.parameters - idle - self.shape.vision_parameters

    @property
    def dense_bytes(self) -> float:
        """The weights of the layers, without their routed experts."""
        shape, weights = self.shape, self.weights
        attention = shape.attention_parameters * weights.attention.bits
        return (attention + shape.feed_forward_parameters * weights.feed_forward.bits) / 8

    @property
    def expert_bytes(self) -> float:
        return self.shape.expert_parameters * self.weights.experts.bits / 8

    @property
    def weight_bytes(self) -> int:
        """Checkpoints leave their embeddings and vision towers in 16 bits."""
        saved_bytes = self.shape.head_parameters * (2 - self.weights.head.bits / 8)
        layer_bytes = self.dense_bytes + self.expert_bytes
        return round(2 * self._unquantized_parameters - saved_bytes + layer_bytes)

    @property
    def _kv_value_bytes(self) -> float:
        return self.shape.fp8_value_bytes if self.kv_dtype == "fp8" else 2

    @property
    def kv_bytes_per_token(self) -> int:
        """Of the layers whose KV grows with the context."""
        return round(self.shape.kv_values * self._kv_value_bytes) + self.shape.index_bytes_per_token

    @property
    def window_tokens(self) -> int:
        return self.shape.window_tokens

    @property
    def window_bytes_per_token(self) -> int:
        return round(self.shape.window_values * self._kv_value_bytes)

    @property
    def recurrent_state_bytes(self) -> int:
        return self.shape.recurrent_state_bytes

    @property
    def state_bytes_per_sequence(self) -> int:
        """What a long sequence holds besides its growing KV: recurrent states and full windows."""
        return self.recurrent_state_bytes + self.window_tokens * self.window_bytes_per_token

    def sizes(self) -> dict[str, str | int | None]:
        """The figures that ``list served-models --model`` prints."""
        names = (
            *("name", "weight_dtype", "kv_dtype", "parameters", "active_parameters"),
            *("weight_bytes", "kv_bytes_per_token", "state_bytes_per_sequence"),
            *("window_tokens", "context_tokens"),
        )
        return {name: getattr(self, name) for name in names}
