"""The options of every command that takes a model, and the one default deployment."""

from agenttrace.base.keywords import Options, option

DEFAULT_MODEL, DEFAULT_GPU = "qwen3-coder-480b", "h200"
# These hold for the default model alone, named or not. Any other keeps its checkpoint's precision.
DEFAULT_WEIGHT_DTYPE = DEFAULT_KV_DTYPE = "fp8"


class PrecisionOptions(Options):
    weight_dtype: str | None = option(
        "DTYPE", "The model's weights: bf16, fp8, fp4 or int4. Default: its checkpoint's."
    )
    kv_dtype: str | None = option(
        "DTYPE", f"The model's KV: bf16 or fp8. Default: bf16, but fp8 for {DEFAULT_MODEL}."
    )
