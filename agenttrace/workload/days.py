"""Working days for any number of people, drawn from a log's own days.

A day's *owner* is a tenant, where each tenant is a person, or else the log's whole team. A *stint*
is the part of a session that falls on one day. More people are more copies of the stints, each at
its own pace and near its own time of day.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.workload.copies import drawn
from agenttrace.workload.snapshot import Workload

HOUR_S, DAY_S = 3600, 86_400
DAYS_PER_MONTH = 365 / 12
# Copies of one stint start up to this much earlier or later, or they would all come at once.
_SHIFT_S = 1800
# With less than this share of its median day's sessions, an owner has the day off.
_DAY_OFF_SHARE = 1 / 3
_DRAWS = 101
# Nine in ten of a normal distribution lie within so many standard errors.
_LIKELY_ERRORS = 1.645


@dataclass(frozen=True)
class Day:
    """Hours count from the start of the day, and summary calls are not among their requests."""

    stints: Array
    # How much later than logged each of them starts.
    shift_s: Array
    hourly_requests: Array
    # Of all the days that were drawn: the busiest hour of their mean, and what one in ten exceeds.
    mean_peak_requests: float
    high_peak_requests: int


class WorkingDays:
    def __init__(self, workload: Workload, *, by_tenant: bool) -> None:
        if not workload.has_common_clock:
            raise UnsupportedError(
                "the sessions share no clock, so the logs do not say what a working day is like. "
                "Plan for a concurrency or a rate."
            )
        first = workload.store.scan("requests").select(pl.col("start_time").min()).collect().item()
        self.is_utc = first is not None
        time_s = workload.time_us / 1e6
        if first:
            midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
            time_s = time_s + (first - midnight).total_seconds()
        self.start_hour = _quietest_hour(time_s)
        day, self._clock_s = np.divmod(time_s - self.start_hour * HOUR_S, DAY_S)
        self._workload = workload
        stints = (
            workload.requests.select(
                "session_index",
                owner=pl.col("tenant") if by_tenant else pl.lit(""),
                day=day,
                clock_s=self._clock_s,
                is_work=~workload.is_summary,
            )
            .with_row_index("row")
            .group_by("session_index", "day", maintain_order=True)
            .agg("row", pl.col("owner", "clock_s").first(), requests=pl.col("is_work").sum())
        )
        days = stints.group_by("owner", "day", maintain_order=True).agg(
            pl.col("requests").sum(), sessions=pl.len()
        )
        days = days.with_columns(covered=_covered_shares(stints, days["day"].to_numpy()))
        sessions = pl.col("sessions") / pl.col("covered")
        usual = sessions.filter(sessions.is_finite()).median().over("owner").fill_null(0)
        days = days.filter(sessions >= _DAY_OFF_SHARE * usual)
        self._days = days.with_row_index("place")
        self._stints = stints.join(
            self._days.select("owner", "day", "place"), on=["owner", "day"], maintain_order="left"
        )
        # Of all owners together. A day that the log has a part of counts as that part.
        self.count = float(days["covered"].sum())
        self.owners = days["owner"].n_unique()
        self.requests_per_day = float(days["requests"].sum()) / self.count

    @property
    def per_month(self) -> float:
        """An owner's working days in a month: five a week, unless the log shows more."""
        weeks = ((pl.col("day").max() - pl.col("day").min() + 1) / 7).ceil()
        logged_weeks = self._days.filter(pl.col("covered") > 0).group_by("owner").agg(weeks)["day"]
        return DAYS_PER_MONTH * max(5, self.count / float(logged_weeks.sum())) / 7

    @property
    def error(self) -> float:
        """How far off ``requests_per_day`` may be, as a share of it, since owners or days differ.
        It is 0 for one day of one owner, which cannot tell."""
        excess = pl.col("requests").sum() - self.requests_per_day * pl.col("covered").sum()
        groups = (self._days.group_by(key).agg(excess)["requests"] for key in ("owner", "place"))
        variance = max(len(each) * np.var(each.to_numpy(), ddof=len(each) > 1) for each in groups)
        return _LIKELY_ERRORS * math.sqrt(variance) / (self.requests_per_day * self.count)

    def typical_day(self, mean_requests: float, seed: int) -> Day:
        """Among days that have so many requests on average, the median by its busiest hour."""
        hours = np.array([self._hourly(*self._draw(mean_requests, seed, n)) for n in range(_DRAWS)])
        peaks = hours.max(axis=1)
        number = int(np.argsort(peaks, kind="stable")[_DRAWS // 2])
        if not peaks[number]:
            raise UnsupportedError("so few people would send no request on most days")
        picks, high = self._draw(mean_requests, seed, number), round(np.quantile(peaks, 0.9))
        return Day(*picks, hours[number], float(hours.mean(axis=0).max()), high)

    def workload_of(self, day: Day) -> tuple[Workload, float]:
        """Also gives the time of its first request, since a workload's clock starts there."""
        number = pl.int_range(pl.len()).over("session_index")
        requests = self._stints[day.stints].select("row", copy=number, shift_s=day.shift_s)
        requests = requests.explode("row")
        shifted_s = pl.Series(self._clock_s[requests["row"]]) + pl.col("shift_s")
        requests = requests.with_columns(time_s=shifted_s).sort("time_s", "row", "copy")
        rows, copy, time_s = (requests[name].to_numpy() for name in ("row", "copy", "time_s"))
        copies = drawn(self._workload, rows, copy, copy)
        time_us = np.round((time_s - time_s[0]) * 1e6).astype(np.int64)
        timed = copies.requests.with_columns(time_us=time_us)
        return replace(copies, requests=timed, predicted_as=(self._workload, rows)), time_s[0]

    def _draw(self, mean_requests: float, seed: int, number: int) -> tuple[Array, Array]:
        """Whole logged days at random, thinned by the part of a day that is too much. Returns the
        stints and their shifts."""
        random = np.random.default_rng([seed, number])
        wanted = round(mean_requests / np.mean(self._days["requests"].to_numpy()), 9)
        places = random.integers(self._days.height, size=math.ceil(wanted))
        copies = np.bincount(places, minlength=self._days.height)[self._stints["place"]]
        stints = np.repeat(np.arange(len(copies)), random.binomial(copies, wanted / len(places)))
        is_copy = np.diff(stints, prepend=-1) == 0
        return stints, is_copy * random.uniform(-_SHIFT_S, _SHIFT_S, len(stints))

    def _hourly(self, stints: Array, shift_s: Array) -> Array:
        picked = self._stints["row"].gather(stints)
        rows = picked.explode().drop_nulls().to_numpy()
        hours = hour_of_day(self._clock_s[rows] + np.repeat(shift_s, picked.list.len()))
        return np.bincount(hours[~self._workload.is_summary[rows]], minlength=24)


def hour_of_day(time_s: Array) -> Array:
    return np.floor(time_s / HOUR_S).astype(np.int64) % 24


def _quietest_hour(time_s: Array) -> int:
    """A day starts here, so that few people's work is cut in two, whatever their time zone."""
    hours = np.arange(24)
    apart_h = np.abs((hours[:, None] - (hours + 0.5) + 12) % 24 - 12)
    return int(np.argmin(np.exp(-apart_h) @ np.bincount(hour_of_day(time_s), minlength=24)))


def _covered_shares(stints: pl.DataFrame, days: Array) -> Array:
    """How much of each day's work the log was open for, by the times of day at which sessions
    start. It is under 1 only at the log's ends, and 0 where sessions merely run on."""
    starts = stints.unique("session_index", keep="first", maintain_order=True)
    (first_day, first_s), (last_day, last_s) = starts.select("day", "clock_s")[[0, -1]].rows()
    clock_s = np.sort(starts["clock_s"].to_numpy())
    since = np.searchsorted(clock_s, first_s + (first_day - days) * DAY_S)
    until = np.searchsorted(clock_s, last_s + (last_day - days) * DAY_S, side="right")
    # The log was open for about one session's worth of a day before its first, and after its last.
    open_for = until - since + starts["day"].n_unique()
    return np.where(until > since, np.minimum(open_for / len(clock_s), 1), 0)
