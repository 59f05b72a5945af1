"""The hardware side of a plan, and the ways to lay out a number of GPUs."""

from dataclasses import dataclass

from agenttrace.base.errors import InputError
from agenttrace.base.wording import byte_size
from agenttrace.experiment.cluster.cluster import spare_kv_tokens
from agenttrace.experiment.cluster.cluster_file import Size
from agenttrace.experiment.description import Experiment
from agenttrace.hardware.specs import GIB, Gpu, ServedModel

# Tensor parallelism stays inside one machine unless the weights need more.
_GPUS_PER_MACHINE = 8
# Host memory of a replica, in multiples of its GPUs' memory.
_HOST_MULTIPLES = (1, 2)
_PREFILL_SHARES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Layout:
    """What is None follows from the hardware, as in ``simulate``."""

    replicas: int = 1
    prefill_replicas: int = 0
    tensor_parallel: int | None = None
    capacity: Size | None = None
    host_capacity: Size | None = None

    def applied_to(self, experiment: Experiment) -> Experiment:
        return experiment.but(
            **vars(self) | {"capacity": self.capacity or experiment["capacity"] or None}
        )


def layouts_of(
    gpus: int, experiment: Experiment, degrees: list[int], hosts: list[Size | None]
) -> list[Layout]:
    """``degrees`` of tensor parallelism and ``hosts`` are swept as given, or chosen if empty."""
    group = Layout().applied_to(experiment).clusters()[0].groups[0]
    gpu_gib = group.gpu.memory_bytes // GIB
    layouts = []
    for degree in degrees or _degrees(gpus, group.model, group.gpu):
        replicas = gpus // degree
        if not replicas:
            raise InputError(f"a tensor parallelism of {degree} needs more than {gpus} GPUs")
        splits = {0, *(round(replicas * share) for share in _PREFILL_SHARES)} - {replicas}
        usual = [None, *(f"{times * degree * gpu_gib}GiB" for times in _HOST_MULTIPLES)]
        layouts += [
            Layout(replicas, prefills, degree, None, host)
            for prefills in sorted(splits)
            for host in hosts or usual
        ]
    return layouts


def _degrees(gpus: int, model: ServedModel, gpu: Gpu) -> list[int]:
    powers = (2**exponent for exponent in range(gpus.bit_length()))
    fitting = [degree for degree in powers if spare_kv_tokens(model, gpu, degree) > 0]
    if not fitting:
        raise InputError(
            f"the {byte_size(model.weight_bytes)} of {model.name}'s weights leave no room for KV "
            f"on {gpus} x {gpu.name}"
        )
    return [degree for degree in fitting if degree <= _GPUS_PER_MACHINE] or fitting[:1]
