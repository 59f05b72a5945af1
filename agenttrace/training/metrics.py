"""Measures of predictions. Those that take weights are resampled for their intervals."""

import numpy as np

from agenttrace.core import Array

QUANTILE_LEVELS = np.arange(1, 20) / 20
MEDIAN = len(QUANTILE_LEVELS) // 2
HIGHER_IS_BETTER = ("accuracy", "auc", "skill", "belady_share")
_CALIBRATION_BINS = 10
_SMALLEST_PROBABILITY = 1e-6


def is_worse(metric: str, value: float, other: float) -> bool:
    if metric.endswith("p90_coverage"):
        return abs(value - 0.9) > abs(other - 0.9)
    return value < other if metric.endswith(HIGHER_IS_BETTER) else value > other


def pinball(actual: Array, quantiles: Array) -> Array:
    """Each sample's pinball loss, averaged over the quantile levels."""
    error = actual[:, None] - quantiles
    return np.asarray(np.maximum(QUANTILE_LEVELS * error, (QUANTILE_LEVELS - 1) * error).mean(1))


def coverage(actual: Array, quantiles: Array) -> tuple[Array, Array]:
    """Each quantile level, and the share of samples at or below that quantile."""
    return QUANTILE_LEVELS, (actual[:, None] <= quantiles).mean(axis=0)


def surprise(chance: Array) -> Array:
    """The log loss, in nats, of the chance that was given to what happened."""
    return np.asarray(-np.log(np.clip(chance, _SMALLEST_PROBABILITY, 1)))


class Ranking:
    """Predicted chances and what happened, sorted once for all the resamples that weigh them."""

    def __init__(self, predicted: Array, happened: Array) -> None:
        self._chances, rank = np.unique(predicted, return_inverse=True)
        self._cells = 2 * rank + happened

    def _counts(self, weights: Array | None) -> Array:
        """The weight of the negatives and of the positives at each distinct chance."""
        return np.bincount(self._cells, weights, 2 * len(self._chances)).reshape(-1, 2).T

    def auc(self, weights: Array) -> float:
        """The chance that a positive outranks a negative, with ties as a half."""
        negative, positive = self._counts(weights)
        pairs = positive.sum() * negative.sum()
        return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan

    def equal_count_bins(self, weights: Array | None = None) -> Array:
        """Each bin's weight, expected events and seen events. Equal predictions share a bin."""
        negative, positive = self._counts(weights)
        total = negative + positive
        bin_ = ((total.cumsum() - total) / total.sum() * _CALIBRATION_BINS + 1e-9).astype(int)
        sums = np.array([np.bincount(bin_, v) for v in (total, total * self._chances, positive)])
        return sums[:, sums[0] > 0]

    def calibration_error(self, weights: Array) -> float:
        total, expected, seen = self.equal_count_bins(weights)
        return float(np.abs(expected - seen).sum() / total.sum())


def reliability(predicted: Array, happened: Array) -> tuple[Array, Array]:
    """The mean prediction and the observed rate in each of ten bins of equal count."""
    total, expected, seen = Ranking(predicted, happened).equal_count_bins()
    return expected / total, seen / total
