"""What ``analyze`` and each single analysis take. ``agenttrace --help`` imports this file."""

from typing import TYPE_CHECKING, Annotated

from agenttrace.base.keywords import Names, Option, stand_ins
from agenttrace.hardware.options import PrecisionOptions
from agenttrace.store.options import Moment, SelectionOptions

if TYPE_CHECKING:
    from polars import DataFrame
else:
    (DataFrame,) = stand_ins("DataFrame")

Price = Annotated[
    Names,
    Option(
        "PRICES",
        "Dollars a million tokens, as input=3:output=15 or '*haiku*:input=1'.",
        several=True,
    ),
]


class AnalysisOptions(PrecisionOptions, SelectionOptions, total=False):
    logged_model: Annotated[Names, Option("NAMES", "Keep these; * matches anything.", several=True)]
    agent: Annotated[Names, Option("NAMES", "Keep these agents.", several=True)]
    format: Annotated[Names, Option("NAMES", "Keep logs of these formats.", several=True)]
    by: Annotated[
        str | DataFrame | None,
        Option("COLUMN", "Split every table by a column, format, day, or a file of your labels."),
    ]
    split_at: Annotated[Moment, Option("TIME", "Split every table into before and after this.")]
    control: Annotated[str | None, Option("GROUP", "Set each other group beside this one.")]
    model: Annotated[str | None, Option("NAME", "The served model, for KV sizes.", "deepseek-v3")]
    price: Price
    ttl_s: Annotated[
        float | None, Option("SECONDS", "A longer pause counts as cache expiry.", 300, (1e-6, 1e12))
    ]
