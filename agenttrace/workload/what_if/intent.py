"""What if clients said what they will do next."""

from dataclasses import replace

import polars as pl

from agenttrace.workload.history import has_ended
from agenttrace.workload.snapshot import Workload

_NOTE = (
    "Every declaration is taken from the log's future, so this is the most that sending them could "
    "gain. Only designs that use the return-time predictor act on them."
)


def declare_intent(workload: Workload, waits: bool) -> Workload:
    """Each context declares its end and, with ``waits``, the time from each reply to its return."""
    next_us = pl.col("time_us").shift(-1).over(pl.Series(workload.thread))
    is_last = next_us.is_null() & pl.Series(has_ended(workload, workload.thread))
    wait_s = ((next_us - pl.col("time_us")) / 1e6 - pl.col("duration_s").fill_null(0)).clip(0)
    requests = workload.requests.with_columns(
        declared_end=is_last, declared_wait_s=wait_s if waits else pl.col("declared_wait_s")
    )
    return replace(workload, requests=requests, notes=(*workload.notes, _NOTE))
