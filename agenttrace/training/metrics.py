"""Measures of predictions. Those that take weights are resampled for their intervals."""

import numpy as np

from agenttrace.core import Array

QUANTILE_LEVELS = np.arange(1, 20) / 20
MEDIAN = len(QUANTILE_LEVELS) // 2
HIGHER_IS_BETTER = ("accuracy", "auc", "skill")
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


def auc(predicted: Array, happened: Array, weights: Array) -> float:
    """The chance that a positive outranks a negative, with ties as a half."""
    _, rank = np.unique(predicted, return_inverse=True)
    positive, negative = (np.bincount(rank, weights * side) for side in (happened, ~happened))
    pairs = positive.sum() * negative.sum()
    return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan


def _equal_count_bins(predicted: Array, happened: Array, weights: Array) -> Array:
    """Each bin's weight, expected events and seen events. Equal predictions share a bin."""
    _, rank = np.unique(predicted, return_inverse=True)
    weight_of_rank = np.bincount(rank, weights)
    share_below = (weight_of_rank.cumsum() - weight_of_rank) / weights.sum()
    bin_ = (share_below * _CALIBRATION_BINS + 1e-9).astype(int)[rank]
    sums = np.array([np.bincount(bin_, weights * value) for value in (1, predicted, happened)])
    return sums[:, sums[0] > 0]


def calibration_error(predicted: Array, happened: Array, weights: Array) -> float:
    total, expected, seen = _equal_count_bins(predicted, happened, weights)
    return float(np.abs(expected - seen).sum() / total.sum())


def reliability(predicted: Array, happened: Array) -> tuple[Array, Array]:
    """The mean prediction and the observed rate in each of ten bins of equal count."""
    total, expected, seen = _equal_count_bins(predicted, happened, np.ones(len(predicted)))
    return expected / total, seen / total
