"""The training table, explanations, and a user's own predictions."""

import math
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import agenttrace
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.training.bundles import open_models
from agenttrace.training.registry import TRAINERS
from agenttrace.workload.compiled import compile_workload
from agenttrace_predictors.inputs import INPUTS
from support.nightly_logs import GAPS_S, day_of_calls
from support.stores import workload_of


@pytest.fixture(scope="module")
def calls():
    return agenttrace.open(pl.concat(day_of_calls(day) for day in (1, 2, 3)))


@pytest.fixture(scope="module")
def fitted(calls, tmp_path_factory):
    return agenttrace.fit(calls, predictor="return-time", out=tmp_path_factory.mktemp("models"))


def test_the_table_by_hand():
    store = workload_of("aab", sessions=[0, 0, 1], times_s=[0, 3, 10]).store
    table = agenttrace.training_table(store, "return-time", holdout=0)
    shown = table.select("request_id", "label", "censored", "turn", "recent_gaps_s_1")
    assert shown.rows() == [
        ("r0", 3, False, 0, None),
        ("r1", 7, True, 1, 3),
        ("r2", 0, True, 0, None),
    ]
    assert table["past_gaps_s_32"].dtype == pl.Null


@pytest.mark.parametrize("name", TRAINERS)
def test_held_out_rows_add_up_to_the_score_at_fit(name, loaded, synthetic_store):
    table = agenttrace.training_table(synthetic_store, name, models=loaded)
    train, held_out = (table.filter(split=side) for side in ("train", "held_out"))
    at_fit = loaded.manifest["predictors"][name]["metrics"][TRAINERS[name].loss]
    assert held_out["loss"].mean() == pytest.approx(at_fit)
    assert train["loss"].count() == 0
    assert set(train["session_id"]).isdisjoint(held_out["session_id"])
    for each in set(loaded[name].input_names) - {"waited_s"}:
        assert (f"{each}_{INPUTS[each].length}" if INPUTS[each].length else each) in table.columns
    is_after_reply = name in ("return-time", "next-agent", "reuse")
    assert ("output_tokens" in table.columns) == is_after_reply
    reasons = agenttrace.explain(loaded, synthetic_store, name, request_id=table["request_id"][9])
    assert sorted(reasons["input"]) == sorted(loaded[name].input_names)


@pytest.mark.parametrize("name", ["output-length", "tool-latency"])
def test_a_wholly_unseen_log_is_predicted_with_its_tenants_and_times(name, loaded, unseen_store):
    table = agenttrace.training_table(unseen_store, name, holdout=1, models=loaded)
    rows = unseen_store.tool_calls if name == "tool-latency" else unseen_store.requests
    assert table.height == rows.height == table.select("^predicted_quantiles.*$").count().item()
    scored = agenttrace.evaluate(loaded, unseen_store).metrics[name]["pinball"]
    assert table["loss"].mean() == pytest.approx(scored)
    logged = unseen_store.requests.select("request_id", "tenant", "start_time", "time_us")
    shown = table.select(*logged.columns[:3], pl.col("time").dt.total_microseconds())
    assert set(shown.rows()) <= set(logged.rows())


def test_a_log_without_labels_is_predicted(loaded):
    store = workload_of("aab", sessions=[0, 0, 1], times_s=[0, 3, 10]).store
    table = agenttrace.training_table(store, "tool-intent", holdout=1, models=loaded)
    assert table.select("label", "loss", "predicted_probability").count().row(0) == (0, 0, 3)


def test_an_estimator_may_go_by_the_tenant_and_the_time(calls):
    class ByHour:
        feature_names_in_ = ("tenant", "start_time")

        def predict(self, features):
            return features["start_time"].dt.hour().to_numpy() + 1

    table = agenttrace.training_table(calls, "return-time", holdout=1)
    frame = table.select("request_id", gap_s=ByHour().predict(table))
    by_model, by_frame = (
        agenttrace.evaluate(agenttrace.own_predictions(own), calls) for own in (ByHour(), frame)
    )
    assert by_model.metrics == by_frame.metrics


def test_explain_finds_the_planted_cause(calls, fitted):
    importances = agenttrace.explain(fitted.models, calls, "return-time")
    assert importances["input"][0] == "stop"
    assert importances["importance"].sum() == pytest.approx(1)
    slow = calls.requests.filter(stop="end_turn")["request_id"][3]
    reasons = agenttrace.explain(fitted.models, calls, "return-time", request_id=slow)
    stop = reasons.row(by_predicate=pl.col("input") == "stop", named=True)
    assert stop["value"] == "end_turn"
    assert stop["with_other_values"] < stop["prediction"] == pytest.approx(150, rel=0.3)
    with pytest.raises(agenttrace.InputError, match="no request with request_id 'x'"):
        agenttrace.explain(fitted.models, calls, "return-time", request_id="x")


def test_an_estimator_and_its_frame_score_alike_beside_ours(calls, fitted):
    table = agenttrace.training_table(calls, "return-time")
    train, held_out = table.filter(split="train", censored=False), table.filter(split="held_out")
    model = make_pipeline(OneHotEncoder(), LinearRegression()).fit(
        train.select("stop"), train["label"]
    )
    frame = held_out.select("request_id", gap_s=model.predict(held_out.select("stop")))
    assert sorted(set(frame["gap_s"].round())) == pytest.approx(sorted(GAPS_S.values()), rel=0.1)
    by_model, by_frame = (
        agenttrace.evaluate(
            agenttrace.own_predictions(own), calls.select(where=frame), against=fitted.models
        ).metrics["return-time"]
        for own in (model, frame)
    )
    assert by_model == pytest.approx(by_frame)
    assert by_model["log_loss_old"] == pytest.approx(
        fitted.metrics["return-time"]["log_loss"], rel=0.02
    )


def test_a_curve_is_scored_as_it_is_given():
    # Half return in the second bin, and the rest never. One return is seen, and one survival of it.
    store = workload_of("aab", sessions=[0, 0, 1], times_s=[0, 3, 10]).store
    frame = pl.DataFrame({"request_id": ["r0", "r1", "r2"], "survival": [[1.0] + [0.5] * 22] * 3})
    metrics = agenttrace.evaluate(agenttrace.own_predictions(frame), store).metrics["return-time"]
    assert metrics["log_loss"] == pytest.approx(2 * math.log(2) / 3)


def test_true_gaps_drive_learned_better_than_false_ones(unseen_store, loaded):
    table = agenttrace.training_table(unseen_store, "return-time", holdout=0)
    gap_s = pl.when("censored").then(np.inf).otherwise("label")
    true, false = (
        agenttrace.own_predictions(table.select("request_id", gap_s=gaps), beside=loaded)
        for gaps in (gap_s, 1000 / (gap_s + 1))
    )
    cache = {"policy": "learned", "capacity": "400k", "concurrency": 12}
    for study in (agenttrace.replay, partial(agenttrace.simulate, replicas=1)):
        good, bad = (
            study(unseen_store, models=m, **cache).table["hit_tokens"][0] for m in (true, false)
        )
        assert good > bad


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ({"request_id": ["r0", "r1"], "gap_s": [1, 2]}, "lack 1 of 3 requests, such as 'r2'"),
        ({"request_id": ["r0", "r0"], "gap_s": [1, 2]}, "'r0' more than once"),
        ({"request_id": ["r0"], "seconds": [1]}, "either gap_s or survival"),
        ({"request_id": ["r0", "r1", "r2"], "gap_s": [1, -2, 3]}, "0 or more, not -2"),
        ({"request_id": ["r0", "r1", "r2"], "survival": [[0.5, 0.2]] * 3}, "23 chances"),
        (LinearRegression().fit(pl.DataFrame({"label": [1, 2]}), [1, 2]), "fitted on 'label'"),
    ],
)
def test_bad_predictions_are_refused(predictions, message):
    store = workload_of("aab", sessions=[0, 0, 1], times_s=[0, 3, 10]).store
    own = pl.DataFrame(predictions) if isinstance(predictions, dict) else predictions
    with pytest.raises(agenttrace.InputError, match=message):
        agenttrace.evaluate(agenttrace.own_predictions(own), store)


@pytest.mark.parametrize("is_own", [False, True])
def test_studies_believe_a_declared_intent(fitted, is_own):
    own = DummyRegressor(strategy="constant", constant=30).fit([[0]], [30])
    models = agenttrace.own_predictions(own) if is_own else open_models(fitted.models)
    declared = {"declared_end": [None, True, None], "declared_wait_s": [None, None, 1000.0]}
    workload = workload_of("abc", **declared)
    context = PolicyContext(compile_workload(workload), models)
    edges_s, (silent, ended, waiting) = context.still_away()
    assert silent[-1] < 0.5
    assert ended[-1] > 0.97
    assert waiting[edges_s == 512] > 0.95 and waiting[edges_s == 1700] < 0.05
