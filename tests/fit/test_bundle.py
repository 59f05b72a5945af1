import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import agenttrace
import agenttrace_predictors
from agenttrace.training.split import split
from agenttrace.workload.history import RequestHistory
from agenttrace.workload.snapshot import Workload
from support.stores import workload_of


@pytest.fixture
def bundle(synthetic_models, tmp_path):
    return shutil.copytree(synthetic_models, tmp_path / "models")


def test_wrong_places_are_refused_before_training(tmp_path, synthetic_store):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(agenttrace.InputError, match="notes is a file"):
        agenttrace.fit(synthetic_store, out=tmp_path / "notes" / "models")
    with pytest.raises(agenttrace.InputError, match=r"sqlite:///runs\.db"):
        agenttrace.fit(synthetic_store, out=tmp_path / "models", tracking_uri="runs.db")


def test_logs_that_no_predictor_can_score_are_refused(synthetic_models):
    with pytest.raises(agenttrace.InputError, match="cannot score return-time: no request"):
        agenttrace.evaluate(synthetic_models, workload_of("abcd").store)


def test_a_changed_file_is_refused(bundle):
    (bundle / "return-time.onnx").write_bytes(b"other")
    with pytest.raises(agenttrace_predictors.BundleError, match="checksum"):
        agenttrace_predictors.load(bundle)


def test_a_newer_format_is_refused(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(agenttrace_predictors.BundleError, match="format 99"):
        agenttrace_predictors.load(bundle)


def test_training_sessions_are_scored_only_on_request(synthetic_models, synthetic_store):
    scored = agenttrace.evaluate(synthetic_models, synthetic_store)
    assert "Scored on 8 sessions, without 32 seen in training" in repr(scored)
    assert scored.metrics["tool-intent"]["auc"] == scored.metrics["tool-intent"]["auc_at_fit"]
    with pytest.warns(agenttrace.AgenttraceWarning, match="32 of these 40 sessions"):
        agenttrace.evaluate(synthetic_models, synthetic_store, unseen_only=False)


def test_a_split_by_time_shows_training_nothing_after_the_cut(synthetic_store):
    data = split(Workload.from_store(synthetic_store), 0.25, seed=0)
    cut_us = data.held_out.time_us.min()
    ends_us = data.train.requests.select(
        pl.col("time_us") + pl.col("duration_s").fill_null(0) * 1e6
    )
    assert data.method == "time"
    assert ends_us.max().item() < cut_us
    assert not set(data.train.sessions["session_id"]) & set(data.held_out.sessions["session_id"])


def test_inputs_do_not_depend_on_later_events(synthetic_models, unseen_store):
    names = agenttrace_predictors.load(synthetic_models)["return-time"].input_names
    workload = Workload.from_store(unseen_store).retime(4)
    whole = RequestHistory(workload).inputs(names)
    earlier = RequestHistory(workload.known_at(int(np.median(workload.time_us)))).inputs(names)
    for name, values in earlier.items():
        # A request that is still in flight is not yet predicted from its reply.
        rows = np.flatnonzero(~np.isnan(values)) if name == "reply_s" else np.arange(len(values))
        np.testing.assert_array_equal(values[rows], whole[name][rows], name)


def test_the_model_card_has_data_figures_and_a_plot(synthetic_models):
    card = (synthetic_models / "MODEL_CARD.md").read_text()
    manifest = json.loads((synthetic_models / "manifest.json").read_text())
    metrics = manifest["predictors"]["tool-intent"]["metrics"]
    assert metrics["auc_low"] < metrics["auc"] < metrics["auc_high"]
    assert f"| auc | {metrics['auc']:.3f} | {metrics['auc_low']:.3f} |" in card
    assert f"| 32 | {manifest['data']['training_requests']:,} |" in card
    assert "synthetic" in card
    assert (synthetic_models / "calibration.png").read_bytes().startswith(b"\x89PNG")


def test_slower_tools_show_as_drift(synthetic_models, unseen):
    slower = replace(unseen, tool_calls=unseen.tool_calls.with_columns(pl.col("elapsed_s") * 30))
    evaluation = agenttrace.evaluate(synthetic_models, slower)
    drift = {(row[0], row[1]): row[-1] for row in evaluation.table.rows()}
    assert drift["tool-latency", "pinball"] == "worse"
    assert drift["return-time", "log_loss"] == "none"
    assert "tool-latency has drifted" in repr(evaluation)


def test_a_hashed_bundle_holds_no_word_of_the_logs(synthetic_store, synthetic_models, tmp_path):
    def words_in(folder):
        # The serving kit has such common words in every bundle, whatever the logs were.
        skipped = ("calibration.png", "serving-rules.json", "test-vectors.json")
        files = [path.read_bytes() for path in folder.iterdir() if path.name not in skipped]
        words = (b"pytest", b"Explore", b"synthetic-large", b"file_path", b"Bash")
        return sum(any(word in content for content in files) for word in words)

    agenttrace.fit(synthetic_store, out=tmp_path, hash_vocabulary=True, holdout=0)
    assert (words_in(synthetic_models), words_in(tmp_path)) == (5, 0)
    hashed = agenttrace_predictors.load(tmp_path)
    clusters = hashed["tool-latency"].methods["clusters"]
    medians_s = [
        clusters.predict(tool="Bash", arguments=f'{{"command":"{command}"}}')["quantiles_s"][9]
        for command in ("git status", "pytest -q")
    ]
    assert medians_s == pytest.approx([0.3, 45], rel=0.4)
    settings = hashed["next-agent"].settings
    label = settings["labels"][int(hashed["next-agent"].predict(tool="Bash")["current"])]
    assert label == hashlib.sha256(f"{settings['hash_salt']}Bash".encode()).hexdigest()[:16]
    assert label == agenttrace_predictors.hash_words("Bash", settings["hash_salt"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"tol": "Bash"}, "unknown input 'tol'"),
        ({"tool": b"Bash"}, "tool takes text, not bytes"),
        ({"waited_s": "long"}, "waited_s takes numbers"),
        ({"finished_tools": "Bash"}, "finished_tools takes a list"),
    ],
)
def test_a_wrong_input_is_named(loaded, inputs, message):
    with pytest.raises(TypeError, match=message):
        loaded["tool-latency"].methods["boosted"].predict(**inputs)


def test_single_calls_and_batches_agree_on_odd_values(loaded):
    predictor = loaded["tool-latency"].methods["boosted"]
    columns = {
        "tool": ["Bash", None, "Read"],
        "arguments": ["\ud800 é\0", None, "a/ " * 5000],
        "finished_tools": [["Bash", None], None, ["Read"] * 100],
        "finished_s": [[2.0, None], [], [0.1] * 100],
    }
    batch = predictor.predict_batch(columns)
    for row in range(3):
        single = predictor.predict(**{name: values[row] for name, values in columns.items()})
        np.testing.assert_allclose(single["cdf"], batch["cdf"][row], atol=1e-6)
    assert predictor.predict_batch({"tool": []})["quantiles_s"].shape == (0, 19)


def test_logs_in_which_nothing_returns_do_not_score_return_time(synthetic_models):
    logs = workload_of("abcd", calls_tool=[True, False] * 2)
    evaluation = agenttrace.evaluate(synthetic_models, logs.store)
    assert "continues an earlier one" in evaluation.unsupported["return-time"]
