"""A curve for each tool, or for each program that a shell tool runs (as in Continuum)."""

from dataclasses import dataclass, field

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph, ints, string
from agenttrace.training.tool_latency.calls import BINS, Calls, build
from agenttrace.training.words import vocabulary

MIN_CALLS = 20
_RECENT_CALLS = 8
_TABLE_WEIGHT = 0.5


@dataclass
class CurveTable:
    """Row 0 is the curve of all calls, for rare and unseen tools; then a row for each tool."""

    tools: list[str]
    curves: list[Array] = field(default_factory=list)
    samples: list[int] = field(default_factory=list)

    @classmethod
    def per_tool(cls, calls: Calls) -> tuple["CurveTable", Array]:
        """The table, and each call's row."""
        names = calls["tool"]
        table = cls(_common(names, calls))
        rows = np.full(len(calls), table.add(calls, None))
        for tool in table.tools:
            rows[names == tool] = table.add(calls.take(names == tool), 0)
        return table, rows

    def add(self, calls: Calls, broader_row: int | None) -> int:
        self.curves.append(
            calls.survival(None if broader_row is None else self.curves[broader_row])
        )
        self.samples.append(int(calls.finished.sum()))
        return len(self.curves) - 1

    def export(self, graph: Graph, row: str, calls: Calls, rows: Array) -> bytes:
        """``row`` is the graph's choice of curve, and ``rows`` what it must be for the calls."""
        curves = np.array(self.curves)
        samples = graph.op("Gather", np.array(self.samples, np.float32), row)
        survival = graph.op("Gather", curves, row)
        graph.require_match(survival, calls.take(slice(1000)), curves[rows[:1000]])
        return build(graph, survival, {"samples": samples})


def _common(names: Array, calls: Calls) -> list[str]:
    finished = names[calls.finished]
    words = vocabulary(finished, calls.sessions[calls.finished])
    return [word for word in words if (finished == word).sum() >= MIN_CALLS]


def fit_per_tool(calls: Calls, seed: int) -> bytes:
    table, rows = CurveTable.per_tool(calls)
    graph = Graph()
    return table.export(graph, graph.word_index(graph.input("tool"), table.tools), calls, rows)


def fit_recent(calls: Calls, seed: int) -> bytes:
    graph = Graph()
    return build(graph, add_recent_survival(graph, calls))


def add_recent_survival(graph: Graph, calls: Calls) -> str:
    """Mixes the tool's curve with the latencies of the session's latest calls of the same tool and
    program. Each of those counts as one sample, and the tool's curve as ``_TABLE_WEIGHT``."""
    table, _ = CurveTable.per_tool(calls)
    op, seconds = graph.op, graph.input("finished_s")
    like = graph.known(seconds)
    for name in ("tool", "command"):
        same = op("Equal", graph.input(f"finished_{name}s"), graph.new_axis(graph.input(name), 1))
        like = op("Mul", like, graph.to_float(same))
    is_recent = op("LessOrEqual", op("CumSum", like, np.array(1, np.int64)), _RECENT_CALLS)
    like = op("Mul", like, graph.to_float(is_recent))
    outlasts = graph.to_float(op("Greater", graph.new_axis(seconds, 2), BINS.edges))
    own = graph.columns([op("MatMul", graph.new_axis(like, 1), outlasts)])
    row = graph.word_index(graph.input("tool"), table.tools)
    tools = op("Gather", _TABLE_WEIGHT * np.array(table.curves), row)
    weight = op("Add", op("ReduceSum", like, ints(1)), _TABLE_WEIGHT)
    return op("Div", op("Add", own, tools), weight)


def fit_per_command(calls: Calls, seed: int) -> bytes:
    table, rows = CurveTable.per_tool(calls)
    commands = calls["command"]
    names = np.where(commands == "", "", calls["tool"] + " " + commands)
    programs = _common(names, calls)
    for program in programs:
        own = names == program
        rows[own] = table.add(calls.take(own), rows[own][0])

    graph = Graph()
    tool = graph.input("tool")
    name = graph.op("StringConcat", tool, string(" "))
    program_row = graph.word_index(graph.op("StringConcat", name, graph.input("command")), programs)
    row = graph.op(
        "Where",
        graph.op("Greater", program_row, ints(0)),
        graph.op("Add", program_row, ints(len(table.tools))),
        graph.word_index(tool, table.tools),
    )
    return table.export(graph, row, calls, rows)
