"""``tool-intent``: whether a call will end in a tool call, before its reply (as in Maestro)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training.arrival import Arrivals
from agenttrace.training.boosting import Committee
from agenttrace.training.graph import Graph, ints
from agenttrace.training.metrics import auc, calibration_error, reliability, surprise
from agenttrace.training.trainer import Scores, Trained, Trainer, label_frame, means
from agenttrace.workload.history import RequestHistory, Sample
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

_MIN_OF_EACH = 20
_MAX_TREES = 300
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 24,
    "extra_trees": True,
    "min_data_in_leaf": 20,
    "lambda_l2": 10.0,
    "feature_fraction_bynode": 0.3,
    "max_bin": 63,
}
_LEAST_PROBABILITY = 0.001
_RESAMPLES = 30
_KNOTS = 60


def intent_labels(workload: Workload) -> Array:
    """1 or 0, or NaN where the log does not say."""
    return workload.requests["calls_tool"].cast(pl.Float32).to_numpy()


@dataclass(frozen=True)
class IntentModel:
    committee: Committee
    # The calibration: a line through these scores and probabilities, flat beyond the ends.
    scores: Array
    probabilities: Array

    @classmethod
    def fit(cls, arrivals: Arrivals, labels: Array, seed: int) -> "IntentModel":
        """``labels`` has one for each row of ``arrivals``."""
        known = ~np.isnan(labels)
        features, labels, fold = arrivals.features[known], labels[known], arrivals.fold[known]
        _require_both_kinds(labels)
        if set(fold) != set(arrivals.fold):
            raise UnsupportedError("too few sessions say whether a call ended in a tool call")
        parameters = {**_PARAMETERS, "seed": seed}
        committee = Committee.fit(
            features, labels, fold, arrivals.categories, parameters, _MAX_TREES
        )
        return cls(committee, *_calibration(committee.out_of_fold(features, fold), labels, seed))

    def calibrated(self, scores: Array) -> Array:
        return np.asarray(np.interp(scores, self.scores, self.probabilities))

    def add_probability(self, graph: Graph, features: str) -> str:
        """The calibrated chance of a tool call, of shape [rows, 1]."""
        above = graph.op("Sub", self.committee.add_score(graph, features), self.scores[:-1])
        climbed = graph.op("Clip", graph.op("Div", above, np.diff(self.scores)), 0, 1)
        rise = graph.op("MatMul", climbed, np.diff(self.probabilities)[:, None])
        return graph.op("Add", rise, float(self.probabilities[0]))


def _calibration(scores: Array, labels: Array, seed: int) -> tuple[Array, Array]:
    """The mean of isotonic fits to resamples, since the steps of a single fit are partly noise."""
    knots = np.unique(np.quantile(scores, np.linspace(0, 1, _KNOTS)).round(3))
    # A last point gives the line a segment even where all scores are equal.
    knots = np.append(knots, knots[-1] + 1)
    draws = np.random.default_rng(seed).integers(len(scores), size=(_RESAMPLES, len(scores)))
    fits = [np.interp(knots, *centred_isotonic(scores[rows], labels[rows])) for rows in draws]
    return knots, np.mean(fits, axis=0).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)


def centred_isotonic(scores: Array, labels: Array) -> tuple[Array, Array]:
    """Isotonic regression with each flat step shrunk to its centre, which keeps the ranking."""
    from sklearn.isotonic import IsotonicRegression

    fitted = IsotonicRegression().fit_transform(scores, labels.astype(float))
    levels, step = np.unique(fitted, return_inverse=True)
    return np.bincount(step, scores) / np.bincount(step), levels


def _require_both_kinds(labels: Array) -> None:
    with_tool, without = int((labels == 1).sum()), int((labels == 0).sum())
    if not with_tool + without:
        raise UnsupportedError("the logs do not say whether a call ended in a tool call")
    if min(with_tool, without) < _MIN_OF_EACH:
        raise UnsupportedError(
            f"it needs {_MIN_OF_EACH} calls that end in a tool call and {_MIN_OF_EACH} that do "
            f"not, and has {with_tool:,} and {without:,}"
        )


def _train(workload: Workload, seed: int) -> Trained:
    labels = intent_labels(workload)
    _require_both_kinds(labels)
    arrivals = Arrivals.of(workload, ~np.isnan(labels), seed)
    intent = IntentModel.fit(arrivals, labels[arrivals.inputs.rows], seed)
    graph = arrivals.graph
    probability = graph.op("Reshape", intent.add_probability(graph, arrivals.matrix), ints(-1))
    inputs, features = arrivals.sample()
    trained = intent.calibrated(intent.committee.score(features))
    graph.require_match(probability, inputs, trained, 1e-3)
    model = graph.build({"probability": (probability, [])})
    return Trained(model, {"base_rate": float(np.nanmean(labels))})


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    labels = intent_labels(workload)
    known = ~np.isnan(labels)
    if not known.any():
        raise UnsupportedError("the logs do not say whether a call ended in a tool call")
    sample = Sample(RequestHistory(workload), np.flatnonzero(known))
    predicted = sample.history.predict(predictor, rows=sample.rows)["probability"]
    happened, base_rate = labels[known] == 1, predictor.settings["base_rate"]
    losses, simple = (surprise(np.where(happened, p, 1 - p)) for p in (predicted, base_rate))
    mean_losses = means({"log_loss": losses, "log_loss_base_rate": simple})

    def measure(weights: Array) -> dict[str, float]:
        return {
            "auc": auc(predicted, happened, weights),
            "ece": calibration_error(predicted, happened, weights),
            **mean_losses(weights),
        }

    return Scores(sample, losses, measure, reliability(predicted, happened))


TRAINER = Trainer(
    "tool-intent",
    "whether a call will end in a tool call, before its reply",
    _train,
    _evaluate,
    {"log_loss": "log_loss_base_rate", "auc": None, "ece": None},
    "arrival",
    lambda workload: label_frame(intent_labels(workload)),
    lambda answers, settings: answers["probability"],
)
