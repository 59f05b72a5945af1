"""The number formats of weights and KV, and how a checkpoint's config names them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Part = Literal["attention", "feed_forward", "experts"]

KV_VALUE_BYTES = {"bf16": 2, "fp8": 1}
# With their scales: NVFP4 has 8 bits for each 16 weights, and INT4 has 16 for each 32.
WEIGHT_BITS = {"bf16": 16.0, "fp8": 8.0, "fp4": 4.5, "int4": 4.5}
# 8 bits of scale for each 32 weights.
_MXFP4_BITS = 4.25

# Modules in a checkpoint's list of exceptions that stand for a whole part of a layer.
_PART_MODULES: dict[Part, re.Pattern[str]] = {
    "attention": re.compile(r"(self_attn|linear_attn)(\.q_(b_)?proj)?[.*]*$"),
    "feed_forward": re.compile(r"(shared_experts?(\.up_proj)?[.*]*|\.mlp\*)$"),
}


@dataclass(frozen=True)
class Quantization:
    dtype: str = "bf16"
    bits: float = 16.0
    # These stay in 16 bits.
    exempt: frozenset[Part] = frozenset()

    def dtype_of(self, part: Part) -> str:
        return "bf16" if part in self.exempt else self.dtype

    def parameter_bytes(self, part: Part) -> float:
        return 2 if part in self.exempt else self.bits / 8


def usual_quantization(dtype: str, is_mixture: bool) -> Quantization:
    """How published checkpoints apply a format: 4-bit mixtures leave attention in 16 bits.

    Parameters
    ----------
    dtype
        A key of ``WEIGHT_BITS``.
    is_mixture
        Whether the model has routed experts.
    """
    bits = WEIGHT_BITS[dtype]
    return Quantization(dtype, bits, frozenset(["attention"] if is_mixture and bits < 8 else []))


def read_quantization(config: Mapping[str, Any], layers: int) -> Quantization | None:
    """The format that a checkpoint declares, or None for one that we do not know.

    Parameters
    ----------
    config
        Its ``quantization_config``, or the ``quantization`` of its ``hf_quant_config.json``.
    layers
        The model's. A part counts as exempt if it is exempt in most of them.
    """
    if not config:
        return Quantization()
    found = _weight_format(config)
    if found is None:
        return None
    lists = ("ignore", "modules_to_not_convert", "exclude_modules", "ignored_layers")
    modules = [module for key in lists for module in config.get(key) or ()]

    def is_exempt(pattern: re.Pattern[str]) -> bool:
        named = (module for module in modules if pattern.search(module))
        return 2 * sum(1 if re.search(r"\.\d", module) else layers for module in named) > layers

    exempt = frozenset(part for part, pattern in _PART_MODULES.items() if is_exempt(pattern))
    return Quantization(*found, exempt)


def _weight_format(config: Mapping[str, Any]) -> tuple[str, float] | None:
    method = str(config.get("quant_algo") or config.get("quant_method")).lower()
    if method in ("fp8", "fbgemm_fp8"):
        return "fp8", WEIGHT_BITS["fp8"]
    if method == "nvfp4":
        return "fp4", WEIGHT_BITS["fp4"]
    if method == "mxfp4":
        return "fp4", _MXFP4_BITS
    if method == "compressed-tensors":
        groups = [group["weights"] for group in config["config_groups"].values()]
    else:
        # AWQ, GPTQ and their kin.
        groups = [{**config, "type": "int", "num_bits": config.get("bits")}]
    formats = {(group["type"], group["num_bits"], group.get("group_size")) for group in groups}
    match list(formats):
        case [(kind, 8, _)]:
            return "fp8" if kind == "float" else "int8", 8.0
        case [(kind, 4, group_size)]:
            dtype, scale_bits = ("fp4", 8) if kind == "float" else ("int4", 16)
            # A group size of -1, or none, is one scale for a whole row.
            return dtype, 4 + (scale_bits / group_size if (group_size or 0) > 0 else 0)
    return None
