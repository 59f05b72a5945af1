"""``tool-latency``: the time from a tool call to its result, by five methods."""

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training.metrics import MEDIAN, QUANTILE_LEVELS, coverage, pinball
from agenttrace.training.tool_latency import argument_groups, boosted, tables
from agenttrace.training.tool_latency.calls import BINS, Calls
from agenttrace.training.trainer import (
    TRIAL_ROWS,
    Scores,
    Trained,
    Trainer,
    at_most,
    means,
    scored_rows,
    validation_rows,
)
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

_MAX_CALLS = 40_000
# The calls that a cache cares about.
_LONG_S = 10.0
_METHODS = {
    "per-tool": tables.fit_per_tool,
    "per-command": tables.fit_per_command,
    "clusters": argument_groups.fit,
    "recent": tables.fit_recent,
    "boosted": boosted.fit,
}


def _quantiles_s(predictor: Predictor, calls: Calls) -> Array:
    return calls.history.predict(predictor, ["quantiles_s"], calls.rows)["quantiles_s"]


def _loss(calls: Calls, quantiles_s: Array) -> Array:
    return pinball(BINS.log(calls.seconds), BINS.log(quantiles_s))


def _labels(workload: Workload) -> pl.DataFrame:
    seconds = pl.coalesce("elapsed_s", "censored_s")
    label, censored = pl.when(seconds >= 0).then(seconds), pl.col("elapsed_s").is_null()
    return workload.tool_calls.select(label=label, censored=censored)


def _train(workload: Workload, seed: int) -> Trained:
    if workload.tool_calls.is_empty():
        raise UnsupportedError("the logs name no tool calls")
    calls = Calls.timed(workload)
    if (finished := int(calls.finished.sum())) < tables.MIN_CALLS:
        raise UnsupportedError(f"it needs {tables.MIN_CALLS} timed tool calls and has {finished}")
    calls = calls.take(at_most(np.arange(len(calls)), _MAX_CALLS, seed))
    methods = {name: fit(calls, seed) for name, fit in _METHODS.items()}

    # With too few sessions to compare methods on, the simplest is the default.
    losses = {"per-tool": 0.0}
    is_validation = validation_rows(calls, seed)
    train, validation = (
        calls.take(at_most(np.flatnonzero(side), TRIAL_ROWS, seed))
        for side in (~is_validation, is_validation & calls.finished)
    )
    if min(train.finished.sum(), len(validation)) >= tables.MIN_CALLS:
        validation = validation.take(slice(None, None, len(validation) // 1500 + 1))
        for name, fit in _METHODS.items():
            trial = Predictor(fit(train, seed), {}, threads=0)
            losses[name] = _loss(validation, _quantiles_s(trial, validation)).mean()
    best = min(losses, key=losses.__getitem__)
    settings = {
        "method": best,
        "cdf_edges_s": BINS.edges.tolist(),
        "quantile_levels": QUANTILE_LEVELS.tolist(),
    }
    return Trained(methods[best], settings, methods)


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    calls = Calls.timed(workload)
    calls = calls.take(scored_rows(calls.finished))
    if not len(calls):
        raise UnsupportedError("there are no timed tool calls to score")
    quantiles_s = {name: _quantiles_s(method, calls) for name, method in predictor.methods.items()}
    default_s = quantiles_s[predictor.settings["method"]]
    losses = {
        "pinball": _loss(calls, default_s),
        **{f"pinball_{k.replace('-', '_')}": _loss(calls, v) for k, v in quantiles_s.items()},
        "pinball_one_cdf": _loss(calls, predictor.methods["per-tool"].predict()["quantiles_s"]),
    }
    compared = {"": default_s} | (
        {"_recent": quantiles_s["recent"]} if "recent" in quantiles_s else {}
    )
    for suffix, predicted_s in compared.items():
        losses[f"pinball_s{suffix}"] = pinball(calls.seconds, predicted_s)
        is_long = calls.seconds > _LONG_S
        losses[f"long_pinball{suffix}"] = np.where(is_long, _loss(calls, predicted_s), np.nan)
    return Scores(calls, losses["pinball"], means(losses), coverage(calls.seconds, default_s))


TRAINER = Trainer(
    "tool-latency",
    "how long a tool call will take",
    _train,
    _evaluate,
    {metric: f"{metric}_recent" for metric in ("pinball", "pinball_s", "long_pinball")},
    "call",
    _labels,
    lambda answers, settings: answers["quantiles_s"][:, MEDIAN],
)
