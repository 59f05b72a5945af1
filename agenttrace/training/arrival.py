"""The features of a request that are known before its reply exists."""

from dataclasses import dataclass

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training.graph import Graph, ints
from agenttrace.training.kinds import STOP_KINDS, TOOL_KINDS, add_call_kinds
from agenttrace.training.precedents import add_precedents
from agenttrace.training.trainer import at_most, session_folds
from agenttrace.training.words import Terms, vocabulary
from agenttrace.workload.history import RequestHistory, Sample
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors.inputs import HISTORY_LENGTH, PAST_LENGTH

_WORDS = ("agent", "model", "trigger")
# How many of the latest values of each are used.
_RECENT_WORDS = {
    **{"recent_tools": 3, "recent_commands": 1, "recent_statuses": 2},
    **{"recent_triggers": 1, "session_agents": 2},
}
_RECENT_KINDS = 3
_TURNS = ("turn", "session_turn", "user_turns", "turns_since_user")
_TOKENS_PER_S = 40.0
_MOST_REQUESTS = 60_000
_MOST_TERMS = 100
_CALLS_READ = 4
_FOLDS = 5


@dataclass(frozen=True)
class Arrivals:
    """A graph that computes the features, and their values for the labelled requests."""

    graph: Graph
    matrix: str
    # How many leading columns are categories.
    categories: int
    inputs: Sample
    features: Array
    fold: Array

    @classmethod
    def of(
        cls, workload: Workload, is_labelled: Array, seed: int, *, reads_arguments: bool = False
    ) -> "Arrivals":
        """Arguments tell whether a tool call follows, but nothing of a reply's length."""
        rows = at_most(np.flatnonzero(is_labelled), _MOST_REQUESTS, seed)
        inputs = Sample(RequestHistory(workload), rows)
        graph, sessions = Graph(), inputs.sessions
        if len(np.unique(sessions)) < 2:
            raise UnsupportedError("it needs labelled requests in two training sessions or more")
        categories = [
            graph.word_index(graph.input(n), vocabulary(inputs[n], sessions)) for n in _WORDS
        ]
        for name, count in _RECENT_WORDS.items():
            latest = graph.slice(graph.input(name), 0, count)
            categories.append(graph.word_index(latest, vocabulary(inputs[name][:, 0], sessions)))
        kinds = add_call_kinds(
            graph, graph.input("past_tools"), graph.input("past_commands"), workload
        )
        stop = graph.lookup(graph.slice(graph.input("recent_stops"), 0, 1), STOP_KINDS)
        categories += [graph.slice(kinds, 0, _RECENT_KINDS), stop]
        numbers = [*_add_numbers(graph), *add_precedents(graph), *_add_habits(graph, kinds)]
        if reads_arguments:
            numbers += _add_argument_words(graph, inputs)
        matrix = graph.columns([*map(graph.to_float, categories), *numbers])
        features, fold = graph.evaluate(matrix, inputs), session_folds(sessions, _FOLDS, seed)
        category_columns = len(_WORDS) + sum(_RECENT_WORDS.values()) + _RECENT_KINDS + 1
        return cls(graph, matrix, category_columns, inputs, features, fold)

    def sample(self) -> tuple[Sample, Array]:
        """The inputs and features of some hundred rows, on which to check an export."""
        some = slice(None, None, len(self.features) // 500 + 1)
        return self.inputs.take(some), self.features[some]


def _add_numbers(graph: Graph) -> list[str]:
    op, latest, recent = graph.op, graph.slice, graph.input
    prompt = graph.columns([graph.input("input_tokens")])
    prompts = graph.columns([prompt, recent("recent_input_tokens")])
    growth = op("Sub", latest(prompts, 0, HISTORY_LENGTH), latest(prompts, 1, HISTORY_LENGTH + 1))
    outputs, durations_s = recent("recent_output_tokens"), recent("recent_durations_s")
    # What a prompt gained besides the reply before it: a tool's result, or a person's message.
    added = op("Sub", growth, outputs)
    idle_s = op("Sub", recent("recent_gaps_s"), durations_s)
    tool_counts = recent("recent_tool_counts")
    return [
        *map(graph.input, (*_TURNS, "since_user_s", "context_age_s")),
        op("Div", graph.input("user_turns"), op("Add", graph.input("turn"), 1)),
        prompt,
        latest(growth, 0, 4),
        # Where output counts are stubs, the time that a reply took stands in for its length.
        op("Sub", latest(growth, 0, 1), op("Mul", latest(durations_s, 0, 1), _TOKENS_PER_S)),
        op("Div", latest(growth, 0, 1), op("Add", latest(durations_s, 0, 1), 0.1)),
        op("Div", latest(growth, 0, 1), op("Max", graph.or_else(latest(tool_counts, 0, 1), 1), 1)),
        latest(added, 0, 3),
        latest(outputs, 0, 5),
        latest(durations_s, 0, 3),
        latest(idle_s, 0, 3),
        latest(tool_counts, 0, 3),
        *map(graph.log_mean, (growth, added, outputs, durations_s, idle_s, tool_counts)),
        op("ReduceMax", graph.or_else(outputs, -1), ints(1)),
        op("ReduceMin", graph.or_else(outputs, 1e9), ints(1)),
    ]


def _add_habits(graph: Graph, kinds: str) -> list[str]:
    """What the context has been doing: how often and how lately it used each kind of tool, and its
    replies' lengths and endings, over all that it remembers and since the user last spoke."""
    op, steps_back = graph.op, np.arange(0.0, PAST_LENGTH)
    outputs, counts = graph.input("past_output_tokens"), graph.input("past_tool_counts")
    in_task = _in_task(graph, steps_back)
    is_ending = graph.to_float(op("Equal", counts, 0))
    # Earlier replies that followed the same kind of call as this one does.
    same_kind = op("Equal", graph.slice(kinds, 0, 1), graph.slice(kinds, 1, PAST_LENGTH))
    is_alike = op("Add", op("Pad", graph.to_float(same_kind), ints(0, 0, 0, 1)), 0.002)
    fixed = graph.for_each_row(np.stack([steps_back >= 0, 0.8**steps_back]), kinds)
    views = op("Concat", graph.stack([in_task, is_ending, is_alike], 1), fixed, axis=1)

    def totals(*values: str) -> str:
        return op("MatMul", views, graph.stack(values, 2))

    tokens, calls = (op("Max", graph.or_else(values, 0), 0) for values in (outputs, counts))
    logs = op("Log", op("Add", tokens, 1))
    has_output, has_count = graph.known(outputs), graph.known(counts)
    sums = totals(logs, calls, is_ending)
    means = op("Div", sums, totals(has_output, has_count, has_count))
    usual = graph.log_mean(outputs)
    used = op("Gather", np.eye(TOOL_KINDS), kinds)
    features = [
        means,
        graph.slice(totals(tokens, calls), 0, 1),
        op("ReduceSum", is_alike, ints(1)),
        op("Sub", graph.slice(logs, 0, 2), usual),
        op("ReduceSum", graph.slice(used, 0, HISTORY_LENGTH), ints(1)),
        op("ReduceMax", op("Mul", used, PAST_LENGTH - steps_back[:, None]), ints(1)),
        op("MatMul", graph.new_axis(in_task, 1), used),
    ]
    return [graph.snap(graph.columns(features))]


def _in_task(graph: Graph, places: Array) -> str:
    """1 for each place in a list whose request came since the user last spoke, else 0."""
    turns = graph.columns([graph.input("turns_since_user")])
    return graph.to_float(graph.op("Less", places, turns))


def _add_argument_words(graph: Graph, inputs: Sample) -> list[str]:
    """Word counts of the latest tool call, and of a few before it since the user last spoke."""
    op, latest = graph.op, inputs["recent_arguments"][:, 0]
    terms = Terms.learn(latest, inputs.sessions, _MOST_TERMS, portable=True)
    if not terms.terms:
        return []
    texts = graph.slice(graph.input("recent_arguments"), 0, _CALLS_READ)
    counts = terms.add_counts(graph, op("Reshape", texts, ints(-1)))
    counts = op("Reshape", counts, ints(-1, _CALLS_READ, len(terms.terms) + 1))
    steps_back = np.arange(1.0, _CALLS_READ)
    weights = graph.new_axis(op("Mul", _in_task(graph, steps_back), 0.5**steps_back), 1)
    earlier = op("Min", graph.slice(counts, 1, _CALLS_READ), 1)
    return [graph.slice(counts, 0, 1), op("MatMul", weights, earlier)]
