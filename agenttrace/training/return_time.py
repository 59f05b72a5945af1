"""``return-time``: when a context sends its next request to the same model, if ever."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training import hazard
from agenttrace.training.graph import Graph
from agenttrace.training.hazard import Outcomes
from agenttrace.training.hazard_network import HazardNetwork
from agenttrace.training.metrics import reliability
from agenttrace.training.network_inputs import add_flags, add_ramps
from agenttrace.training.return_features import add_features
from agenttrace.training.trainer import (
    TRIAL_ROWS,
    Scores,
    Trained,
    Trainer,
    at_most,
    fell_back,
    label_frame,
    means,
    scored_rows,
    validation_rows,
)
from agenttrace.workload.history import LOGGED_REPLY_S, RequestHistory, Sample
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor
from agenttrace_predictors.inputs import WITH_REPLY
from agenttrace_predictors.return_curves import BELIEVES, curves_of, median_gap_s

# Finest where agents come back, and still fine enough at half an hour to rank idle people.
AGE_EDGES_S = np.array(
    [2.0, 4, 7, 11, 16, 23, 32, 45, 64, 90, 128, 180, 256, 360, 512, 750,
     1100, 1700, 2700, 4500, 8000, 20000, 86400]
)  # fmt: skip
_BINS = len(AGE_EDGES_S)
_MIN_RETURNS = 30
_MAX_REQUESTS = 100_000
# This share of requests is trained on without its reply's duration, which a caller may lack.
_UNTIMED_SHARE = 0.25


def gaps_s(workload: Workload, history: RequestHistory) -> tuple[Array, Array]:
    """The time to each request's return, infinite if none was seen, and how long it was watched.

    On a common clock, a context is watched until the trace ends. A session with its own clock is
    taken as complete, so its last requests never return."""
    if workload.requests["time_us"].has_nulls():
        raise UnsupportedError("some requests have no time")
    time_s = workload.time_us / 1e6
    is_cut_off = workload.has_common_clock or workload.store.ends_early
    watched_until_s = time_s.max(initial=0) if is_cut_off else np.inf
    next_s = np.full(len(time_s), np.inf)
    is_return = history.previous_row >= 0
    next_s[history.previous_row[is_return]] = time_s[is_return]
    return next_s - time_s, watched_until_s - time_s


def return_outcomes(workload: Workload, history: RequestHistory, edges_s: Array) -> Outcomes:
    return Outcomes.from_times(*gaps_s(workload, history), edges_s)


def _labels(workload: Workload) -> pl.DataFrame:
    away_s, watched_s = gaps_s(workload, RequestHistory(workload))
    return label_frame(np.minimum(away_s, watched_s), watched_s < away_s)


def _median_s(answers: Mapping[str, Array], settings: Mapping[str, Any]) -> Array:
    return median_gap_s(answers["survival"], np.array(settings["age_edges_s"]))


def _may_be_under_way(workload: Workload, history: RequestHistory) -> Array:
    """Which requests look like a context's first only because the log began just before them.
    They return as often as later turns do, and would make true first turns look too good."""
    time_us, is_first = workload.time_us, history.previous_row < 0
    gaps_us = (time_us - time_us[history.previous_row])[~is_first]
    is_early = is_first & (time_us - time_us[0] < np.quantile(gaps_us, 0.75))
    # Where most contexts start with the log, as in a benchmark, those are their real starts.
    is_rare = is_early.sum() < is_first.sum() / 2
    return np.asarray(is_early & is_rare & workload.has_common_clock)


def _train(workload: Workload, seed: int) -> Trained:
    history = RequestHistory(workload)
    outcomes = return_outcomes(workload, history, AGE_EDGES_S)
    if (returns := int(outcomes.happened.sum())) < _MIN_RETURNS:
        raise UnsupportedError(
            f"it needs {_MIN_RETURNS} requests that continue an earlier one, and has {returns}"
        )
    is_usable = ~_may_be_under_way(workload, history)
    rows = at_most(np.flatnonzero(is_usable), _MAX_REQUESTS, seed)
    is_timed = pl.Series(np.random.default_rng(seed).random(len(is_usable)) >= _UNTIMED_SHARE)
    inputs = Sample(RequestHistory(workload, pl.when(is_timed).then(LOGGED_REPLY_S)), rows)
    methods, caveats = {}, []
    # Hints are sent with the request, before its reply exists.
    for method, unknown in {"after-reply": (), "before-reply": WITH_REPLY}.items():
        methods[method], has_skill = _fit(Graph(without=unknown), inputs, outcomes, seed)
        if not has_skill:
            caveats.append(fell_back(f"one curve for all requests ({method})"))
    pooled = outcomes.pooled_hazard()
    settings = {
        "age_edges_s": AGE_EDGES_S.tolist(),
        "pooled_hazard": pooled.tolist(),
        "pooled_retention": float(
            curves_of(np.cumprod(1 - pooled)[None], AGE_EDGES_S)["retention"][0, 0]
        ),
        "method": "after-reply",
        BELIEVES: True,
    }
    return Trained(methods["after-reply"], settings, methods, tuple(caveats))


def _fit(graph: Graph, inputs: Sample, outcomes: Outcomes, seed: int) -> tuple[bytes, bool]:
    """The model, and whether it is the network; else it gives the pooled curve."""
    prior, outcomes = outcomes.prior_logits(), outcomes.take(inputs.rows)
    found = add_features(graph, inputs, AGE_EDGES_S)
    flags = add_flags(graph, found.categories, graph.evaluate(found.categories, inputs))
    ramps = add_ramps(graph, found.numbers, graph.evaluate(found.numbers, inputs))
    matrix = graph.op("Concat", flags, ramps, axis=1)
    features = graph.evaluate(matrix, inputs)
    per_bin = graph.evaluate(found.per_bin, inputs).reshape(len(features), _BINS, -1)
    if not _beats_one_curve(features, per_bin, outcomes, validation_rows(inputs, seed), seed):
        return _export(graph, graph.for_each_row(prior, graph.input("turn"))), False
    network = HazardNetwork.fit(features, per_bin, outcomes, prior, seed)
    logits = network.add_logits(graph, matrix, found.per_bin)
    some = slice(None, None, len(features) // 500 + 1)
    trained = network.logits(features[some], per_bin[some])
    graph.require_match(logits, inputs.take(some), trained, 1e-2)
    return _export(graph, logits), True


def _beats_one_curve(
    features: Array, per_bin: Array, outcomes: Outcomes, is_validation: Array, seed: int
) -> bool:
    """Without returns on both sides there is no evidence for the network."""
    train, held = (
        at_most(np.flatnonzero(s), TRIAL_ROWS, seed) for s in (~is_validation, is_validation)
    )
    known, unseen = outcomes.take(train), outcomes.take(held)
    if not (known.happened.any() and unseen.happened.any()):
        return False
    trial = HazardNetwork.fit(features[train], per_bin[train], known, known.prior_logits(), seed)
    predicted = (1 + np.tanh(trial.logits(features[held], per_bin[held]) / 2)) / 2
    return bool(unseen.log_loss(predicted).sum() < unseen.log_loss(known.pooled_hazard()).sum())


def _export(graph: Graph, logits: str) -> bytes:
    curves = hazard.add_curves(graph, logits, AGE_EDGES_S)
    return graph.build({name: (curve, [_BINS]) for name, curve in curves.items()})


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    history = RequestHistory(workload)
    outcomes = return_outcomes(workload, history, np.array(predictor.settings["age_edges_s"]))
    if not outcomes.happened.any():
        raise UnsupportedError("no request in these logs continues an earlier one")
    rows = scored_rows(np.ones(len(history.sessions), bool))
    outcomes, predicted = (
        outcomes.take(rows),
        history.predict(predictor, ["hazard"], rows)["hazard"],
    )
    # A user's own predictions bring no curve, so they are held to the best one for these logs.
    pooled = np.array(predictor.settings.get("pooled_hazard") or outcomes.pooled_hazard())
    losses = {
        "log_loss": outcomes.log_loss(predicted),
        "log_loss_one_curve": outcomes.log_loss(pooled),
    }
    if early := predictor.methods.get("before-reply"):
        early_hazard = history.predict(early, ["hazard"], rows)["hazard"]
        losses["log_loss_before_reply"] = outcomes.log_loss(early_hazard)
    sample, bin_, returned = outcomes.at_risk()
    calibration = reliability(predicted[sample, bin_], returned)
    return Scores(Sample(history, rows), losses["log_loss"], means(losses), calibration)


TRAINER = Trainer(
    "return-time",
    "when a context comes back, if ever, and what its cache is worth at each idle age",
    _train,
    _evaluate,
    {"log_loss": "log_loss_one_curve"},
    "reply",
    _labels,
    _median_s,
)
