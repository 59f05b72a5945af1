"""The outputs of ``return-time`` for a curve that no graph made: a declared one, or a user's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# In the settings of a predictor whose graphs apply a client's declarations themselves.
BELIEVES = "believes_declarations"
# A client can be wrong, so the prediction keeps this share of the curve.
DOUBT = 0.02
# How far a return strays from its declared time, as the scale of a logistic in ln(seconds).
LOG_SPREAD = 0.1
# Stands in for the time that a reply takes, until that is known.
USUAL_REPLY_S = 8.0
_TINY = 1e-9


def curves_of(survival: Array, edges_s: Array) -> dict[str, Array]:
    """``survival`` is [rows, bins]: the chance of no return by each edge.

    ``retention`` is the Gittins index at each bin's start: the most returns a second that waiting
    can yield, over all moments at which one could give up. A return is taken to fall mid-bin.
    """
    survival = np.maximum(np.asarray(survival, np.float64), _TINY)
    at_start = np.column_stack([np.ones(len(survival)), survival[:, :-1]])
    waiting_s = (at_start + survival) / 2 * np.diff(edges_s, prepend=0)
    retention = np.empty_like(survival)
    for start in range(len(edges_s)):
        returns = at_start[:, [start]] - survival[:, start:]
        retention[:, start] = (returns / waiting_s[:, start:].cumsum(axis=1)).max(axis=1)
    curves = {"hazard": 1 - survival / at_start, "survival": survival, "retention": retention}
    return {name: values.astype(np.float32) for name, values in curves.items()}


def median_gap_s(survival: Array, edges_s: Array) -> Array:
    """The last edge, where a return by then is less likely than not."""
    at_start = np.pad(survival[:, :-1], ((0, 0), (1, 0)), constant_values=1)
    passed = np.clip((at_start - 0.5) / np.maximum(at_start - survival, _TINY), 0, 1)
    return np.asarray(passed @ np.diff(edges_s, prepend=0))


def survival_around(gap_s: Array, edges_s: Array, spread: float = LOG_SPREAD) -> Array:
    """The curve of a return at about ``gap_s``, or of none where that is infinite."""
    log_ratio = np.log(np.maximum(gap_s, _TINY)[:, None] / edges_s)
    return np.asarray((1 + np.tanh(log_ratio / spread / 2)) / 2)


def as_declared(
    survival: Array, edges_s: Array, *, ends: Array, wait_s: Array, reply_s: Array
) -> dict[str, Array]:
    """The curves of requests whose client said that the session ``ends``, or else that it will
    wait ``wait_s`` after the reply. ``reply_s`` is how long that took, or NaN.

    This is for a user's own predictions and older bundles. Newer graphs do the same themselves."""
    gap_s = np.where(ends, np.inf, wait_s + np.nan_to_num(reply_s, nan=USUAL_REPLY_S))
    return curves_of((1 - DOUBT) * survival_around(gap_s, edges_s) + DOUBT * survival, edges_s)
