"""A boosted hazard model on a call's arguments and the session's earlier latencies."""

import copy

import numpy as np

from agenttrace.core import Array
from agenttrace.training.boosting import REPEATABLE
from agenttrace.training.graph import Graph, Operand, ints, require_match, string
from agenttrace.training.tool_latency.calls import BACK_OFF_WEIGHT, BINS, Calls, build
from agenttrace.training.trainer import vocabulary
from agenttrace.training.trees import add_booster
from agenttrace.training.words import Terms
from agenttrace_predictors import Predictor
from agenttrace_predictors.inputs import FINISHED_CALLS

_CATEGORIES = ("tool", "command", "agent", "preceding_tool")
_MOST_TERMS = 120
# The weight of an earlier call of the same kind, against the one after it.
_DECAY = 0.8
_MAX_TREES = 300
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": 31,
    "min_data_in_leaf": 60,
    "lambda_l2": 30.0,
    "feature_fraction": 0.5,
    "max_bin": 63,
}
_LAST_AXIS = np.array(-1, np.int64)


def _add_likeness(graph: Graph) -> str:
    """Which finished calls are like this one, in six ways: [rows, 6, FINISHED_CALLS]. They are any
    call, and those with the same tool, program, first two and three words, and first argument."""
    op = graph.op

    def with_finished(name: str, finished: str) -> str:
        return graph.columns([graph.text(name), graph.text(finished, FINISHED_CALLS)])

    def same(values: str) -> str:
        equal = op("Equal", graph.slice(values, 0, 1), graph.slice(values, 1, FINISHED_CALLS + 1))
        return graph.to_float(equal)

    def same_pieces(pieces: str, count: int) -> str:
        leading = op("Slice", pieces, ints(0), ints(count), ints(2))
        return op("Mul", tool, op("ReduceMin", same(leading), ints(2), keepdims=0))

    seconds = graph.number("finished_s", FINISHED_CALLS)
    known = graph.known(seconds)
    tool = op("Mul", known, same(with_finished("tool", "finished_tools")))
    program = op("Mul", tool, same(with_finished("command", "finished_commands")))
    # Splitting nothing but empty strings would give no pieces to compare.
    arguments = op("StringConcat", with_finished("arguments", "finished_arguments"), string(" "))
    words, values = graph.split(arguments, " ", 3), graph.split(arguments, '","', 1)
    kinds = [
        known,
        tool,
        program,
        same_pieces(words, 2),
        same_pieces(words, 3),
        same_pieces(values, 1),
    ]
    return op("Concat", *(op("Unsqueeze", kind, ints(1)) for kind in kinds), axis=1)


def _add_features(graph: Graph, calls: Calls) -> tuple[str, str]:
    """The features of a call, [rows, n], and those of each of its bins, [rows, bins, m]."""
    op = graph.op
    categories = [
        graph.to_float(graph.word_index(graph.text(name), vocabulary(words, calls.sessions)))
        for name, words in calls.inputs(_CATEGORIES).items()
    ]
    terms = Terms.learn(calls.column("arguments"), calls.sessions, _MOST_TERMS)

    like = _add_likeness(graph)
    seconds = op("Max", graph.or_else(graph.number("finished_s", FINISHED_CALLS), 0), 0)
    log_s = op("Unsqueeze", op("Log", op("Add", seconds, BINS.offset)), ints(2))
    rank = op("CumSum", like, _LAST_AXIS, exclusive=1)
    weights = op("Mul", like, op("Exp", op("Mul", rank, float(np.log(_DECAY)))))
    latest = op("Mul", like, graph.to_float(op("Less", rank, 0.5)))

    def average(weight: str, values: Operand) -> str:
        """NaN where no call is alike."""
        return op("Div", op("MatMul", weight, values), op("ReduceSum", weight, ints(2)))

    latest_log_s, mean_log_s = average(latest, log_s), average(weights, log_s)
    of_call = [
        *categories,
        graph.number("call_index"),
        op("ReduceSum", like, ints(2)),
        average(latest, np.arange(FINISHED_CALLS, dtype=np.float32)[:, None]),
        latest_log_s,
        mean_log_s,
        terms.add_counts(graph, graph.text("arguments")),
    ]

    ends = BINS.log(BINS.edges)
    outlasted = op("MatMul", weights, graph.to_float(op("Greater", log_s, ends)))
    reached = op(
        "MatMul", weights, graph.to_float(op("GreaterOrEqual", log_s, BINS.log(BINS.starts) - 1e-3))
    )
    rows = op("Shape", like, end=1)
    of_bin = [
        op("Expand", ends, op("Concat", rows, ints(1, len(ends)), axis=0)),
        op("Sub", ends, latest_log_s),
        op("Sub", ends, mean_log_s),
        op("Div", outlasted, op("ReduceSum", weights, ints(2))),
        op("Div", op("Sub", reached, outlasted), op("Add", reached, 0.5)),
    ]
    by_bin = op("Transpose", op("Concat", *of_bin, axis=1), perm=[0, 2, 1])
    return graph.snap(graph.columns(of_call)), graph.snap(by_bin)


def fit(calls: Calls, is_validation: Array, seed: int) -> tuple[bytes, bytes]:
    """A model that saw no validation call, and the one to ship, of as many trees on all calls."""
    import lightgbm

    graph, bins = Graph(), len(BINS.edges)
    of_call, of_bin = _add_features(graph, calls)
    inputs = calls.inputs(graph.input_names)
    features = graph.evaluate(graph.columns([of_call, of_bin]), inputs)
    width = graph.evaluate(of_call, {k: v[:1] for k, v in inputs.items()}).shape[1]
    call_features, bin_features = (
        features[:, :width],
        features[:, width:].reshape(len(calls), bins, -1),
    )

    def rows_of(call: Array, bin_: Array) -> Array:
        return np.column_stack([call_features[call], bin_features[call, bin_]])

    survived = np.searchsorted(BINS.edges, calls.seconds)
    call, bin_ = np.nonzero(np.arange(bins) < (survived + calls.finished)[:, None])
    parameters = {**REPEATABLE, **_PARAMETERS, "seed": seed}
    data = lightgbm.Dataset(
        rows_of(call, bin_),
        bin_ == survived[call],
        categorical_feature=list(range(len(_CATEGORIES))),
        params=parameters,
    )
    trial = lightgbm.train(
        parameters,
        data.subset(np.flatnonzero(~is_validation[call]).tolist()),
        _MAX_TREES,
        valid_sets=[data.subset(np.flatnonzero(is_validation[call]).tolist())],
        callbacks=[lightgbm.early_stopping(15, verbose=False)],
    )
    final = lightgbm.train(parameters, data, trial.best_iteration)

    tiled = graph.op("Tile", graph.op("Unsqueeze", of_call, ints(1)), ints(1, bins, 1))
    rows = graph.op("Flatten", graph.op("Concat", tiled, of_bin, axis=2), axis=2)
    broader = BACK_OFF_WEIGHT * calls.survival()

    def export(booster: lightgbm.Booster) -> bytes:
        own = copy.deepcopy(graph)
        scores = own.op("Reshape", add_booster(own, rows, booster), ints(-1, bins))
        log_survival = own.op("Neg", own.op("CumSum", own.op("Softplus", scores), _LAST_AXIS))
        survival = own.op("Mul", own.op("Exp", log_survival), 1 - BACK_OFF_WEIGHT)
        return build(own, own.op("Add", survival, broader))

    model = export(final)
    sample = np.arange(len(calls))[:: len(calls) // 200 + 1]
    hazard = final.predict(rows_of(sample.repeat(bins), np.tile(np.arange(bins), len(sample))))
    trained = (
        np.cumprod(1 - np.reshape(hazard, (-1, bins)), axis=1) * (1 - BACK_OFF_WEIGHT) + broader
    )
    exported = Predictor(model, {}).predict_batch({k: v[sample] for k, v in inputs.items()})
    require_match("tool-latency", exported["cdf"], 1 - trained)
    return export(trial), model
