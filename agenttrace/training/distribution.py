"""From a survival curve on fixed bins to quantiles and remaining time, inside a graph."""

from dataclasses import dataclass

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph, Operand, ints
from agenttrace.training.metrics import QUANTILE_LEVELS

_TINY = 1e-30


@dataclass(frozen=True)
class Bins:
    """The first bin starts at 0. Within a bin, mass is even in ln(value + offset)."""

    edges: Array
    offset: float

    def log(self, values: Array) -> Array:
        return np.asarray(np.log(values + self.offset))

    @property
    def starts(self) -> Array:
        return np.append(0, self.edges[:-1])

    @property
    def log_widths(self) -> Array:
        return np.asarray(self.log(self.edges) - self.log(self.starts))


class Curve:
    """Wraps ``survival``: the chance of a value above each edge, of shape [rows, bins]."""

    def __init__(self, graph: Graph, survival: str, bins: Bins) -> None:
        self._graph, self._survival, self._bins = graph, survival, bins
        earlier = graph.slice(survival, 0, -1)
        self._at_start = graph.op("Pad", earlier, ints(0, 1, 0, 0), 1.0)
        self._mass = graph.op("Max", graph.op("Sub", self._at_start, survival), _TINY)

    def quantiles(self) -> str:
        return self._value_where_survival_is((1 - QUANTILE_LEVELS)[None])

    def remaining(self, waited: str) -> tuple[str, str]:
        """The mean and the quantiles of what is left after ``waited``, of shape [rows, 1]. Past
        the last edge the tail is Pareto, with as much left on average as has passed."""
        op, bins = self._graph.op, self._bins
        last_edge = float(bins.edges[-1])
        log_left = op("Sub", bins.log(bins.edges), op("Log", op("Add", waited, bins.offset)))
        ahead = op("Mul", self._mass, op("Clip", op("Div", log_left, bins.log_widths), 0, 1))
        beyond = op("Max", self._graph.slice(self._survival, -1, len(bins.edges)), _TINY)
        survival = op("Add", op("ReduceSum", ahead, ints(1)), beyond)
        middle = op("Mul", op("Add", op("Max", waited, bins.starts), bins.edges), 0.5)
        within = op("ReduceSum", op("Mul", ahead, op("Sub", middle, waited)), ints(1))
        tail = op("Mul", beyond, op("Sub", op("Mul", op("Max", waited, last_edge), 2), waited))
        mean = op("Div", op("Add", within, tail), survival)

        ends = self._value_where_survival_is(op("Mul", survival, 1 - QUANTILE_LEVELS))
        quantiles = op(
            "Where",
            op("Less", waited, last_edge),
            op("Max", op("Sub", ends, waited), 0),
            op("Mul", waited, (1 - QUANTILE_LEVELS) ** -0.5 - 1),
        )
        return op("Reshape", mean, ints(-1)), quantiles

    def remaining_by_bin(self) -> str:
        """The mean of what is left at the start of each bin."""
        op, bins = self._graph.op, self._bins
        left = np.tril((bins.starts + bins.edges)[:, None] / 2 - bins.starts)
        beyond = self._graph.slice(self._survival, -1, len(bins.edges))
        tail = op("Mul", beyond, 2 * bins.edges[-1] - bins.starts)
        total = op("Add", op("MatMul", self._mass, left), tail)
        return op("Div", total, op("Max", self._at_start, _TINY))

    def _value_where_survival_is(self, targets: Operand) -> str:
        op, bins = self._graph.op, self._bins
        above = op(
            "Sub", op("Unsqueeze", self._at_start, ints(1)), op("Unsqueeze", targets, ints(2))
        )
        passed = op("Clip", op("Div", above, op("Unsqueeze", self._mass, ints(1))), 0, 1)
        log_ratio = op("ReduceSum", op("Mul", passed, bins.log_widths), ints(2), keepdims=0)
        return op("Mul", op("Sub", op("Exp", log_ratio), 1), bins.offset)
