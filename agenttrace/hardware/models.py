"""Finds a served model by the name of a preset or the path of its config."""

import functools
import json
from pathlib import Path
from typing import Any

from agenttrace.base.errors import InputError, UnsupportedError, unknown_name, warn
from agenttrace.base.toml_files import read_toml
from agenttrace.hardware.config import doubts, read_shape
from agenttrace.hardware.model import ServedModel
from agenttrace.hardware.options import DEFAULT_KV_DTYPE, DEFAULT_MODEL, DEFAULT_WEIGHT_DTYPE
from agenttrace.hardware.precision import (
    KV_DTYPES,
    WEIGHT_BITS,
    Format,
    named_format,
    read_quantization,
    usual_quantization,
)

_MAX_CONFIG_BYTES = 16 << 20


@functools.cache
def presets() -> dict[str, dict[str, Any]]:
    """Each preset's config, by its name."""
    configs = read_toml(Path(__file__).with_name("presets.toml"))
    return {name: configs.get(own.get("like"), {}) | own for name, own in configs.items()}


def find_model(
    name: str, weight_dtype: str | None = None, kv_dtype: str | None = None
) -> ServedModel:
    """A preset, or the model in a Hugging Face config.json or in the folder that holds one.

    It refuses a config with parts that we cannot size, and warns of one that we may misread.
    Weights are by default as the checkpoint says, and KV is bf16 except for DeepSeek-V4. The
    default model has both in FP8.
    """
    if name.lower() == DEFAULT_MODEL:
        weight_dtype, kv_dtype = weight_dtype or DEFAULT_WEIGHT_DTYPE, kv_dtype or DEFAULT_KV_DTYPE
    if weight_dtype is not None and weight_dtype not in WEIGHT_BITS:
        raise unknown_name("weight dtype", weight_dtype, WEIGHT_BITS)
    if kv_dtype is not None and kv_dtype not in KV_DTYPES:
        raise unknown_name("KV dtype", kv_dtype, KV_DTYPES)
    if name.lower() in presets():
        return _preset(name.lower(), weight_dtype, kv_dtype)
    path = Path(name).expanduser()
    if path.is_dir():
        path /= "config.json"
    elif path.suffix.lower() != ".json":
        raise unknown_name("model", name, [*presets(), "or the path of a config.json"])
    try:
        config = _read_config(path)
        model = _served(name, config, weight_dtype, kv_dtype, _checkpoint_name(path))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    except UnsupportedError as error:
        raise UnsupportedError(f"{path}: {error}") from None
    except KeyError as error:
        raise InputError(f"{path}: the model's config has no {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path}: not a model's config.json ({error})") from None
    if doubt := doubts(config, model.shape):
        warn(f"{path}: {doubt}. Check them with: agenttrace list served-models --model FILE")
    return model


@functools.cache
def _preset(name: str, weight_dtype: str | None, kv_dtype: str | None) -> ServedModel:
    return _served(name, presets()[name], weight_dtype, kv_dtype)


def served_model(name: str | None, weight_dtype: str | None, kv_dtype: str | None) -> ServedModel:
    """The named model, or else the default one."""
    return find_model(DEFAULT_MODEL if name is None else name, weight_dtype, kv_dtype)


def optional_model(
    name: str | None, weight_dtype: str | None, kv_dtype: str | None
) -> ServedModel | None:
    """For commands that have no model unless one is named."""
    if name is not None:
        return find_model(name, weight_dtype, kv_dtype)
    if weight_dtype is not None or kv_dtype is not None:
        raise InputError("a weight or KV dtype needs a model: name one with --model")
    return None


def _checkpoint_name(path: Path) -> str:
    if path.stem != "config":
        return path.name
    folder = path.absolute().parent
    # Hugging Face's cache keeps a checkpoint in NAME/snapshots/COMMIT.
    return folder.parents[1].name if folder.parent.name == "snapshots" else folder.name


def _read_json(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(_MAX_CONFIG_BYTES + 1)
    if len(data) > _MAX_CONFIG_BYTES:
        raise ValueError(f"{path.name} is over {_MAX_CONFIG_BYTES >> 20} MiB")
    return json.loads(data)


def _read_config(path: Path) -> dict[str, Any]:
    whole = _read_json(path)
    config: dict[str, Any] = whole | (whole.get("text_config") or {})
    # NVIDIA's ModelOpt keeps its settings in a file of their own.
    beside = path.with_name("hf_quant_config.json")
    if not config.get("quantization_config") and beside.is_file():
        config["quantization_config"] = _read_json(beside)["quantization"]
    return config


def _served(
    name: str,
    config: dict[str, Any],
    weight_dtype: str | None,
    kv_dtype: str | None,
    checkpoint_name: str = "",
) -> ServedModel:
    shape = read_shape(config)
    is_mixture = shape.expert_parameters > 0
    if declared := config.get("quantization_config") or {}:
        # DeepSeek-V4 states its experts' format apart.
        declared = declared | {"expert_dtype": config.get("expert_dtype")}
        weights = read_quantization(declared, shape.layers)
    else:
        weights = usual_quantization(named_format(checkpoint_name) or Format(), is_mixture)
    checkpoint_dtype = weights.dtype if weights else None
    if weight_dtype is not None and weight_dtype != checkpoint_dtype:
        weights = usual_quantization(Format(weight_dtype, WEIGHT_BITS[weight_dtype]), is_mixture)
    if weights is None:
        method = declared.get("quant_algo") or declared.get("quant_method")
        raise UnsupportedError(f"cannot size weights quantized as {method!r}. Give --weight-dtype.")
    # Engines keep compressed attention's KV in FP8 unless they are told otherwise.
    usual_kv_dtype = "fp8" if config.get("compress_ratios") else "bf16"
    return ServedModel(name, shape, weights, kv_dtype or usual_kv_dtype, checkpoint_dtype)
