"""What chooses part of a store, in every command. ``agenttrace --help`` imports this file."""

import datetime
from typing import TYPE_CHECKING, Annotated, TypedDict

from agenttrace.base.keywords import Names, Option, stand_ins

if TYPE_CHECKING:
    from polars import DataFrame
else:
    (DataFrame,) = stand_ins("DataFrame")

Moment = str | float | datetime.date | datetime.datetime | None


class SelectionOptions(TypedDict, total=False):
    since: Annotated[
        Moment, Option("TIME", "Keep requests from this date (UTC), or second of the logs.")
    ]
    until: Annotated[Moment, Option("TIME", "Keep what had happened before this date or second.")]
    tenant: Annotated[Names, Option("NAMES", "Keep these; * matches anything.", several=True)]
    where: Annotated[
        str | DataFrame | None, Option("SQL", "Keep the requests that meet this condition.")
    ]
