"""A small network for discrete-time hazards.

Two layers read a sample's features. They move the logits of all bins along smooth curves, and
steer a narrow layer that reads each bin's own features. Late bins hold few events; sharing the
layers lets them learn from early ones, which trees do poorly.

It is trained in numpy, since return-time must fit without the torch extra, and scikit-learn's
network cannot leave out the bins in which a sample was not watched.
"""

import functools
from dataclasses import dataclass

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph
from agenttrace.training.hazard import Outcomes

_WIDTH = 96
_BIN_WIDTH = 24
# The width, in bins, of the bumps that the smooth curves are made of.
_BUMP_BINS = 1.5
# Heavy dropout of inputs keeps it from leaning on a few, which another team may lack.
_INPUT_DROPOUT = 0.3
_DROPOUT = 0.1
_MIN_STEPS, _MAX_STEPS = 50, 2000
_BATCH_ROWS = 256
_LEARNING_RATE = 0.004
_WARM_UP_SHARE = 0.2
_WEIGHT_DECAY = 0.3
_LEAST_VARIANCE = 0.1
_MOMENTUM, _VARIANCE_MOMENTUM = 0.9, 0.99

Weights = dict[str, Array]


@dataclass(frozen=True)
class HazardNetwork:
    """Gives the logit of each bin's hazard. ``features`` are [samples, n] and ``per_bin`` is
    [samples, bins, m]. Both are finite, and the first are of about unit size."""

    weights: Weights

    @classmethod
    def fit(
        cls, features: Array, per_bin: Array, outcomes: Outcomes, prior_logits: Array, seed: int
    ) -> "HazardNetwork":
        """Starts from the prior and trains by AdamW, at a rate that rises and then falls to 0."""
        random = np.random.default_rng(seed)
        _, bins, bin_features = per_bin.shape
        centre, whitening = _whitening(per_bin, outcomes)
        per_bin = (per_bin - centre) @ whitening
        network = cls(_initial_weights(features.shape[1], bins, bin_features, random))
        prior_logits = prior_logits.astype(np.float32)
        per_epoch = -(-len(features) // _BATCH_ROWS)
        # With few events, a long training learns them by heart, but a few steps learn nothing.
        epochs = max(round(np.cbrt(outcomes.happened.sum())), _MIN_STEPS // per_epoch, 1)
        batches = [
            rows
            for _ in range(epochs)
            for rows in np.array_split(random.permutation(len(features)), per_epoch)
        ][:_MAX_STEPS]
        means, variances = (
            {name: np.zeros_like(value) for name, value in network.weights.items()}
            for _ in range(2)
        )
        dropout = _Dropout(random, _BATCH_ROWS * max(features.shape[1], _WIDTH))
        for step, rows in enumerate(batches, 1):
            batch = features[rows], per_bin[rows], prior_logits, outcomes.take(rows)
            gradients = network.gradients(*batch, dropout)
            done = step / (len(batches) + 1)
            rate = _LEARNING_RATE * min(done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE))
            unbiased = (1 - _VARIANCE_MOMENTUM**step) ** 0.5 / (1 - _MOMENTUM**step)
            for name, gradient in gradients.items():
                means[name] += (1 - _MOMENTUM) * (gradient - means[name])
                variances[name] += (1 - _VARIANCE_MOMENTUM) * (gradient**2 - variances[name])
                move = unbiased * means[name] / (np.sqrt(variances[name]) + 1e-8)
                network.weights[name] -= rate * (move + _WEIGHT_DECAY * network.weights[name])
        # The first layer of the bins takes over the whitening, which then costs a call nothing.
        network.weights["bin"] = whitening @ network.weights["bin"]
        network.weights["bin_bias"] -= centre @ network.weights["bin"]
        network.weights["bias"] += prior_logits
        return network

    def logits(self, features: Array, per_bin: Array) -> Array:
        rows, bins, _ = per_bin.shape
        pairs = np.divmod(np.arange(rows * bins), bins)
        return self._layers(features, per_bin, *pairs, None)[-1].reshape(rows, bins)

    def add_logits(self, graph: Graph, features: str, per_bin: str) -> str:
        """What ``logits`` computes, of shape [rows, bins]."""
        op, w = graph.op, self.weights
        first = op("Relu", op("Gemm", features, w["first"], w["first_bias"]))
        second = op("Relu", op("Gemm", first, w["second"], w["second_bias"]))
        steer = graph.new_axis(op("MatMul", second, w["steer"]), 1)
        own = op("Add", op("MatMul", per_bin, w["bin"]), w["bin_bias"])
        by_bin = op("MatMul", op("Relu", op("Add", own, steer)), w["out"])
        curves = op("Gemm", second, w["curves"] @ _bumps(len(w["bias"])), w["bias"])
        return op("Add", curves, by_bin)

    def gradients(
        self,
        features: Array,
        per_bin: Array,
        prior_logits: Array,
        outcomes: Outcomes,
        dropout: "_Dropout | None" = None,
    ) -> Weights:
        """The gradients of the samples' mean negative log-likelihood."""
        w, (sample, bin_, label) = self.weights, outcomes.at_risk()
        inputs, first, second, narrow, logits = self._layers(
            features, per_bin, sample, bin_, dropout
        )
        kept_gain = 1.0 if dropout is None else 1 / (1 - _DROPOUT)
        hazard = 0.5 + 0.5 * np.tanh((logits + prior_logits[bin_]) / 2)
        at_pair = (hazard - label) / len(features)
        at_narrow = at_pair[:, None] * w["out"] * (narrow > 0)
        at_logits = np.zeros(per_bin.shape[:2], logits.dtype)
        at_bins = np.zeros((*at_logits.shape, _BIN_WIDTH), logits.dtype)
        at_logits[sample, bin_], at_bins[sample, bin_] = at_pair, at_narrow
        at_steer = np.ones(outcomes.bins, logits.dtype) @ at_bins
        at_curves = at_logits @ _bumps(outcomes.bins).T
        at_second = (at_curves @ w["curves"].T + at_steer @ w["steer"].T) * (second > 0) * kept_gain
        at_first = at_second @ w["second"].T * (first > 0) * kept_gain
        return {
            "first": inputs.T @ at_first,
            "first_bias": at_first.sum(axis=0),
            "second": first.T @ at_second,
            "second_bias": at_second.sum(axis=0),
            "curves": second.T @ at_curves,
            "steer": second.T @ at_steer,
            "bin": per_bin[sample, bin_].T @ at_narrow,
            "bin_bias": at_bins.sum(axis=0),
            "out": at_pair @ narrow,
            "bias": at_logits.sum(axis=0),
        }

    def _layers(
        self,
        features: Array,
        per_bin: Array,
        sample: Array,
        bin_: Array,
        dropout: "_Dropout | None",
    ) -> tuple[Array, Array, Array, Array, Array]:
        """The last two have a row for each pair of ``sample`` and ``bin_``."""
        w, dropped = self.weights, dropout or (lambda values, share: values)
        inputs = dropped(features, _INPUT_DROPOUT)
        first = dropped(np.maximum(inputs @ w["first"] + w["first_bias"], 0), _DROPOUT)
        second = dropped(np.maximum(first @ w["second"] + w["second_bias"], 0), _DROPOUT)
        own = per_bin[sample, bin_] @ w["bin"] + w["bin_bias"][bin_]
        narrow = np.maximum(own + (second @ w["steer"])[sample], 0)
        curves = second @ w["curves"] @ _bumps(len(w["bias"])) + w["bias"]
        return inputs, first, second, narrow, curves[sample, bin_] + narrow @ w["out"]


class _Dropout:
    """Drawing a fresh mask would take as long as a layer, so masks are windows on one long draw."""

    def __init__(self, random: np.random.Generator, most_values: int) -> None:
        draws = random.random(4 * most_values, np.float32)
        self._random = random
        self._masks = {s: (draws >= s) / np.float32(1 - s) for s in (_INPUT_DROPOUT, _DROPOUT)}

    def __call__(self, values: Array, share: float) -> Array:
        mask = self._masks[share]
        start = self._random.integers(len(mask) - values.size)
        return np.asarray(values * mask[start : start + values.size].reshape(values.shape))


def _whitening(per_bin: Array, outcomes: Outcomes) -> tuple[Array, Array]:
    """Each bin's mean features, and a matrix that partly undoes their correlation. What tells is
    mostly the differences between features, which are small beside the features themselves."""
    centre = per_bin.mean(axis=0)
    sample, bin_, _ = outcomes.at_risk()
    variances, axes = np.linalg.eigh(
        np.atleast_2d(np.cov((per_bin[sample, bin_] - centre[bin_]).T))
    )
    return centre, np.asarray(axes / np.sqrt(variances + _LEAST_VARIANCE) @ axes.T, np.float32)


@functools.cache
def _bumps(bins: int) -> Array:
    apart = np.subtract.outer(np.arange(bins), np.arange(bins)) / _BUMP_BINS
    bumps = np.exp(-(apart**2) / 2)
    # Tails too small to matter would be subnormal, and slow every product.
    bumps[bumps < 1e-4] = 0
    return np.asarray(bumps / np.linalg.norm(bumps, axis=0) / 2, np.float32)


def _initial_weights(
    features: int, bins: int, bin_features: int, random: np.random.Generator
) -> Weights:
    def drawn(*shape: int) -> Array:
        return np.asarray(random.uniform(-1, 1, shape) / shape[0] ** 0.5)

    weights = {
        "first": drawn(features, _WIDTH),
        "first_bias": np.zeros(_WIDTH),
        "second": drawn(_WIDTH, _WIDTH),
        "second_bias": np.zeros(_WIDTH),
        "curves": np.zeros((_WIDTH, bins)),
        "steer": drawn(_WIDTH, _BIN_WIDTH) / 2,
        "bin": drawn(bin_features, _BIN_WIDTH),
        "bin_bias": drawn(bins, _BIN_WIDTH),
        "out": drawn(_BIN_WIDTH),
        "bias": np.zeros(bins),
    }
    return {name: value.astype(np.float32) for name, value in weights.items()}
