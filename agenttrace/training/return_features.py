"""The features of ``return-time``, as ONNX operators over raw inputs."""

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph, ints
from agenttrace_predictors.inputs import HISTORY_LENGTH, PAST_LENGTH

WORD_INPUTS = ("stop", "trigger", "agent", "model", "tool", "command")
_NUMBERS = (
    *("output_tokens", "tool_count", "turn", "context_age_s"),
    *("user_turns", "turns_since_user", "since_user_s"),
)

# A rough time to generate a reply. It only lines gaps up with each other; the models do the rest.
_REPLY_OVERHEAD_S = 3.0
_TOKENS_PER_S = 55.0
_USUAL_REPLY_TOKENS = 200.0

# Three views of a context's earlier gaps, from those after a very like reply to simply the latest.
# A reply's length hints at its tool where the log names none.
_STEP_WEIGHTS = np.array([0.995, 0.95, 0.7])
_LOG_LENGTH_SPREADS = np.array([0.12, 0.5, 5.0])
_OTHER_TOOL_WEIGHTS = np.array([0.05, 0.2, 1.0])
_OTHER_COMMAND_WEIGHTS = np.array([0.1, 0.7, 1.0])
_UNLIKE_LENGTH_WEIGHT = 0.03
# For a gap after a reply that called a tool where this one does not, or the reverse.
_OTHER_ENDING_WEIGHT = 0.05
_BINS_AHEAD = 3


def add_features(graph: Graph, words: dict[str, list[str]]) -> tuple[str, int]:
    """The feature matrix, and how many of its leading columns are categories."""
    op, latest = graph.op, graph.slice
    stops = latest(graph.input("recent_stops"), 0, 2)
    last_tool = latest(graph.input("past_tools"), 0, 1)
    categories = [graph.word_index(graph.input(name), words[name]) for name in WORD_INPUTS]
    categories += [
        graph.word_index(stops, words["stop"]),
        graph.word_index(last_tool, words["tool"]),
    ]

    prompt, shared = (graph.columns([graph.input(n)]) for n in ("input_tokens", "shared_tokens"))
    prompts = graph.columns([prompt, graph.input("recent_input_tokens")])
    growth = op("Sub", latest(prompts, 0, 2), latest(prompts, 1, 3))
    outputs = graph.input("past_output_tokens")
    gaps_s = graph.input("past_gaps_s")
    recent_gaps_s = latest(gaps_s, 0, HISTORY_LENGTH)
    durations_s = graph.input("recent_durations_s")
    idle_s = op("Sub", recent_gaps_s, durations_s)
    reply_pace = op("Div", durations_s, _reply_s(graph, latest(outputs, 0, HISTORY_LENGTH)))
    numbers = [
        *map(graph.input, _NUMBERS),
        prompt,
        shared,
        op("Sub", prompt, shared),
        op("Div", shared, op("Max", prompt, 1)),
        growth,
        # What a prompt gained besides the reply before it: a tool's result, or a person's message.
        op("Sub", growth, latest(outputs, 0, 2)),
        latest(outputs, 0, 2),
        latest(gaps_s, 0, 3),
        latest(idle_s, 0, 2),
        *map(graph.log_mean, (recent_gaps_s, gaps_s, idle_s, outputs, reply_pace)),
        graph.log_mean(op("Div", idle_s, op("Add", durations_s, 0.1))),
        op("ReduceMax", graph.or_else(gaps_s, -1), ints(1)),
        op("ReduceMax", graph.or_else(recent_gaps_s, -1), ints(1)),
        op("ReduceMin", graph.or_else(recent_gaps_s, 1e9), ints(1)),
    ]
    return graph.columns([*map(graph.to_float, categories), *numbers]), len(WORD_INPUTS) + 3


def add_bin_features(graph: Graph, edges_s: Array, pooled_hazard: Array) -> str:
    """Features of shape [rows, bins, n] that set each bin against the context's own pace, which
    trees would need many splits to find."""
    op = graph.op
    limits_s, bins = np.append(0, edges_s), len(edges_s)
    middles_s = np.sqrt(np.maximum(limits_s[:-1], 1) * edges_s)

    gaps_s = graph.input("past_gaps_s")
    known = graph.new_axis(graph.known(gaps_s), 1)
    gaps_s = graph.or_else(gaps_s, 0)
    own_reply_s = _reply_s(graph, graph.columns([graph.input("output_tokens")]))
    earlier_replies_s = _reply_s(graph, graph.input("past_output_tokens"))
    # What each earlier gap would have been after a reply as long as this one.
    alike_gaps_s = op("Add", op("Relu", op("Sub", gaps_s, earlier_replies_s)), own_reply_s)

    def own_curves(gaps_s: str, weights: str) -> list[str]:
        """For each view in ``weights``: the gaps' hazard, shrunk toward the pooled one and relative
        to it; their survival; the share that ends within a few bins; their weight; and how far the
        bin is from their mean. Each is [rows, views, bins]."""
        passes = op("GreaterOrEqual", graph.new_axis(gaps_s, 2), limits_s)
        reaching = op("MatMul", weights, graph.to_float(passes))

        def at(places: Array) -> str:
            return op("Gather", reaching, np.minimum(places, bins), axis=2)

        at_risk, total = at(np.arange(bins)), at(ints(0))
        events = op("Add", op("Sub", at_risk, at(np.arange(bins) + 1)), pooled_hazard)
        soon = op("Add", op("Sub", at_risk, at(np.arange(bins) + _BINS_AHEAD)), 0.5)
        logs = graph.new_axis(op("Log", op("Add", gaps_s, 1)), 2)
        return [
            op("Div", events, op("Mul", op("Add", at_risk, 1), pooled_hazard)),
            op("Div", at_risk, op("Add", total, 0.5)),
            op("Div", soon, op("Add", at_risk, 1)),
            at_risk,
            op("Sub", np.log1p(middles_s), op("Div", op("MatMul", weights, logs), total)),
        ]

    age_s = graph.columns([graph.input("context_age_s")])
    against_this_request = [
        op("Sub", middles_s, own_reply_s),
        op("Div", middles_s, own_reply_s),
        op("Div", middles_s, op("Add", age_s, 1)),
    ]
    features = [
        *own_curves(gaps_s, op("Mul", known, _STEP_WEIGHTS[1] ** np.arange(PAST_LENGTH))),
        *own_curves(alike_gaps_s, op("Mul", known, _likeness(graph))),
        *(graph.new_axis(feature, 1) for feature in against_this_request),
    ]
    return graph.snap(op("Transpose", op("Concat", *features, axis=1), perm=[0, 2, 1]))


def _reply_s(graph: Graph, tokens: str) -> str:
    known = graph.op("Max", graph.or_else(tokens, _USUAL_REPLY_TOKENS), 0)
    return graph.op("Add", graph.op("Div", known, _TOKENS_PER_S), _REPLY_OVERHEAD_S)


def _likeness(graph: Graph) -> str:
    """How much each earlier reply counts in each view, of shape [rows, views, PAST_LENGTH]."""
    op = graph.op

    def own_and_past(name: str) -> tuple[str, str]:
        past = graph.input(f"past_{name.removesuffix('s')}s")
        return graph.new_axis(graph.input(name), 1, 2), graph.new_axis(past, 1)

    def if_equal(one: str, other: str, otherwise: Array) -> str:
        return op("Where", op("Equal", one, other), 1, otherwise.reshape(-1, 1))

    own_length, past_lengths = (
        op("Log", op("Add", op("Max", graph.or_else(tokens, _USUAL_REPLY_TOKENS), 0), 20))
        for tokens in own_and_past("output_tokens")
    )
    closeness = graph.closeness(own_length, past_lengths, _LOG_LENGTH_SPREADS[:, None])
    own_ending, past_endings = (
        op("Greater", graph.or_else(count, 1), 0) for count in own_and_past("tool_count")
    )
    weights = op("Add", closeness, _UNLIKE_LENGTH_WEIGHT)
    for factor in (
        _STEP_WEIGHTS[:, None] ** np.arange(PAST_LENGTH),
        if_equal(own_ending, past_endings, np.array(_OTHER_ENDING_WEIGHT)),
        if_equal(*own_and_past("tool"), _OTHER_TOOL_WEIGHTS),
        if_equal(*own_and_past("command"), _OTHER_COMMAND_WEIGHTS),
    ):
        weights = op("Mul", weights, factor)
    return weights
