"""What a model needs of an engine before an agent can use it: a checkpoint, and parsers for its
tool calls and its reasoning. The names follow vLLM's recipes and each engine's own registry."""

import re
from pathlib import Path
from typing import NamedTuple

from agenttrace.hardware.model import ServedModel


class Parsers(NamedTuple):
    """By their names in vLLM and in Dynamo. SGLang finds its own from the chat template."""

    tools: str = ""
    reasoning: str = ""
    dynamo_tools: str = ""
    dynamo_reasoning: str = ""


# The first pattern that is found in "MODEL_TYPE NAME" decides.
_PARSERS = {
    r"^qwen3_5": Parsers("qwen3_coder", "qwen3", "qwen3_coder", "qwen3"),
    r"^qwen3.*coder": Parsers("qwen3_coder", "", "qwen3_coder"),
    r"^qwen2|^qwen3(_next(?!.*thinking)|.*instruct)": Parsers("hermes", "", "hermes"),
    r"^qwen3": Parsers("hermes", "qwen3", "hermes", "qwen3"),
    r"^kimi_k2.*(k2\.\d|thinking)": Parsers("kimi_k2", "kimi_k2", "kimi_k2", "kimi_k25"),
    r"^kimi_k2": Parsers("kimi_k2", "", "kimi_k2"),
    r"^glm4_moe.*4\.[56]": Parsers("glm45", "glm45", "glm45", "glm45"),
    r"^glm4?_moe": Parsers("glm47", "glm45", "glm47", "glm45"),
    r"^deepseek_(v4|ref)": Parsers("deepseek_v4", "deepseek_v4", "deepseek_v4", "deepseek_v4"),
    r"^deepseek_v32": Parsers("deepseek_v32", "deepseek_v3", "deepseek_v3_2", "deepseek_v3_2"),
    r"^deepseek_v3.*v3\.1": Parsers(
        "deepseek_v31", "deepseek_v3", "deepseek_v3_1", "deepseek_v3_1"
    ),
    r"^deepseek_v3": Parsers("deepseek_v3", "", "deepseek_v3"),
    r"^minimax_m2": Parsers("minimax_m2", "minimax_m2", "minimax_m2", "minimax_m2"),
    r"^gpt_oss": Parsers("openai", "openai_gptoss", "harmony", "gpt_oss"),
    r"^gemma4": Parsers("gemma4", "gemma4", "gemma4", "gemma4"),
    r"^llama .*llama-3": Parsers("llama3_json", "", "llama3_json"),
}
# Their tokenizers are code in the checkpoint.
_TYPES_WITH_CODE = ("kimi_", "minimax_")
# Each preset's repository on Hugging Face. [-FP8] marks those whose makers publish that twin too.
_CHECKPOINTS = {
    "llama-3-8b": "meta-llama/Llama-3.1-8B-Instruct",
    "llama-3-70b": "meta-llama/Llama-3.1-70B-Instruct",
    "llama-3-405b": "meta-llama/Llama-3.1-405B-Instruct[-FP8]",
    "mixtral-8x7b": "mistralai/Mixtral-8x7B-Instruct-v0.1",
    "qwen3-8b": "Qwen/Qwen3-8B[-FP8]",
    "qwen3-32b": "Qwen/Qwen3-32B[-FP8]",
    "qwen3-30b-a3b": "Qwen/Qwen3-30B-A3B[-FP8]",
    "qwen3-235b-a22b": "Qwen/Qwen3-235B-A22B[-FP8]",
    "qwen3-coder-30b": "Qwen/Qwen3-Coder-30B-A3B-Instruct[-FP8]",
    "qwen3-coder-480b": "Qwen/Qwen3-Coder-480B-A35B-Instruct[-FP8]",
    "qwen3.5-27b": "Qwen/Qwen3.5-27B[-FP8]",
    "qwen3.5-35b-a3b": "Qwen/Qwen3.5-35B-A3B[-FP8]",
    "qwen3.5-397b-a17b": "Qwen/Qwen3.5-397B-A17B[-FP8]",
    "qwen3-next-80b-a3b": "Qwen/Qwen3-Next-80B-A3B-Instruct[-FP8]",
    "deepseek-v3": "deepseek-ai/DeepSeek-V3-0324",
    "deepseek-v3.2": "deepseek-ai/DeepSeek-V3.2",
    "kimi-k2": "moonshotai/Kimi-K2-Instruct",
    "kimi-k2.5": "moonshotai/Kimi-K2.5",
    "glm-4.5-air": "zai-org/GLM-4.5-Air[-FP8]",
    "glm-4.7": "zai-org/GLM-4.7[-FP8]",
    "glm-5": "zai-org/GLM-5[-FP8]",
    "minimax-m2": "MiniMaxAI/MiniMax-M2",
    "gpt-oss-120b": "openai/gpt-oss-120b",
    "gpt-oss-20b": "openai/gpt-oss-20b",
}


class Checkpoint(NamedTuple):
    # None if the user must find one.
    name: str | None
    # vLLM and SGLang can make FP8 weights from 16-bit ones as they start.
    needs_quantizing: bool = False


def parsers_of(model: ServedModel) -> Parsers:
    """Empty for a model whose format of tool calls we do not know."""
    text = f"{model.shape.model_type} {model.name}".lower()
    return next((each for words, each in _PARSERS.items() if re.search(words, text)), Parsers())


def needs_remote_code(model: ServedModel) -> bool:
    return model.shape.model_type.startswith(_TYPES_WITH_CODE)


def checkpoint_of(model: ServedModel) -> Checkpoint:
    """The one with the weights that were simulated. That of a config.json is its folder."""
    name, twin, _ = _CHECKPOINTS.get(model.name, "").partition("[-FP8]")
    if not name and (path := Path(model.name).expanduser()).stem == "config":
        name = str(path.absolute().parent)
    elif not name and path.suffix.lower() != ".json":
        name = str(path.absolute())
    if (model.checkpoint_dtype, model.weight_dtype) == ("bf16", "fp8"):
        return Checkpoint(f"{name}-FP8") if twin else Checkpoint(name or None, True)
    return Checkpoint(name if name and model.weight_dtype == model.checkpoint_dtype else None)
