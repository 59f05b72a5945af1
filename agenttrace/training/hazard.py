"""Discrete-time hazard models: the chance of an event in each bin, given none before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from agenttrace.core import Array
from agenttrace.training.boosting import REPEATABLE
from agenttrace.training.graph import Graph, ints
from agenttrace.training.trees import add_booster

if TYPE_CHECKING:
    import lightgbm

_SMALLEST_PROBABILITY = 1e-6
_LEAST_POOLED_HAZARD = 1e-4


@dataclass(frozen=True)
class Outcomes:
    """Each sample passed ``survived`` whole bins, then had the event in the next or was lost."""

    survived: Array
    happened: Array
    bins: int

    @classmethod
    def from_times(cls, event_s: Array, watched_s: Array, edges_s: Array) -> "Outcomes":
        """``event_s`` is the time to the event, infinite if none was seen, and ``watched_s`` how
        long one could have been seen. A bin that was watched in part does not count, even if the
        event fell in it: its survivors are unknown, so events alone would inflate its hazard."""
        event_bin, whole_bins = np.searchsorted(edges_s, [event_s, watched_s], side="right")
        return cls(np.minimum(event_bin, whole_bins), event_bin < whole_bins, len(edges_s))

    def take(self, rows: Array) -> "Outcomes":
        return Outcomes(self.survived[rows], self.happened[rows], self.bins)

    def at_risk(self) -> tuple[Array, Array, Array]:
        """Sample, bin and label for each bin in which a sample was watched."""
        sample, bin_ = np.nonzero(np.arange(self.bins) < (self.survived + self.happened)[:, None])
        return sample, bin_, bin_ == self.survived[sample]

    def pooled_hazard(self) -> Array:
        """One curve for all samples. Each bin is smoothed toward the one before, so a bin that
        the trace was too short to watch does not look like a likely time for the event."""
        _, bin_, label = self.at_risk()
        events = np.bincount(bin_, label, self.bins)
        curve = [0.5]
        for happened, watched in zip(events, np.bincount(bin_, minlength=self.bins), strict=True):
            curve.append((happened + curve[-1]) / (watched + 1))
        return np.clip(curve[1:], _LEAST_POOLED_HAZARD, 1 - _LEAST_POOLED_HAZARD)

    def prior_logits(self) -> Array:
        pooled = self.pooled_hazard()
        return np.asarray(np.log(pooled / (1 - pooled)))

    def log_loss(self, hazard: Array) -> Array:
        """Each sample's negative log-likelihood, in nats."""
        sample, bin_, label = self.at_risk()
        predicted = np.broadcast_to(hazard, (len(self.survived), self.bins))[sample, bin_]
        chance = np.where(label, predicted, 1 - predicted).clip(_SMALLEST_PROBABILITY)
        return np.bincount(sample, -np.log(chance), len(self.survived))


def fit_hazard(
    features: Array,
    outcomes: Outcomes,
    is_validation: Array,
    categorical: Sequence[int],
    parameters: dict[str, Any],
    max_trees: int,
    per_bin: Array | None = None,
    *,
    prior_logits: Array,
) -> "lightgbm.Booster":
    """Boost on a row for each sample and bin: its features, any ``per_bin`` ones (of shape
    [samples, bins, n]), and the bin. Trees start from ``prior_logits``, one a bin. The validation
    samples choose the number of trees; the model is then trained on all samples."""
    import lightgbm

    sample, bin_, label = outcomes.at_risk()
    rows = _bin_rows(features, per_bin, sample, bin_)
    parameters = {"objective": "binary", **REPEATABLE, **parameters}
    everything = lightgbm.Dataset(
        rows,
        label,
        init_score=prior_logits[bin_],
        categorical_feature=list(categorical),
        params=parameters,
        free_raw_data=False,
    )
    held = is_validation[sample]
    trees = max_trees // 4
    if held.any() and not held.all():
        trees = lightgbm.train(
            parameters,
            everything.subset(np.flatnonzero(~held).tolist()),
            max_trees,
            valid_sets=[everything.subset(np.flatnonzero(held).tolist())],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        ).best_iteration
    return lightgbm.train(parameters, everything, max(trees, 1))


def _bin_rows(features: Array, per_bin: Array | None, sample: Array, bin_: Array) -> Array:
    varying = [] if per_bin is None else [per_bin[sample, bin_]]
    return np.column_stack([features[sample], *varying, bin_.astype(np.float32)])


def booster_logits(
    booster: "lightgbm.Booster", features: Array, bins: int, per_bin: Array | None = None
) -> Array:
    """What ``add_booster_logits`` must compute, by LightGBM itself."""
    rows = _bin_rows(features, per_bin, *np.divmod(np.arange(len(features) * bins), bins))
    return np.asarray(booster.predict(rows, raw_score=True)).reshape(-1, bins)


def add_booster_logits(
    graph: Graph, features: str, booster: "lightgbm.Booster", bins: int, per_bin: str | None = None
) -> str:
    """What the trees add to the prior's logit of each bin, of shape [rows, bins]."""
    tiled = graph.op("Tile", graph.op("Unsqueeze", features, ints(1)), ints(1, bins, 1))
    shape = graph.op("Concat", graph.op("Shape", features, end=1), ints(bins, 1), axis=0)
    bin_ = graph.op("Expand", np.arange(bins, dtype=np.float32)[:, None], shape)
    varying = [] if per_bin is None else [per_bin]
    rows = graph.op("Flatten", graph.op("Concat", tiled, *varying, bin_, axis=2), axis=2)
    return graph.op("Reshape", add_booster(graph, rows, booster), ints(-1, bins))


def add_survival(graph: Graph, hazard: str) -> str:
    """The chance of no event by the end of each bin."""
    log_passing = graph.op(
        "Log", graph.op("Max", graph.op("Sub", 1, hazard), _SMALLEST_PROBABILITY)
    )
    return graph.op("Exp", graph.op("CumSum", log_passing, np.array(1, np.int64)))


def add_gittins_index(graph: Graph, hazard: str, edges_s: Array) -> str:
    """For a sample that reaches the start of each bin: the most events a second that waiting can
    yield, over all moments at which one could give up. An event is taken to fall mid-bin."""
    bins = len(edges_s)
    from_here_on = np.triu(np.ones((bins, bins), np.float32))
    last_axis = np.array(2, np.int64)
    # Axis 1 is the starting bin. Working from each start keeps late bins free of underflow.
    ahead = graph.op("Mul", graph.op("Unsqueeze", hazard, ints(1)), from_here_on)
    log_passing = graph.op("Log", graph.op("Max", graph.op("Sub", 1, ahead), _SMALLEST_PROBABILITY))
    reaches = graph.op("Exp", graph.op("CumSum", log_passing, last_axis, exclusive=1))
    events = graph.op("Mul", reaches, ahead)
    waiting = graph.op("Sub", reaches, graph.op("Mul", events, 0.5))
    waited_s = graph.op("Mul", waiting, from_here_on * np.diff(edges_s, prepend=0))
    rate = graph.op(
        "Div",
        graph.op("CumSum", events, last_axis),
        graph.op("Max", graph.op("CumSum", waited_s, last_axis), 1e-9),
    )
    return graph.op("ReduceMax", rate, ints(2), keepdims=0)
