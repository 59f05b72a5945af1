"""Ingesting again, in parallel, redacted and by tenant."""

import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import Executor
from pathlib import Path

import polars as pl
import pytest

import agenttrace
from agenttrace.ingestion.api import ingest_with
from agenttrace.ingestion.options import ReadOptions
from agenttrace.store import derive, layout, parts
from support.claude_logs import reply, result, tool_use, write_lines

SAMPLES = Path(__file__).parent / "samples"


def facts(store, table="requests"):
    return pl.concat(map(pl.read_parquet, store.glob(f"facts/{table}-*")), how="diagonal")


def same_tables(one, other, *tables):
    tables = tables or ("requests", "sessions", "tool_calls", "reuses", "problems")
    stores = agenttrace.open(one), agenttrace.open(other)
    for table in tables:
        first, second = (s.scan(table).drop("segment", strict=False).collect() for s in stores)
        assert first.equals(second), table


def test_nothing_new_writes_nothing_but_a_lost_table_is_rebuilt(tmp_path):
    agenttrace.ingest(SAMPLES / "weka", tmp_path)
    summary = agenttrace.ingest(SAMPLES / "weka", tmp_path)
    assert (summary.files_read, summary.files_unchanged, summary.requests) == (0, 1, 4)
    assert layout.read_manifest(tmp_path).generation == 1
    (tmp_path / "requests.parquet").write_bytes(b"cut")
    assert agenttrace.ingest(SAMPLES / "weka", tmp_path).requests == 4


def test_a_grown_log_replaces_its_earlier_reading(tmp_path):
    lines = [reply(1, "m1", tool_use("t"), output=2), result(5, "t"), reply(6, "m2")]
    for count in (1, 3):
        agenttrace.ingest(write_lines(tmp_path / "s.jsonl", *lines[:count]), tmp_path / "store")
    assert facts(tmp_path / "store")["request_id"].to_list() == ["m1", "m2"]
    assert facts(tmp_path / "store", "tool_calls")["elapsed_s"].to_list() == [4.0]


def test_a_number_cut_by_the_writer_is_corrected_later(tmp_path):
    for tail in ("1", "1280\n"):
        (tmp_path / "t.csv").write_text("timestamp,input_tokens\n0,64\n5," + tail)
        agenttrace.ingest(tmp_path / "t.csv", tmp_path / "store")
    assert agenttrace.open(tmp_path / "store").requests["input_tokens"].to_list() == [64, 1280]


def test_history_outlives_rotation_and_deletion(tmp_path):
    logs, store = tmp_path / "logs", tmp_path / "store"
    write_lines(logs / "a.jsonl", reply(1, "m1"), reply(2, "m2"))
    write_lines(logs / "b.jsonl", reply(3, "m3"))
    agenttrace.ingest(logs, store)
    (logs / "b.jsonl").unlink()
    write_lines(logs / "a.jsonl", reply(2, "m2"), reply(4, "m4"), reply(5, "m5"))
    agenttrace.ingest(logs, store)
    assert sorted(agenttrace.open(store).requests["request_id"]) == [f"m{n}" for n in range(1, 6)]


def test_other_options_read_a_file_again(tmp_path):
    agenttrace.ingest(SAMPLES / "claude-code", tmp_path)
    agenttrace.ingest(SAMPLES / "claude-code", tmp_path, block_size=16)
    assert agenttrace.open(tmp_path).requests["block_size"].to_list() == [16, 16]


def test_strict_still_fails_on_damage_that_was_let_through(tmp_path):
    log = write_lines(tmp_path / "s.jsonl", reply(1, "m1"), "{cut")
    with pytest.warns(agenttrace.AgenttraceWarning):
        agenttrace.ingest(log, tmp_path / "store")
    with pytest.raises(agenttrace.InputError, match=r"s\.jsonl:2"):
        agenttrace.ingest(log, tmp_path / "store", strict=True)


def test_many_small_ingests_give_the_same_tables_in_few_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(derive, "MIN_CHUNK_ROWS", 9)
    folders = sorted(SAMPLES.iterdir(), reverse=True)[:10]
    for folder in folders:
        agenttrace.ingest(folder, tmp_path)
    same_tables(tmp_path, folders)
    assert len(list(tmp_path.glob("facts/requests-*"))) < 8


def test_small_parts_and_chunks_give_the_same_tables(monkeypatch):
    whole = agenttrace.open(SAMPLES)
    monkeypatch.setattr(parts, "ROWS_PER_PART", 7)
    monkeypatch.setattr(derive, "MIN_CHUNK_ROWS", 9)
    same_tables(whole, SAMPLES)


def test_workers_serve_a_script_without_a_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, agenttrace\nprint(agenttrace.ingest(*sys.argv[1:], jobs=2).requests)"
    )
    command = [sys.executable, script, SAMPLES, tmp_path / "s"]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert int(printed) == agenttrace.open(SAMPLES).requests.height
    same_tables(tmp_path / "s", SAMPLES)


class RetryingExecutor(Executor):
    """Like a cluster that loses every first result."""

    def map(self, function, tasks):
        for task in tasks:
            function(task)
            yield pickle.loads(pickle.dumps(function(pickle.loads(pickle.dumps(task)))))


def test_tasks_may_be_sent_away_and_run_twice(tmp_path):
    ingest_with([SAMPLES], tmp_path, ReadOptions(), jobs=2, executor=RetryingExecutor())
    same_tables(tmp_path, SAMPLES)
    assert len(list(tmp_path.glob("facts/*"))) == sum(
        map(len, layout.read_manifest(tmp_path).facts.values())
    )


def test_redaction_covers_earlier_and_later_facts(tmp_path):
    store = tmp_path / "store"
    for n, redact in enumerate((False, True, False)):
        call = tool_use("t", "Bash", command="/opt/hidden/pytest hidden.py")
        log = write_lines(tmp_path / f"hidden/{n}.jsonl", reply(n, f"m{n}", call, cwd="/hidden"))
        summary = agenttrace.ingest(log.parent, store, redact=redact)
        assert (summary.files_read, summary.files_unchanged) == (1, n)
    for path in store.rglob("*.parquet"):
        assert "hidden" not in str(pl.read_parquet(path).rows()), path.name
    assert (
        agenttrace.open(store).tool_calls.select("command", "arguments").rows()
        == [("pytest", None)] * 3
    )


def test_redaction_keeps_the_order_of_ties(tmp_path):
    session = json.loads((SAMPLES / "weka/session.json").read_text())
    for n in range(6):
        write_lines(tmp_path / f"logs/{n}.json", session | {"id": f"w{n}"})
    agenttrace.ingest(tmp_path / "logs", tmp_path / "store", redact=True)
    same_tables(tmp_path / "store", tmp_path / "logs", "requests")


@pytest.mark.parametrize("given", [["team"], ["team/ann", "team/bob"]])
def test_tenants_are_the_first_folders(tmp_path, given):
    write_lines(tmp_path / "team/ann/projects/x/s.jsonl", reply(1, "m1"))
    shutil.copytree(SAMPLES / "table", tmp_path / "elsewhere")
    (tmp_path / "team/bob").symlink_to(tmp_path / "elsewhere")
    agenttrace.ingest([tmp_path / path for path in given], tmp_path / "s", tenant_from_path=True)
    assert agenttrace.open(tmp_path / "s").sessions["tenant"].to_list() == ["bob", "bob", "ann"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2025/logs/ann", "backup/bob"),
        ("ann", "old/bob"),
        ("home/ann/.claude/projects", "mnt/disk/bob/.claude/projects"),
        ("team/ann/x/1.jsonl", "team/bob/y/2.jsonl"),
    ],
)
def test_each_of_several_paths_is_a_tenant(tmp_path, first, second):
    given = [tmp_path / first, tmp_path / second]
    for number, path in enumerate(given):
        write_lines(path if path.suffix else path / "x/s.jsonl", reply(number, f"m{number}"))
    agenttrace.ingest(given, tmp_path / "s", tenant_from_path=True)
    assert agenttrace.open(tmp_path / "s").requests["tenant"].to_list() == ["ann", "bob"]
