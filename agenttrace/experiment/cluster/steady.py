"""A steady load from a finite log.

A run opens as a busy cluster would be found: with sessions of every age under way. So it need not
outlast the longest session, and only its caches have to warm up.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.experiment.cluster.dependencies import session_clock
from agenttrace.store.prefixes import dense_index
from agenttrace.workload.copies import drawn
from agenttrace.workload.snapshot import Workload

# A longer rest is cut to this, and the session returns from it to find nothing of its own cached.
REST_S = 3600.0
# Caches thrash in rare bursts, and a run that scores fewer requests may see none.
SCORED_REQUESTS = 60_000
MAX_REQUESTS = 5_000_000
# With fewer, which sessions the log happens to hold matters more than the design.
FEW_SESSIONS = 50
# Where sessions never pause, the warm-up still lasts for this many requests of each.
_LEAST_WARM_REQUESTS = 10
_LEAST_REQUEST_S = 0.001
# The run's length in warm-ups, at the least.
_LEAST_WARM_UPS = 3
# Multiples of this, less their whole parts, spread evenly however many are taken.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class DrawSize:
    under_way: int
    # Of the whole log. Under 1, it is a sample of the sessions.
    copies: float


@dataclass(frozen=True)
class Draw:
    """``under_way`` are the sessions that open a run, by their ``session_index``. Each has lost its
    early requests, and is ``wait_s`` from its next."""

    workload: Workload
    under_way: Array
    wait_s: Array
    mean_session_s: float
    warm_up_s: float


class Pace:
    """How the logged sessions unfold. ``max_gap_s`` is the user's own cut, which keeps caches."""

    def __init__(self, workload: Workload, max_gap_s: float | None) -> None:
        self.max_gap_s = REST_S if max_gap_s is None else max_gap_s
        clock = session_clock(workload, self.max_gap_s).with_columns(
            pl.col("took_s").clip(_LEAST_REQUEST_S),
            session=dense_index(workload.requests, "session_index"),
            tokens=workload.requests["input_tokens"],
        )
        self._workload, self._age_s = workload, clock["age_s"].to_numpy()
        self._rests = clock["rests"].to_numpy() * (max_gap_s is None)
        # In order of size, so that an even sample has the log's mix.
        self._sessions = (
            clock.with_row_index("row")
            .group_by("session")
            .agg(
                "row",
                pl.col("tokens").sum(),
                session_s=(pl.col("age_s") + pl.col("took_s")).max(),
                last_s=pl.col("age_s").last(),
                pause_s=pl.col("age_s").diff().max().fill_null(0),
            )
            .sort("tokens", "session")
        )
        session_s, pause_s = self._sessions["session_s"], self._sessions["pause_s"].to_numpy()
        self.mean_session_s = float(np.mean(session_s.to_numpy()))
        self.mean_request_s = float(np.mean(clock["took_s"].to_numpy()))
        # From one request of an open session to the next.
        self.cycle_s = float(session_s.sum()) / clock.height
        # No hit depends on anything that came longer ago than the longest pause.
        self._warm_up_s = max(
            min(pause_s.max(), REST_S), _LEAST_WARM_REQUESTS * self.mean_request_s
        )
        # The mean for a session that is under way.
        requests = self._sessions["row"].list.len().to_numpy()
        self._requests_left = float(np.average(requests, weights=session_s)) / 2

    @property
    def most_sessions(self) -> int:
        """The heaviest load that :meth:`size` takes."""
        requests = _LEAST_WARM_UPS * self._warm_up_s / self.cycle_s + self._requests_left
        return max(1, int(MAX_REQUESTS / requests))

    def expected_requests(self, size: DrawSize) -> float:
        return size.copies * len(self._age_s) + size.under_way * self._requests_left

    def size(self, sessions: float, length: float) -> DrawSize:
        """The draw that keeps so many sessions open, for ``length`` times the usual run. Sizes are
        rounded up, so that like loads share one draw."""
        if sessions > self.most_sessions:
            raise UnsupportedError(
                f"a steady load of {sessions:,.0f} sessions takes over {MAX_REQUESTS:,} requests. "
                "Simulate a part of the cluster under a part of the load."
            )
        under_way = math.ceil(2 ** (math.ceil(2 * math.log2(max(sessions, 1))) / 2))
        copies = self._copies(under_way, length)
        return DrawSize(under_way, math.ceil(copies) if copies > 1 / 2 else copies)

    def needed_share(self, sessions: float, length: float) -> float:
        """Of the draw's whole sessions, since its size is rounded up."""
        return self._copies(sessions, length) / self.size(sessions, length).copies

    def _copies(self, sessions: float, length: float) -> float:
        warm_requests = sessions * self._warm_up_s / self.cycle_s
        scored = max(SCORED_REQUESTS, (_LEAST_WARM_UPS - 1) * warm_requests)
        return (warm_requests + length * scored) / len(self._age_s)

    def draw(self, size: DrawSize) -> Draw:
        session_s, last_s = (self._sessions[name].to_numpy() for name in ("session_s", "last_s"))
        # A moment of the sessions' total time picks a session by its length, and an age in it.
        ends_s = np.cumsum(session_s)
        moment_s = (0.5 + np.arange(size.under_way) * _GOLDEN_RATIO) % 1 * ends_s[-1]
        opened = np.searchsorted(ends_s, moment_s)
        from_s = np.minimum(moment_s - (ends_s - session_s)[opened], last_s[opened])
        whole = (np.arange(math.ceil(size.copies * len(ends_s))) + 0.5) / size.copies
        picks = pl.DataFrame(
            {
                "pick": np.append(opened, np.minimum(whole.astype(np.int64), len(ends_s) - 1)),
                "from_s": np.append(from_s, np.zeros(len(whole))),
            }
        )
        picks = picks.with_row_index().with_columns(
            copy=pl.int_range(pl.len()).over("pick"),
            row=self._sessions["row"].gather(picks["pick"]),
        )
        requests = picks.explode("row")
        wait_s = pl.Series(self._age_s[requests["row"]]) - pl.col("from_s")
        requests = requests.with_columns(wait_s=wait_s).filter(pl.col("wait_s") >= 0)
        requests = requests.sort("row", "copy")
        rows, copy = requests["row"].to_numpy(), requests["copy"].to_numpy()
        text = copy * (int(self._rests.max()) + 1) + self._rests[rows]
        workload = replace(
            drawn(self._workload, rows, copy, text), predicted_as=(self._workload, rows)
        )
        firsts = (
            requests.with_columns(workload.requests["session_index"])
            .filter(pl.col("index") < size.under_way)
            .unique("index", keep="first")
            .sort("index")
        )
        under_way, waits_s = firsts["session_index"].to_numpy(), firsts["wait_s"].to_numpy()
        return Draw(workload, under_way, waits_s, self.mean_session_s, self._warm_up_s)
