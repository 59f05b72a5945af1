import json
import os
import resource
import shutil
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import duckdb
import polars as pl
import pytest

import agenttrace
from agenttrace.base.locks import locked
from agenttrace.base.table_files import save_table
from agenttrace.store import derive, layout, writing
from support.claude_logs import reply, write_lines


@pytest.fixture
def store(tmp_path):
    agenttrace.ingest(write_lines(tmp_path / "one.jsonl", reply(1, "m1")), tmp_path / "store")
    return tmp_path / "store"


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != layout.LOCK}


def test_plain_duckdb_reads_the_tables(store):
    requests = duckdb.read_parquet(str(store / "requests.parquet"))
    assert requests.select("request_id").fetchall() == [("m1",)]


def test_a_failed_ingest_changes_nothing(store, tmp_path):
    before = contents(store)
    log = write_lines(tmp_path / "two.jsonl", reply(2, "m2"), "{broken")
    with pytest.raises(agenttrace.InputError, match=r"two\.jsonl:2: not valid JSON"):
        agenttrace.ingest(log, store, strict=True)
    assert contents(store) == before


def test_a_commit_cut_short_is_read_whole_and_then_finished(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writing, "_move_into_place", lambda *_: None)
        agenttrace.ingest(write_lines(tmp_path / "two.jsonl", reply(2, "m2")), store)
    assert agenttrace.open(store).requests.height == 2
    assert agenttrace.ingest(write_lines(tmp_path / "3.jsonl", reply(3, "m3")), store).requests == 3
    assert not (store / layout.COMMITTED).exists()


def test_a_newer_format_is_refused(store):
    (store / layout.MANIFEST).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(agenttrace.InputError, match="format 99"):
        agenttrace.open(store)


def test_a_folder_of_other_files_is_not_taken_over(store, tmp_path):
    with pytest.raises(agenttrace.InputError, match="holds other files"):
        agenttrace.ingest(tmp_path / "one.jsonl", tmp_path)


def test_a_failed_first_ingest_leaves_no_folder(tmp_path):
    with pytest.raises(agenttrace.InputError, match="no model calls"):
        agenttrace.ingest(write_lines(tmp_path / "notes.txt", "hello"), tmp_path / "new" / "store")
    assert not (tmp_path / "new").exists()


def test_a_stop_at_any_step_leaves_the_old_store_or_the_new(store, tmp_path, monkeypatch):
    """The folder is copied before every change to it, which is what a kill would leave."""
    log = write_lines(tmp_path / "one.jsonl", reply(1, "m1"), reply(2, "m2", sessionId="other"))
    snapshots = []

    def with_snapshot(step):
        def run(*arguments, **keywords):
            snapshots.append(shutil.copytree(store, tmp_path / f"snapshot{len(snapshots)}"))
            return step(*arguments, **keywords)

        return run

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, with_snapshot(getattr(os, name)))
        agenttrace.ingest(log, store)
    seen = set()
    for snapshot in snapshots:
        opened = agenttrace.open(snapshot)
        seen.add((opened.sessions.height, opened.requests.height))
    assert seen == {(1, 1), (2, 2)}
    for snapshot in snapshots[::3]:
        assert agenttrace.ingest(log, snapshot).requests == 2


def start_ingest(log, store, **popen):
    command = [sys.executable, "-m", "agenttrace", "ingest", log, "--store", store]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **popen)


def test_a_full_disk_is_one_message_and_changes_nothing(store, tmp_path):
    before = contents(store)
    log = write_lines(tmp_path / "big.jsonl", *(reply(n, uuid.uuid4().hex) for n in range(2000)))

    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = start_ingest(log, store, preexec_fn=leave_little_room)
    message = process.communicate()[1].decode()
    assert (process.returncode, message.count("\n")) == (2, 1), message
    assert "File too large" in message
    assert contents(store) == before


@pytest.mark.parametrize(
    "write", [lambda table, path: writing.write_table([table], path), save_table]
)
def test_a_disk_that_fills_up_in_a_files_footer_is_named_too(tmp_path, write):
    """There polars says only that the file is out of specification."""
    table = pl.DataFrame({f"column {n}": [n] for n in range(200)})
    write(table, tmp_path / "whole.parquet")
    room_bytes = (tmp_path / "whole.parquet").stat().st_size - 20_000
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, before[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            write(table, tmp_path / "cut.parquet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_ingests_at_once_all_take_effect(tmp_path):
    logs = [write_lines(tmp_path / f"{n}.jsonl", reply(n, f"m{n}")) for n in range(4)]
    ready = threading.Barrier(len(logs))

    def ingest(log):
        ready.wait()
        return agenttrace.ingest(log, tmp_path / "store").requests

    with ThreadPoolExecutor(len(logs)) as pool:
        assert sorted(pool.map(ingest, logs)) == [1, 2, 3, 4]


def test_facts_from_before_a_field_existed_get_its_default(store, tmp_path):
    (part,) = store.glob("facts/requests-*")
    pl.read_parquet(part).drop("compacted", "input_estimated", strict=False).write_parquet(part)
    manifest = json.loads((store / layout.MANIFEST).read_text())
    (store / layout.MANIFEST).write_text(json.dumps(manifest | {"checksums": {}}))
    agenttrace.ingest(write_lines(tmp_path / "two.jsonl", reply(2, "m2")), store)
    columns = agenttrace.open(store).requests.select("compacted", "input_exact", "reusable_tokens")
    assert columns.rows() == [(False, True, 0), (False, True, 640)]


@pytest.mark.parametrize("table", layout.TABLES)
def test_damage_inside_a_table_is_one_message_and_an_ingest_mends_it(store, tmp_path, table):
    path = store / f"{table}.parquet"
    sound, rows = path.read_bytes(), pl.read_parquet(path)
    path.write_bytes(sound[:20] + bytes([sound[20] ^ 1]) + sound[21:])
    with pytest.raises(agenttrace.InputError, match=f"{table}.parquet: missing or damaged"):
        agenttrace.sql(store, f"FROM {table}")
    agenttrace.ingest(tmp_path / "one.jsonl", store)
    assert agenttrace.open(store).scan(table).collect().equals(rows)


def test_a_table_without_a_checksum_must_decode_even_where_it_is_not_asked_for(store):
    manifest = json.loads((store / layout.MANIFEST).read_text())
    (store / layout.MANIFEST).write_text(json.dumps(manifest | {"checksums": {}}))
    path = store / "requests.parquet"
    sound = path.read_bytes()
    # The first column's first page follows the four bytes that mark the format.
    path.write_bytes(sound[:4] + b"\xff" * 16 + sound[20:])
    assert pl.read_parquet(path, columns=["model"]).height == 1
    with pytest.raises(agenttrace.InputError, match=r"requests\.parquet: missing or damaged"):
        agenttrace.open(store).scan("requests").select("model").collect()


def test_lost_facts_are_named_and_the_tables_still_open(store, tmp_path):
    (part,) = store.glob("facts/requests-*")
    part.unlink()
    with pytest.raises(agenttrace.InputError, match=f"{part.name}: missing or damaged"):
        agenttrace.ingest(tmp_path / "one.jsonl", store)
    assert agenttrace.open(store).requests.height == 1


def test_a_lock_whose_holder_deleted_it_is_taken_anew(tmp_path):
    path, is_waiting = tmp_path / "store" / "lock", threading.Event()

    def wait():
        with locked(path, is_waiting.set):
            return path.exists()

    with ThreadPoolExecutor(1) as pool:
        with locked(path):
            waiter = pool.submit(wait)
            assert is_waiting.wait(30)
            shutil.rmtree(path.parent)
        assert waiter.result()


def test_damage_in_a_large_table_is_not_copied_into_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(derive, "MIN_CHUNK_ROWS", 2)
    log = write_lines(tmp_path / "one.jsonl", *(reply(n, f"m{n}") for n in range(4)))
    agenttrace.ingest(log, store := tmp_path / "store")
    path = store / "requests.parquet"
    path.write_bytes(path.read_bytes().replace(b"m0", b"m7"))
    agenttrace.ingest(write_lines(tmp_path / "two.jsonl", reply(9, "m9")), store)
    assert agenttrace.open(store).requests["request_id"].to_list() == ["m0", "m1", "m2", "m3", "m9"]
