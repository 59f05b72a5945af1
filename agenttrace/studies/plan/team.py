"""Whom a fleet is for: how much they send on a working day, and what a provider would bill them."""

from dataclasses import dataclass

import polars as pl

from agenttrace.analysis.bill import bill
from agenttrace.base.errors import UnsupportedError
from agenttrace.base.wording import counted, duration
from agenttrace.experiment.cluster import steady
from agenttrace.studies.options import PlanOptions
from agenttrace.workload.caveats import data_caveats
from agenttrace.workload.days import HOUR_S, WorkingDays
from agenttrace.workload.snapshot import Workload

# Where more of the calls have no price, the bill is unknown.
_MOST_UNPRICED_SHARE = 0.1
# Tenants that make more in a day, on average, are teams or services.
_MOST_REQUESTS_OF_A_PERSON = 3000
_FEW_DAYS, _SHORTEST_DAY_S = 5, 8 * HOUR_S


@dataclass(frozen=True)
class Team:
    # None for a multiple of the traffic of a log that does not say how many people made it.
    people: int | None
    traffic: float | None
    by_tenant: bool
    is_utc: bool
    requests_per_day: float
    days_per_month: float
    # How far off the requests, and so the bill, may be, as a share of them.
    error: float
    api_monthly_usd: float | None
    # What was taken for a person, and what the bill leaves out.
    notes: list[str]
    # What the answer must not be read without.
    data_caveats: list[str]

    def __str__(self) -> str:
        if self.traffic or not self.people:
            return f"{self.traffic:g} times the logged traffic"
        return people_text(self.people)


def people_text(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def team_of(logged: Workload, given: PlanOptions) -> Team:
    by_tenant = not (given.logged_people or given.traffic)
    days = WorkingDays(logged, by_tenant=by_tenant)
    person_days = None if given.logged_people else _person_days(logged)
    # The people behind one of the logs' days.
    heads = given.logged_people or (person_days and person_days / days.count)
    if by_tenant and not heads:
        raise UnsupportedError(
            "the logs do not tell one person from another. Give --logged-people, the number who "
            "made them, or ingest a folder for each person with --tenant-from-path"
        )
    times = given.traffic or (given.people or 0) / (heads or 1)
    if times * days.requests_per_day > steady.MAX_REQUESTS:
        raise UnsupportedError(
            f"such a day has over {steady.MAX_REQUESTS:,} requests, which is too many to simulate. "
            "Plan for a part of the people, and multiply."
        )
    logged_usd, bill_notes = _logged_bill(logged, given.price)
    return Team(
        given.people or (max(1, round(times * heads)) if heads else None),
        given.traffic,
        by_tenant,
        days.is_utc,
        times * days.requests_per_day,
        days.per_month,
        days.error,
        None if logged_usd is None else logged_usd / days.count * times * days.per_month,
        [*_person_notes(logged, days, given, heads), *bill_notes],
        data_caveats(logged.store),
    )


def _person_days(logged: Workload) -> float | None:
    """The working days of all tenants, if they can be people. LiteLLM's tenants are teams."""
    if logged.requests["tenant"].has_nulls() or "litellm" in logged.sessions["format"]:
        return None
    days = WorkingDays(logged, by_tenant=True)
    return days.count if days.requests_per_day <= _MOST_REQUESTS_OF_A_PERSON else None


def _person_notes(
    logged: Workload, days: WorkingDays, given: PlanOptions, heads: float | None
) -> list[str]:
    count = counted(max(1, round(days.count)), "working day")
    each = f"{days.requests_per_day / (heads or 1):,.0f} requests a day"
    if given.logged_people:
        source = f"The logs cover {people_text(given.logged_people)} on {count}: {each} each."
    elif given.traffic:
        source = f"The logs cover {count}, with {days.requests_per_day:,.0f} requests on each."
        source += " Each tenant was taken for a person." if heads else ""
    else:
        source = (
            f"Each of the logs' {counted(days.owners, 'tenant')} was taken for a person. On "
            f"{count} in all they made {each} each, and everyone in the plan is taken to use the "
            "agent so on every working day. If a tenant is a team or a key, give --logged-people."
        )
    notes = [f"{source} A month has {days.per_month:.0f} working days."]
    if (span_s := logged.time_us[-1] / 1e6) < _SHORTEST_DAY_S:
        notes.append(
            f"The logs last only {duration(span_s)}, which was taken for a whole day's work. If "
            "people work for longer, the API bill is higher."
        )
    elif days.count < _FEW_DAYS:
        notes.append("That is too few days to show how much they vary, so this is a rough guide.")
    return notes


def _logged_bill(logged: Workload, price: list[str]) -> tuple[float | None, list[str]]:
    calls = bill(logged.store, price).filter(
        pl.col("request_id").is_in(logged.request_ids().implode())
    )
    models = calls.group_by("model", maintain_order=True)
    totals = models.agg(usd=pl.col("usd").sum(), priced=pl.col("usd").count(), calls=pl.len())
    unpriced = totals.filter(priced=0)
    share = int(unpriced["calls"].sum()) / int(totals["calls"].sum())
    names = ", ".join(unpriced["model"].fill_null("those that name no model"))
    lack = f"{share:.1%} of calls have no list price ({names}). Give theirs with --price."
    if share > _MOST_UNPRICED_SHARE:
        return None, [f"The API bill is unknown, since {lack}"]
    prices = "list prices, but for those given" if price else "list prices, with no discount"
    notes = [f"The API bill is for the models in the logs, at their providers' {prices}."]
    return float(totals["usd"].sum()), [
        *notes,
        f"It is a little low, since {lack}",
    ] if share else notes
