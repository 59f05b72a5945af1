"""Features that set a request against its context's earlier ones, worked out by hand."""

import numpy as np
import pytest

from agenttrace.training.graph import Graph
from agenttrace.training.precedents import add_precedents
from agenttrace.training.return_features import add_bin_features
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


@pytest.mark.parametrize(("tool", "late_weight"), [("Edit", 1.03), ("Read", 1.03 * 0.05)])
def test_a_gap_after_the_same_tool_counts_most(tool, late_weight):
    graph = Graph()
    features = add_bin_features(graph, np.array([60.0, 3600]), np.array([0.5, 0.5]))
    values = values_of(
        graph,
        graph.columns([features]),
        tool=tool,
        past_tools=["Edit", "Read"],
        past_gaps_s=[600, 10],
    )
    # Five features of the plain view come first, then each feature for all three other views.
    weight_reaching_a_minute = values.reshape(2, -1)[1, 5 + 3 * 3]
    assert weight_reaching_a_minute == pytest.approx(late_weight, abs=1e-3)


def test_batches_give_the_answers_of_one_run(loaded, unseen, monkeypatch):
    predictor, requests = loaded["return-time"], history.RequestHistory(unseen)
    whole = predictor.predict_batch(requests.inputs(predictor.input_names))["hazard"]
    monkeypatch.setattr(history, "_ROWS_PER_BATCH", 101)
    assert len(whole) > 303
    np.testing.assert_allclose(requests.predict(predictor)["hazard"], whole, atol=1e-6)
