"""Counts the matrices and the cache of each kind of layer. Norms and biases are left out."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

# Fields of a Shape, for one layer.
Counts = Counter[str]
# Of compressed attention, the layers with this ratio select among their summaries.
INDEXED_RATIO = 4


class Config:
    """A Hugging Face config, whose sizes are checked as they are read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.get = values.get

    def size(self, *keys: str, default: int | None = None) -> int:
        """The first of ``keys`` that is set. Without a ``default``, one must be."""
        key = next((key for key in keys if self.get(key)), None)
        if key is None:
            if default is None:
                raise KeyError(keys[0])
            return default
        value = self.values[key]
        if type(value) is not int or not 0 < value < 2**31:
            raise ValueError(f"{key} is {value!r}")
        return value

    @property
    def hidden(self) -> int:
        return self.size("hidden_size")

    @property
    def experts(self) -> int:
        return self.size("n_routed_experts", "num_experts", "num_local_experts", default=0)

    @property
    def expert_width(self) -> int:
        return self.size("moe_intermediate_size", "intermediate_size")

    def kv_heads(self, *first_keys: str) -> int:
        return self.size(*first_keys, "num_key_value_heads", "num_attention_heads")

    def head_width(self, kind: str) -> int:
        heads = self.size(f"{kind}_num_attention_heads", "num_attention_heads")
        keys = f"{kind}_head_dim", "head_dim", "attention_head_dim"
        return self.size(*keys, default=self.hidden // heads)


def _grouped_query(config: Config, kind: str) -> tuple[int, int, int]:
    """Parameters, KV numbers a token, and flops a pair of tokens.

    Some models give one ``kind`` of layer, ``global`` or ``swa``, heads of its own."""
    heads = config.size(f"{kind}_num_attention_heads", "num_attention_heads")
    kv_heads = config.kv_heads(f"num_{kind}_key_value_heads", f"{kind}_num_key_value_heads")
    key_size = config.head_width(kind)
    value_size = config.size(f"{kind}_v_head_dim", "v_head_dim", default=key_size)
    width, kv_values = heads * (key_size + value_size), kv_heads * (key_size + value_size)
    is_gated = config.get("attn_output_gate") or config.get("model_type") == "qwen3_next"
    gate = heads * value_size if is_gated else 0
    return config.hidden * (width + gate + kv_values), kv_values, 2 * width


def full_attention(config: Config) -> Counts:
    """A layer that keeps every token, as keys and values or as one latent."""
    if config.get("kv_lora_rank"):
        return _latent_attention(config)
    parameters, kv_values, flops = _grouped_query(config, "global")
    return Counter(
        attention_parameters=parameters,
        kv_values=kv_values,
        prefill_pair_flops=flops,
        decode_pair_flops=flops,
    )


def window_attention(config: Config) -> Counts:
    """A layer that keeps only the latest tokens."""
    parameters, kv_values, flops = _grouped_query(config, "swa")
    return Counter(
        attention_parameters=parameters, window_values=kv_values, window_pair_flops=flops
    )


def _latent_attention(config: Config) -> Counts:
    hidden, heads = config.hidden, config.size("num_attention_heads")
    rank, rope = config.size("kv_lora_rank"), config.size("qk_rope_head_dim")
    plain, value = config.size("qk_nope_head_dim"), config.size("v_head_dim")
    query_rank, query_width = config.size("q_lora_rank", default=0), heads * (plain + rope)
    query = query_rank * (hidden + query_width) if query_rank else hidden * query_width
    rest = hidden * (rank + rope + heads * value) + rank * heads * (plain + value)
    gate = hidden * heads * value if config.get("mla_use_output_gate") else 0
    return Counter(
        attention_parameters=query + rest + gate,
        kv_values=rank + rope,
        # A prefill expands the latents into keys and values; a decode attends to them as they are.
        prefill_pair_flops=2 * heads * (plain + rope + value),
        decode_pair_flops=2 * heads * (2 * rank + rope),
    )


def indexer(config: Config, ratio: int = 1) -> Counts:
    """What sparse attention adds to a layer: a key for each ``ratio`` tokens, to select them by."""
    heads, size = config.size("index_n_heads"), config.size("index_head_dim")
    query = config.size("q_lora_rank") * heads * size
    return Counter(
        attention_parameters=query + config.hidden * (size + heads),
        # Whatever the KV's format, vLLM keeps it in FP8 with a 4-byte scale for each 128 numbers.
        index_bytes_per_token=(size + size // 128 * 4) // ratio,
        index_pair_flops=2 * heads * size // ratio,
        index_layers=1,
    )


def compressed_attention(config: Config, ratio: int) -> Counts:
    """DeepSeek-V4's. All heads share one vector, which is both key and value. A layer keeps it for
    each token of a window, and unless ``ratio`` is 0, a summary of each ``ratio`` tokens before."""
    hidden, size, rank = config.hidden, config.size("head_dim"), config.size("q_lora_rank")
    width, output_rank = config.size("num_attention_heads") * size, config.size("o_lora_rank")
    outputs = output_rank * (width + config.size("o_groups") * hidden)
    counts = Counter(
        attention_parameters=hidden * (rank + size) + rank * width + outputs,
        window_values=size,
        window_pair_flops=4 * width,
    )
    if ratio <= 1:
        return counts
    counts += Counter(kv_values=size // ratio, decode_pair_flops=4 * width // ratio)
    if ratio == INDEXED_RATIO:
        # Its summaries overlap, and its indexer summarizes keys of its own in the same way.
        summarized, span = 2 * (size + config.size("index_head_dim")), 2 * ratio
        counts += indexer(config, ratio)
    else:
        # Every summary is attended to, which costs each GPU as an index does.
        summarized, span = size, ratio
        counts += Counter(index_pair_flops=4 * width // ratio)
    # Tokens that are not yet summarized wait as a value and a score, in 32 bits each.
    return counts + Counter(
        attention_parameters=2 * hidden * summarized, recurrent_state_bytes=8 * summarized * span
    )


def _recurrent(
    config: Config, mixed_width: int, output_width: int, state_values: int, kernel: int
) -> Counts:
    """``mixed_width`` numbers pass a convolution, whose last inputs are part of the state."""
    dtype = config.get("mamba_ssm_dtype") or config.get("mamba_ssm_cache_dtype")
    state_bytes = state_values * (4 if dtype == "float32" else 2)
    return Counter(
        # The output's width counts twice, as its gate and its projection.
        attention_parameters=config.hidden * (mixed_width + 2 * output_width),
        recurrent_state_bytes=state_bytes + 2 * mixed_width * (kernel - 1),
    )


def linear_attention(config: Config) -> Counts:
    """A gated delta network, as in Qwen3-Next and Qwen3.5."""
    key_size = config.size("linear_key_head_dim")
    keys = config.size("linear_num_key_heads") * key_size
    values = config.size("linear_num_value_heads") * config.size("linear_value_head_dim")
    kernel = config.size("linear_conv_kernel_dim")
    return _recurrent(config, 2 * keys + values, values, values * key_size, kernel)


def delta_attention(config: Config) -> Counts:
    """Kimi's. Engines keep its state in 32 bits."""
    own = Config(config.values["linear_attn_config"])
    size = own.size("head_dim")
    width, kernel = own.size("num_heads") * size, own.size("short_conv_kernel_size")
    wide = Config({**config.values, "mamba_ssm_dtype": "float32"})
    return _recurrent(wide, 3 * width, width, width * size, kernel)


def mamba(config: Config) -> Counts:
    """Mamba-2, as in Nemotron-H."""
    width = config.size("mamba_num_heads") * config.size("mamba_head_dim")
    state = config.size("ssm_state_size")
    mixed_width = width + 2 * config.size("n_groups") * state
    return _recurrent(config, mixed_width, width, width * state, config.size("conv_kernel"))


def vision_tower(config: Config) -> Counts:
    """The transformer blocks of an image encoder. Its config may leave them to defaults."""
    vision = Config(config.get("vision_config") or {})
    depth = vision.size("depth", "num_hidden_layers", "vt_num_hidden_layers", default=0)
    hidden = vision.size("embed_dim", "hidden_size", "vt_hidden_size", default=0)
    width = vision.size("intermediate_size", "vt_intermediate_size", default=4 * hidden)
    return Counter(vision_parameters=depth * hidden * (4 * hidden + 2 * width))


def _matrices(config: Config) -> int:
    """A feed-forward block goes up and down, and all but Nemotron's have a gate too."""
    return 2 if config.get("mlp_hidden_act") == "relu2" else 3


def feed_forward(config: Config) -> Counts:
    """A block that every token passes."""
    width = config.size("intermediate_size_mlp", "intermediate_size")
    return Counter(feed_forward_parameters=_matrices(config) * config.hidden * width)


def experts(config: Config) -> Counts:
    """Routed experts, with their router and any that all tokens share."""
    hidden, width = config.hidden, config.expert_width
    # Llama 4 has one shared expert without saying so.
    unstated = int(config.get("model_type") == "llama4_text")
    shared = config.size("n_shared_experts", "num_shared_experts", default=unstated)
    shared_width = config.size(
        "shared_expert_intermediate_size",
        "moe_shared_expert_intermediate_size",
        default=shared * width,
    )
    # Some models project tokens down before the routed experts, and up again after.
    latent = config.size("moe_latent_size", "routed_expert_hidden_size", default=0)
    dense_width = _matrices(config) * shared_width + config.experts + 2 * latent
    return Counter(
        feed_forward_parameters=hidden * dense_width,
        expert_parameters=config.experts * _matrices(config) * (latent or hidden) * width,
        expert_layers=1,
    )
