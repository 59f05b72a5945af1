"""Step costs from a model's sizes and a GPU's figures, and how far off they were measured to be.

benchmarks/fit_step_cost.py fits the constants and prints the errors, from runs published by
SemiAnalysis (InferenceX) and NVIDIA (aiconfigurator). docs/hardware.md gives the errors.
"""

import functools
import math
from typing import NamedTuple

from agenttrace.hardware.cost import Cost
from agenttrace.hardware.deployment import Deployment
from agenttrace.hardware.gpus import Gpu
from agenttrace.hardware.model import ServedModel

# Kernels for latent attention take this many heads at a time, however few a GPU has.
_LATENT_TILE_HEADS = 64
# Blackwell's has a smaller tile for GPUs with up to two tiles of heads. Each tile reads all the KV.
_SMALL_TILE_HEADS = 16
# What vLLM's FlashAttention 3 reached on an H200, by the width of a head. docs/hardware.md has the
# method. A prefill's operations a second, with 16-bit KV and with FP8, which gains little or loses:
_H100_PREFILL_FLOPS_PER_S = {64: (466e12, 521e12), 128: (595e12, 627e12), 256: (702e12, 422e12)}
# The most FP8 KV that decodes read in a second, however quick the memory:
_H100_FP8_BYTES_PER_S = {64: 2.46e12, 128: 3.28e12, 256: 1.93e12}
# With FP8 KV, it spreads a batch evenly while the decodes times a GPU's KV heads are at most this.
_H100_EVEN_HEADS = 23
# Of the memory's bandwidth, what it reached with 16-bit KV. All GPUs before Blackwell are given it.
_KV_BANDWIDTH_SHARE = 0.72


class Efficiency(NamedTuple):
    """What engines reach of a GPU's peaks, and what they spend besides."""

    # A layer's kernels take this long however small the batch; more with experts to route to, and
    # more for each doubling of the GPUs that must agree.
    layer_s: float = 6.1e-05
    expert_layer_s: float = 2.59e-05
    all_reduce_s: float = 4.29e-06
    bandwidth_share: float = 1
    arithmetic_share: float = 0.813
    expert_arithmetic_share: float = 0.189
    link_share: float = 0.483
    # A format with n times the peak rate of 16 bits gains n to this power.
    speedup_exponent: float = 0.441
    decode_s: float = 1.15e-05
    request_s: float = 0.0375
    # The host parses, tokenizes and hashes a whole prompt before it can look in the cache.
    prompt_token_s: float = 3.31e-06
    # Each step of a prefill expands all earlier latents into keys and values. That takes as long
    # as this many passes over them in memory.
    expansion_passes: float = 13.2
    # The host's time to launch a layer's prefill, in models with latent or recurrent layers, whose
    # prefills have many small kernels. vLLM compiles much of that away, and other engines do not.
    launch_s: float = 0.00408
    vllm_launch_s: float = 0.00186


class LatencyError(NamedTuple):
    """Medians of |simulated - measured| / measured, on measurements that were not fitted to."""

    # None where nothing was measured.
    ttft: float | None
    tpot: float | None

    def __str__(self) -> str:
        ttft, tpot = ("unknown" if error is None else f"{error:.0%}" for error in self)
        return f"the median error is {ttft} for TTFT and {tpot} for TPOT"


FITTED = Efficiency()
ERRORS_BY_KIND = {
    "dense": LatencyError(0.16, 0.09),
    "mixture": LatencyError(0.34, 0.17),
    "recurrent": LatencyError(0.27, 0.17),
    "sparse-attention": LatencyError(0.33, 0.12),
}
# A real server's throughput on agent sessions, over the estimated one. The low end is the median of
# benchmarks/llm_d_runs.py, and the high end is the median error of benchmarks/agent_runs.py.
THROUGHPUT_RANGE = (1 / 1.19, 1.08)


def model_kind(model: ServedModel) -> str:
    """The key of ``ERRORS_BY_KIND`` that holds for ``model``."""
    if model.shape.selected_tokens:
        return "sparse-attention"
    if model.recurrent_state_bytes:
        return "recurrent"
    return "mixture" if model.is_mixture else "dense"


def estimate_cost(
    deployment: Deployment, efficiency: Efficiency = FITTED, engine: str = "vllm"
) -> Cost:
    """Reading weights and KV is bound by memory, and the rest by arithmetic and the GPUs' links.

    Under data parallelism, the costs are of decodes that are spread evenly over the ranks, and of a
    prefill on one of them.
    """
    model, gpu, gpus = deployment.model, deployment.gpu, deployment.gpus
    shape, rank_gpus, ranks = model.shape, deployment.tensor_parallel, deployment.data_parallel
    gpu_bytes_per_s = gpu.memory_gb_per_s * 1e9 * efficiency.bandwidth_share
    rank_flops_per_s = rank_gpus * gpu.bf16_tflops * 1e12 * efficiency.arithmetic_share

    flops = functools.partial(_flops, gpu, efficiency)
    # What a token costs the rank that serves it.
    rank_token_s = (
        flops(shape.attention_parameters, model.weights.attention.dtype)
        + flops(shape.feed_forward_parameters, model.weights.feed_forward.dtype)
    ) / rank_flops_per_s
    shared_token_s = _shared_token_s(deployment, efficiency)

    attention = _attention(deployment, efficiency, rank_flops_per_s)
    # Windows are counted as full, which they are at an agent's prompt lengths.
    window_s = shape.window_tokens * shape.window_pair_flops / rank_flops_per_s
    # A recurrent state is written as well as read.
    state_bytes = model.state_bytes_per_sequence + model.recurrent_state_bytes
    state_s = state_bytes / (rank_gpus * gpu_bytes_per_s)
    rank_token_s += attention.selection_s

    floor_s = shape.layers * (efficiency.layer_s + efficiency.all_reduce_s * math.log2(gpus))
    floor_s += shape.expert_layers * efficiency.expert_layer_s
    # An indexer has about as many kernels as the rest of its layer.
    floor_s += shape.index_layers * efficiency.layer_s
    launch_s = efficiency.vllm_launch_s if engine == "vllm" else efficiency.launch_s
    dense_bytes = model.dense_bytes + shape.head_parameters * model.weights.head.bits / 8
    return Cost(
        step_s=floor_s + dense_bytes / (rank_gpus * gpu_bytes_per_s),
        expert_s=model.expert_bytes / (gpus * gpu_bytes_per_s),
        expert_share=shape.expert_share,
        token_s=shared_token_s + rank_token_s + window_s,
        attention_s=attention.pair_s,
        prefix_token_s=attention.prefix_token_s,
        launch_s=shape.layers * launch_s if shape.is_latent or model.recurrent_state_bytes else 0,
        decode_s=efficiency.decode_s + shared_token_s + (rank_token_s + state_s) / ranks,
        kv_read_s=attention.read_s / ranks,
        attention_slots=attention.slots * ranks,
        even_decodes=attention.even_decodes * ranks,
        request_s=efficiency.request_s,
        prompt_token_s=efficiency.prompt_token_s,
    )


def _flops(gpu: Gpu, efficiency: Efficiency, parameters: float, dtype: str) -> float:
    """Of one token, in operations at the 16-bit rate."""
    return float(2 * parameters / gpu.speedup(dtype) ** efficiency.speedup_exponent)


def _shared_token_s(deployment: Deployment, efficiency: Efficiency) -> float:
    """What a token costs all ranks: its experts, and two all-reduces a layer of 16-bit activations,
    each of which sends them twice."""
    model, gpu, gpus = deployment.model, deployment.gpu, deployment.gpus
    parameters = model.shape.expert_parameters * model.shape.expert_share
    sent_bytes = model.shape.layers * model.shape.hidden_size * 8 * (1 - 1 / gpus)
    return _flops(gpu, efficiency, parameters, model.weights.experts.dtype) / (
        gpus * gpu.bf16_tflops * 1e12 * efficiency.expert_arithmetic_share
    ) + sent_bytes / (gpu.link_gb_per_s * 1e9 * efficiency.link_share)


def shared_token_share(deployment: Deployment) -> float:
    """The share of ``token_s`` that all data-parallel ranks spend together."""
    return _shared_token_s(deployment, FITTED) / estimate_cost(deployment).token_s


class _Attention(NamedTuple):
    """What the layers that keep every token cost one rank. See ``Cost`` for the first five."""

    pair_s: float
    prefix_token_s: float
    read_s: float
    slots: int
    even_decodes: int = 0
    # For each token, prefilled or decoded, to attend to those that an index selected for it.
    selection_s: float = 0.0


def _attention(deployment: Deployment, efficiency: Efficiency, flops_per_s: float) -> _Attention:
    model, gpu, gpus = deployment.model, deployment.gpu, deployment.tensor_parallel
    shape = model.shape
    share = efficiency.bandwidth_share if gpu.attention_slots else _KV_BANDWIDTH_SHARE
    bytes_per_s = gpu.memory_gb_per_s * 1e9 * share
    index_s = shape.index_bytes_per_token / bytes_per_s
    prefix_s = kv_s = deployment.kv_bytes_per_token_per_gpu / bytes_per_s - index_s
    # A tile is the heads that one multiprocessor takes for a request.
    tiles = math.ceil(shape.kv_heads / deployment.kv_shards)
    arithmetic_s, even_decodes = shape.decode_pair_flops / flops_per_s, 0
    if shape.is_latent:
        heads = shape.query_heads / gpus
        has_small_tiles = gpu.attention_slots and heads <= 2 * _SMALL_TILE_HEADS
        tile_heads = _SMALL_TILE_HEADS if has_small_tiles else _LATENT_TILE_HEADS
        tiles = math.ceil(heads / tile_heads)
        kv_s *= tiles
        arithmetic_s *= tiles * tile_heads / heads
        # A pair takes two operations for each expanded number, and each number takes two bytes.
        expanded_bytes = shape.prefill_pair_flops / gpus
        prefix_s += efficiency.expansion_passes * expanded_bytes / (gpu.memory_gb_per_s * 1e9)
    elif gpu.is_like_h100:
        width = min(_H100_FP8_BYTES_PER_S, key=lambda timed: abs(timed - shape.head_width))
        is_fp8 = model.kv_dtype == "fp8"
        flops_per_s = gpus * _H100_PREFILL_FLOPS_PER_S[width][is_fp8]
        if is_fp8:
            arithmetic_s = deployment.kv_bytes_per_token_per_gpu / _H100_FP8_BYTES_PER_S[width]
            even_decodes = max(1, _H100_EVEN_HEADS // tiles)
    read_s = max(kv_s, arithmetic_s)
    if shape.selected_tokens:
        # Every GPU ranks the whole context with its own copy of the indexer. Each token then reads
        # its own selection, as a decode does, so a prefill shares no reads among its tokens.
        pair_s = gpus * shape.index_pair_flops / flops_per_s
        return _Attention(pair_s, index_s, index_s, 0, 0, shape.selected_tokens * read_s)
    pair_s = shape.prefill_pair_flops / flops_per_s
    return _Attention(pair_s, prefix_s, read_s, gpu.attention_slots // tiles, even_decodes)
