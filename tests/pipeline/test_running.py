import json
import pickle
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import agenttrace
import agenttrace_predictors
from agenttrace.base.locks import locked
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs
from agenttrace.pipeline import work
from agenttrace.training.overlap import trained_on
from agenttrace.workload.source import load_workload
from support.command import run_command
from support.pipelines import no_report, run_text, untimed  # noqa: F401

SAMPLES = Path(__file__).parents[1] / "ingest/samples"
SWEEP = """
logs = "logs"
[analyze]
only = "overview"
[replay]
policy = ["lru", "belady"]
capacity = "100k"
concurrency = [2, 3, 4]
"""
FITTED = SWEEP.replace('"lru"', '"learned"') + '[fit]\npredictor = "return-time"\nholdout = 0.4\n'


@pytest.fixture
def logs(tmp_path):
    write_synthetic_logs(tmp_path / "logs", 24, seed=1)
    return tmp_path / "logs"


@pytest.mark.usefixtures("no_report")
def test_a_grid_gives_what_the_functions_give(tmp_path, logs, unseen_store):
    result = run_text(
        tmp_path,
        f"""
        [workloads.a]
        logs = "logs"
        what_if = "compact:threshold=30k"
        [workloads.b]
        logs = '{unseen_store.path}'
        [analyze]
        only = "overview"
        [replay]
        policy = ["lru", "fifo"]
        capacity = ["100k", "200k"]
        concurrency = [2, 4]
        [simulate]
        router = ["round-robin", "sticky"]
        replicas = [2, 3]
        concurrency = "4,6"
        host_capacity = ["100k", "1M"]
        """,
    )
    assert (result.replay.height, result.simulate.height) == (3 * 8, 3 * 16)
    for name, source, what_if in (("a", logs, "compact:threshold=30k"), ("b", unseen_store, None)):
        place = {"workload": name, "what_if": what_if or "original"}
        replayed = agenttrace.replay(
            source, policy="lru,fifo", capacity="100k,200k", concurrency=4, what_if=what_if
        ).table
        rows = result.replay.filter(concurrency=4, **place).select(replayed.columns)
        assert_frame_equal(untimed(rows), untimed(replayed))
        simulated = agenttrace.simulate(
            source,
            router="round-robin,sticky",
            replicas=[2, 3],
            concurrency=[4, 6],
            host_capacity="1M",
            what_if=what_if,
        ).table
        rows = result.simulate.filter(host_capacity="1M", **place).select(simulated.columns)
        assert_frame_equal(untimed(rows), untimed(simulated))
    assert result.compare["what_if"].to_list() == ["original", "compact:threshold=30k"]
    assert_frame_equal(pl.read_parquet(tmp_path / "out/simulate.parquet"), result.simulate)
    assert "Best simulated design" in repr(result)


@pytest.mark.usefixtures("no_report", "logs")
def test_an_interrupted_sweep_resumes(tmp_path, monkeypatch):
    replayed = []

    def replay(workload, *, concurrency, **options):
        replayed.append(concurrency)
        if replayed == [2, 3]:
            raise KeyboardInterrupt
        return agenttrace.replay(workload, concurrency=concurrency, **options)

    monkeypatch.setattr(work, "replay", replay)
    with pytest.raises(KeyboardInterrupt):
        run_text(tmp_path, SWEEP)
    resumed = run_text(tmp_path, SWEEP)
    assert (replayed, resumed.steps_run) == ([2, 3, 3, 4], 2)
    whole = run_text(tmp_path, SWEEP, out=tmp_path / "other")
    assert_frame_equal(untimed(resumed.replay), untimed(whole.replay))


@pytest.mark.usefixtures("no_report")
def test_a_step_runs_again_when_an_input_changes_and_only_then(tmp_path, logs):
    cluster = tmp_path / "cluster.toml"
    cluster.write_text("[[replicas]]\ncount = 2")
    text = FITTED + '[simulate]\nrouter = "sticky"\ncluster_file = "cluster.toml"'
    first = run_text(tmp_path, text)
    again = run_text(tmp_path, text)
    assert (again.steps_run, again.steps_reused) == (0, first.steps_run)
    assert again.to_json() | {"steps_run": first.steps_run, "steps_reused": 0} == first.to_json()

    assert run_text(tmp_path, text.replace("[2, 3, 4]", "[2, 3, 4, 5]")).steps_run == 1
    cluster.write_text("[[replicas]]\ncount = 3")
    changed = run_text(tmp_path, text)
    assert (changed.steps_run, changed.simulate["replicas"].to_list()) == (1, [3])
    shutil.rmtree(tmp_path / "out/models")
    assert run_text(tmp_path, text).steps_run == 1
    assert (tmp_path / "out/models/return-time.onnx").exists()
    write_synthetic_logs(logs, 25, seed=1)
    assert run_text(tmp_path, text).steps_reused == 0


@pytest.mark.usefixtures("no_report", "logs")
def test_a_damaged_or_foreign_saved_step_is_run_again(tmp_path):
    run_text(tmp_path, SWEEP)
    cut, foreign, *_ = (tmp_path / "out/.steps").glob("*.step")
    cut.write_bytes(cut.read_bytes()[:-20])
    foreign.write_bytes(pickle.dumps("what an earlier release saved"))
    assert run_text(tmp_path, SWEEP).steps_run == 2


@pytest.mark.usefixtures("no_report", "logs")
def test_a_reused_step_repeats_its_warnings(tmp_path):
    for _ in range(2):
        with pytest.warns(agenttrace.AgenttraceWarning, match="absent"):
            run_text(tmp_path, SWEEP + "[compare]\nprice = 'absent:input=1'\n")


@pytest.mark.usefixtures("no_report", "logs")
def test_only_sessions_that_training_never_saw_are_scored(tmp_path):
    result = run_text(tmp_path, FITTED + '[simulate]\nrouter = "sticky"')
    workload = load_workload(result.stores["p"])
    seen = trained_on(agenttrace_predictors.load(tmp_path / "out/models"), workload)
    tokens = workload.requests.group_by("session_index").agg(pl.sum("input_tokens"))
    unseen = [count for session, count in tokens.iter_rows() if session not in seen]
    assert len(unseen) == 10
    assert {*result.replay["input_tokens"], *result.simulate["input_tokens"]} == {sum(unseen)}


@pytest.mark.usefixtures("no_report")
def test_test_logs_are_scored_without_the_sessions_that_trained(tmp_path, logs):
    write_synthetic_logs(tmp_path / "test", 10, seed=2)
    tokens = agenttrace.open(tmp_path / "test").requests["input_tokens"].sum()
    shutil.copy(min(logs.iterdir()), tmp_path / "test")
    with pytest.warns(agenttrace.AgenttraceWarning, match="left out 1 session of test_logs"):
        result = run_text(tmp_path, FITTED, test_logs=tmp_path / "test")
    assert set(result.replay["input_tokens"]) == {tokens}
    manifest = json.loads((tmp_path / "out/models/manifest.json").read_text())
    assert len(manifest["data"]["training_content"]) == 24


@pytest.mark.usefixtures("no_report")
def test_results_inside_the_logs_are_not_read_as_logs(tmp_path, logs):
    run_text(tmp_path, SWEEP, out=logs / "results")
    assert run_text(tmp_path, SWEEP, out=logs / "results").steps_run == 0


@pytest.mark.usefixtures("no_report")
def test_a_deleted_or_cut_log_leaves_the_results(tmp_path, logs):
    run_text(tmp_path, SWEEP)
    min(logs.iterdir()).unlink()
    cut = max(logs.iterdir())
    cut.write_text("".join(cut.read_text().splitlines(keepends=True)[:2]))
    store = run_text(tmp_path, SWEEP).stores["p"]
    assert store.sessions.height == 23
    assert store.requests.height == agenttrace.open(logs).requests.height


def test_the_report_labels_variants_and_calls_synthetic_data_synthetic(tmp_path):
    text = SWEEP.replace('logs = "logs"', 'what_if = "shorter-prefix"\n[synthetic]\nsessions = 9')
    text = text.replace("[2, 3, 4]", "4")
    result = run_text(tmp_path, text)
    page = result.report.read_text()
    assert "4 concurrent sessions (what if shorter-prefix)" in page
    assert "This data is synthetic" in page
    assert repr(result).startswith("A synthetic workload")
    result.report.write_text("spoilt")
    assert "(what if shorter-prefix)" in run_text(tmp_path, text).report.read_text()


@pytest.mark.usefixtures("no_report")
def test_the_demo_says_what_tiny_logs_cannot_support(capsys, tmp_path):
    code, out, _ = run_command(capsys, "demo", SAMPLES / "mooncake", "--out", tmp_path)
    assert code == 0
    assert "No predictors" in out
    assert "Not run:" in out
    assert "round-robin" in out
    assert "synthetic" not in out
    assert str(tmp_path / "report.html") in out


def test_a_plan_opens_the_report_and_is_reused(tmp_path):
    text = "[synthetic]\nsessions = 10\npeople = 2\n[plan]\npeople = 9\nseed = 0\nmax_gap_s = 5"
    first, again = (run_text(tmp_path, text, people=6) for _ in range(2))
    assert repr(first).startswith("Own GPUs or the API, for 6 people")
    assert "The logs cover 2 people on 5 working days" in first.report.read_text()
    assert (again.steps_run, again.to_json()["plans"]) == (0, first.to_json()["plans"])


@pytest.mark.usefixtures("no_report")
def test_the_demo_goes_as_far_as_logs_without_prefixes_allow(capsys, tmp_path):
    log = tmp_path / "calls.csv"
    log.write_text("timestamp,input_tokens,output_tokens\n1,100,5\n2,200,6\n")
    code, out, _ = run_command(capsys, "demo", log, "--out", tmp_path / "out", "--json")
    result = json.loads(out)
    assert (code, result["replay"], result["simulate"]) == (0, [], [])
    assert any("have no prefix structure" in note for note in result["notes"])


@pytest.mark.usefixtures("logs")
def test_mlflow_gets_a_run_for_each_row(tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path}/runs.db"
    text = SWEEP.replace("[2, 3, 4]", "4") + '[simulate]\nrouter = "sticky"'
    result = run_text(tmp_path, text, tracking_uri=uri)
    client = mlflow.MlflowClient(uri)
    experiment = client.get_run(result.mlflow_run_id).info.experiment_id
    below = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{result.mlflow_run_id}'")
    runs = {run.info.run_name: run.data for run in below}
    assert set(runs) == {"replay lru", "replay belady", "simulate sticky lru"}
    assert runs["replay lru"].metrics["hit_tokens"] == result.replay["hit_tokens"][0]
    assert runs["replay lru"].params["capacity_tokens"] == "100000"
    assert runs["simulate sticky lru"].metrics["missed_blocks/compulsory"] > 0
    artifacts = {file.path for file in client.list_artifacts(result.mlflow_run_id)}
    assert artifacts == {"pipeline.toml", "report.html", "replay.parquet", "simulate.parquet"}


def test_a_second_run_in_one_folder_is_refused(tmp_path, logs):
    refusal = pytest.raises(agenttrace.InputError, match="another pipeline is running")
    with locked(tmp_path / "out" / ".steps" / "lock"), refusal:
        agenttrace.run("claude-code", logs=logs, out=tmp_path / "out")
