"""Step costs from a model's sizes and a GPU's figures, and how far off they were measured to be.

benchmarks/fit_step_cost.py fits the constants and prints the errors, from runs published by
SemiAnalysis (InferenceX) and NVIDIA (aiconfigurator). docs/accuracy.md has the method.
"""

import math
from typing import NamedTuple

from agenttrace.hardware.cost import Cost
from agenttrace.hardware.deployment import Deployment
from agenttrace.hardware.model import ServedModel

# Kernels for latent attention compute this many heads at a time, however few a GPU has.
_LATENT_TILE_HEADS = 64


class Efficiency(NamedTuple):
    """What engines reach of a GPU's peaks, and what they spend besides."""

    # A layer's kernels take this long however small the batch; more with experts to route to, and
    # more for each doubling of the GPUs that must agree.
    layer_s: float = 6.23e-05
    expert_layer_s: float = 2.48e-05
    all_reduce_s: float = 3.82e-06
    bandwidth_share: float = 0.987
    arithmetic_share: float = 0.729
    expert_arithmetic_share: float = 0.185
    link_share: float = 0.508
    # A format with n times the peak rate of 16 bits gains n to this power.
    speedup_exponent: float = 0.492
    decode_s: float = 1.73e-05
    request_s: float = 0.0451
    prompt_token_s: float = 1.34e-06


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
    "dense": LatencyError(0.17, 0.09),
    "mixture": LatencyError(0.50, 0.17),
    "recurrent": LatencyError(0.70, 0.16),
    "sparse-attention": LatencyError(0.58, 0.40),
}


def model_kind(model: ServedModel) -> str:
    """The key of ``ERRORS_BY_KIND`` that holds for ``model``."""
    if model.shape.selected_tokens:
        return "sparse-attention"
    if model.recurrent_state_bytes:
        return "recurrent"
    return "mixture" if model.is_mixture else "dense"


def estimate_cost(deployment: Deployment, efficiency: Efficiency = FITTED) -> Cost:
    """Reading weights and KV is bound by memory, and the rest by arithmetic and the GPUs' links.

    Under data parallelism, decodes are spread evenly over the ranks, while a prefill runs on one
    and the others wait for it.

    Parameters
    ----------
    deployment
        The model on one replica.
    efficiency
        Constants other than the fitted ones.
    """
    model, gpu, gpus = deployment.model, deployment.gpu, deployment.gpus
    shape, rank_gpus, ranks = model.shape, deployment.tensor_parallel, deployment.data_parallel
    gpu_bytes_per_s = gpu.memory_gb_per_s * 1e9 * efficiency.bandwidth_share
    rank_flops_per_s = rank_gpus * gpu.bf16_tflops * 1e12 * efficiency.arithmetic_share

    def flops(parameters: float, dtype: str) -> float:
        """Of one token, in operations at the 16-bit rate."""
        return float(2 * parameters / gpu.speedup(dtype) ** efficiency.speedup_exponent)

    # What a token costs the rank that serves it.
    rank_token_s = (
        flops(shape.attention_parameters, model.weights.dtype_of("attention"))
        + flops(shape.feed_forward_parameters, model.weights.dtype_of("feed_forward"))
    ) / rank_flops_per_s
    # What it costs all of them: its experts, and two all-reduces a layer of 16-bit activations,
    # each of which sends them twice.
    expert_flops = flops(shape.expert_parameters * shape.expert_share, model.weight_dtype)
    sent_bytes = shape.layers * shape.hidden_size * 8 * (1 - 1 / gpus)
    shared_token_s = expert_flops / (
        gpus * gpu.bf16_tflops * 1e12 * efficiency.expert_arithmetic_share
    ) + sent_bytes / (gpu.link_gb_per_s * 1e9 * efficiency.link_share)

    # Attention over one token of context, in a decode.
    read_s = deployment.kv_bytes_per_token_per_gpu / gpu_bytes_per_s
    padding = max(1, _LATENT_TILE_HEADS * rank_gpus / shape.query_heads) if shape.is_latent else 1
    read_s += padding * shape.decode_pair_flops / rank_flops_per_s
    # Windows and selections are counted as full, which they are at an agent's prompt lengths.
    bounded_flops = shape.window_tokens * shape.window_pair_flops
    bounded_flops += shape.selected_tokens * shape.decode_pair_flops
    # A recurrent state is written as well as read.
    state_bytes = model.state_bytes_per_sequence + model.recurrent_state_bytes
    bounded_read_s = state_bytes / (rank_gpus * gpu_bytes_per_s) + shape.selected_tokens * read_s
    pair_flops = shape.prefill_pair_flops
    if shape.selected_tokens:
        pair_flops, read_s = shape.index_pair_flops, shape.index_bytes_per_token / gpu_bytes_per_s

    floor_s = shape.layers * (efficiency.layer_s + efficiency.all_reduce_s * math.log2(gpus))
    floor_s += shape.expert_layers * efficiency.expert_layer_s
    dense_bytes = model.dense_bytes + 2 * shape.head_parameters
    return Cost(
        step_s=floor_s + dense_bytes / (rank_gpus * gpu_bytes_per_s),
        expert_s=model.expert_bytes / (gpus * gpu_bytes_per_s),
        expert_share=shape.expert_share,
        token_s=shared_token_s + rank_token_s + bounded_flops / rank_flops_per_s,
        attention_s=pair_flops / rank_flops_per_s,
        decode_s=efficiency.decode_s + shared_token_s + (rank_token_s + bounded_read_s) / ranks,
        kv_read_s=read_s / ranks,
        request_s=efficiency.request_s,
        prompt_token_s=efficiency.prompt_token_s,
    )
