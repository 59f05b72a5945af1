"""When sessions start."""

from dataclasses import dataclass

import numpy as np

from agenttrace.core import Arguments, Array, int32s
from agenttrace.experiment.cluster.steady import Pace


@dataclass(frozen=True)
class Load:
    """At recorded times, ``speedup`` times as fast; or ``concurrency`` sessions at a time; or in a
    Poisson stream. For the last two, a seed other than 0 also shuffles the sessions, and
    ``steady`` keeps the load up with copies of them."""

    concurrency: int | None = None
    sessions_per_s: float | None = None
    speedup: float = 1.0
    steady: bool = False

    @property
    def is_recorded(self) -> bool:
        return self.concurrency is None and self.sessions_per_s is None

    def arguments(
        self, time_us: Array, first_rows: Array, seed: int, pace: Pace | None
    ) -> Arguments:
        """``first_rows`` has each session's first request. Only a steady load has a ``pace``."""
        random, count = np.random.default_rng(seed), len(first_rows)
        time_s = (time_us - time_us[0]) / 1e6 / self.speedup
        shuffles = self.steady or (seed and not self.is_recorded)
        arguments = {
            "job_time_s": time_s,
            "session_order": int32s(random.permutation(count) if shuffles else np.arange(count)),
            "session_starts_as_recorded": self.is_recorded,
        }
        if self.concurrency is not None:
            if pace is not None:
                arguments["session_slot_start_s"] = pace.slot_starts_s(self.concurrency, random)
            return {**arguments, "session_slots": self.concurrency}
        if self.sessions_per_s is None:
            return {**arguments, "session_start_s": time_s[first_rows]}
        start_s = np.cumsum(random.exponential(1 / self.sessions_per_s, count))
        return {**arguments, "session_start_s": start_s - start_s[0]}
