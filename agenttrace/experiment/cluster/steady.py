"""A steady load from a finite log: how many copies it takes, and which part of the run counts."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.experiment.cache.compile import recorded_durations_s
from agenttrace.workload.snapshot import Workload

# Early in a run no session is old, so the requests of old sessions are missing, and theirs are the
# longest prompts. Scoring starts once at most the first share is missing, and late enough that the
# mean over the scored stretch is at most the second.
_MISSING_AT_FIRST, _MISSING_ON_AVERAGE = 0.1, 0.015
_AGE_QUANTILES = 1000
# Each slot serves at least this many sessions.
_LEAST_TURNS = 4
# Caches thrash in rare bursts, and a shorter run may see none.
_LEAST_REQUESTS = 40_000
# The first sessions meet empty caches, however short the ramp-up.
_COLD_SHARE = 0.05
MAX_REQUESTS = 5_000_000
# With fewer, which sessions the log happens to hold matters more than the design.
FEW_SESSIONS = 50


@dataclass(frozen=True)
class Pace:
    """How the logged sessions unfold, with their gaps cut as the simulation cuts them."""

    # For each session, in order of first request.
    session_s: Array
    # Even quantiles of the age of its session at which a request comes.
    ages_s: Array
    requests: int

    @classmethod
    def of(cls, workload: Workload, max_gap_s: float | None) -> "Pace":
        table = workload.requests.select(
            "session_index",
            time_s=pl.Series(workload.time_us / 1e6),
            took_s=pl.Series(recorded_durations_s(workload)),
        )
        longest_s = pl.col("took_s").shift() + (math.inf if max_gap_s is None else max_gap_s)
        step_s = pl.min_horizontal(pl.col("time_s").diff(), longest_s).fill_null(0)
        ages = table.with_columns(age_s=step_s.cum_sum().over("session_index"))
        ends = ages.group_by("session_index", maintain_order=True).agg(
            (pl.col("age_s") + pl.col("took_s")).max()
        )
        ages_s = np.quantile(ages["age_s"], np.linspace(0, 1, _AGE_QUANTILES + 1))
        return cls(ends["age_s"].to_numpy(), ages_s, table.height)

    def _ramp_s(self, run_s: float | None = None) -> float:
        """When scoring can start in a run of that length, or else in one twice as long as that."""
        starts_s = self.ages_s[round((1 - _MISSING_AT_FIRST) * _AGE_QUANTILES) :, None]
        scored_s = starts_s if run_s is None else np.maximum(run_s - starts_s, 0)
        missing_s = np.clip(self.ages_s - starts_s, 0, scored_s).mean(axis=1, keepdims=True)
        return float(starts_s[missing_s <= _MISSING_ON_AVERAGE * scored_s][0])

    def _draws(self) -> dict[int, float]:
        """For each number of copies of the log, the open sessions that it can keep up. Sizes grow
        by powers of two, so that like loads share one draw."""
        mean_s = float(self.session_s.mean())
        turns = max(_LEAST_TURNS, 2 * self._ramp_s() / mean_s if mean_s else 0)
        sizes = [math.ceil(_LEAST_REQUESTS / self.requests)]
        while 2 * sizes[-1] * self.requests <= MAX_REQUESTS:
            sizes.append(2 * sizes[-1])
        return {copies: copies * len(self.session_s) / turns for copies in sizes}

    @property
    def most_sessions(self) -> int:
        """The heaviest load that :meth:`copies` takes."""
        return int(max(self._draws().values()))

    def copies(self, concurrency: int | None, sessions_per_s: float | None) -> int:
        """The smallest draw that keeps this load up."""
        slots = concurrency or (sessions_per_s or 0) * float(self.session_s.mean())
        for copies, most_slots in self._draws().items():
            if slots <= most_slots:
                return copies
        raise UnsupportedError(
            f"a steady load of {slots:,.0f} sessions takes over {MAX_REQUESTS:,} requests. "
            "Shorten idle gaps with max_gap_s, or simulate a part of the cluster under a part of "
            "the load."
        )

    def slot_starts_s(self, slots: int, random: np.random.Generator) -> Array:
        """Each slot waits out what would be left of a session under way, so sessions start at an
        even rate from the first moment, and the load rises to its level with no burst."""
        total_s = self.session_s.sum()
        weights = self.session_s / total_s if total_s else None
        starts_s = np.sort(random.choice(self.session_s, slots, p=weights) * random.random(slots))
        return np.asarray(starts_s - starts_s[0])

    def window_s(self, session_starts_s: Array) -> tuple[float, float]:
        """From the end of the ramp-up to the last session's start, when the drain begins."""
        last_s = float(session_starts_s.max())
        warm_s = float(np.quantile(session_starts_s, _COLD_SHARE))
        return min(max(self._ramp_s(last_s), warm_s), last_s / 2), last_s
