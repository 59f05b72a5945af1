"""Turns features that suit trees into bounded numbers that suit a network, inside a graph."""

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph

_KNOT_LEVELS = np.array([0.005, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.995])
# A rarer category, or lack of a value, gets no input: the network would learn it by heart.
_MIN_ROWS = 20
_MOST_DEVIATIONS = 5


def add_ramps(graph: Graph, matrix: str, values: Array, categories: int) -> str:
    """A flag for each common category and for each number that is often unknown, and for each
    number a ramp between each pair of its quantiles. ``values`` are the matrix's in training, of
    which the first ``categories`` columns are categories."""
    op = graph.op
    # This one always holds, so no list below is empty.
    flags, gaps, ramps = [(0, float(values[0, 0]))], [0], [(0, 0.0, 1.0)]
    for column, seen in enumerate(values.T):
        if column < categories:
            levels, counts = np.unique(seen, return_counts=True)
            flags += [(column, level) for level in levels[counts >= _MIN_ROWS]]
            continue
        known = _squashed(seen[np.isfinite(seen)])
        if min(len(known), np.isnan(seen).sum()) >= _MIN_ROWS:
            gaps.append(column)
        if len(known) >= _MIN_ROWS:
            knots = np.unique(np.quantile(known, _KNOT_LEVELS, method="nearest").round(2))
            ramps += [(column, *ramp) for ramp in zip(knots, np.diff(knots), strict=False)]

    def gathered(source: str, columns: Array) -> str:
        return op("Gather", source, columns.astype(np.int64), axis=1)

    flagged, level = np.array(flags).T
    ramped, start, width = np.array(ramps).T
    climbed = op("Div", op("Sub", gathered(_add_squashed(graph, matrix), ramped), start), width)
    return graph.columns(
        [
            graph.to_float(op("Equal", gathered(matrix, flagged), level)),
            graph.to_float(op("IsNaN", gathered(matrix, np.array(gaps)))),
            op("Sub", op("Mul", op("Clip", graph.or_else(climbed, 0.5), 0, 1), 2), 1),
        ]
    )


def add_standardized(graph: Graph, tensor: str, values: Array) -> str:
    """Each feature of the last axis in deviations from its mean in ``values``; 0 if unknown."""
    seen = np.ma.masked_invalid(_squashed(values.reshape(-1, values.shape[-1])))
    mean, deviation = seen.mean(axis=0).filled(0), seen.std(axis=0).filled(1).clip(0.05)
    scores = graph.op("Div", graph.op("Sub", _add_squashed(graph, tensor), mean), deviation)
    return graph.op("Clip", graph.or_else(scores, 0), -_MOST_DEVIATIONS, _MOST_DEVIATIONS)


def _squashed(values: Array) -> Array:
    return np.asarray(np.arcsinh(values * 2))


def _add_squashed(graph: Graph, values: str) -> str:
    """Like a logarithm, but defined at zero and below."""
    return graph.op("Asinh", graph.op("Mul", values, 2))
