"""Compares files with the store's earlier readings: what to read again, and what that replaces."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from agenttrace.ingestion.containers import SQLITE_MARK, printable
from agenttrace.ingestion.opencode_folder import pieces_of
from agenttrace.ingestion.options import ReadOptions
from agenttrace.ingestion.remote import is_remote, remote_size_and_time
from agenttrace.store.facts import Problem, Request, SourceFile, ToolCall
from agenttrace.store.writing import Transaction

# Each file on disk gets a range of source ids this wide, for the members it may hold.
IDS_PER_FILE = 1 << 24
_END_BYTES = 4096


def size_and_time(log: Path) -> tuple[int, int]:
    """A log's size in bytes, and when it last changed, in nanoseconds."""
    if is_remote(log):
        return remote_size_and_time(log)
    files = [log] if log.is_file() else pieces_of(log) or [log]
    # SQLite keeps its latest writes beside the database.
    if log.suffix == ".db" and (recent := log.with_suffix(".db-wal")).exists():
        files.append(recent)
    states = [file.stat() for file in files]
    return sum(state.st_size for state in states), max(state.st_mtime_ns for state in states)


def ends_digest(path: Path, size_bytes: int) -> str | None:
    """A digest of both ends of the file's first ``size_bytes``. None if it grows elsewhere too."""
    if not path.is_file():
        return None
    length = min(size_bytes, _END_BYTES)
    with path.open("rb", buffering=0) as file:
        first = file.read(length)
        if first.startswith(SQLITE_MARK):
            return None
        file.seek(size_bytes - length)
        return hashlib.blake2b(first + file.read(length), digest_size=8).hexdigest()


def _stored_name(change: Transaction, path: Path) -> str:
    return change.privacy.log_path(printable(str(path)))


def changed_files(
    change: Transaction, files: Sequence[Path], options: ReadOptions
) -> dict[Path, int]:
    """The files that the store has not read as they are now with these options, and their sizes."""
    sources = change.facts(SourceFile).select(pl.all())
    state = ("file", "size_bytes", "modified_ns", "options_digest")
    readings = sources.unique("file", keep="last").select(state)
    if options.strict:
        damaged = change.facts(Problem).filter(pl.col("kind") == "damaged", "source_id")
        readings = readings.join(sources.join(damaged, on="source_id"), on=state, how="anti")
    known = set(readings.rows())
    changed, read_with = {}, change.privacy.digest(options.digest)
    for path in files:
        size_bytes, modified_ns = size_and_time(path)
        if (_stored_name(change, path), size_bytes, modified_ns, read_with) not in known:
            changed[path] = size_bytes
    return changed


def outdated_readings(change: Transaction, files: Sequence[Path]) -> list[int]:
    """The readings of other files than these, and all but the latest of each of these."""
    reading = pl.col("source_id") // IDS_PER_FILE
    is_present = pl.col("file").is_in([_stored_name(change, path) for path in files])
    sources = change.facts(SourceFile).select("source_id", "file")
    is_current = is_present & (reading == reading.max().over("file"))
    return sources.filter(~is_current)["source_id"].to_list()


def superseded_readings(change: Transaction, files: Sequence[Path], first_new_id: int) -> list[int]:
    """The earlier readings that a new one of the same path makes needless.

    That is so if the file is the same or has only grown, or if it was rewritten and still has
    every call. A log that was rotated or cut keeps its history.
    """
    sources = change.facts(SourceFile).select(pl.all())
    is_new = pl.col("source_id") >= first_new_id
    new = sources.filter(is_new).select("path", new_id="source_id")
    pairs = sources.filter(~is_new).join(new.unique("path", keep="last"), on="path")
    if pairs.is_empty():
        return []
    is_involved = pl.col("source_id").is_in([*pairs["source_id"], *pairs["new_id"]])
    # An id that names several calls may be on others in the new reading, so their times count too.
    requests = change.facts(Request).filter(
        is_involved, "source_id", key=pl.struct("request_id", "start_us", "tenant").hash()
    )
    tool_calls = change.facts(ToolCall).filter(
        is_involved, "source_id", key=pl.struct("request_id", "call_id").hash()
    )
    calls = pl.concat([requests, tool_calls])
    lost = calls.join(pairs.select("source_id", "new_id"), on="source_id").join(
        calls, left_on=["new_id", "key"], right_on=["source_id", "key"], how="anti"
    )
    has_lost_calls = set(lost["source_id"].unique())
    has_requests = set(requests["source_id"].unique())
    on_disk = {_stored_name(change, path): path for path in files}

    def has_only_grown(file: str, size_bytes: int, digest: str) -> bool:
        now = ends_digest(on_disk[file], size_bytes) if file in on_disk else None
        return now is not None and change.privacy.digest(now) == digest

    columns = ("source_id", "new_id", "file", "size_bytes", "ends_digest")
    return [
        old_id
        for old_id, new_id, *reading in pairs.select(columns).iter_rows()
        if old_id not in has_lost_calls or (new_id in has_requests and has_only_grown(*reading))
    ]
