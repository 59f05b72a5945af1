"""Served models and GPUs: the published figures that sizes and costs are worked out from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agenttrace.base.errors import InputError, unknown_name

GIB = 2**30


@dataclass(frozen=True)
class ServedModel:
    name: str
    parameters: float
    # Those that one token passes through: fewer than all in a mixture of experts.
    active_parameters: float
    layers: int
    # Query heads x head size, which sets the arithmetic of attention.
    attention_width: int
    # Tensor parallelism divides the KV cache among at most this many GPUs, and copies it beyond.
    kv_heads: int
    kv_bytes_per_token: int
    bytes_per_parameter: float = 2

    @property
    def weight_bytes(self) -> int:
        return round(self.parameters * self.bytes_per_parameter)


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int
    memory_bytes_per_s: float
    # Dense 16-bit matrix arithmetic.
    flops_per_s: float


def _grouped_query(
    name: str, billions: float, layers: int, heads: int, kv_heads: int, active: float | None = None
) -> ServedModel:
    """Heads of size 128, with 16-bit weights and KV."""
    kv_bytes = 2 * layers * kv_heads * 128 * 2
    active_parameters = (active or billions) * 1e9
    return ServedModel(
        name, billions * 1e9, active_parameters, layers, heads * 128, kv_heads, kv_bytes
    )


def _latent(name: str, billions: float, active: float, heads: int) -> ServedModel:
    """DeepSeek-V3's shape: one 576-wide latent a layer, in 16 bits, and 8-bit weights."""
    return ServedModel(name, billions * 1e9, active * 1e9, 61, heads * 160, 1, 61 * 576 * 2, 1)


MODELS = {
    model.name: model
    for model in (
        _grouped_query("llama-3-8b", 8.03, layers=32, heads=32, kv_heads=8),
        _grouped_query("llama-3-70b", 70.6, layers=80, heads=64, kv_heads=8),
        _grouped_query("llama-3-405b", 405.9, layers=126, heads=128, kv_heads=8),
        _grouped_query("mixtral-8x7b", 46.7, layers=32, heads=32, kv_heads=8, active=12.9),
        _grouped_query("qwen3-8b", 8.19, layers=36, heads=32, kv_heads=8),
        _grouped_query("qwen3-32b", 32.8, layers=64, heads=64, kv_heads=8),
        _grouped_query("qwen3-30b-a3b", 30.5, layers=48, heads=32, kv_heads=4, active=3.3),
        _grouped_query("qwen3-235b-a22b", 235, layers=94, heads=64, kv_heads=4, active=22),
        _grouped_query("qwen3-coder-480b", 480, layers=62, heads=96, kv_heads=8, active=35),
        _latent("deepseek-v3", 671, active=37, heads=128),
        _latent("kimi-k2", 1026, active=32, heads=64),
    )
}

GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("l40s", 45 * GIB, 0.864e12, 362e12),
        Gpu("a100-40gb", 40 * GIB, 1.555e12, 312e12),
        Gpu("a100", 80 * GIB, 2.039e12, 312e12),
        Gpu("h20", 96 * GIB, 4.0e12, 148e12),
        Gpu("h100", 80 * GIB, 3.35e12, 989e12),
        Gpu("h200", 140 * GIB, 4.8e12, 989e12),
        Gpu("b200", 179 * GIB, 7.7e12, 2250e12),
        Gpu("mi300x", 192 * GIB, 5.3e12, 1307e12),
    )
}


def find_gpu(name: str) -> Gpu:
    if name.lower() not in GPUS:
        raise unknown_name("GPU", name, GPUS)
    return GPUS[name.lower()]


def find_model(name: str) -> ServedModel:
    """A preset, or the path of a Hugging Face config.json or of the folder that holds one."""
    if name.lower() in MODELS:
        return MODELS[name.lower()]
    path = Path(name).expanduser()
    if path.is_dir():
        path /= "config.json"
    elif path.suffix != ".json":
        raise unknown_name("model", name, [*MODELS, "or the path of a config.json"])
    try:
        config = json.loads(path.read_bytes())
        return _from_config(name, config | config.get("text_config", {}))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except KeyError as error:
        raise InputError(f"{path}: the model's config has no {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path}: not a model's config.json ({error})") from None


def _from_config(name: str, config: Mapping[str, Any]) -> ServedModel:
    """Counts the matrices of a decoder with gated feed-forward layers; norms and biases are left
    out. Every layer is taken to attend to the whole context."""

    def size(key: str, default: int | None = None) -> int:
        value = config[key] if default is None else config.get(key) or default
        if not isinstance(value, int) or value < (1 if default is None else 0):
            raise ValueError(f"{key} is {value!r}")
        return value

    layers, hidden = size("num_hidden_layers"), size("hidden_size")
    heads = size("num_attention_heads")
    if config.get("kv_lora_rank"):
        rank, rope = size("kv_lora_rank"), size("qk_rope_head_dim")
        plain, value = size("qk_nope_head_dim"), size("v_head_dim")
        query_rank, query_width = size("q_lora_rank", 0), heads * (plain + rope)
        query = query_rank * (hidden + query_width) if query_rank else hidden * query_width
        attention = query + hidden * (rank + rope + heads * value) + rank * heads * (plain + value)
        kv_heads, kv_values, width = 1, rank + rope, (query_width + heads * value) // 2
    else:
        head, kv_heads = size("head_dim", hidden // heads), size("num_key_value_heads", heads)
        kv_values, width = 2 * kv_heads * head, heads * head
        attention = hidden * (2 * width + kv_values)

    dense = 3 * hidden * size("intermediate_size")
    experts = max(size(key, 0) for key in ("n_routed_experts", "num_experts", "num_local_experts"))
    dense_layers = size("first_k_dense_replace", 0) if experts else layers
    expert = 3 * hidden * size("moe_intermediate_size", size("intermediate_size"))
    embeddings = size("vocab_size") * hidden * (1 if config.get("tie_word_embeddings") else 2)

    def parameters(routed_experts: int) -> int:
        sparse = (layers - dense_layers) * (routed_experts + size("n_shared_experts", 0)) * expert
        return embeddings + layers * attention + dense_layers * dense + sparse

    quantization = config.get("quantization_config") or {}
    bits = quantization.get("bits") or (8 if quantization.get("quant_method") == "fp8" else 16)
    active = parameters(size("num_experts_per_tok", 0))
    kv_bytes = layers * kv_values * 2
    return ServedModel(
        name, parameters(experts), active, layers, width, kv_heads, kv_bytes, bits / 8
    )
