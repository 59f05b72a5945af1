"""Works out from a Hugging Face config which layers a model has, and adds them up."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from agenttrace.base.errors import UnsupportedError
from agenttrace.hardware import layers
from agenttrace.hardware.layers import Config, Counts
from agenttrace.hardware.model import Shape

Layer = Callable[[Config], Counts]

_MAX_LAYERS = 4096
# Types whose sizes were checked against published ones. A text model's ends in "_text".
_CHECKED_TYPES = {
    *("llama", "llama4", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "qwen3_next"),
    *("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "deepseek_v3", "deepseek_v32"),
    *("kimi_k2", "glm4_moe", "glm_moe_dsa", "minimax_m2", "gpt_oss", "gemma4", "mimo"),
    *("mimo_v2_flash", "nemotron_h", "nemotron-nas", "step3p7", "kimi_linear"),
    *("deepseek_v4", "deepseek_ref"),
}
# Keys that declare a part which we cannot size.
_UNKNOWN_PARTS = {
    "num_kv_shared_layers": "layers that share their KV",
    "hidden_size_per_layer_input": "embeddings for each layer",
    "cross_attention_layers": "cross-attention",
    "is_encoder_decoder": "an encoder",
    "mamba_d_state": "Mamba layers in the manner of Jamba, Bamba or Granite",
}
# In a config of an unchecked type, keys like these may change the sizes.
_STRUCTURAL_KEY = re.compile(r"attn|attention|window|expert|moe|mamba|ssm|linear|kv|layer_|sparse")
_HARMLESS_KEY = re.compile(r"dropout|bias|eps$|^num_attention_heads$|loss|^output_")

_LAYERS_BY_NAME: dict[str, Layer] = {
    **dict.fromkeys(
        ("full_attention", "deepseek_sparse_attention", "attention", "*"), layers.full_attention
    ),
    **dict.fromkeys(("sliding_attention", "chunked_attention"), layers.window_attention),
    "linear_attention": layers.linear_attention,
    **dict.fromkeys(("mamba", "M"), layers.mamba),
    **dict.fromkeys(("dense", "mlp", "-"), layers.feed_forward),
    **dict.fromkeys(("sparse", "moe", "E"), layers.experts),
}
_WITH_GROWING_KV = {layers.full_attention, layers.compressed_attention}


def read_shape(values: Mapping[str, Any]) -> Shape:
    """The shape in a decoder's config, which has its ``text_config`` merged in.

    A part that we cannot size raises ``UnsupportedError``, and a size that is missing or bad
    ``KeyError`` or ``ValueError``.
    """
    config = Config(values)
    for key, part in _UNKNOWN_PARTS.items():
        if config.get(key):
            raise UnsupportedError(f"cannot size a model with {part} ({key})")
    # Nemotron lists single blocks, where other models pair attention with a feed-forward block.
    blocks = config.get("layers_block_type") or config.get("hybrid_override_pattern")
    depth = len(blocks) if blocks else config.size("num_hidden_layers")
    if depth > _MAX_LAYERS:
        raise ValueError(f"it has over {_MAX_LAYERS} layers")
    if blocks:
        found, depth = _named(blocks, depth), (depth + 1) // 2
    elif searched := config.get("block_configs"):
        group = min(block["attention"].get("n_heads_in_group") or math.inf for block in searched)
        kv_heads = config.size("num_attention_heads") // group
        config = Config({**values, "num_key_value_heads": kv_heads})
        found = [layer for block in searched[:depth] for layer in _searched(config, block)]
    else:
        found = _attention_layers(config, depth) + _feed_forward_layers(config, depth)
    is_compressed = bool(config.get("compress_ratios"))
    if config.get("index_topk") and not is_compressed:
        # A layer whose indexer is "shared" reuses the selection of the one before.
        shared = list(config.get("indexer_types") or ()).count("shared")
        found += [layers.indexer] * (depth - shared)
    if not {getattr(layer, "func", layer) for layer in found} & _WITH_GROWING_KV:
        # Capacities are counted in tokens of the KV that grows.
        raise UnsupportedError("cannot size a model with no layer of full attention")

    counts: dict[str, Any] = sum((layer(config) for layer in found), layers.vision_tower(config))
    head = config.size("vocab_size") * config.hidden
    if layers.experts in found:
        chosen = config.size("num_experts_per_tok", "num_experts_per_token", "top_k_experts")
        counts["expert_share"] = min(1, chosen / config.experts)
        counts["experts"], counts["expert_width"] = config.experts, config.expert_width
    if counts["window_values"]:
        counts["window_tokens"] = config.size("sliding_window", "attention_chunk_size")
    if is_compressed:
        # Of a vector's 512 numbers, 64 stay in 16 bits, and the others have 8 bytes of scales.
        counts["fp8_value_bytes"] = 584 / 512
    is_latent = is_compressed or bool(config.get("kv_lora_rank"))
    return Shape(
        model_type=str(config.get("model_type") or ""),
        layers=depth,
        draft_layers=config.size("num_nextn_predict_layers", "mtp_num_hidden_layers", default=0),
        hidden_size=config.hidden,
        context_tokens=config.size("max_position_embeddings", default=0) or None,
        head_parameters=head,
        embedding_parameters=head * (1 if config.get("tie_word_embeddings") else 2),
        query_heads=config.size("num_attention_heads"),
        head_width=config.head_width("global"),
        kv_heads=1 if is_latent else config.kv_heads("num_global_key_value_heads"),
        is_latent=is_latent,
        selected_tokens=config.size("index_topk", default=0)
        * (layers.INDEXED_RATIO if is_compressed else 1),
        **counts,
    )


def doubts(values: Mapping[str, Any], shape: Shape) -> str | None:
    """Why the sizes read from a config may be wrong, if there is a reason."""
    model_type = str(values.get("model_type"))
    if model_type.removesuffix("_text") in _CHECKED_TYPES:
        has_window = values.get("sliding_window") and values.get("use_sliding_window", True)
        if has_window and not shape.window_tokens:
            return "it does not list which layers have its sliding_window, so none is given one"
        return None
    keys = [k for k, v in values.items() if v and _STRUCTURAL_KEY.search(k)]
    named = ", ".join(key for key in keys if not _HARMLESS_KEY.search(key))
    if "model_type" not in values and not named:
        return None
    advice = f", and {named} may not mean what they do in others" if named else ""
    return f"sizes of the model type {model_type!r} have not been checked{advice}"


def _named(names: list[str], depth: int) -> list[Layer]:
    """A config may list the layers for speculative decoding after the model's own."""
    if unknown := sorted(set(names) - _LAYERS_BY_NAME.keys()):
        raise UnsupportedError(f"cannot size a model with layers of type {unknown[0]!r}")
    if len(names) < depth:
        raise ValueError(f"it lists {len(names)} types for {depth} layers")
    return [_LAYERS_BY_NAME[name] for name in names[:depth]]


def _searched(config: Config, block: Mapping[str, Any]) -> list[Layer]:
    """In Llama-Nemotron, a search gave each layer its own width, and took attention from some."""
    settings = {key for part in block.values() for key, value in part.items() if value}
    if unknown := sorted(settings - {"no_op", "n_heads_in_group", "ffn_mult"}):
        raise UnsupportedError(f"cannot size a model whose block_configs have {unknown[0]}")
    found: list[Layer] = [] if block["attention"]["no_op"] else [layers.full_attention]
    if block["ffn"]["no_op"]:
        return found
    width = 256 * math.ceil(int(2 * block["ffn"]["ffn_mult"] * config.hidden / 3) / 256)
    return [
        *found,
        lambda _: layers.feed_forward(Config({**config.values, "intermediate_size": width})),
    ]


def _attention_layers(config: Config, depth: int) -> list[Layer]:
    full, window = layers.full_attention, layers.window_attention

    def full_every(period: int, other: Layer) -> list[Layer]:
        return [other if number % period else full for number in range(1, depth + 1)]

    if ratios := config.get("compress_ratios"):
        return [partial(layers.compressed_attention, ratio=ratio) for ratio in ratios[:depth]]
    if delta := config.get("linear_attn_config"):
        numbers = range(1, depth + 1)
        return [layers.delta_attention if n in delta["kda_layers"] else full for n in numbers]
    if names := config.get("layer_types"):
        return _named(names, depth)
    if has_window := config.get("hybrid_layer_pattern"):
        return [window if flag else full for flag in has_window]
    if not all(config.get("attn_type_list") or ()):
        raise UnsupportedError("cannot size a model with lightning attention (attn_type_list)")
    if config.get("full_attention_interval"):
        return full_every(config.size("full_attention_interval"), layers.linear_attention)
    if config.get("sliding_window_pattern"):
        return full_every(config.size("sliding_window_pattern"), window)
    if config.get("attention_chunk_size"):
        return full_every(config.size("no_rope_layer_interval", default=4), window)
    return [full] * depth


def _feed_forward_layers(config: Config, depth: int) -> list[Layer]:
    if not config.experts:
        return [layers.feed_forward] * depth
    if names := config.get("mlp_layer_types"):
        return _named(names, depth)
    if config.get("enable_moe_block"):
        # Gemma 4 has both in each layer.
        return [layers.feed_forward, layers.experts] * depth
    has_experts = config.get("moe_layer_freq")
    if not isinstance(has_experts, list):
        keys = ("moe_layer_freq", "decoder_sparse_step", "interleave_moe_layer_step")
        period = config.size(*keys, default=1)
        first = config.size("first_k_dense_replace", default=0)
        dense = config.get("mlp_only_layers") or ()
        has_experts = [
            n >= first and (n + 1) % period == 0 and n not in dense for n in range(depth)
        ]
    return [layers.experts if flag else layers.feed_forward for flag in has_experts]
