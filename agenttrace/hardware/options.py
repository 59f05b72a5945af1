"""The options of every command that takes a model. ``agenttrace --help`` imports this file."""

from typing import Annotated, TypedDict

from agenttrace.base.keywords import Option


class PrecisionOptions(TypedDict, total=False):
    weight_dtype: Annotated[
        str | None,
        Option("DTYPE", "The model's weights: bf16, fp8, fp4 or int4. Default: its checkpoint's."),
    ]
    kv_dtype: Annotated[str | None, Option("DTYPE", "The model's KV: bf16 (the default) or fp8.")]
