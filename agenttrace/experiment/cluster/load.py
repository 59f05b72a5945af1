"""When sessions start."""

from dataclasses import dataclass

import numpy as np

from agenttrace.core import Arguments, Array, int32s


@dataclass(frozen=True)
class Load:
    """At recorded times, ``speedup`` times as fast; or ``concurrency`` sessions at a time; or in a
    Poisson stream. For the last two, a seed other than 0 also shuffles the sessions."""

    concurrency: int | None = None
    sessions_per_s: float | None = None
    speedup: float = 1.0

    @property
    def is_recorded(self) -> bool:
        return self.concurrency is None and self.sessions_per_s is None

    def arguments(self, time_us: Array, first_rows: Array, seed: int) -> Arguments:
        """``first_rows`` has each session's first request, in order."""
        random, count = np.random.default_rng(seed), len(first_rows)
        time_s = (time_us - time_us[0]) / 1e6 / self.speedup
        shuffles = seed and not self.is_recorded
        arguments = {
            "job_time_s": time_s,
            "session_order": int32s(random.permutation(count) if shuffles else np.arange(count)),
            "session_starts_as_recorded": self.is_recorded,
        }
        if self.concurrency is not None:
            return {**arguments, "session_slots": self.concurrency}
        if self.sessions_per_s is None:
            return {**arguments, "session_start_s": time_s[first_rows]}
        start_s = np.cumsum(random.exponential(1 / self.sessions_per_s, count))
        return {**arguments, "session_start_s": start_s - start_s[0]}
