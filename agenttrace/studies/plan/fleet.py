"""The fleet of one model on one kind of GPU that carries a team through a working day.

It is the fewest replicas that hold the SLO through a day as busy as the busiest in ten. Steady
capacity only says where to start looking: a cluster rides out an hour that is a little above it,
and fails under it in an hour whose sessions are heavier than the logs' whole mix.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median_high

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.engines.support import Engine
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.evaluator import Evaluator, Row
from agenttrace.experiment.options import MAX_REPLICAS
from agenttrace.studies.capacity.limit import find_limits
from agenttrace.studies.plan.contest import best_deployable, usual_router
from agenttrace.studies.plan.designs import candidates
from agenttrace.studies.plan.questions import Question
from agenttrace.studies.plan.sizing import Demand, Point, Sizing
from agenttrace.studies.plan.team import Team
from agenttrace.workload.days import Day, WorkingDays, hour_of_day

# A router that leaves each replica less than this share of what one carries alone does not scale.
_LEAST_EFFICIENCY = 0.25
# Routers are compared on no more replicas than this, which is quick.
_MOST_TRIAL_REPLICAS = 4
# An hour with less than this share of the busiest one's requests cannot be short of replicas.
_BUSY_SHARE = 0.25
# A further replica gains if it raises the worst busy hour's share within the SLO by this much, or
# leaves this much of the day's strain.
_LEAST_GAIN, _GAINING_STRAIN = 0.01, 0.95
# Under this share, a fleet has collapsed, and may need several more replicas before it gains.
_COLLAPSED_SHARE = 0.5
# The median of so many busy days decides. A large team's days vary little, and it gets only as many
# as have these requests together.
_BUSY_DAYS, _BUSY_DAYS_REQUESTS = 5, 1_000_000


@dataclass(frozen=True)
class Fleet:
    """``counts`` of replicas carry ``rates`` of requests an hour, and both rise."""

    # At the replicas that a busy day needs.
    point: Point
    runs: list[Row]
    counts: Array
    rates: Array
    hours: pl.DataFrame
    day: Day

    def replicas_for(self, requests_per_hour: Array) -> Array:
        """Spares aside. Past the largest fleet that was measured, each replica adds as much."""
        within = np.interp(requests_per_hour, self.rates, self.counts)
        return np.asarray(np.ceil(within * np.maximum(requests_per_hour / self.rates[-1], 1)))

    def peak_for(self, times: Array) -> Array:
        """A typical day's peak for so many times the people. What chance adds to the mean day's
        peak grows only as the square root."""
        peak = self.day.hourly_requests.max()
        usual = min(self.day.mean_peak_requests, peak)
        return np.asarray(usual * times + (peak - usual) * np.sqrt(times))


def size_fleet(
    evaluator: Evaluator, question: Question, team: Team, spare: int, engine: Engine | None
) -> Fleet:
    base: Scenario = question.base
    days = WorkingDays(evaluator.workload, by_tenant=team.by_tenant)
    day = days.typical_day(team.requests_per_day, base.seed)
    peak = int(day.hourly_requests.max())
    sizing = Sizing(evaluator, Demand("requests_per_hour", peak), engine)
    given = question.experiment
    routers, policies = candidates(given)
    if not (given.router or given.config):
        # Those that win a steady run by a little can crowd one replica as a day's load shifts.
        routers = [usual_router(routers)]
    least = base.cluster.prefill_replicas + 1

    def on(count: int) -> Scenario:
        return replace(base, cluster=base.cluster.but(replicas=count))

    alone = sizing.point(evaluator.place(routers[0], on(least)))
    guess = int(np.clip(round(least / (alone.headroom or 1)), least, MAX_REPLICAS))
    trial = on(max(least, min(guess, _MOST_TRIAL_REPLICAS)))
    design = best_deployable(sizing, trial, routers, policies)

    def placed(count: int) -> Scenario:
        return evaluator.place(design, on(count))

    if guess > _MOST_TRIAL_REPLICAS:
        # A rough search mends the guess, since a full one of a large fleet is slow.
        rough = find_limits([(evaluator, placed(guess))], [])[0].rough
        guess = round(guess * peak / (rough.requests_per_hour or peak))
    point = _fewest(sizing, placed, least, guess, alone.headroom / least)
    evaluator.forget_draws()
    needed, is_possible = point.row["replicas"], point.meets_target
    if is_possible:
        needs = [needed]
        for busy in _busy_days(days, team, day, base.seed):
            needs.append(_Served(evaluator, days, busy, placed).fewest(least, needs[-1]))
        needed = median_high(needs[1:])
    point = sizing.point(placed(needed), whole=True)
    evaluator.forget_draws()
    served, fleet = _Served(evaluator, days, day, placed), needed + spare
    shares, one_lost = served.shares(fleet), served.shares(max(fleet - 1, least)) * (fleet > least)
    point = replace(point, row=point.row | {"meets_target": is_possible})
    measured = {least: alone.headroom} | {
        one.row["replicas"]: one.headroom
        for one in sizing.points.values()
        if one.scenario.parts() == point.scenario.parts()
    }
    counts = np.array(sorted(measured))
    headroom = np.maximum.accumulate([measured[count] for count in counts])
    # What the days showed holds at every size: these replicas suffice, and one fewer falls short.
    fewer, these = np.interp([needed - 1, needed], [0, *counts], [0, *headroom])
    if is_possible:
        headroom *= np.clip(1, (1 + 1e-6) / these, (1 - 1e-6) / fewer if needed > least else np.inf)
    hours = pl.DataFrame(
        {
            "hour": (np.arange(24) + days.start_hour) % 24,
            "requests_per_hour": day.hourly_requests,
            "slo_share": shares,
            "slo_share_one_lost": one_lost,
        },
        nan_to_null=True,
    )
    runs = [one.row for one in sizing.points.values()]
    return Fleet(point, runs, counts, headroom * peak, hours, day)


def _busy_days(days: WorkingDays, team: Team, typical: Day, seed: int) -> list[Day]:
    """Each is the typical day of a larger team, whose peak is that of our busiest day in ten."""
    requests = team.requests_per_day * typical.high_peak_requests / typical.hourly_requests.max()
    # The peak grows more slowly than the team.
    requests *= typical.high_peak_requests / days.typical_day(requests, seed).hourly_requests.max()
    count = int(np.clip(_BUSY_DAYS_REQUESTS // requests, 1, _BUSY_DAYS))
    return [days.typical_day(requests, seed + number + 1) for number in range(count)]


def _fewest(
    sizing: Sizing, placed: Callable[[int], Scenario], least: int, count: int, each_alone: float
) -> Point:
    """Capacity grows about as the replicas do, so each size that is tried points to the next. If
    none will do, this is the last one tried."""
    missed, met = least - 1, MAX_REPLICAS + 1
    while met > missed + 1:
        count = int(np.clip(count, missed + 1, met - 1))
        point = sizing.point(placed(count))
        if point.meets_target:
            met = count
        elif point.limit and point.limit.is_cut_short:
            raise UnsupportedError("this load is too heavy to simulate. Plan for a part of it.")
        elif met > MAX_REPLICAS and point.headroom <= _LEAST_EFFICIENCY * each_alone * count:
            return point
        else:
            missed = count
        count = round(count / point.headroom) if point.headroom else count + 1
    return sizing.point(placed(min(met, MAX_REPLICAS)))


class _Served:
    """One day, on any number of replicas."""

    def __init__(
        self, evaluator: Evaluator, days: WorkingDays, day: Day, placed: Callable[[int], Scenario]
    ) -> None:
        workload, self._first_s = days.workload_of(day)
        self._simulator, self._placed = evaluator.simulator_with(workload), placed
        self._is_busy = day.hourly_requests >= _BUSY_SHARE * day.hourly_requests.max()
        self._shares: dict[int, Array] = {}
        self._strains: dict[int, float] = {}

    def shares(self, count: int) -> Array:
        """The share of each hour's requests that meet the SLO, or NaN."""
        if count not in self._shares:
            run = self._simulator.run(self._placed(count))
            hour = hour_of_day(self._first_s + run.outcome["arrival_s"])
            met, sent = np.bincount(hour, run.meets_slo, 24), np.bincount(hour, minlength=24)
            self._shares[count] = np.where(sent > 0, met / np.maximum(sent, 1), np.nan)
            self._strains[count] = max(run.scenario.slo.strain(run.service()).values())
        return self._shares[count]

    def fewest(self, least: int, count: int) -> int:
        def measured(replicas: int) -> tuple[float, float]:
            return float(np.nanmin(self.shares(replicas)[self._is_busy])), self._strains[replicas]

        return fewest_that_hold(measured, self._placed(count).slo.share, least, count)


def fewest_that_hold(
    measured: Callable[[int], tuple[float, float]], target: float, least: int, count: int
) -> int:
    """The replicas that hold the SLO through a day, or after which more gain little. ``measured``
    gives the worst busy hour's share and the day's strain, and ``count`` is where to start."""

    def holds(replicas: int) -> bool:
        share, strain = measured(replicas)
        return share >= target and strain <= 1

    def needs_another(replicas: int) -> bool:
        (share, strain), (next_share, next_strain) = measured(replicas), measured(replicas + 1)
        gains = next_share >= share + _LEAST_GAIN or next_strain < _GAINING_STRAIN * strain
        return gains or holds(replicas + 1) or share < _COLLAPSED_SHARE

    most = min(2 * count + 2, MAX_REPLICAS)
    while count > least and holds(count - 1):
        count -= 1
    while count < most and not holds(count) and needs_another(count):
        count += 1
    return count
