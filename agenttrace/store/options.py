"""What chooses part of a store, in every command."""

import datetime
from typing import TYPE_CHECKING

from agenttrace.base.keywords import Options, option

if TYPE_CHECKING:
    from polars import DataFrame

Moment = str | float | datetime.date | datetime.datetime | None


class SelectionOptions(Options):
    since: Moment = option("TIME", "Keep requests from this date (UTC), or second of the logs.")
    until: Moment = option("TIME", "Keep what had happened before this date or second.")
    tenant: list[str] = option("NAMES", "Keep these tenants; * matches anything.", several=True)
    where: "str | DataFrame | None" = option("SQL", "Keep the requests that meet this condition.")
