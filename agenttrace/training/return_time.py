"""``return-time``: when a context sends its next request to the same model, if ever."""

from functools import partial

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training import hazard
from agenttrace.training.arrival import Arrivals
from agenttrace.training.graph import Graph
from agenttrace.training.hazard import HazardTrees, Outcomes
from agenttrace.training.hazard_network import HazardNetwork
from agenttrace.training.metrics import reliability
from agenttrace.training.network_inputs import add_ramps, add_standardized
from agenttrace.training.return_features import WORD_INPUTS, add_bin_features, add_features
from agenttrace.training.trainer import Scores, Trained, Trainer, at_most, means, session_folds
from agenttrace.training.words import vocabulary
from agenttrace.workload.history import RequestHistory, Sample
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

# Finest where agents come back, and still fine enough at half an hour to rank idle people.
AGE_EDGES_S = np.array(
    [2.0, 4, 7, 11, 16, 23, 32, 45, 64, 90, 128, 180, 256, 360, 512, 750,
     1100, 1700, 2700, 4500, 8000, 20000, 86400]
)  # fmt: skip
_BINS = len(AGE_EDGES_S)
_BIN_NUMBERS = np.arange(_BINS, dtype=np.float32)[:, None]
_MIN_RETURNS = 30
_MAX_REQUESTS = 100_000
_NETWORKS = 2
_NETWORKS_SHARE = 0.6
# Long gaps are few and decide most evictions. Random thresholds keep their hazards smooth.
_PARAMETERS = {
    "max_trees": 300,
    "learning_rate": 0.08,
    "num_leaves": 24,
    "min_data_in_leaf": 20,
    "lambda_l2": 20.0,
    "feature_fraction": 0.5,
    "extra_trees": True,
    "max_bin": 63,
}
_EARLY_MAX_REQUESTS = 20_000
_EARLY_PARAMETERS = {
    "max_trees": 80,
    "learning_rate": 0.12,
    "num_leaves": 16,
    "min_data_in_leaf": 40,
    "lambda_l2": 20.0,
    "feature_fraction": 0.4,
    "max_bin": 31,
}


def return_outcomes(workload: Workload, history: RequestHistory, edges_s: Array) -> Outcomes:
    """On a common clock, a context is watched until the trace ends. A session with its own clock
    is taken as complete, so its last requests never return, unless a selection cut it off."""
    if workload.requests["time_us"].has_nulls():
        raise UnsupportedError("some requests have no time")
    time_s = workload.time_us / 1e6
    is_cut_off = workload.has_common_clock or workload.store.ends_early
    watched_until_s = time_s.max(initial=0) if is_cut_off else np.inf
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


def _train(workload: Workload, seed: int) -> Trained:
    history = RequestHistory(workload)
    outcomes = return_outcomes(workload, history, AGE_EDGES_S)
    if (returns := int(outcomes.happened.sum())) < _MIN_RETURNS:
        raise UnsupportedError(
            f"it needs {_MIN_RETURNS} requests that continue an earlier one, and has {returns}"
        )
    is_usable = ~_may_be_under_way(workload, history)
    methods = {"after-reply": _after_reply(workload, outcomes, is_usable, seed)}
    caveats = []
    try:
        methods["before-reply"] = _before_reply(workload, outcomes, is_usable, seed)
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
    history = RequestHistory(workload)
    words = {name: vocabulary(history.column(name), history.sessions) for name in WORD_INPUTS}
    graph, prior = Graph(), outcomes.prior_logits()
    matrix, categories = add_features(graph, words)
    bin_tensor = add_bin_features(graph, AGE_EDGES_S, outcomes.pooled_hazard())
    numbered = graph.op("Concat", bin_tensor, graph.for_each_row(_BIN_NUMBERS, matrix), axis=2)
    inputs = Sample(history, at_most(np.flatnonzero(is_usable), _MAX_REQUESTS, seed))
    outcomes = outcomes.take(inputs.rows)

    def values_of(matrix: str, bin_tensor: str) -> tuple[Array, Array]:
        per_bin = graph.evaluate(bin_tensor, inputs)
        return graph.evaluate(matrix, inputs), per_bin.reshape(len(per_bin), _BINS, -1)

    features, per_bin = values_of(matrix, numbered)
    smooth = (
        add_ramps(graph, matrix, features, categories),
        add_standardized(graph, bin_tensor, per_bin[..., :-1]),
    )
    ramps, standardized = values_of(*smooth)
    is_validation = session_folds(inputs.sessions, 5, seed) == 0
    _, trees = HazardTrees.fit(
        features, per_bin, categories, outcomes, prior, is_validation, {**_PARAMETERS, "seed": seed}
    )
    networks = [
        HazardNetwork.fit(ramps, standardized, outcomes, prior, seed + n) for n in range(_NETWORKS)
    ]
    shares = [1 - _NETWORKS_SHARE, *[_NETWORKS_SHARE / _NETWORKS] * _NETWORKS]
    members = [
        trees.add_logits(graph, matrix, numbered, _BINS),
        *(network.add_logits(graph, *smooth) for network in networks),
    ]
    logits = graph.op("Sum", *map(partial(graph.op, "Mul"), members, shares))
    some = slice(None, None, len(features) // 500 + 1)
    trained = [
        trees.logits(features[some], per_bin[some]),
        *(network.logits(ramps[some], standardized[some]) for network in networks),
    ]
    graph.require_match(logits, inputs.take(some), np.tensordot(shares, trained, 1), 5e-4)
    return _export(graph, logits, prior)


def _before_reply(workload: Workload, outcomes: Outcomes, is_usable: Array, seed: int) -> bytes:
    """For hints that are sent with the request, before its reply exists."""
    arrivals = Arrivals.of(workload, is_usable, seed, _EARLY_MAX_REQUESTS)
    graph, matrix, prior = arrivals.graph, arrivals.matrix, outcomes.prior_logits()
    per_bin = np.broadcast_to(_BIN_NUMBERS, (len(arrivals.features), _BINS, 1))
    data = arrivals.features, per_bin, arrivals.categories, outcomes.take(arrivals.inputs.rows)
    _, trees = HazardTrees.fit(
        *data, prior, arrivals.fold == 0, {**_EARLY_PARAMETERS, "seed": seed}
    )
    logits = trees.add_logits(graph, matrix, graph.for_each_row(_BIN_NUMBERS, matrix), _BINS)
    inputs, features = arrivals.sample()
    graph.require_match(logits, inputs, trees.logits(features, per_bin[: len(features)]))
    return _export(graph, logits, prior)


def _export(graph: Graph, logits: str, prior: Array) -> bytes:
    bin_hazard = graph.op("Sigmoid", graph.op("Add", logits, prior))
    return graph.build(
        {
            "hazard": (bin_hazard, [_BINS]),
            "survival": (hazard.add_survival(graph, bin_hazard), [_BINS]),
            "retention": (hazard.add_gittins_index(graph, bin_hazard, AGE_EDGES_S), [_BINS]),
        }
    )


def _first_index(bin_hazard: Array) -> float:
    graph = Graph()
    index = hazard.add_gittins_index(graph, graph.input("hazard", len(bin_hazard)), AGE_EDGES_S)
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
    return Scores(history.sessions, means(losses), calibration)


TRAINER = Trainer(
    "return-time",
    "when a context comes back, if ever, and what its cache is worth at each idle age",
    _train,
    _evaluate,
    {"log_loss": "log_loss_one_curve"},
)
