"""``tool-intent``: whether a call will end in a tool call, before its reply (as in Maestro)."""

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training.arrival import Arrivals
from agenttrace.training.boosting import Committee
from agenttrace.training.graph import ints
from agenttrace.training.metrics import Ranking, reliability, surprise
from agenttrace.training.trainer import Scores, Trained, Trainer, label_frame, means, scored_rows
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


def _calibration(scores: Array, labels: Array, seed: int) -> tuple[Array, Array]:
    """Scores and their probabilities, between which the calibration is a line. It is the mean of
    isotonic fits to resamples, since the steps of a single fit are partly noise."""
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


def _known_labels(workload: Workload) -> tuple[Array, Array]:
    labels = intent_labels(workload)
    if not (is_known := ~np.isnan(labels)).any():
        raise UnsupportedError("the logs do not say whether a call ended in a tool call")
    return labels, is_known


def _require_both_kinds(labels: Array) -> None:
    with_tool, without = int((labels == 1).sum()), int((labels == 0).sum())
    if min(with_tool, without) < _MIN_OF_EACH:
        raise UnsupportedError(
            f"it needs {_MIN_OF_EACH} calls that end in a tool call and {_MIN_OF_EACH} that do "
            f"not, and has {with_tool:,} and {without:,}"
        )


def _train(workload: Workload, seed: int) -> Trained:
    labels, is_known = _known_labels(workload)
    _require_both_kinds(labels)
    arrivals = Arrivals.of(workload, is_known, seed, reads_arguments=True)
    graph, drawn = arrivals.graph, labels[arrivals.inputs.rows]
    _require_both_kinds(drawn)
    committee = Committee.fit(arrivals, drawn, {**_PARAMETERS, "seed": seed}, _MAX_TREES)
    scores, chances = _calibration(committee.out_of_fold, drawn, seed)

    op = graph.op
    climbed = op("Clip", op("Div", op("Sub", committee.score, scores[:-1]), np.diff(scores)), 0, 1)
    rise = op("MatMul", climbed, np.diff(chances)[:, None])
    probability = op("Reshape", op("Add", rise, float(chances[0])), ints(-1))
    inputs, _ = arrivals.sample()
    calibrated = np.interp(graph.evaluate(committee.score, inputs), scores, chances)
    graph.require_match(probability, inputs, calibrated, 1e-3)
    model = graph.build({"probability": (probability, [])})
    return Trained(model, {"base_rate": float(np.nanmean(labels))})


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    labels, known = _known_labels(workload)
    sample = Sample(RequestHistory(workload), scored_rows(known))
    predicted = sample.history.predict(predictor, rows=sample.rows)["probability"]
    happened, base_rate = labels[sample.rows] == 1, predictor.settings["base_rate"]
    losses, simple = (surprise(np.where(happened, p, 1 - p)) for p in (predicted, base_rate))
    mean_losses = means({"log_loss": losses, "log_loss_base_rate": simple})
    ranking = Ranking(predicted, happened)

    def measure(weights: Array) -> dict[str, float]:
        return {
            "auc": ranking.auc(weights),
            "ece": ranking.calibration_error(weights),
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
