"""A small network for discrete-time hazards.

Two layers read a sample's features. They move the logits of all bins along smooth curves, and
steer a narrow layer that reads each bin's own features. Late bins hold few events; sharing the
layers lets them learn from early ones, which trees do poorly.

It is trained in numpy, since return-time must fit without the torch extra, and scikit-learn's
network cannot leave out the bins in which a sample was not watched.
"""

from dataclasses import dataclass

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph
from agenttrace.training.hazard import Outcomes

_WIDTH = 160
_BIN_WIDTH = 24
# The width, in bins, of the bumps that the smooth curves are made of.
_BUMP_BINS = 1.5
_INPUT_DROPOUT = 0.15
_DROPOUT = 0.35
_MAX_STEPS = 2000
_BATCH_ROWS = 256
_LEARNING_RATE = 0.004
_WARM_UP_SHARE = 0.2
_WEIGHT_DECAY = 0.3
_MOMENTUM, _VARIANCE_MOMENTUM = 0.9, 0.99

Weights = dict[str, Array]


@dataclass(frozen=True)
class HazardNetwork:
    """Gives logits to add to a prior's. ``features`` are [samples, n] and ``per_bin`` is
    [samples, bins, m], both finite and of about unit size."""

    weights: Weights

    @classmethod
    def fit(
        cls, features: Array, per_bin: Array, outcomes: Outcomes, prior_logits: Array, seed: int
    ) -> "HazardNetwork":
        """Trains by AdamW, at a rate that rises and then falls to nothing."""
        random = np.random.default_rng(seed)
        _, bins, bin_features = per_bin.shape
        network = cls(_initial_weights(features.shape[1], bins, bin_features, random))
        watched, labels = np.zeros((2, len(features), bins), np.float32)
        sample, bin_, label = outcomes.at_risk()
        watched[sample, bin_], labels[sample, bin_] = 1, label
        prior_logits = prior_logits.astype(np.float32)
        per_epoch = -(-len(features) // _BATCH_ROWS)
        # With few events, a long training learns them by heart.
        epochs = max(round(np.cbrt(outcomes.happened.sum())), 1)
        batches = [
            rows
            for _ in range(epochs)
            for rows in np.array_split(random.permutation(len(features)), per_epoch)
        ][:_MAX_STEPS]
        means, variances = (
            {name: np.zeros_like(value) for name, value in network.weights.items()}
            for _ in range(2)
        )
        for step, rows in enumerate(batches, 1):
            gradients = network.gradients(
                features[rows], per_bin[rows], prior_logits, watched[rows], labels[rows], random
            )
            done = step / (len(batches) + 1)
            rate = _LEARNING_RATE * min(done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE))
            unbiased = (1 - _VARIANCE_MOMENTUM**step) ** 0.5 / (1 - _MOMENTUM**step)
            for name, gradient in gradients.items():
                means[name] += (1 - _MOMENTUM) * (gradient - means[name])
                variances[name] += (1 - _VARIANCE_MOMENTUM) * (gradient**2 - variances[name])
                move = unbiased * means[name] / (np.sqrt(variances[name]) + 1e-8)
                network.weights[name] -= rate * (move + _WEIGHT_DECAY * network.weights[name])
        return network

    def logits(self, features: Array, per_bin: Array) -> Array:
        return self._layers(features, per_bin, None)[-1]

    def add_logits(self, graph: Graph, features: str, per_bin: str) -> str:
        """What ``logits`` computes, of shape [rows, bins]."""
        op, w = graph.op, self.weights
        first = op("Relu", op("Gemm", features, w["first"], w["first_bias"]))
        second = op("Relu", op("Gemm", first, w["second"], w["second_bias"]))
        steer = graph.new_axis(op("MatMul", second, w["steer"]), 1)
        own = op("Add", op("MatMul", per_bin, w["bin"]), w["bin_bias"])
        narrow = op("Relu", op("Add", own, steer))
        curves = op("Gemm", second, w["curves"] @ _bumps(len(w["bias"])), w["bias"])
        return op("Add", curves, op("Flatten", op("MatMul", narrow, w["out"][:, None]), axis=1))

    def gradients(
        self,
        features: Array,
        per_bin: Array,
        prior_logits: Array,
        watched: Array,
        labels: Array,
        random: np.random.Generator | None,
    ) -> Weights:
        """The gradients of the mean negative log-likelihood; with dropout, if given ``random``."""
        w = self.weights
        inputs, first, second, narrow, logits = self._layers(features, per_bin, random)
        kept_gain = 1.0 if random is None else 1 / (1 - _DROPOUT)
        hazard = 0.5 + 0.5 * np.tanh((logits + prior_logits) / 2)
        at_logits = (hazard - labels) * watched / len(features)
        at_narrow = at_logits[..., None] * w["out"] * (narrow > 0)
        at_steer, at_curves = at_narrow.sum(axis=1), at_logits @ _bumps(len(w["bias"])).T
        at_second = (at_curves @ w["curves"].T + at_steer @ w["steer"].T) * (second > 0) * kept_gain
        at_first = at_second @ w["second"].T * (first > 0) * kept_gain
        return {
            "first": inputs.T @ at_first,
            "first_bias": at_first.sum(axis=0),
            "second": first.T @ at_second,
            "second_bias": at_second.sum(axis=0),
            "curves": second.T @ at_curves,
            "steer": second.T @ at_steer,
            "bin": np.tensordot(per_bin, at_narrow, ((0, 1), (0, 1))),
            "bin_bias": at_narrow.sum(axis=0),
            "out": np.tensordot(at_logits, narrow),
            "bias": at_logits.sum(axis=0),
        }

    def _layers(
        self, features: Array, per_bin: Array, random: np.random.Generator | None
    ) -> tuple[Array, Array, Array, Array, Array]:
        def dropped(values: Array, share: float) -> Array:
            if random is None:
                return values
            is_kept = random.random(values.shape, np.float32) >= share
            return np.asarray(values * is_kept / (1 - share))

        w = self.weights
        inputs = dropped(features, _INPUT_DROPOUT)
        first = dropped((inputs @ w["first"] + w["first_bias"]).clip(0), _DROPOUT)
        second = dropped((first @ w["second"] + w["second_bias"]).clip(0), _DROPOUT)
        narrow = (per_bin @ w["bin"] + w["bin_bias"] + (second @ w["steer"])[:, None]).clip(0)
        curves = second @ w["curves"] @ _bumps(len(w["bias"])) + w["bias"]
        return inputs, first, second, narrow, curves + narrow @ w["out"]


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
