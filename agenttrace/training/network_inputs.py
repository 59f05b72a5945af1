"""Turns categories and numbers into bounded inputs that suit a network, inside a graph."""

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph

_KNOT_LEVELS = np.array([0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995])
# A rarer category gets no input: the network would learn it by heart.
_MIN_ROWS = 20
# Ramps are many and each says little. At equal heights, they drown a telling flag in small logs.
_FLAG_HEIGHT, _RAMP_HEIGHT = 2.0, 0.4


def add_flags(graph: Graph, categories: str, values: Array) -> str:
    """A flag for each common category of each column. ``values`` are those of training."""
    flags = [(0, values[0, 0])]
    for column, seen in enumerate(values.T):
        levels, counts = np.unique(seen, return_counts=True)
        flags += [(column, level) for level in levels[(counts >= _MIN_ROWS) & (counts < len(seen))]]
    columns, levels = np.array(flags, np.int64).T
    is_level = graph.op("Equal", graph.op("Gather", categories, columns, axis=1), levels)
    return graph.op("Where", is_level, _FLAG_HEIGHT, 0)


def add_ramps(graph: Graph, numbers: str, values: Array) -> str:
    """For each column, a ramp centred on 0 between each pair of its quantiles in ``values``."""
    ramps = [(0, 0.0, 1.0)]
    for column, seen in enumerate(values.T):
        knots = np.unique(np.quantile(seen, _KNOT_LEVELS, method="nearest").round(1))
        ramps += [(column, *ramp) for ramp in zip(knots, np.diff(knots), strict=False)]
    columns, starts, widths = np.array(ramps).T
    slopes = (np.arange(values.shape[1])[:, None] == columns) * 2 / widths
    climbed = graph.op(
        "Gemm", numbers, slopes * _RAMP_HEIGHT, (-1 - 2 * starts / widths) * _RAMP_HEIGHT
    )
    return graph.op("Clip", climbed, -_RAMP_HEIGHT, _RAMP_HEIGHT)
