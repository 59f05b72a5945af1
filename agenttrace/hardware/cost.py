"""How long a step of the engine takes."""

import math
from typing import Annotated

import msgspec

from agenttrace.hardware.specs import Gpu, ServedModel

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

# Shares of a GPU's peak that a tuned engine reaches, and what it spends on each step besides.
_ARITHMETIC_SHARE = 0.55
_BANDWIDTH_SHARE = 0.75
_STEP_OVERHEAD_S = 0.002
# Kept each time tensor parallelism doubles; the rest goes to communication.
_DOUBLING_EFFICIENCY = 0.93


class Cost(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A step takes ``step_s``, plus ``token_s`` for each token in it, ``attention_s`` for each
    pair of tokens that its prefills attend over, and ``kv_read_s`` for each context token of its
    decodes. ``request_s`` passes once, before a request joins the queue."""

    step_s: Seconds
    token_s: Seconds = 0.0
    attention_s: Seconds = 0.0
    kv_read_s: Seconds = 0.0
    request_s: Seconds = 0.0


def estimate_cost(model: ServedModel, gpu: Gpu, gpus: int) -> Cost:
    """From hardware figures: reading weights and KV is bound by memory, the rest by arithmetic."""
    efficiency = _DOUBLING_EFFICIENCY ** math.log2(gpus)
    flops_per_s = gpus * gpu.flops_per_s * _ARITHMETIC_SHARE * efficiency
    bytes_per_s = gpu.memory_bytes_per_s * _BANDWIDTH_SHARE * efficiency
    # One token reads a mixture's active experts and a large batch all of them: this lies between.
    read_parameters = math.sqrt(model.parameters * model.active_parameters)
    weights_s = read_parameters * model.bytes_per_parameter / (gpus * bytes_per_s)
    return Cost(
        step_s=_STEP_OVERHEAD_S + weights_s,
        token_s=2 * model.active_parameters / flops_per_s,
        attention_s=4 * model.layers * model.attention_width / flops_per_s,
        kv_read_s=model.kv_bytes_per_token / (min(gpus, model.kv_heads) * bytes_per_s),
    )
