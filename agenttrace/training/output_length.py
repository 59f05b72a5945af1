"""``output-length``: the output of this call and of the rest of its workflow (as in Chimera)."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training.arrival import Arrivals
from agenttrace.training.boosting import Committee
from agenttrace.training.distribution import Bins, Curve
from agenttrace.training.metrics import MEDIAN, QUANTILE_LEVELS, coverage, pinball
from agenttrace.training.quantile_forest import QuantileForest
from agenttrace.training.trainer import (
    Scores,
    Trained,
    Trainer,
    fell_back,
    label_frame,
    means,
    scored_rows,
)
from agenttrace.workload.history import RequestHistory, Sample, has_ended
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

_MIN_LABELS = 100
# A workflow's remaining output is a label only where this share of its counts is exact.
_MIN_EXACT_SHARE = 0.8
_P90 = int(np.argmin(np.abs(QUANTILE_LEVELS - 0.9)))
_BINS = 64
_SUSPECT_CORRELATION = 0.3
# Among many weak features, a forest seldom gets to split on the boosted guess.
_STRONGEST_FEATURES = 10
_MAX_TREES = 200
_PARAMETERS = {"min_data_in_leaf": 30, "feature_fraction": 0.4, "max_bin": 255}
_OF_GUESS = {"objective": "huber", "alpha": 0.4, "learning_rate": 0.18, "num_leaves": 31}
_OF_ERROR = {"objective": "l2", "learning_rate": 0.15, "num_leaves": 16}
# Trees and least leaf size. Calls of one workflow have nearly the same remainder, so its leaves
# must be large to span several workflows.
_FORESTS = {"": {"trees": 50, "leaf": 7}, "remaining_": {"trees": 30, "leaf": 150}}


def output_labels(workload: Workload) -> dict[str, Array]:
    """Tokens of this call, and from this call to its session's end, by the prefix of their output
    and metrics. NaN where unknown. In a sum, a stub counts as the mean of its session."""
    tokens = pl.col("output_tokens").cast(pl.Float64)
    exact = pl.when(pl.col("output_exact") & (tokens >= 0)).then(tokens)
    ended = pl.Series(has_ended(workload, workload.requests["session_index"].to_numpy()))
    is_known = exact.is_not_null().mean().over("session_index") >= _MIN_EXACT_SHARE
    remaining = exact.fill_null(exact.mean()).cum_sum(reverse=True).over("session_index")
    table = workload.requests.select(call=exact, rest=pl.when(is_known & ended).then(remaining))
    return {"": table["call"].to_numpy(), "remaining_": table["rest"].to_numpy()}


def _add_first_stage(arrivals: Arrivals, tokens: Array, seed: int) -> tuple[str, Array, Array]:
    """Appends a boosted guess at the length and the likely size of its error. The forest trains on
    out-of-fold values, which are no better than those it will be served. Also returns the columns
    that say most about the length."""
    logs, parameters = np.log1p(tokens), {**_PARAMETERS, "seed": seed}
    guess = Committee.fit(arrivals, logs, parameters | _OF_GUESS, _MAX_TREES)
    misses = np.abs(logs - guess.out_of_fold)
    error = Committee.fit(arrivals, misses, parameters | _OF_ERROR, _MAX_TREES // 8)
    strongest = np.argsort(-guess.gains, kind="stable")[:_STRONGEST_FEATURES]
    features = np.column_stack([arrivals.features, guess.out_of_fold, error.out_of_fold])
    return (
        arrivals.graph.columns([arrivals.matrix, guess.score, error.score]),
        features.astype(np.float32),
        np.append(strongest, len(guess.gains) + np.arange(2)),
    )


def _train(workload: Workload, seed: int) -> Trained:
    labels = output_labels(workload)
    is_exact = ~np.isnan(labels[""])
    if (exact := int(is_exact.sum())) < _MIN_LABELS:
        raise UnsupportedError(f"it needs {_MIN_LABELS} exact output counts and has {exact}")
    arrivals = Arrivals.of(workload, is_exact, seed)
    graph, rows = arrivals.graph, arrivals.inputs.rows
    matrix, features, strongest = _add_first_stage(arrivals, labels[""][rows], seed)
    inputs, _ = arrivals.sample()

    outputs, caveats = {}, list(_caveats(workload, is_exact))
    settings = {"quantile_levels": QUANTILE_LEVELS.tolist()}
    logs, guesses = np.log1p(labels[""][rows]), features[:, arrivals.features.shape[1]]
    has_skill = np.abs(logs - guesses).mean() < np.abs(logs - np.median(logs)).mean()
    if not has_skill:
        caveats.append(fell_back("one distribution for all calls"))
    for prefix, size in _FORESTS.items():
        # A tree whose leaves must hold every label cannot split.
        size = size if has_skill else {"trees": 1, "leaf": len(rows)}
        known = ~np.isnan(labels[prefix][rows])
        tokens = labels[prefix][rows][known]
        if len(tokens) < _MIN_LABELS:
            caveats.append("it gives no remaining output: too few whole sessions have exact counts")
            continue
        bins, used = _bins(tokens), np.arange(features.shape[1]) if prefix else strongest
        forest = QuantileForest.fit(features[known][:, used], tokens, bins, seed, **size)
        chosen = graph.op("Gather", matrix, used, axis=1)
        survival = forest.add_survival(graph, chosen)
        graph.require_match(survival, inputs, forest.survival(graph.evaluate(chosen, inputs)))
        quantiles = Curve(graph, survival, bins).quantiles()
        outputs[f"{prefix}quantiles_tokens"] = (quantiles, [len(QUANTILE_LEVELS)])
        settings[f"{prefix}unconditional_tokens"] = np.quantile(tokens, QUANTILE_LEVELS).tolist()
    return Trained(graph.build(outputs), settings, caveats=tuple(caveats))


def _caveats(workload: Workload, is_exact: Array) -> Iterator[str]:
    if is_exact.mean() < 0.5:
        yield f"only {is_exact.mean():.0%} of its training counts were exact, and may be atypical"
    # Where a client sends each call twice, or a log stamps a call as it ends, the wait before a
    # call holds the time of its own reply.
    duration_s = pl.col("duration_s")
    idle_s = (pl.col("time_us").diff() / 1e6 - duration_s.shift()).over(pl.Series(workload.thread))
    waits = workload.requests.select("trigger", duration_s, idle_s=idle_s).drop_nulls()
    waits = waits.filter(trigger="tool")
    if waits.height >= _MIN_LABELS:
        likeness = waits.select(pl.corr("idle_s", duration_s, method="spearman")).item()
        if likeness > _SUSPECT_CORRELATION:
            yield (
                "in its training logs the wait before a call tracks that call's own duration (rank "
                f"correlation {likeness:.2f}), as when calls are sent twice or stamped late; the "
                "model reads that wait, so expect less skill on live arrival times"
            )


def _bins(tokens: Array) -> Bins:
    """Half the edges follow the data, and half are even in the logarithm, to resolve the tails."""
    even = np.geomspace(1 + tokens.min(), 2 + tokens.max(), _BINS // 2) - 1
    dense = np.quantile(tokens, np.linspace(0, 1, _BINS // 2))
    return Bins(np.unique(np.ceil(np.concatenate([even, dense, even[:1] - 1])).clip(1)), 1.0)


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    labels = output_labels(workload)
    is_exact = ~np.isnan(labels[""])
    if not is_exact.any():
        raise UnsupportedError("there are no exact output counts to score")
    sample = Sample(RequestHistory(workload), scored_rows(is_exact))
    predicted = sample.history.predict(predictor, rows=sample.rows)
    columns: dict[str, Array] = {}
    for prefix, tokens in labels.items():
        if (quantiles := predicted.get(f"{prefix}quantiles_tokens")) is not None:
            actual, simple = (
                tokens[sample.rows],
                predictor.settings[f"{prefix}unconditional_tokens"],
            )
            is_covered = np.where(np.isnan(actual), np.nan, actual <= quantiles[:, _P90])
            columns |= {
                f"{prefix}pinball": pinball(np.log1p(actual), np.log1p(quantiles)),
                f"{prefix}pinball_unconditional": pinball(np.log1p(actual), np.log1p(simple)),
                f"{prefix}p90_coverage": is_covered,
            }
    averages = means(columns)

    def measure(weights: Array) -> dict[str, float]:
        metrics = averages(weights)
        for prefix in labels:
            if simple_loss := metrics.get(f"{prefix}pinball_unconditional"):
                metrics[f"{prefix}skill"] = 1 - metrics[f"{prefix}pinball"] / simple_loss
        return metrics

    calibration = coverage(labels[""][sample.rows], predicted["quantiles_tokens"])
    return Scores(sample, columns["pinball"], measure, calibration)


TRAINER = Trainer(
    "output-length",
    "a call's output tokens before its reply, and the rest of its workflow's where logs allow",
    _train,
    _evaluate,
    {
        "pinball": "pinball_unconditional",
        "remaining_pinball": "remaining_pinball_unconditional",
        **dict.fromkeys(("skill", "p90_coverage")),
    },
    "arrival",
    lambda workload: label_frame(output_labels(workload)[""]),
    lambda answers, settings: answers["quantiles_tokens"][:, MEDIAN],
)
