"""Discrete-time hazard models: the chance of an event in each bin, given none before it."""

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


@dataclass(frozen=True)
class HazardTrees:
    """Boosted trees on a row for each sample and bin: the sample's ``features``, and its
    ``per_bin`` ones, of shape [samples, bins, n]. They give logits to add to a prior's."""

    booster: "lightgbm.Booster"

    @classmethod
    def fit(
        cls,
        features: Array,
        per_bin: Array,
        categories: int,
        outcomes: Outcomes,
        prior_logits: Array | None,
        is_validation: Array,
        parameters: dict[str, Any],
    ) -> tuple["HazardTrees", "HazardTrees"]:
        """A trial that stops early on the validation samples, and as many trees on all samples."""
        import lightgbm

        sample, bin_, label = outcomes.at_risk()
        parameters = {"objective": "binary", **REPEATABLE, **parameters}
        most, patience = parameters.pop("max_trees"), parameters.pop("patience", 20)
        data = lightgbm.Dataset(
            np.column_stack([features[sample], per_bin[sample, bin_]]),
            label,
            init_score=None if prior_logits is None else prior_logits[bin_],
            categorical_feature=list(range(categories)),
            params=parameters,
            free_raw_data=False,
        )
        held = is_validation[sample]
        if not held.any() or held.all():
            return (cls(lightgbm.train(parameters, data, most // 4)),) * 2
        train, validation = (data.subset(np.flatnonzero(side).tolist()) for side in (~held, held))
        stop = lightgbm.early_stopping(patience, verbose=False)
        trial = lightgbm.train(parameters, train, most, [validation], callbacks=[stop])
        return cls(trial), cls(lightgbm.train(parameters, data, max(trial.best_iteration, 1)))

    def logits(self, features: Array, per_bin: Array) -> Array:
        bins = per_bin.shape[1]
        rows = np.column_stack([features.repeat(bins, axis=0), np.concatenate(per_bin)])
        return np.asarray(self.booster.predict(rows, raw_score=True)).reshape(-1, bins)

    def add_logits(self, graph: Graph, features: str, per_bin: str, bins: int) -> str:
        """What ``logits`` computes, of shape [rows, bins]."""
        tiled = graph.op("Tile", graph.new_axis(features, 1), ints(1, bins, 1))
        rows = graph.op("Flatten", graph.op("Concat", tiled, per_bin, axis=2), axis=2)
        return graph.op("Reshape", add_booster(graph, rows, self.booster), ints(-1, bins))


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
    ahead = graph.op("Mul", graph.new_axis(hazard, 1), from_here_on)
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
