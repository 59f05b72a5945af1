"""An ingest beside a reader neither fails it nor changes its answer."""

import subprocess
import sys

import polars as pl

import agenttrace
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.what_if.registry import apply_what_ifs
from support.claude_logs import reply, write_lines

# Each log is earlier than the last, so every ingest renumbers all the requests.
_WRITER = """
import sys, agenttrace
for log in sys.argv[2:]:
    agenttrace.ingest(log, sys.argv[1])
"""


def log_of(folder, number):
    lines = (reply(100 - 2 * number + n, f"m{number}-{n}", sessionId=f"s{number}") for n in (0, 1))
    return write_lines(folder / f"{number}.jsonl", *lines)


def test_a_workload_keeps_its_version(tmp_path):
    store = tmp_path / "store"
    agenttrace.ingest(log_of(tmp_path, 0), store)
    opened = agenttrace.open(store)
    workload, lazy = Workload.from_store(opened), opened.scan("requests")
    ids = opened.requests["request_id"].to_list()
    # Redaction also deletes the files of facts that the workload began with.
    agenttrace.ingest(log_of(tmp_path, 1), store, redact=True)
    assert workload.request_ids().to_list() == ids
    assert lazy.collect()["request_id"].to_list() == ids
    assert apply_what_ifs(workload, "share-kv").requests.height == 2
    assert opened.requests.height == 4


def test_readers_beside_a_writer_see_whole_versions(tmp_path):
    store = tmp_path / "store"
    first, *later = (log_of(tmp_path, number) for number in range(14))
    agenttrace.ingest(first, store)
    sizes = set()
    with subprocess.Popen([sys.executable, "-c", _WRITER, store, *later]) as writer:
        while writer.poll() is None:
            workload = Workload.from_store(agenttrace.open(store))
            counts = "SELECT count(*), (SELECT 2 * count(*) FROM sessions) FROM requests"
            requests, twice_the_sessions = agenttrace.sql(store, counts).row(0)
            assert requests == twice_the_sessions
            overview = agenttrace.analyses.overview(store).row(0, named=True)
            assert overview["requests"] == 2 * overview["sessions"]
            named = workload.requests.with_columns(workload.request_ids()).join(
                workload.sessions, on="session_index"
            )
            own_prefix = pl.format("m{}-", pl.col("session_id").str.slice(1))
            assert named.select(pl.col("request_id").str.contains(own_prefix).all()).item()
            sizes.add(requests)
    assert writer.returncode == 0
    assert len(sizes) > 1
