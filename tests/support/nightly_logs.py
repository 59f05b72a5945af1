"""Synthetic call tables in which the stop reason tells when a session comes back."""

import numpy as np
import polars as pl

DAY_S = 86_400
GAPS_S = {"tool_use": 5.0, "end_turn": 150.0}


def day_of_calls(day, sessions=12, *, swapped=False, name="s"):
    """Twelve calls a session. With `swapped`, as after a bad migration, the stops are mixed up."""
    draw, rows = np.random.default_rng([day, swapped]), []
    for session in range(sessions):
        time_s, tokens = 1.7e9 + day * DAY_S + session * 300, int(draw.integers(1000, 9000))
        for turn in range(12):
            kind = int(draw.random() < 0.4)
            rows.append(
                {
                    "request_id": f"{name}{day}-{session}-{turn}",
                    "session_id": f"{name}{day}-{session}",
                    "start_time": round(time_s, 3),
                    "duration_s": 1.0,
                    "input_tokens": tokens + 500 * turn,
                    "output_tokens": 100,
                    "stop": list(GAPS_S)[kind ^ swapped],
                }
            )
            time_s += list(GAPS_S.values())[kind] * draw.lognormal(0, 0.2)
    return pl.DataFrame(rows)
