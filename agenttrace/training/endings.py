"""Tells a conversation that ended from one that the end of the log cut short."""

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.workload.snapshot import Workload


def has_ended(workload: Workload, groups: Array) -> Array:
    """For each request, whether its group is over. On a common clock that takes a closing silence
    longer than 99% of the gaps within groups. A session with its own clock is taken as whole."""
    if not workload.has_common_clock:
        return np.ones(len(groups), bool)
    time = pl.col("time_us")
    silence, usual = time.max() - time.max().over("group"), time.diff().over("group").quantile(0.99)
    table = pl.DataFrame({"group": groups, "time_us": workload.time_us})
    return table.select(silence > usual.fill_null(0)).to_series().to_numpy()
