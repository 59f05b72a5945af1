"""The ways to lay out a number of GPUs."""

from dataclasses import replace

from agenttrace.base.errors import InputError
from agenttrace.base.wording import byte_size
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.options import Size
from agenttrace.hardware.deployment import Deployment
from agenttrace.hardware.gpus import GIB

# Tensor parallelism stays within this unless the weights need more.
_USUAL_MAX_DEGREE = 8
# Host memory of a replica, in multiples of its GPUs' memory.
_HOST_MULTIPLES = (1, 2)
_PREFILL_SHARES = (0.25, 0.5, 0.75)


def layouts_of(
    gpus: int, like: Cluster, degrees: list[int], hosts: list[Size | None]
) -> list[Cluster]:
    """``degrees`` of tensor parallelism and ``hosts`` are swept as given, or chosen if empty."""
    group, layouts = like.groups[0], []
    gpu_gib, ranks = group.gpu.memory_bytes // GIB, group.deployment.data_parallel
    stated = replace(group.deployment, expert_parallel=group.plan.expert_parallel or 1)
    for degree in degrees or _degrees(gpus, stated):
        replicas = gpus // (degree * ranks)
        if not replicas:
            raise InputError(f"a tensor parallelism of {degree} needs more than {gpus} GPUs")
        splits = {0, *(round(replicas * share) for share in _PREFILL_SHARES)} - {replicas}
        usual = [None, *(f"{times * degree * ranks * gpu_gib}GiB" for times in _HOST_MULTIPLES)]
        layouts += [
            like.but(
                replicas=replicas,
                prefill_replicas=prefills,
                tensor_parallel=degree,
                host_capacity=host,
            )
            for prefills in sorted(splits)
            for host in hosts or usual
        ]
    return layouts


def _degrees(gpus: int, like: Deployment) -> list[int]:
    model, gpu, ranks = like.model, like.gpu, like.data_parallel
    powers = (2**exponent for exponent in range((gpus // ranks).bit_length()))
    possible = (degree for degree in powers if degree * ranks % like.expert_parallel == 0)
    fitting = [d for d in possible if replace(like, tensor_parallel=d).spare_kv_tokens > 0]
    if not fitting:
        raise InputError(
            f"the {byte_size(model.weight_bytes)} of {model.name}'s weights leave no room for KV "
            f"on {gpus} x {gpu.name}"
        )
    return [degree for degree in fitting if degree <= _USUAL_MAX_DEGREE] or fitting[:1]
