"""The methods that count: a smoothed Markov chain, and frequent patterns (as in PASTE)."""

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph, Inputs, ints, string
from agenttrace.training.metrics import surprise
from agenttrace.training.next_agent.steps import STEPS_AHEAD, Steps, build

_MARKOV_ORDER = 3
_PRIOR_STRENGTHS = (0.5, 1, 2, 4, 8, 16, 32, 64, 128, 512)
_LONGEST_PATTERN = 4
_MIN_SUPPORT = 5
_MIN_CONFIDENCE = 0.2
# More than any label, with or without a status.
_KEY_BASE = 256


def _keys(events: Array, length: int) -> Array:
    return np.asarray(events[:, :length] @ _KEY_BASE ** np.arange(length))


def _add_row(graph: Graph, events: str, length: int, known_keys: Array) -> str:
    """The place of the latest events among the known keys, from 1; 0 if they are not there."""
    digits = graph.op("Mul", graph.slice(events, 0, length), _KEY_BASE ** np.arange(length))
    key = graph.op("ReduceSum", digits, ints(1), keepdims=0)
    return graph.lookup(key, {key: row for row, key in enumerate(known_keys.tolist(), 1)})


def _count(context: Array, targets: Array, labels: int) -> Array:
    """How often each label follows each context: [contexts, steps, labels]."""
    counts = np.zeros((context.max() + 1, targets.shape[1], labels))
    row, step = np.nonzero(targets >= 0)
    np.add.at(counts, (context[row], step, targets[row, step]), 1)
    return counts


def _smoothed(counts: Array, shorter: Array, strength: float) -> Array:
    return np.asarray((counts + strength * shorter) / (counts.sum(-1, keepdims=True) + strength))


def fit_markov(steps: Steps, inputs: Inputs, targets: Array, fold: Array) -> tuple[bytes, Array]:
    """Each order takes the one below as a Dirichlet prior, whose strength is cross-validated. Also
    returns each row's log loss out of fold."""
    graph, labels = Graph(), len(steps.labels)
    path = steps.add_path(graph)
    events = graph.evaluate(graph.to_float(path), inputs).astype(np.int64)
    scored = np.flatnonzero(targets[:, 0] >= 0)
    # Out of fold, the chance of each row's next step; and by all the data, its whole forecast.
    chance, trained = np.full(len(scored), 1 / labels), np.array(1 / labels)
    forecast = graph.op("Identity", 1 / labels)
    for order in range(_MARKOV_ORDER + 1):
        keys, context = np.unique(_keys(events, order), return_inverse=True)
        counts = _count(context, targets, labels)
        in_fold = context * (fold.max() + 1) + fold
        own = _count(in_fold, targets[:, :1], labels)[in_fold[scored], 0]
        others = counts[context[scored], 0] - own
        hits, totals = others[np.arange(len(scored)), targets[scored, 0]], others.sum(axis=1)
        trials = {s: (hits + s * chance) / (totals + s) for s in _PRIOR_STRENGTHS}
        strength, chance = min(trials.items(), key=lambda trial: surprise(trial[1]).sum())
        trained = _smoothed(counts[context], trained, strength)

        table = np.concatenate([np.zeros_like(counts[:1]), counts])
        seen = graph.op("Gather", table, _add_row(graph, path, order, keys)) if order else counts
        forecast = graph.op(
            "Div",
            graph.op("Add", seen, graph.op("Mul", forecast, strength)),
            graph.op("Add", graph.op("ReduceSum", seen, ints(2)), strength),
        )
    graph.require_match(forecast, inputs, trained)
    return build(graph, path, "probabilities", forecast, [STEPS_AHEAD, labels]), surprise(chance)


def fit_patterns(steps: Steps, inputs: Inputs, targets: Array) -> bytes:
    """An event is a step and whether its tool failed, which for the latest is not yet known. A
    label's confidence is the highest among the frequent patterns that end the path."""
    graph, labels = Graph(), len(steps.labels)
    path = event = steps.add_path(graph)
    if steps.kind == "tools":
        failed = graph.op("Equal", graph.input("recent_statuses"), string("error"))
        shifted = graph.op("Pad", graph.to_integer(failed), ints(0, 1, 0, 0))
        event = graph.op("Add", path, graph.op("Mul", shifted, ints(labels)))
    events = graph.evaluate(graph.to_float(event), inputs).astype(np.int64)
    found, trained = [], np.zeros((len(events), labels))
    for length in range(1, _LONGEST_PATTERN + 1):
        keys, context = np.unique(_keys(events, length), return_inverse=True)
        support = _count(context, targets[:, :1], labels)[:, 0]
        confidence = support / support.sum(axis=1, keepdims=True).clip(1)
        confidence[(support < _MIN_SUPPORT) | (confidence < _MIN_CONFIDENCE)] = 0
        trained = np.maximum(trained, confidence[context])
        frequent = confidence.any(axis=1)
        table = np.concatenate([np.zeros((1, labels)), confidence[frequent]])
        found.append(graph.op("Gather", table, _add_row(graph, event, length, keys[frequent])))
    highest = graph.op("Max", *found)
    graph.require_match(highest, inputs, trained)
    return build(graph, path, "confidence", highest, [labels])
