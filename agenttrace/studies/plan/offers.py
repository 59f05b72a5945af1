"""Plans for a headcount: sizes and prices a fleet for each model on each kind of GPU."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from agenttrace.analysis.prices import Prices
from agenttrace.base.errors import InputError
from agenttrace.base.options import Option
from agenttrace.core import Array
from agenttrace.engines.registry import ENGINES
from agenttrace.engines.settings import engine_settings
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.evaluator import Evaluator, Row
from agenttrace.studies.capacity.api import capacity_notes, frame, reachable_targets
from agenttrace.studies.costs import gpu_rents, monthly_usd
from agenttrace.studies.options import PlanOptions
from agenttrace.studies.plan.designs import candidates
from agenttrace.studies.plan.fleet import Fleet, size_fleet
from agenttrace.studies.plan.purchase import Purchase
from agenttrace.studies.plan.questions import Question
from agenttrace.studies.plan.result import RECOMMENDED
from agenttrace.studies.plan.team import Team, team_of
from agenttrace.workload.days import DAYS_PER_MONTH
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source, load_workload

_PRICE = Option("PRICE", "", None, (0.001, 1e6))
# The break-even is sought up to so many people. Where they are unknown, the load has so many parts.
_MOST_PEOPLE, _PARTS = 100_000, 100
_CHART_POINTS = 400


@dataclass(frozen=True)
class _Offer:
    row: Row
    # The rest of a Purchase, should this offer be the one recommended.
    hours: pl.DataFrame
    costs: pl.DataFrame | None
    runs: list[Row]
    settings: dict[str, str]
    hit_rate_ceiling: float
    unsupported: dict[str, str]
    caveats: list[str]


def choices_of(given: PlanOptions) -> list[tuple[Question, float]]:
    """Each model on each GPU, with that GPU's price an hour. Refuses bad options."""
    loads = (given.people, given.traffic, given.concurrency, given.rate, given.speedup)
    if sum(map(bool, loads)) != 1:
        raise InputError("give one of people, traffic, concurrency, rate and speedup")
    if given.gpus or given.hit_rate or given.minimize == "memory":
        raise InputError("a plan for people or traffic takes no gpus, hit_rate or least memory")
    Prices(given.price)
    gpus, text = given.gpu or [None], given.gpu_usd_per_hour
    texts = text if isinstance(text, list | tuple) else [] if text is None else str(text).split(",")
    prices = [_PRICE.checked("gpu_usd_per_hour", each) for each in texts] or [None]
    if len(prices) not in (1, len(gpus)):
        raise InputError("gpu_usd_per_hour takes one price, or one for each gpu in the same order")
    choices = []
    for model, (gpu, price) in itertools.product(
        given.model or [None], list(zip(gpus, itertools.cycle(prices)))
    ):
        question = Question.of(replace(given, model=model, gpu=gpu))
        candidates(question.experiment)
        name, price = gpu_rents(question.base.cluster, price).popitem()
        if price is None:
            raise InputError(f"{name} has no usual price, so give gpu_usd_per_hour")
        choices.append((question, price))
    return choices


def plan_purchase(source: Source | Workload, given: PlanOptions) -> Purchase:
    choices, logged = choices_of(given), load_workload(source)
    team = team_of(logged, given)
    offers = sorted(
        (_offer(logged, question, price, team, given) for question, price in choices),
        key=lambda offer: offer.row["monthly_usd"] or np.inf,
    )
    best, roles = offers[0], itertools.chain([RECOMMENDED], itertools.repeat("alternative"))
    return Purchase(
        question="people",
        target={"slo_share": choices[0][0].base.slo.share},
        load={"requests_per_hour": best.row["peak_requests_per_hour"]},
        hit_rate_ceiling=best.hit_rate_ceiling,
        engine=given.engine,
        table=frame([{"role": role, **one.row} for role, one in zip(roles, offers, strict=False)]),
        runs=frame([run for offer in offers for run in offer.runs]),
        settings=best.settings,
        unsupported=best.unsupported,
        observed=None,
        _observed_notes=[],
        _kv_bytes_per_token=None,
        _caveats=best.caveats,
        hours=best.hours,
        costs=best.costs,
        _team=team,
    )


def _offer(
    logged: Workload, question: Question, gpu_usd: float, team: Team, given: PlanOptions
) -> _Offer:
    """It keeps no simulator, so that many offers take no more memory than one."""
    evaluator, engine = Evaluator.open(logged, question.experiment), ENGINES.get(given.engine or "")
    fleet = size_fleet(evaluator, question, team, given.spare, engine)
    scenario, limit = fleet.point.scenario, fleet.point.limit
    assert limit is not None
    cluster: Cluster = scenario.cluster.but(replicas=scenario.cluster.replicas + given.spare)
    row = fleet.point.row | reachable_targets(limit)
    row |= {
        "replicas": cluster.replicas,
        "spare_replicas": given.spare,
        "gpus": cluster.gpus,
        "peak_requests_per_hour": int(fleet.day.hourly_requests.max()),
        "peak_requests_per_hour_high": fleet.day.high_peak_requests,
        "gpu_usd_per_hour": gpu_usd,
        "memory_usd_per_gb_month": given.memory_usd_per_gb_month,
        **dict.fromkeys(("monthly_usd", "monthly_usd_low", "monthly_usd_high")),
        **dict.fromkeys(("night_saving_monthly_usd", "break_even_people")),
    }
    hours, costs = fleet.hours, None
    if row["meets_target"]:
        fleet_usd = monthly_usd(cluster, gpu_usd, given.memory_usd_per_gb_month)
        assert fleet_usd is not None
        replica_usd = fleet_usd / row["replicas"]
        sized = team.people or _PARTS
        by_size = _costs(fleet, team, np.arange(1, max(_MOST_PEOPLE, 2 * sized) + 1) / sized)
        by_size = by_size.with_columns((pl.col("^monthly_usd.*$") + given.spare) * replica_usd)
        needed = fleet.replicas_for(hours["requests_per_hour"].to_numpy())
        hours = hours.with_columns(replicas_needed=needed.astype(np.int64))
        working = team.days_per_month / DAYS_PER_MONTH
        mean_needed = working * needed.mean() + (1 - working) * fleet.counts[0]
        even = _break_even(by_size)
        row |= by_size.select("^monthly_usd.*$").row(sized - 1, named=True) | {
            "night_saving_monthly_usd": float((needed.max() - mean_needed) * replica_usd),
            "break_even_people": even if team.people else None,
        }
        shown = round(1.5 * max(sized, min(even or 0, 10 * sized), 2))
        costs = by_size.head(shown).gather_every(-(-shown // _CHART_POINTS))
    compiled = evaluator.simulator.compiled
    return _Offer(
        row,
        hours,
        costs,
        fleet.runs,
        engine_settings(engine, scenario, cluster, evaluator.bundle_folder) if engine else {},
        compiled.hit_rate_ceiling,
        evaluator.unsupported,
        capacity_notes([limit]),
    )


def _costs(fleet: Fleet, team: Team, times: Array) -> pl.DataFrame:
    """At so many times the team's load: the API bill, and the cost in replicas, spares aside."""
    row, peak = fleet.point.row, fleet.peak_for(times)
    slow, fast = (row[f"requests_per_hour_{e}"] / row["requests_per_hour"] for e in ("low", "high"))
    return pl.DataFrame(
        {
            "times": times,
            "monthly_usd": fleet.replicas_for(peak),
            "monthly_usd_low": fleet.replicas_for(peak / (1 + team.error) / fast),
            "monthly_usd_high": fleet.replicas_for(peak * (1 + team.error) / slow),
        }
    ).with_columns(api_monthly_usd=pl.col("times") * pl.lit(team.api_monthly_usd, pl.Float64))


def _break_even(by_size: pl.DataFrame) -> int | None:
    """The first size from which on the fleet never costs more. It grows a replica at a time, so
    the two may cross more than once."""
    is_dearer = (by_size["monthly_usd"] > by_size["api_monthly_usd"]).fill_null(True)
    dearer_sizes = np.flatnonzero(is_dearer) + 1
    return None if is_dearer[-1] else int(dearer_sizes.max(initial=0)) + 1
