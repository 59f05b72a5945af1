"""Discrete-time hazard models: the chance of an event in each bin, given none before it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from agenttrace.core import Array
from agenttrace.training.boosting import REPEATABLE
from agenttrace.training.graph import Graph, ints
from agenttrace.training.metrics import surprise
from agenttrace.training.trees import add_booster
from agenttrace_predictors.return_curves import DOUBT, LOG_SPREAD, USUAL_REPLY_S

if TYPE_CHECKING:
    import lightgbm

_LEAST_POOLED_HAZARD = 1e-4
_NEVER_S = 1e30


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
        chance = np.where(label, predicted, 1 - predicted)
        return np.bincount(sample, surprise(chance), len(self.survived))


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
        prior_logits: Array,
        parameters: dict[str, Any],
    ) -> "HazardTrees":
        """The first ``categories`` features are categories."""
        import lightgbm

        sample, bin_, label = outcomes.at_risk()
        # About where early stopping ends on real logs, at half the cost of finding that out.
        trees = min(int(np.sqrt(outcomes.happened.sum())) + 1, parameters["num_iterations"])
        parameters = {"objective": "binary", **REPEATABLE, **parameters, "num_iterations": trees}
        data = lightgbm.Dataset(
            np.column_stack([features[sample], per_bin[sample, bin_]]),
            label,
            init_score=prior_logits[bin_],
            categorical_feature=list(range(categories)),
            params=parameters,
        )
        return cls(lightgbm.train(parameters, data))

    def logits(self, features: Array, per_bin: Array) -> Array:
        bins = per_bin.shape[1]
        rows = np.column_stack([features.repeat(bins, axis=0), np.concatenate(per_bin)])
        return np.asarray(self.booster.predict(rows, raw_score=True)).reshape(-1, bins)

    def add_logits(self, graph: Graph, features: str, per_bin: str, bins: int) -> str:
        """What ``logits`` computes, of shape [rows, bins]."""
        tiled = graph.op("Tile", graph.new_axis(features, 1), ints(1, bins, 1))
        rows = graph.op("Flatten", graph.op("Concat", tiled, per_bin, axis=2), axis=2)
        return graph.op("Reshape", add_booster(graph, rows, self.booster), ints(-1, bins))


def _as_declared(
    graph: Graph, reached: str, mass: str, edges_s: Array, from_finish: bool
) -> tuple[str, str]:
    """Moves the chances of reaching each edge, and of a return in each bin, to what the client has
    declared, if anything."""
    op, bins = graph.op, len(edges_s)
    reply_s = 0 if from_finish else graph.or_else(graph.input("reply_s"), USUAL_REPLY_S)
    gap_s = op("Add", graph.input("declared_wait_s"), reply_s)
    gap_s = op("Where", op("Greater", graph.input("declared_end"), 0), _NEVER_S, gap_s)
    is_silent = op("IsNaN", gap_s := graph.new_axis(gap_s, 1))
    log_gap = op("Log", op("Max", op("Where", is_silent, 1, gap_s), 1e-9))
    log_ratios = op("Sub", log_gap, np.log(np.append(1e-30, edges_s)))
    trust, doubt = op("Where", is_silent, 0, 1 - DOUBT), op("Where", is_silent, 1, DOUBT)
    declared = op("Mul", trust, op("Sigmoid", op("Div", log_ratios, LOG_SPREAD)))
    falls = op("Relu", op("MatMul", declared, -np.diff(np.eye(bins + 1))))
    return op("Add", op("Mul", doubt, reached), declared), op("Add", op("Mul", doubt, mass), falls)


def add_curves(
    graph: Graph, logits: str, edges_s: Array, *, from_finish: bool = False
) -> dict[str, str]:
    """The outputs of ``return-time``, as agenttrace_predictors.return_curves defines them. Ages
    count from the request, or with ``from_finish`` from the end of its reply."""
    op, bins = graph.op, len(edges_s)
    # The floor keeps late bins from underflow, which would leave their index 0 / 0.
    log_reached = op("MatMul", op("Softplus", logits), -np.tri(bins + 1, bins, -1).T)
    reached = op("Exp", op("Max", log_reached, -60))
    mass = op("Mul", graph.slice(reached, 0, bins), op("Sigmoid", logits))
    reached, mass = _as_declared(graph, reached, mass, edges_s, from_finish)
    # A column for each bin to start waiting in and each to give up after, marking those between.
    first, last = np.divmod(np.arange(bins * bins), bins)
    place = np.arange(bins)[:, None]
    spans = ((first <= place) & (place <= np.maximum(first, last))).astype(np.float32)
    half_widths_s = spans * np.diff(edges_s, prepend=0)[:, None] / 2
    both_ends_s = np.pad(half_widths_s, ((0, 1), (0, 0))) + np.pad(half_widths_s, ((1, 0), (0, 0)))
    returns = op("MatMul", mass, spans)
    rates = op(
        "Reshape", op("Div", returns, op("MatMul", reached, both_ends_s)), ints(0, bins, bins)
    )
    return {
        "hazard": op("Min", op("Div", mass, graph.slice(reached, 0, bins)), 1),
        "survival": graph.slice(reached, 1, bins + 1),
        "retention": op("ReduceMax", rates, ints(2), keepdims=0),
    }
