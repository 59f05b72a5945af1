"""What a trainer is, and what trainers share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agenttrace.core import Array
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor


@dataclass(frozen=True)
class Trained:
    model: bytes
    # Goes into the manifest as JSON, and comes back as Predictor.settings.
    settings: Mapping[str, Any]
    # Where several ways were fitted, each by name; ``model`` is one of them.
    methods: Mapping[str, bytes] = field(default_factory=dict)
    # What a user should know before trusting it.
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scores:
    # The session of each sample that was scored.
    sessions: Array
    # The metrics, given a weight for each sample. Resampled weights give their intervals.
    measure: Callable[[Array], dict[str, float]]
    # Predicted probabilities, and how often the thing then happened.
    calibration: tuple[Array, Array] | None = None


@dataclass(frozen=True)
class Trainer:
    """``train`` takes a seed. ``evaluate`` gets the exported ONNX, so what is scored is what is
    shipped. Both raise UnsupportedError where the data lacks what they need."""

    name: str
    summary: str
    train: Callable[[Workload, int], Trained]
    evaluate: Callable[[Predictor, Workload], Scores]
    # The metrics to show, each with the metric of its simple baseline, if it has one.
    headlines: Mapping[str, str | None]


def means(values: Mapping[str, Array]) -> Callable[[Array], dict[str, float]]:
    """A ``Scores.measure`` for metrics that are the mean of a value for each sample."""
    return lambda weights: {
        name: float(np.average(column, weights=weights)) for name, column in values.items()
    }


def session_folds(sessions: Array, folds: int, seed: int) -> Array:
    """A fold for each row, the same throughout a session. Few sessions give fewer folds."""
    distinct, index = np.unique(sessions, return_inverse=True)
    return np.asarray((np.random.default_rng(seed).permutation(len(distinct)) % folds)[index])


def at_most(rows: Array, most: int, seed: int) -> Array:
    """A seeded sample of the rows, in order. It bounds the time that training takes."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])
