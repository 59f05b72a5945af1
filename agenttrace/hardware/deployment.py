"""A model laid out on the GPUs of one replica, and the memory that this leaves for KV."""

import math
from dataclasses import dataclass

from agenttrace.base.errors import InputError
from agenttrace.hardware.gpus import Gpu
from agenttrace.hardware.model import ServedModel

# The share of a GPU's memory that an engine is usually given.
_ENGINE_MEMORY_SHARE = 0.9
# Taken from that for activations and CUDA graphs. It matches the KV sizes that vLLM logged.
_WORKSPACE_SHARE = 0.04
# The default tensor parallelism is the least at which weights take no more than this of a GPU.
_MAX_WEIGHTS_SHARE = 0.6
_MAX_GPUS = 4096
# FP8 checkpoints scale their weights in squares of this side, which no GPU may have a part of.
_WEIGHT_BLOCK = 128


@dataclass(frozen=True)
class Deployment:
    """Each of ``data_parallel`` ranks has its own requests, and its own copy of all weights but
    the routed experts. Those are spread over all the GPUs: whole among ``expert_parallel``
    groups, and sliced within each."""

    model: ServedModel
    gpu: Gpu
    tensor_parallel: int = 1
    data_parallel: int = 1
    expert_parallel: int = 1

    def __post_init__(self) -> None:
        if self.gpus > _MAX_GPUS:
            raise InputError(f"a replica has at most {_MAX_GPUS} GPUs, not {self.gpus}")
        if self.expert_parallel > 1 and not self.model.is_mixture:
            raise InputError(f"{self.model.name} has no experts for expert parallelism to spread")
        if self.gpus % self.expert_parallel:
            raise InputError(
                f"an expert parallelism of {self.expert_parallel} does not divide a replica's "
                f"{self.gpus} GPUs, which are its tensor times its data parallelism"
            )

    def __str__(self) -> str:
        model = self.model
        degrees = {"data": self.data_parallel, "expert": self.expert_parallel}
        layout = "".join(f", {kind} parallel {n}" for kind, n in degrees.items() if n > 1)
        return (
            f"{model.name} with {model.weight_dtype} weights and {model.kv_dtype} KV on "
            f"{self.gpus} x {self.gpu.name} (tensor parallel {self.tensor_parallel}{layout})"
        )

    @property
    def gpus(self) -> int:
        return self.tensor_parallel * self.data_parallel

    @property
    def kv_shards(self) -> int:
        """The GPUs among which one sequence's KV is divided. A rank's others hold copies."""
        return min(self.tensor_parallel, self.model.kv_heads)

    @property
    def divides_heads(self) -> bool:
        """No engine starts with a tensor parallelism that does not."""
        fewer, more = sorted((self.tensor_parallel, self.model.kv_heads))
        return not (self.model.shape.query_heads % self.tensor_parallel or more % fewer)

    @property
    def kv_bytes_per_token_per_gpu(self) -> int:
        return math.ceil(self.model.kv_bytes_per_token / self.kv_shards)

    @property
    def weight_bytes_per_gpu(self) -> float:
        expert_bytes = self.model.expert_bytes
        copied_bytes = self.model.weight_bytes - expert_bytes
        return copied_bytes / self.tensor_parallel + expert_bytes / self.gpus

    @property
    def spare_kv_tokens(self) -> int:
        """What fits beside the weights, in all ranks together; negative if they do not fit."""
        memory_bytes = self.gpu.memory_bytes
        free_bytes = memory_bytes * (1 - _WORKSPACE_SHARE) - self.weight_bytes_per_gpu
        # Where weights nearly fill a GPU, operators give the engine more than the usual share.
        unused_bytes = min(memory_bytes * (1 - _ENGINE_MEMORY_SHARE), free_bytes / 2)
        rank_tokens = math.floor((free_bytes - unused_bytes) / self.kv_bytes_per_token_per_gpu)
        return self.data_parallel * rank_tokens

    def labels(self) -> dict[str, str | int]:
        """What a result states that it assumed."""
        return {
            "model": self.model.name,
            "gpu": self.gpu.name,
            "weight_dtype": self.model.weight_dtype,
            "kv_dtype": self.model.kv_dtype,
            "tensor_parallel": self.tensor_parallel,
            "data_parallel": self.data_parallel,
            "expert_parallel": self.expert_parallel,
        }


def deploy(
    model: ServedModel,
    gpu: Gpu,
    tensor_parallel: int | None = None,
    data_parallel: int | None = None,
    expert_parallel: int | None = None,
) -> Deployment:
    """By default, tensor parallelism is the least power of two that leaves ample room for KV and
    has a GPU for each group of experts. Experts stay whole, as in vLLM's recipes, under data
    parallelism and where slices would cut their blocks of weights. Otherwise both kinds are 1."""
    ranks, expert_groups = data_parallel or 1, expert_parallel or 1

    def is_enough(degree: int) -> bool:
        weight_bytes = Deployment(model, gpu, degree, ranks).weight_bytes_per_gpu
        has_room = weight_bytes <= gpu.memory_bytes * _MAX_WEIGHTS_SHARE
        return has_room and degree * ranks >= expert_groups

    degree = tensor_parallel or 1
    while tensor_parallel is None and not is_enough(degree):
        degree *= 2
    gpus, width = degree * ranks, model.shape.expert_width
    cuts_blocks = width % _WEIGHT_BLOCK == 0 and width % (_WEIGHT_BLOCK * gpus)
    can_spread = model.is_mixture and model.shape.experts % gpus == 0
    if expert_parallel is None and can_spread and (ranks > 1 or cuts_blocks):
        expert_groups = gpus
    return Deployment(model, gpu, degree, ranks, expert_groups)
