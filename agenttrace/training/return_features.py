"""The features of ``return-time``, as ONNX operators over raw inputs.

A call of one row costs about a microsecond an operator, whatever the operator's size. So all
numbers travel in one matrix, and each step is one product with a constant. In the code below, a
quantity is an array of coefficients: a row for each of its values, a column for each of the
matrix's, and a last column for a constant.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph, ints
from agenttrace.training.kinds import STOP_KINDS, tool_kinds
from agenttrace.training.words import vocabulary
from agenttrace.workload.history import REPLY_OVERHEAD_S, TOKENS_PER_S, TYPICAL_TOKENS, Sample
from agenttrace_predictors.inputs import HISTORY_LENGTH, INPUTS, PAST_LENGTH

_WORDS = ("trigger", "agent", "model", "tool", "command", "stop")
_COUNTERS = ("turn", "user_turns", "turns_since_user", "since_user_s", "context_age_s")
# Each number, and what stands in for it where it is unknown. The network is also told that it is.
_SCALARS = {
    **dict.fromkeys((*_COUNTERS, "input_tokens", "shared_tokens"), 0),
    **{"output_tokens": TYPICAL_TOKENS, "tool_count": 1, "reply_s": 0},
}
_LISTS = {
    **{"past_gaps_s": 10, "past_output_tokens": TYPICAL_TOKENS, "past_tool_counts": 1},
    **{"recent_input_tokens": 0, "past_durations_s": 0},
}
_LARGEST = 1e7

# Each view weighs the context's earlier gaps. A row has the log of the factor for a gap after a
# reply of a slightly other length, of a very other length, with a tool call where this has none or
# the reverse, with another tool, with another program; and for each step back. A reply's length
# hints at its tool where the log names none.
_VIEWS = -np.array(
    [
        [3.0, 0.5, 3, 3.0, 2.3, 0.005],
        [0.0, 3.0, 3, 1.6, 0.4, 0.05],
        [0.0, 0.0, 3, 3.0, 3.0, 0.1],
        [0.0, 0.0, 3, 0.0, 0.0, 0.35],
        [0.0, 0.0, 0, 0.0, 0.0, 0.03],
    ]
)
# The differences in the log of a reply's length that count as slight and as great.
_SLIGHT, _GREAT = 0.3, 1.3
_NEVER = -20.0
# A gap is looked up in a table with this many rows for each unit of its logarithm.
_STEPS_PER_LOG = 16
_BLUR = 0.15


@dataclass(frozen=True)
class ReturnFeatures:
    """Values of a graph: integers [rows, n], finite numbers [rows, m], and [rows, bins, k]."""

    categories: str
    numbers: str
    per_bin: str


def _quantities(widths: Mapping[str, int]) -> tuple[dict[str, Array], Array]:
    """The quantity for each group of a matrix's columns, and the constant 1."""
    *named, one = np.split(np.eye(sum(widths.values()) + 1), np.cumsum(list(widths.values())))
    return dict(zip(widths, named, strict=True)), one


def _computed(graph: Graph, matrix: str, quantities: list[Array]) -> str:
    coefficients = np.concatenate(quantities).T
    return graph.op("Gemm", matrix, coefficients[:-1], coefficients[-1])


def _side_by_side(graph: Graph, names: list[str]) -> str:
    """Inputs of shape [rows] as the columns of a matrix."""
    stacked = graph.op("Concat", *map(graph.input, names), axis=0)
    return graph.op("Transpose", graph.op("Reshape", stacked, ints(len(names), -1)))


def add_features(graph: Graph, inputs: Sample, edges_s: Array) -> ReturnFeatures:
    op = graph.op
    widths = {name: INPUTS[name].length or 1 for name in _SCALARS | _LISTS}
    raw = op("Concat", _side_by_side(graph, [*_SCALARS]), *map(graph.input, _LISTS), axis=1)
    is_unknown = op("IsNaN", raw)
    stand_ins = np.repeat([*(_SCALARS | _LISTS).values()], [*widths.values()]).astype(float)
    known = op("Clip", op("Where", is_unknown, stand_ins, raw), 0, _LARGEST)
    known = op("Where", is_unknown, _with_guessed_durations(graph, known, widths), known)
    sizes = _sizes(*_quantities(widths), edges_s)
    logs = op("Log", op("Max", _computed(graph, known, [*sizes.values()]), 1))
    matrix = op("Concat", logs, graph.to_float(is_unknown), axis=1)
    log, one = _quantities(
        {name: len(size) for name, size in sizes.items()}
        | {f"no {name}": width for name, width in widths.items()}
    )

    lengths, endings = (log[name] - log[name][0] for name in ("outputs", "endings"))
    no_gaps = np.concatenate([0 * one, log["no past_gaps_s"]])
    apart = _computed(graph, matrix, [no_gaps, lengths / _SLIGHT, lengths / _GREAT, endings / 7])
    words = _side_by_side(graph, [*_WORDS])
    weights = _add_weights(graph, op("Min", op("Mul", apart, apart), 1))
    # The gaps are the first of the sizes, so their logarithms are the first columns.
    log_gaps = graph.slice(logs, start=0, stop=len(sizes["gaps"]))
    per_bin, by_view = _add_gap_curves(graph, weights, log_gaps, edges_s)
    both_edges = _computed(
        graph, matrix, [*np.stack([log["to_edges"][:-1], log["to_edges"][1:]], 1)]
    )
    per_bin = op("Concat", per_bin, op("Reshape", both_edges, ints(0, -1, 2)), axis=2)
    numbers = op("Concat", _computed(graph, matrix, _of_request(log)), by_view, axis=1)
    return ReturnFeatures(_add_categories(graph, words, inputs), numbers, per_bin)


def _with_guessed_durations(graph: Graph, known: str, widths: Mapping[str, int]) -> str:
    """The matrix with a guess from each reply's length in the place of its duration."""
    raw, one = _quantities(widths)
    for seconds, tokens in ("reply_s", "output_tokens"), ("past_durations_s", "past_output_tokens"):
        raw[seconds] = raw[tokens] / TOKENS_PER_S + REPLY_OVERHEAD_S * one
    return _computed(graph, known, [*raw.values()])


def _sizes(raw: dict[str, Array], one: Array, edges_s: Array) -> dict[str, Array]:
    """The quantities to take the logarithm of, each raised so that it is seldom below 1."""
    outputs = np.concatenate([raw["output_tokens"], raw["past_output_tokens"]])
    prompts = np.concatenate([raw["input_tokens"], raw["recent_input_tokens"]])
    growth = prompts[:2] - prompts[1:3]
    replies_s = np.concatenate([raw["reply_s"], raw["past_durations_s"]])
    gaps_s, durations_s = raw["past_gaps_s"], raw["past_durations_s"][:HISTORY_LENGTH]
    # What each earlier gap would have been after a reply as long as this one.
    alike_gaps_s = np.concatenate([0 * one, gaps_s - replies_s[1:]]) + replies_s[0]
    # This request has no gap yet, so its place holds its reply's time and its context's age.
    pairs_s = np.stack([alike_gaps_s, np.concatenate([raw["context_age_s"], gaps_s])], axis=1)
    return {
        "gaps": np.concatenate(pairs_s) + one,
        "outputs": outputs + 20 * one,
        "endings": np.concatenate([raw["tool_count"], raw["past_tool_counts"]]) * 1000,
        # From the reply's end to each edge of the bins.
        "to_edges": 10 * (np.append(0, edges_s)[:, None] * one - raw["reply_s"]) + one,
        "reply": 4 * raw["reply_s"] + one,
        "durations": 4 * durations_s + one,
        "idle": 20 * (gaps_s[: len(durations_s)] - durations_s) + one,
        "counters": np.concatenate([raw[name] for name in _COUNTERS]) + one,
        "prompt": np.concatenate([prompts[:1], raw["shared_tokens"]]) + one,
        # What a prompt gained besides the reply before it is a tool's result or a person's message.
        "growth": np.concatenate(
            [prompts[:1] - raw["shared_tokens"], growth, -growth[:1], growth - outputs[1:3]]
        )
        + 10 * one,
    }


def _of_request(log: dict[str, Array]) -> list[Array]:
    def mean(values: Array) -> Array:
        return np.asarray(values.mean(axis=0, keepdims=True))

    gaps = log["gaps"][3::2]
    return [
        *(log[name] for name in ("counters", "prompt", "growth", "reply", "no reply_s")),
        log["prompt"][1:] - log["prompt"][:1],
        log["outputs"][:3],
        log["endings"][:2],
        gaps[:3],
        log["idle"][:2],
        log["durations"][:1],
        *map(mean, (gaps[:8], log["outputs"][1:], log["endings"][1:], log["idle"])),
        mean(log["durations"] - log["outputs"][1:9]),
        mean(log["durations"] - log["idle"]),
        *(log[f"no {name}"][:1] for name in ("shared_tokens", "output_tokens", "tool_count")),
        *(mean(log[f"no {name}"]) for name in ("past_output_tokens", "past_durations_s")),
    ]


def _add_categories(graph: Graph, words: str, inputs: Sample) -> str:
    """The index of each word, and the kind of each that is a tool, a program or a stop reason."""
    earlier = [graph.slice(graph.input(name), 0, 1) for name in ("past_tools", "recent_stops")]
    words = graph.op("Concat", words, *earlier, axis=1)
    known = {word for name in _WORDS[:-1] for word in vocabulary(inputs[name], inputs.sessions)}
    tools, programs = tool_kinds(inputs.history.workload)
    kinds = graph.lookup(words, STOP_KINDS | tools | programs)
    return graph.op("Concat", graph.word_index(words, sorted(known)), kinds, axis=1)


def _add_weights(graph: Graph, unlike: str) -> str:
    """Each view's weight for this request and each earlier one: [rows, views, 1 + PAST_LENGTH]. A
    last view weighs this request alone."""
    op, places = graph.op, np.arange(PAST_LENGTH + 1)

    def same(name: str) -> str:
        return op("Equal", graph.input(f"past_{name}s"), graph.new_axis(graph.input(name), 1))

    are_same = graph.to_float(op("Concat", same("tool"), same("command"), axis=1))
    are_same = op("Pad", op("Reshape", are_same, ints(0, 2, -1)), ints(0, 0, 1, 0, 0, 0))
    ways = op("Concat", op("Reshape", unlike, ints(0, 4, -1)), are_same, axis=1)
    of_numbers, of_words, of_step = np.split(_VIEWS, [3, 5], axis=1)
    factors = np.column_stack([np.full(len(_VIEWS), _NEVER), of_numbers, -of_words])
    start = np.where(places, of_words.sum(axis=1, keepdims=True) + of_step * (places - 1), _NEVER)
    factors = np.vstack([factors, np.zeros(factors.shape[1])])
    start = np.vstack([start, np.where(places, _NEVER, 0)])
    return op("Exp", op("Add", op("MatMul", factors, ways), start))


def _add_gap_curves(graph: Graph, weights: str, log_gaps: str, edges_s: Array) -> tuple[str, str]:
    """For each view, and for gaps as they were and as they would have been: the logs of the weight
    that reaches each bin and that ends in it, [rows, bins, n]; and of the whole weight and its sum
    of log gaps, [rows, n]."""
    op, bins = graph.op, len(edges_s)
    logs = (np.arange(int(np.log(2 * _LARGEST) * _STEPS_PER_LOG))[:, None] + 0.5) / _STEPS_PER_LOG
    passes = 1 / (1 + np.exp((np.log1p(edges_s) - logs) / _BLUR))
    reaches = np.column_stack([np.ones(len(logs)), passes[:, :-1]])
    table = np.column_stack([reaches, logs, 3 * (reaches - passes), np.ones(len(logs))]).round(4)
    row = graph.to_integer(op("Mul", log_gaps, _STEPS_PER_LOG))
    curves = op("Reshape", op("Gather", table, row), ints(0, PAST_LENGTH + 1, -1))
    totals = op("Log", op("Add", op("MatMul", weights, curves), 0.1))
    by_bin = op("Transpose", op("Reshape", totals, ints(0, -1, bins + 1)), perm=[0, 2, 1])
    return graph.slice(by_bin, 0, bins), op("Gather", by_bin, np.array(bins, np.int64), axis=1)
