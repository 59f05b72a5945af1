"""A workflow as a sequence of steps: its agents, or its tools where one agent does the work."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.store.prefixes import next_rows
from agenttrace.training.graph import Graph, ints, string
from agenttrace.training.words import vocabulary
from agenttrace.workload.history import RequestHistory, follow, has_ended
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors.inputs import HISTORY_LENGTH

STEPS_AHEAD = 3
# Labels are OTHER, the known names, NONE (a reply with no tool call, or a nameless agent) and END.
OTHER, NONE, END = "(other)", "(none)", "(end)"
# Agents are the steps if the session passes to another in this share of its calls.
_MIN_HANDOVER_SHARE = 0.2
_MOST_NAMES = 62
# For each kind of step, the inputs with its name, the names before it, and how many came before.
_INPUTS = {
    "tools": ("tool", "recent_tools", "turn"),
    "agents": ("agent", "session_agents", "session_turn"),
}


@dataclass(frozen=True)
class Steps:
    kind: str
    names: list[str]

    @classmethod
    def learn(cls, workload: Workload, *, every_name: bool = False) -> "Steps":
        agent = pl.col("agent")
        handovers = workload.requests.select((agent != agent.shift().over("session_index")).mean())
        has_tools = not workload.tool_calls.is_empty()
        kind = "tools" if has_tools and (handovers.item() or 0) < _MIN_HANDOVER_SHARE else "agents"
        if kind == "agents" and not handovers.item():
            raise UnsupportedError("the logs name neither tools nor several agents in a session")
        history = RequestHistory(workload)
        names = history.column(_INPUTS[kind][0])
        if every_name:
            return cls(kind, sorted(set(names) - {""}))
        return cls(kind, vocabulary(names, history.sessions, _MOST_NAMES))

    @property
    def labels(self) -> list[str]:
        return [OTHER, *self.names, NONE, END]

    @property
    def end(self) -> int:
        return len(self.names) + 2

    def add_names(self, graph: Graph) -> str:
        """This step's name and those before it: [rows, 1 + HISTORY_LENGTH]."""
        name, earlier, _ = _INPUTS[self.kind]
        return graph.columns([graph.input(name), graph.input(earlier)])

    def add_path(self, graph: Graph) -> str:
        """The labels of ``add_names``. END also stands for the time before the first step."""
        names = self.add_names(graph)
        turn = graph.or_else(graph.columns([graph.input(_INPUTS[self.kind][2])]), 0)
        has_begun = graph.op("GreaterOrEqual", turn, np.arange(HISTORY_LENGTH + 1.0))
        nameless = graph.op("Where", has_begun, ints(self.end - 1), ints(self.end))
        is_nameless = graph.op("Equal", names, string(""))
        return graph.op("Where", is_nameless, nameless, graph.word_index(names, self.names))

    def targets(self, workload: Workload, current: Array) -> Array:
        """The labels of each request's next steps; -1 after END, and where the log stops first."""
        is_tools = self.kind == "tools"
        groups = workload.thread if is_tools else workload.requests["session_index"].to_numpy()
        following = next_rows(groups)
        ahead = follow(following, following, STEPS_AHEAD)
        is_end = (np.cumsum(ahead < 0, axis=1) == 1) & has_ended(workload, groups)[:, None]
        return np.where(ahead >= 0, current.astype(int)[ahead], np.where(is_end, self.end, -1))


def build(graph: Graph, path: str, name: str, values: str, shape: list[int]) -> bytes:
    """Ends a graph with its prediction, and with ``current``: the label of this request's step."""
    current = graph.op("Reshape", graph.to_float(graph.slice(path, 0, 1)), ints(-1))
    return graph.build({name: (values, shape), "current": (current, [])})
