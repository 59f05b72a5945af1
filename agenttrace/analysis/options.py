"""What ``analyze`` and each single analysis take. ``agenttrace --help`` imports this file."""

import datetime
from typing import Annotated, TypedDict

from agenttrace.base.keywords import Names, Option

Moment = str | float | datetime.date | datetime.datetime | None
Price = Annotated[
    Names,
    Option(
        "PRICES",
        "Dollars a million tokens, as input=3:output=15 or '*haiku*:input=1'.",
        several=True,
    ),
]


class AnalysisOptions(TypedDict, total=False):
    since: Annotated[Moment, Option("TIME", "Keep requests from this date (UTC), or second.")]
    until: Annotated[Moment, Option("TIME", "Keep requests before this one.")]
    logged_model: Annotated[Names, Option("NAMES", "Keep these; * matches anything.", several=True)]
    agent: Annotated[Names, Option("NAMES", "Keep these agents.", several=True)]
    tenant: Annotated[Names, Option("NAMES", "Keep these tenants.", several=True)]
    format: Annotated[Names, Option("NAMES", "Keep logs of these formats.", several=True)]
    by: Annotated[str | None, Option("COLUMN", "Split by model, agent, tenant, format or day.")]
    model: Annotated[str | None, Option("NAME", "The served model, for KV sizes.", "deepseek-v3")]
    price: Price
    ttl_s: Annotated[
        float | None, Option("SECONDS", "A longer pause counts as cache expiry.", 300, (1e-6, 1e12))
    ]
