"""``next-agent``: a workflow's next steps or its end, once this call's reply is known."""

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.base.extras import require_extra
from agenttrace.core import Array
from agenttrace.training.graph import Graph
from agenttrace.training.metrics import reliability, surprise
from agenttrace.training.next_agent import counting, graphsage
from agenttrace.training.next_agent.steps import STEPS_AHEAD, Steps
from agenttrace.training.trainer import (
    Scores,
    Trained,
    Trainer,
    at_most,
    fell_back,
    means,
    scored_rows,
    session_folds,
)
from agenttrace.workload.history import RequestHistory, Sample
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

_MIN_STEPS = 50
_MAX_STEPS = 60_000
_TOP_K = 3


def _targets(steps: Steps, workload: Workload) -> tuple[Sample, Array]:
    """Every request, and the labels of the steps after each."""
    inputs = Sample(RequestHistory(workload), np.arange(workload.requests.height))
    graph = Graph()
    current = graph.evaluate(graph.to_float(steps.add_path(graph)), inputs)[:, 0]
    return inputs, steps.targets(workload, current)


def _labels(workload: Workload) -> pl.DataFrame:
    """Rare names too, so that a label is the same in whichever part of the logs it stands."""
    steps = Steps.learn(workload, every_name=True)
    labels, (_, targets) = steps.labels, _targets(steps, workload)
    names = [labels[label] if label >= 0 else None for label in targets[:, 0].tolist()]
    return pl.DataFrame({"label": pl.Series(names, dtype=pl.String), "censored": False})


def _train(workload: Workload, seed: int) -> Trained:
    steps = Steps.learn(workload)
    inputs, targets = _targets(steps, workload)
    rows = at_most(np.flatnonzero(targets[:, 0] >= 0), _MAX_STEPS, seed)
    inputs, targets = inputs.take(rows), targets[rows]
    if len(rows) < _MIN_STEPS:
        raise UnsupportedError(f"it needs {_MIN_STEPS} steps and has {len(rows)}")
    if not steps.names or len(np.unique(inputs.sessions)) < 2:
        raise UnsupportedError(f"none of the {steps.kind} appears in three training sessions")
    require_extra("torch", "torch", "torch_geometric")

    fold = session_folds(inputs.sessions, 8, seed)
    graphsage_model, network_losses = graphsage.fit(steps, inputs, targets, fold, seed)
    markov_model, markov_losses = counting.fit_markov(steps, inputs, targets, fold)
    methods = {
        "graphsage": graphsage_model,
        "markov": markov_model,
        "patterns": counting.fit_patterns(steps, inputs, targets),
    }
    best = "graphsage" if np.nanmean(network_losses - markov_losses) < 0 else "markov"
    settings = {
        "method": best,
        "steps": steps.kind,
        "labels": steps.labels,
        "majority": int(np.bincount(targets[:, 0]).argmax()),
    }
    caveats = (fell_back("a Markov chain"),) if best == "markov" else ()
    return Trained(methods[best], settings, methods, caveats)


def _in_top(scores: Array, actual: Array, count: int) -> Array:
    """A label with a score of 0 was not proposed."""
    top = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    is_proposed = np.take_along_axis(scores, top, axis=1) > 0
    return np.asarray(((top == actual[:, None]) & is_proposed).any(axis=1))


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    steps = Steps(predictor.settings["steps"], predictor.settings["labels"][1:-2])
    if steps.kind == "tools" and workload.tool_calls.is_empty():
        raise UnsupportedError("it predicts tools, and the logs name none")
    history = RequestHistory(workload)
    current = history.predict(predictor.methods["markov"], ["current"])["current"]
    targets = steps.targets(workload, current)
    scored = scored_rows(targets[:, 0] >= 0)
    if not len(scored):
        raise UnsupportedError("no request has a known next step")
    targets, rows = targets[scored], np.arange(len(scored))
    answers = {name: history.predict(each, rows=scored) for name, each in predictor.methods.items()}

    values = {"accuracy_majority": targets[:, 0] == predictor.settings["majority"]}
    default = predictor.settings["method"]
    for suffix, method in (("", default), ("_markov", "markov")):
        forecast = answers[method]["probabilities"]
        for step in range(STEPS_AHEAD):
            prefix, actual = f"step{step + 1}_" if step else "", targets[:, step]
            for metric, column in (
                ("accuracy", _in_top(forecast[:, step], actual, 1)),
                ("log_loss", surprise(forecast[rows, step, actual])),
            ):
                values[f"{prefix}{metric}{suffix}"] = np.where(actual >= 0, column, np.nan)
        values[f"top{_TOP_K}_recall{suffix}"] = _in_top(forecast[:, 0], targets[:, 0], _TOP_K)
    for count in (1, _TOP_K):
        found = _in_top(answers["patterns"]["confidence"], targets[:, 0], count)
        values[f"top{count}_recall_patterns"] = found

    first = answers[default]["probabilities"][:, 0]
    calibration = reliability(first.max(axis=1), first.argmax(axis=1) == targets[:, 0])
    return Scores(Sample(history, scored), values["log_loss"], means(values), calibration)


TRAINER = Trainer(
    "next-agent",
    "a workflow's next three agents or its end; tools stand in where there is one agent",
    _train,
    _evaluate,
    {"log_loss": "log_loss_markov", "accuracy": "accuracy_markov"},
    "reply",
    _labels,
    lambda answers, settings: answers["probabilities"][:, 0].max(axis=1),
)
