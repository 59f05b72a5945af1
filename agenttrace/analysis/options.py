"""What ``analyze`` and each single analysis take."""

from typing import TYPE_CHECKING

from agenttrace.base.keywords import Options, option
from agenttrace.hardware.options import DEFAULT_KV_DTYPE, DEFAULT_MODEL, PrecisionOptions
from agenttrace.store.options import Moment, SelectionOptions

if TYPE_CHECKING:
    from polars import DataFrame


class PriceOptions(Options):
    price: list[str] = option(
        "PRICES",
        "Replaces list prices, in dollars a million tokens: '*haiku*:input=1:output=5'.",
        several=True,
    )


class BillingOptions(PriceOptions):
    ttl_s: float | None = option(
        "SECONDS",
        "The provider's cache lifetime. Default: the log's, else 300.",
        None,
        (1e-6, 1e12),
    )


class AnalysisOptions(BillingOptions, PrecisionOptions, SelectionOptions):
    only: list[str] = option(
        "NAMES", "Run only these analyses, such as tool_latency,turns.", several=True
    )
    logged_model: list[str] = option(
        "NAMES", "Keep the calls to these models; * matches anything.", several=True
    )
    agent: list[str] = option("NAMES", "Keep these agents.", several=True)
    format: list[str] = option("NAMES", "Keep logs of these formats.", several=True)
    by: "str | DataFrame | None" = option(
        "COLUMN", "Split every table by a column, format, day, or a file of your labels."
    )
    split_at: Moment = option("TIME", "Split every table into before and after this.")
    control: str | None = option("GROUP", "With --by, compare every other group with this one.")
    model: str | None = option(
        "NAME", f"The served model, for KV sizes. Default: {DEFAULT_MODEL} in {DEFAULT_KV_DTYPE}."
    )
