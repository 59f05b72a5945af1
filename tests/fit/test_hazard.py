import lightgbm
import numpy as np
import pytest

from agenttrace.training import hazard
from agenttrace.training.graph import Graph
from agenttrace.training.return_time import _may_be_under_way, return_outcomes
from agenttrace.training.trees import add_booster
from agenttrace.workload.history import RequestHistory
from agenttrace_predictors.return_curves import curves_of
from support.stores import workload_of

SILENT = {name: [None] for name in ("reply_s", "declared_end", "declared_wait_s")}


def test_gittins_index_by_hand():
    # Bins of 2, 8 and 10 s. From age 0 the best is to wait one bin: 0.5 events in 1.5 s. From
    # age 2, one bin yields nothing and two yield 0.8 events in 8 + 6 s. From 10, 0.8 in 6 s.
    graph, edges_s, expected = Graph(), np.array([2.0, 10, 20]), [0.5 / 1.5, 0.8 / 14, 0.8 / 6]
    curves = hazard.add_curves(graph, graph.input("logits", 3), edges_s)
    by_numpy = curves_of(np.array([[0.5, 0.5, 0.1]]), edges_s)
    assert by_numpy["retention"][0] == pytest.approx(expected)
    for name, values in by_numpy.items():
        in_graph = graph.evaluate(curves[name], SILENT | {"logits": [[0, -30, np.log(4)]]})
        assert in_graph == pytest.approx(values, abs=1e-6), name


def test_a_sure_return_leaves_late_bins_a_finite_index():
    graph = Graph()
    retention = hazard.add_curves(graph, graph.input("logits", 9), np.arange(1.0, 10))["retention"]
    # Each bin of 1 s yields its return after half a second; far in the tail that is approximate.
    (values,) = graph.evaluate(retention, SILENT | {"logits": np.full((1, 9), 25.0)})
    assert values[0] == pytest.approx(2)
    assert ((values >= 1) & (values <= 2)).all()


def test_the_end_of_a_trace_censors():
    # Session 0 returns after 3 s and is then watched for 7 s more; session 1 is not watched at all.
    workload = workload_of("aab", sessions=[0, 0, 1], times_s=[0, 3, 10])
    outcomes = return_outcomes(workload, RequestHistory(workload), np.array([2.0, 5, 20]))
    assert outcomes.survived.tolist() == [1, 2, 0]
    assert outcomes.happened.tolist() == [True, False, False]
    expected = [-np.log(0.9 * 0.4), -np.log(0.9 * 0.6), 0]
    assert outcomes.log_loss(np.array([0.1, 0.4, 0.5])) == pytest.approx(expected)


@pytest.mark.parametrize(("starts_s", "left_out"), [([0, 50, 60], [0]), ([0, 1, 60], [])])
def test_first_turns_at_the_start_of_a_log_are_doubted_unless_most_are(starts_s, left_out):
    times_s = sorted((start + wait, n) for n, start in enumerate(starts_s) for wait in (0, 20))
    workload = workload_of("abcdef", [n for _, n in times_s], [time for time, _ in times_s])
    doubted = _may_be_under_way(workload, RequestHistory(workload))
    assert np.flatnonzero(doubted).tolist() == left_out


def test_censoring_does_not_inflate_the_hazard():
    # Returns come at a rate of 1/400 a second in a trace of 500 s, which is short of the last bin.
    draw, edges_s = np.random.default_rng(0), np.array([100.0, 400, 900])
    watched_s, event_s = draw.uniform(0, 500, 50_000), draw.exponential(400, 50_000)
    seen_s = np.where(event_s < watched_s, event_s, np.inf)
    outcomes = hazard.Outcomes.from_times(seen_s, watched_s, edges_s)
    expected = 1 - np.exp(-np.array([100, 300, 300]) / 400)
    assert outcomes.pooled_hazard() == pytest.approx(expected, abs=0.015)


def test_exported_trees_agree_with_lightgbm_on_thresholds_categories_and_nan():
    draw = np.random.default_rng(0)
    rows = np.column_stack([draw.integers(0, 9, 3000), draw.normal(size=(3000, 2))]).astype("f4")
    rows[::7, 1] = np.nan
    target = np.isin(rows[:, 0], [1, 4, 7]) + np.nan_to_num(rows[:, 1], nan=3) + rows[:, 2]
    data = lightgbm.Dataset(rows, target, categorical_feature=[0])
    booster = lightgbm.train({"verbosity": -1}, data, 20)
    thresholds = [
        float(value)
        for line in booster.model_to_string().splitlines()
        if line.startswith("threshold=")
        for value in line.removeprefix("threshold=").split()
        if abs(float(value)) > 1e-30
    ]
    rows[: len(thresholds), 1] = rows[: len(thresholds), 2] = thresholds
    rows[::11, 2], rows[::13, 0] = np.nan, 40
    graph = Graph()
    exported = graph.evaluate(add_booster(graph, graph.input("x", 3), booster), {"x": rows})
    assert exported[:, 0] == pytest.approx(booster.predict(rows), abs=1e-5)


def test_a_bin_that_was_never_watched_keeps_the_hazard_before_it():
    # Of nine samples one has its event in the first bin, and the trace ends before the second.
    outcomes = hazard.Outcomes(np.array([0] + [1] * 8), np.array([True] + [False] * 8), 3)
    assert outcomes.pooled_hazard() == pytest.approx([0.15] * 3)
