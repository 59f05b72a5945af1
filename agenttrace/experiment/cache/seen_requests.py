"""What a user's policy may know of a request: nothing that lies in its future."""

import polars as pl

from agenttrace.workload.history import RequestHistory
from agenttrace.workload.snapshot import Workload

LABELS = ("agent", "model", "tenant", "trigger", "stop", "calls_tool", "tool", "command")


def seen_requests(workload: Workload) -> pl.DataFrame:
    history = RequestHistory(workload).inputs(["tool", "command", "turn"])
    tools = {
        name: pl.Series(history[name].tolist(), dtype=pl.String).replace("", None)
        for name in ("tool", "command")
    }
    return workload.requests.with_columns(**tools).select(
        *LABELS,
        "input_tokens",
        output_tokens=pl.when("output_exact").then("output_tokens"),
        session="session_index",
        context=pl.Series(workload.thread),
        turn=pl.Series(history["turn"]).cast(pl.Int64),
    )
