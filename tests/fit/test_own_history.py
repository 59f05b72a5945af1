"""Features that set a request against its context's earlier ones, worked out by hand."""

import numpy as np
import pytest

from agenttrace.training.graph import Graph
from agenttrace.training.kinds import add_call_kinds
from agenttrace.training.precedents import add_precedents
from agenttrace.training.return_features import add_features
from agenttrace.workload import history
from agenttrace_predictors import Predictor


def values_of(graph, matrix, **inputs):
    return Predictor(graph.build({"value": (matrix, [-1])}), {}).predict(**inputs)["value"]


def test_precedents_count_the_turns_that_followed_the_same_tool():
    graph = Graph()
    # Latest first. Two earlier turns followed Bash, as this one does: one ended the task with 90
    # tokens, and one called Read with 990.
    values = values_of(
        graph,
        graph.columns(add_precedents(graph)),
        past_tools=["Bash", None, "Bash", "Read", "Bash"],
        past_tool_counts=[1, 0, 1, 1, 1],
        past_output_tokens=[5, 90, 5, 990, 5],
    )
    turns, ended_share, mean_log_output, _ = values.reshape(4, -1)[:, 0]
    assert turns == pytest.approx(2, abs=0.02)
    assert ended_share == pytest.approx(1.2 / 4, abs=0.005)
    assert mean_log_output == pytest.approx(np.log(100 * 1000) / 2, abs=0.02)


@pytest.mark.parametrize(("tool", "late_weight"), [("Edit", 1), ("Read", np.exp(-3))])
def test_a_gap_after_the_same_tool_counts_most(unseen, tool, late_weight):
    graph, sample = Graph(), history.Sample(history.RequestHistory(unseen), np.arange(50))
    per_bin = add_features(graph, sample, np.array([60.0, 3600])).per_bin
    given = {"tool": tool, "past_tools": ["Edit", "Read"], "past_gaps_s": [600, 10]}
    values = values_of(graph, graph.columns([per_bin]), **given)
    # The first feature of a bin is ln(0.1 + the first view's weight that reaches it).
    assert np.exp(values.reshape(2, -1)[1, 0]) - 0.1 == pytest.approx(late_weight, abs=1e-3)


def test_agents_share_kinds_of_tool(unseen):
    graph = Graph()
    kinds = add_call_kinds(graph, graph.input("tool"), graph.input("command"), unseen)
    calls = [
        *[("Read", ""), ("exec_command", "cat"), ("read_file", "")],
        *[("Edit", ""), ("apply_patch", ""), ("Teleport", "")],
    ]
    tools, commands = np.array(calls, object).T
    found = graph.evaluate(kinds, {"tool": tools, "command": commands})[:, 0].tolist()
    read, edit = found[0], found[3]
    assert found == [read, read, read, edit, edit, 0]
    assert len({read, edit, 0}) == 3


def test_batches_give_the_answers_of_one_run(loaded, unseen, monkeypatch):
    predictor, requests = loaded["return-time"], history.RequestHistory(unseen)
    whole = predictor.predict_batch(requests.inputs(predictor.input_names))["hazard"]
    monkeypatch.setattr(history, "_ROWS_PER_BATCH", 101)
    assert len(whole) > 303
    np.testing.assert_allclose(requests.predict(predictor)["hazard"], whole, atol=1e-6)
