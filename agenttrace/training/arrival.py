"""The features of a request that are known before its reply exists."""

from dataclasses import dataclass

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training.graph import Graph, ints
from agenttrace.training.precedents import add_precedents
from agenttrace.training.trainer import at_most, session_folds
from agenttrace.training.words import Terms, vocabulary
from agenttrace.workload.history import RequestHistory, Sample
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors.inputs import HISTORY_LENGTH, PAST_LENGTH

_WORDS = ("agent", "model", "trigger")
# How many of the latest values of each are used.
_RECENT_WORDS = {
    "recent_tools": 3,
    "recent_commands": 2,
    "recent_statuses": 2,
    "recent_stops": 2,
    "recent_triggers": 1,
    "session_agents": 2,
}
_TURNS = ("turn", "session_turn", "user_turns", "turns_since_user")
_TOKENS_PER_S = 40.0
_MOST_TOOLS = 12
_MOST_TERMS = 150
_CALLS_READ = 4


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
        cls, workload: Workload, is_labelled: Array, seed: int, most: int = 60_000, folds: int = 5
    ) -> "Arrivals":
        inputs = Sample(RequestHistory(workload), at_most(np.flatnonzero(is_labelled), most, seed))
        graph, sessions = Graph(), inputs.sessions
        if len(np.unique(sessions)) < 2:
            raise UnsupportedError("it needs labelled requests in two training sessions or more")
        categories = [
            graph.word_index(graph.input(n), vocabulary(inputs[n], sessions)) for n in _WORDS
        ]
        for name, count in _RECENT_WORDS.items():
            latest = graph.slice(graph.input(name), 0, count)
            categories.append(graph.word_index(latest, vocabulary(inputs[name][:, 0], sessions)))
        numbers = [*_add_numbers(graph), *add_precedents(graph)]
        if tools := vocabulary(inputs["recent_tools"][:, 0], sessions, _MOST_TOOLS):
            numbers += _add_tool_mix(graph, tools)
        terms = Terms.learn(inputs["recent_arguments"][:, 0], sessions, _MOST_TERMS)
        if terms.terms:
            numbers += _add_argument_words(graph, terms)
        matrix = graph.columns([*map(graph.to_float, categories), *numbers])
        features, fold = graph.evaluate(matrix, inputs), session_folds(sessions, folds, seed)
        return cls(graph, matrix, len(_WORDS) + sum(_RECENT_WORDS.values()), inputs, features, fold)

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


def _add_tool_mix(graph: Graph, tools: list[str]) -> list[str]:
    """How often each tool is among the recent ones, how lately, and how often since the user
    last spoke."""
    op = graph.op
    index = graph.word_index(graph.input("past_tools"), tools)
    used = op("Gather", np.eye(len(tools) + 1), index)
    recently = graph.slice(used, 0, HISTORY_LENGTH)
    lately = op("Mul", recently, np.arange(HISTORY_LENGTH, 0.0, -1)[:, None])
    in_task = graph.new_axis(_in_task(graph, np.arange(0.0, PAST_LENGTH)), 1)
    return [
        op("ReduceSum", recently, ints(1)),
        op("ReduceMax", lately, ints(1)),
        op("MatMul", in_task, used),
    ]


def _in_task(graph: Graph, places: Array) -> str:
    """1 for each place in a list whose request came since the user last spoke, else 0."""
    turns = graph.columns([graph.input("turns_since_user")])
    return graph.to_float(graph.op("Less", places, turns))


def _add_argument_words(graph: Graph, terms: Terms) -> list[str]:
    """Word counts of the latest tool call, and of a few before it since the user last spoke."""
    op = graph.op
    texts = graph.slice(graph.input("recent_arguments"), 0, _CALLS_READ)
    counts = terms.add_counts(graph, op("Reshape", texts, ints(-1)))
    counts = op("Reshape", counts, ints(-1, _CALLS_READ, len(terms.terms) + 1))
    steps_back = np.arange(1.0, _CALLS_READ)
    weights = graph.new_axis(op("Mul", _in_task(graph, steps_back), 0.5**steps_back), 1)
    earlier = op("Min", graph.slice(counts, 1, _CALLS_READ), 1)
    return [graph.slice(counts, 0, 1), op("MatMul", weights, earlier)]
