"""What a trainer is, and what trainers share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.workload.history import History, RequestHistory, Sample, ToolCallHistory
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

# A trial that only chooses between methods needs no more rows than this.
TRIAL_ROWS = 3000
_MIN_TENANTS = 3
# Past this many rows, a score's doubt comes mostly from which sessions the logs hold.
_MOST_SCORED_ROWS = 50_000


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
    # The rows that were scored, and for each the loss whose mean is the first headline metric.
    sample: Sample
    losses: Array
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
    # The metrics to show, a loss first, each with the metric of its simple baseline if it has one.
    headlines: Mapping[str, str | None]
    # When it predicts, which decides what it may know.
    moment: Literal["arrival", "reply", "call"]
    # For each row of its history, the ``label`` or null, and whether that is ``censored``.
    labels: Callable[[Workload], pl.DataFrame]
    # From its outputs and settings, the one number a row that ``explain`` follows.
    point: Callable[[Mapping[str, Array], Mapping[str, Any]], Array]

    @property
    def loss(self) -> str:
        return next(iter(self.headlines))

    def history(self, workload: Workload) -> History:
        return (ToolCallHistory if self.moment == "call" else RequestHistory)(workload)


def label_frame(labels: Array, censored: Array | bool = False) -> pl.DataFrame:
    """A ``Trainer.labels`` from numbers, with NaN where there is no label."""
    return pl.DataFrame({"label": labels, "censored": censored}).fill_nan(None)


def means(values: Mapping[str, Array]) -> Callable[[Array], dict[str, float]]:
    """A ``Scores.measure`` for means of a value for each sample. NaN leaves a sample out."""
    table = np.array(list(values.values()), float)
    is_known, table = (~np.isnan(table)).astype(float), np.where(np.isnan(table), 0, table)

    def measure(weights: Array) -> dict[str, float]:
        sums, totals = table @ weights, is_known @ weights
        return {name: float(s / n) for name, s, n in zip(values, sums, totals, strict=True) if n}

    return measure


def session_folds(sessions: Array, folds: int, seed: int) -> Array:
    """A fold for each row, the same throughout a session. Few sessions give fewer folds."""
    distinct, index = np.unique(sessions, return_inverse=True)
    return np.asarray((np.random.default_rng(seed).permutation(len(distinct)) % folds)[index])


def validation_rows(sample: Sample, seed: int) -> Array:
    """Marks the rows on which to choose between a model and a simple method: whole tenants where
    there are three or more, since a model must also serve the next team; else whole sessions."""
    tenant_of = dict(sample.history.workload.sessions.select("session_index", "tenant").rows())
    _, tenants, sizes = np.unique(
        [tenant_of[session] or "" for session in sample.sessions.tolist()],
        return_inverse=True,
        return_counts=True,
    )
    if len(sizes) >= _MIN_TENANTS:
        smallest = np.argsort(sizes, kind="stable")
        is_held = np.isin(tenants, smallest[np.cumsum(sizes[smallest]) <= 0.4 * len(tenants)])
        if is_held.mean() >= 0.1:
            return is_held
    return np.asarray(session_folds(sample.sessions, 4, seed) == 0)


def fell_back(simple: str) -> str:
    """The caveat of a predictor whose model lost to the simple method."""
    return f"it is {simple}, since that beat the model on training sessions that were left out"


def at_most(rows: Array, most: int, seed: int) -> Array:
    """A seeded sample of the rows, in order. It bounds the time that training takes."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def scored_rows(is_labelled: Array) -> Array:
    """The labelled rows, or of very many a sample that is the same for every model."""
    return at_most(np.flatnonzero(is_labelled), _MOST_SCORED_ROWS, 0)
