"""``return-time``: when a context sends its next request to the same model, if ever."""

from functools import partial

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training import hazard
from agenttrace.training.arrival import Arrivals
from agenttrace.training.graph import Graph, require_match
from agenttrace.training.hazard import Outcomes
from agenttrace.training.hazard_network import HazardNetwork
from agenttrace.training.metrics import reliability
from agenttrace.training.network_inputs import add_ramps, add_standardized
from agenttrace.training.return_features import WORD_INPUTS, add_bin_features, add_features
from agenttrace.training.trainer import (
    FitOptions,
    Scores,
    Trained,
    Trainer,
    at_most,
    means,
    session_folds,
    vocabulary,
)
from agenttrace.workload.history import RequestHistory
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

# Finest where agents come back, and still fine enough at half an hour to rank idle people.
AGE_EDGES_S = np.array(
    [2.0, 4, 7, 11, 16, 23, 32, 45, 64, 90, 128, 180, 256, 360, 512, 750,
     1100, 1700, 2700, 4500, 8000, 20000, 86400]
)  # fmt: skip
_BINS = len(AGE_EDGES_S)
_MIN_RETURNS = 30
_MAX_REQUESTS = 100_000
_NETWORKS = 2
_NETWORKS_SHARE = 0.6
_MAX_TREES = 300
# Long gaps are few and decide most evictions. Random thresholds keep their hazards smooth.
_PARAMETERS = {
    "learning_rate": 0.08,
    "num_leaves": 24,
    "min_data_in_leaf": 20,
    "lambda_l2": 20.0,
    "feature_fraction": 0.5,
    "extra_trees": True,
    "max_bin": 63,
}
_EARLY_MAX_REQUESTS = 20_000
_EARLY_MAX_TREES = 80
_EARLY_PARAMETERS = {
    "learning_rate": 0.12,
    "num_leaves": 16,
    "min_data_in_leaf": 40,
    "lambda_l2": 20.0,
    "feature_fraction": 0.4,
    "max_bin": 31,
}


def return_outcomes(workload: Workload, history: RequestHistory, edges_s: Array) -> Outcomes:
    """On a common clock, a context is watched until the trace ends. A session with its own clock
    is taken as complete, so its last requests never return."""
    if workload.requests["time_us"].has_nulls():
        raise UnsupportedError("some requests have no time")
    time_s = workload.time_us / 1e6
    watched_until_s = time_s.max(initial=0) if workload.has_common_clock else np.inf
    next_s = np.full(len(time_s), np.inf)
    is_return = history.previous_row >= 0
    next_s[history.previous_row[is_return]] = time_s[is_return]
    return Outcomes.from_times(next_s - time_s, watched_until_s - time_s, edges_s)


def _may_be_under_way(workload: Workload, history: RequestHistory) -> Array:
    """Which requests look like a context's first only because the log began just before them.
    They return as often as later turns do, and would make true first turns look too good."""
    time_us, is_first = workload.time_us, history.previous_row < 0
    gaps_us = (time_us - time_us[history.previous_row])[~is_first]
    is_early = is_first & (time_us - time_us[0] < np.quantile(gaps_us, 0.75))
    # Where most contexts start with the log, as in a benchmark, those are their real starts.
    is_rare = is_early.sum() < is_first.sum() / 2
    return np.asarray(is_early & is_rare & workload.has_common_clock)


def _train(workload: Workload, options: FitOptions) -> Trained:
    history = RequestHistory(workload)
    outcomes = return_outcomes(workload, history, AGE_EDGES_S)
    if (returns := int(outcomes.happened.sum())) < _MIN_RETURNS:
        raise UnsupportedError(
            f"it needs {_MIN_RETURNS} requests that continue an earlier one, and has {returns}"
        )
    is_usable = ~_may_be_under_way(workload, history)
    methods = {"after-reply": _after_reply(workload, outcomes, is_usable, options.seed)}
    caveats = []
    try:
        methods["before-reply"] = _before_reply(workload, outcomes, is_usable, options.seed)
    except UnsupportedError as reason:
        caveats.append(f"no before-reply method, as {reason}")
    pooled = outcomes.pooled_hazard()
    settings = {
        "age_edges_s": AGE_EDGES_S.tolist(),
        "pooled_hazard": pooled.tolist(),
        "pooled_retention": _first_index(pooled),
        "method": "after-reply",
    }
    return Trained(methods["after-reply"], settings, methods, tuple(caveats))


def _after_reply(workload: Workload, outcomes: Outcomes, is_usable: Array, seed: int) -> bytes:
    """A weighted mean of the logits of boosted trees and of networks."""
    history, sessions = RequestHistory(workload), workload.requests["session_index"].to_numpy()
    words = {name: vocabulary(v, sessions) for name, v in history.inputs(WORD_INPUTS).items()}
    graph, prior = Graph(), outcomes.prior_logits()
    matrix, categories = add_features(graph, words)
    bin_tensor = add_bin_features(graph, AGE_EDGES_S, outcomes.pooled_hazard())
    rows = at_most(np.flatnonzero(is_usable), _MAX_REQUESTS, seed)
    inputs, outcomes = history.inputs(graph.input_names, rows), outcomes.take(rows)

    def values_of(matrix: str, bin_tensor: str) -> tuple[Array, Array]:
        per_bin = graph.evaluate(graph.columns([bin_tensor]), inputs)
        return graph.evaluate(matrix, inputs), per_bin.reshape(len(rows), _BINS, -1)

    features, per_bin = values_of(matrix, bin_tensor)
    smooth = (
        add_ramps(graph, matrix, features, categories),
        add_standardized(graph, bin_tensor, per_bin),
    )
    ramps, standardized = values_of(*smooth)
    booster = hazard.fit_hazard(
        features,
        outcomes,
        session_folds(sessions[rows], 5, seed) == 0,
        range(categories),
        {**_PARAMETERS, "seed": seed},
        _MAX_TREES,
        per_bin,
        prior_logits=prior,
    )
    networks = [
        HazardNetwork.fit(ramps, standardized, outcomes, prior, seed + n) for n in range(_NETWORKS)
    ]
    shares = [1 - _NETWORKS_SHARE, *[_NETWORKS_SHARE / _NETWORKS] * _NETWORKS]
    members = [
        hazard.add_booster_logits(graph, matrix, booster, _BINS, bin_tensor),
        *(network.add_logits(graph, *smooth) for network in networks),
    ]
    logits = graph.op("Sum", *map(partial(graph.op, "Mul"), members, shares))
    sample = slice(None, None, len(rows) // 500 + 1)
    trained = [
        hazard.booster_logits(booster, features[sample], _BINS, per_bin[sample]),
        *(network.logits(ramps[sample], standardized[sample]) for network in networks),
    ]
    sample_inputs = {name: values[sample] for name, values in inputs.items()}
    return _export(graph, logits, prior, sample_inputs, np.tensordot(shares, trained, 1))


def _before_reply(workload: Workload, outcomes: Outcomes, is_usable: Array, seed: int) -> bytes:
    """For hints that are sent with the request, before its reply exists."""
    arrivals = Arrivals.of(workload, is_usable, seed, _EARLY_MAX_REQUESTS)
    prior = outcomes.prior_logits()
    booster = hazard.fit_hazard(
        arrivals.features,
        outcomes.take(arrivals.rows),
        arrivals.fold == 0,
        range(arrivals.categories),
        {**_EARLY_PARAMETERS, "seed": seed},
        _EARLY_MAX_TREES,
        prior_logits=prior,
    )
    logits = hazard.add_booster_logits(arrivals.graph, arrivals.matrix, booster, _BINS)
    inputs, features = arrivals.sample()
    trained = hazard.booster_logits(booster, features, _BINS)
    return _export(arrivals.graph, logits, prior, inputs, trained)


def _export(
    graph: Graph, logits: str, prior: Array, inputs: dict[str, Array], trained_logits: Array
) -> bytes:
    """The model, once it has given the trained answers for these inputs."""
    bin_hazard = graph.op("Sigmoid", graph.op("Add", logits, prior))
    model = graph.build(
        {
            "hazard": (bin_hazard, [_BINS]),
            "survival": (hazard.add_survival(graph, bin_hazard), [_BINS]),
            "retention": (hazard.add_gittins_index(graph, bin_hazard, AGE_EDGES_S), [_BINS]),
        }
    )
    exported = Predictor(model, {}).predict_batch(inputs)["hazard"]
    require_match("return-time", exported, 1 / (1 + np.exp(-trained_logits - prior)))
    return model


def _first_index(bin_hazard: Array) -> float:
    graph = Graph()
    index = hazard.add_gittins_index(graph, graph.number("hazard", len(bin_hazard)), AGE_EDGES_S)
    return float(graph.evaluate(index, {"hazard": bin_hazard[None]})[0, 0])


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    history = RequestHistory(workload)
    outcomes = return_outcomes(workload, history, np.array(predictor.settings["age_edges_s"]))
    if not outcomes.happened.any():
        raise UnsupportedError("no request in these logs continues an earlier one")
    predicted = history.predict(predictor, ["hazard"])["hazard"]
    pooled = np.array(predictor.settings["pooled_hazard"])
    losses = {
        "log_loss": outcomes.log_loss(predicted),
        "log_loss_one_curve": outcomes.log_loss(pooled),
    }
    if early := predictor.methods.get("before-reply"):
        early_hazard = history.predict(early, ["hazard"])["hazard"]
        losses["log_loss_before_reply"] = outcomes.log_loss(early_hazard)
    sample, bin_, returned = outcomes.at_risk()
    calibration = reliability(predicted[sample, bin_], returned)
    return Scores(workload.requests["session_index"].to_numpy(), means(losses), calibration)


TRAINER = Trainer(
    "return-time",
    "when a context comes back, if ever, and what its cache is worth at each idle age",
    _train,
    _evaluate,
    baselines={"log_loss": "log_loss_one_curve"},
)
