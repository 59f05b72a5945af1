"""What a trainer is, and what trainers share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

# A word that fewer sessions use may be someone's private name, and would not generalize.
MIN_SESSIONS_PER_WORD = 3


@dataclass(frozen=True)
class FitOptions:
    seed: int = 0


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
    """``train`` and ``evaluate`` raise UnsupportedError where the data lacks what they need.
    ``evaluate`` gets the exported ONNX, so what is scored is what is shipped."""

    name: str
    summary: str
    train: Callable[[Workload, FitOptions], Trained]
    evaluate: Callable[[Predictor, Workload], Scores]
    # The headline metrics, each with the metric of its simple baseline.
    baselines: Mapping[str, str]
    # Metrics to show that have no baseline.
    also_shown: tuple[str, ...] = ()

    @property
    def headlines(self) -> dict[str, str | None]:
        return {**self.baselines, **dict.fromkeys(self.also_shown)}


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


def vocabulary(words: Array, sessions: Array, most: int = 250) -> list[str]:
    """The commonest words among those that enough sessions use, in alphabetical order."""
    counts = (
        pl.DataFrame({"word": pl.Series(words.tolist(), dtype=pl.String), "session": sessions})
        .filter(pl.col("word") != "")
        .group_by("word")
        .agg(sessions=pl.col("session").n_unique(), uses=pl.len())
        .filter(pl.col("sessions") >= MIN_SESSIONS_PER_WORD)
        .sort("uses", "word", descending=[True, False])
    )
    return sorted(counts["word"].head(most))
