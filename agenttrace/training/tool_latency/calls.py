"""What the methods share: the timed calls, the bins, and the outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.training.distribution import Bins, Curve
from agenttrace.training.graph import Graph
from agenttrace.training.metrics import QUANTILE_LEVELS
from agenttrace.workload.history import Sample, ToolCallHistory
from agenttrace.workload.snapshot import Workload

# Keeps the logarithm finite for calls that are logged as instant.
_OFFSET_S = 0.01
_FINE_EDGES_S = _OFFSET_S * np.expm1(0.3 * np.arange(1, 39))
BINS = Bins(np.append(_FINE_EDGES_S, [2000, 5000, 20_000, 100_000]), _OFFSET_S)
# The weight of a broader curve in a narrower one. It takes over past the narrower's longest call.
BACK_OFF_WEIGHT = 1e-4


@dataclass(frozen=True)
class Calls(Sample):
    """``seconds`` is a finished call's latency, or how long an unfinished one was watched."""

    seconds: Array
    finished: Array

    @classmethod
    def timed(cls, workload: Workload) -> "Calls":
        history, table = ToolCallHistory(workload), workload.tool_calls
        seconds = table.select(pl.coalesce("elapsed_s", "censored_s")).to_series().to_numpy()
        finished = table["elapsed_s"].is_not_null().to_numpy()
        return cls(history, np.arange(table.height), seconds, finished).take(seconds >= 0)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, keep: Array | slice) -> "Calls":
        return Calls(self.history, self.rows[keep], self.seconds[keep], self.finished[keep])

    def survival(self, broader: Array | None = None) -> Array:
        """The Kaplan-Meier curve at each edge. With no broader curve, it backs off to a Pareto
        tail, under which as much time is left as has passed."""
        order = np.lexsort((~self.finished, self.seconds))
        curve = np.cumprod(1 - self.finished[order] / np.arange(len(self), 0, -1))
        passed = np.searchsorted(self.seconds[order], BINS.edges, side="right")
        broader = (1 + BINS.edges) ** -2 if broader is None else broader
        own = np.append(1.0, curve)[passed]
        return np.asarray((1 - BACK_OFF_WEIGHT) * own + BACK_OFF_WEIGHT * broader)


def build(graph: Graph, survival: str, per_row: Mapping[str, str] | None = None) -> bytes:
    """Ends a graph with the outputs that every method has, and any of one number a row."""
    curve = Curve(graph, survival, BINS)
    waited_s = graph.op("Max", graph.or_else(graph.columns([graph.input("waited_s")]), 0), 0)
    remaining_s, remaining_quantiles_s = curve.remaining(waited_s)
    bins, levels = [len(BINS.edges)], [len(QUANTILE_LEVELS)]
    return graph.build(
        {
            "cdf": (graph.op("Sub", 1, survival), bins),
            "quantiles_s": (curve.quantiles(), levels),
            "remaining_s": (remaining_s, []),
            "remaining_quantiles_s": (remaining_quantiles_s, levels),
            "remaining_by_bin_s": (curve.remaining_by_bin(), bins),
            **{name: (value, []) for name, value in (per_row or {}).items()},
        }
    )
