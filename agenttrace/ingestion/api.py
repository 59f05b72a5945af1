"""``ingest``: logs in, store out."""

import contextlib
import os
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from agenttrace.base.dask_workers import connect
from agenttrace.base.errors import InputError, unknown_name, warn
from agenttrace.base.keywords import with_keywords
from agenttrace.base.results import Result, Section
from agenttrace.ingestion.discovery import find_files, tenant_roots
from agenttrace.ingestion.options import IngestOptions, ReadOptions
from agenttrace.ingestion.readers.registry import READERS
from agenttrace.ingestion.readers.table_columns import check_column_map, listed
from agenttrace.ingestion.readings import (
    IDS_PER_FILE,
    changed_files,
    outdated_readings,
    superseded_readings,
)
from agenttrace.ingestion.remote import as_path, is_remote
from agenttrace.ingestion.tasks import InputFile, ReadTask, Tally
from agenttrace.ingestion.workers import run_reading
from agenttrace.store.doubts import EXAMPLE
from agenttrace.store.facts import SourceFile
from agenttrace.store.layout import TABLES
from agenttrace.store.parts import count_rows
from agenttrace.store.reading import Store, snapshot_of
from agenttrace.store.writing import Transaction, transaction

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True, repr=False)
class IngestSummary(Result):
    """The files and problems of one ingest, and the store's totals after it."""

    files_read: int
    files_unchanged: int
    unknown_files: int
    damaged_records: int
    skipped_records: int
    sessions: int
    requests: int
    tool_calls: int
    # How many of the files read had each format.
    formats: dict[str, int]
    # In the whole store, the records of calls that another record already counts.
    merged_records: int = 0
    # Among the files read, the calls that were kept though something about them cannot be right.
    doubtful_records: int = 0
    # The columns of the tables read that hold no known field.
    ignored_columns: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def _sections(self) -> list[Section]:
        counts = {name.replace("_", " "): count for name, count in asdict(self).items()}
        del counts["formats"], counts["ignored columns"]
        table = pl.DataFrame({"what": list(counts), "count": list(counts.values())})
        notes = []
        if self.formats:
            notes.append("Read as: " + ", ".join(f"{f} ({n:,})" for f, n in self.formats.items()))
        if self.ignored_columns:
            notes.append(f"Ignored columns, which --map can name: {listed(self.ignored_columns)}")
        if self.unknown_files or self.damaged_records or self.skipped_records:
            notes.append("For what was left out, query the store: SELECT * FROM problems")
        return [Section("Ingest", table, notes)]


def checked_options(given: Mapping[str, Any], map: Mapping[str, str] | None) -> IngestOptions:
    chosen = IngestOptions.of(given)
    if chosen.format not in (None, *READERS):
        raise unknown_name("format", str(chosen.format), READERS)
    check_column_map(map or {})
    return chosen


@with_keywords(IngestOptions)
def ingest(
    paths: Paths,
    store: str | os.PathLike[str],
    *,
    map: Mapping[str, str] | None = None,
    **options: Any,
) -> IngestSummary:
    """Read logs into a store. On any error the store stays as it was.

    Parameters
    ----------
    paths, store
        Log files, folders, archives or URLs in object storage, and the store to create or add to.
    map : dict, optional
        The field that each column of a table holds.
    """
    chosen = checked_options(options, map)
    given = as_paths(paths)
    roots = tenant_roots(given) if chosen.tenant_from_path else ()
    reading = ReadOptions(
        chosen.format, chosen.strict, chosen.block_size, chosen.tokenizer, dict(map or {}), roots
    )
    folder = as_path(store)
    if is_remote(folder):
        raise InputError(f"{folder}: a store is a folder on this machine")
    kept = {"redact": chosen.redact, "keep_paths": chosen.keep_paths or None}
    with connect(chosen.cluster) if chosen.cluster else contextlib.nullcontext() as workers:
        jobs = chosen.jobs or (workers.count() if workers else None)
        return ingest_with(given, folder, reading, jobs=jobs, executor=workers, **kept)


def clean(store: str | os.PathLike[str]) -> None:
    """Take out of a store its paths, and all that earlier releases kept and this one would not.

    Every row stays. On any error the store stays as it was.

    Parameters
    ----------
    store
        The store's folder, which is changed in place.
    """
    with transaction(Store(store).path, keep_paths=False) as change:
        change.commit()


def keep_only(paths: Sequence[Path], store: Path) -> None:
    """Take out of a store every reading but the latest of the logs that are under ``paths``."""
    with transaction(store) as change:
        if outdated := outdated_readings(change, find_files(paths)):
            change.drop_sources(outdated)
            change.commit()


def as_paths(paths: Paths) -> list[Path]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not given or "" in given:
        raise InputError("name at least one log file or folder")
    return [as_path(path) for path in given]


def ingest_with(
    paths: list[Path],
    store: Path,
    options: ReadOptions,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    **kind_of_store: Any,
) -> IngestSummary:
    """``executor`` reads in place of local processes. The rest is for ``transaction``."""
    files = find_files(paths)
    with transaction(store.absolute(), **kind_of_store) as change:
        changed = changed_files(change, files, options)
        tally = _read(change, changed, options, jobs, executor)
        if len(changed) == len(files) and not tally.requests:
            raise InputError(f"{', '.join(str(p) for p in paths)}: {_why_no_calls(files, tally)}")
        if changed or not change.has_current_tables:
            change.commit()
        opened = snapshot_of(Store(store))
        totals = {table: count_rows(store / f"{table}.parquet") for table in TABLES[:3]}
        if tally.files_by_format["table"]:
            _warn_of_namesakes(opened)
        problems = opened.scan("problems").collect()
        doubts = _doubts_about(opened, problems, tally.first_source_id)

    for warning in {str(warning): warning for warning in tally.warnings}.values():
        warnings.warn(warning, stacklevel=3)
    if damaged := tally.problems_by_kind["damaged"]:
        warn(f"skipped {damaged:,} damaged record(s). The first is {tally.examples['damaged']}")
    for what, count, first in doubts:
        warn(f"{count:,} call(s) have {what}. The first is in {first}")
    return IngestSummary(
        files_read=tally.files_by_format.total(),
        files_unchanged=len(files) - len(changed),
        unknown_files=tally.problems_by_kind["unknown_file"],
        damaged_records=damaged,
        skipped_records=tally.problems_by_kind["skipped_type"],
        formats=dict(tally.files_by_format.most_common()),
        merged_records=int(problems.filter(kind="merged")["count"].sum()),
        doubtful_records=sum(count for _, count, _ in doubts),
        ignored_columns=tuple(tally.ignored_columns),
        **totals,
    )


def _read(
    change: Transaction,
    sizes_bytes: Mapping[Path, int],
    options: ReadOptions,
    jobs: int | None,
    executor: Executor | None,
) -> Tally:
    known_ids = change.facts(SourceFile).select("source_id").to_series().to_list()
    first_id = (max(known_ids, default=-1) // IDS_PER_FILE + 1) * IDS_PER_FILE
    files = [
        InputFile(path, size_bytes, first_id + number * IDS_PER_FILE)
        for number, (path, size_bytes) in enumerate(sizes_bytes.items())
    ]
    total = Tally(first_source_id=first_id)
    whole = ReadTask(files, options, change.staging, change.privacy)
    with contextlib.closing(run_reading(whole, jobs, executor)) as results:
        for parts, tally in results:
            change.adopt(parts)
            total.add(tally)
    if known_ids and files:
        change.drop_sources(superseded_readings(change, list(sizes_bytes), first_id))
    return total


def _doubts_about(
    store: Store, problems: pl.DataFrame, first_source_id: int
) -> list[tuple[str, int, str]]:
    """Each doubt about the files just read, how many calls it touches, and where the first is."""
    doubts = problems.filter(kind="doubtful")
    if doubts.is_empty():
        return []
    read = store.scan("sources").filter(pl.col("source_id") >= first_source_id).select("path")
    what, call = (pl.col("detail").str.splitn(EXAMPLE, 2).struct[part] for part in (0, 1))
    return (
        doubts.filter(pl.col("source").is_in(read.collect().to_series().implode()))
        .group_by(what.alias("what"), maintain_order=True)
        .agg(
            pl.sum("count"),
            first=pl.concat_str("source", call, separator=", call ", ignore_nulls=True).first(),
        )
        .rows()
    )


def _warn_of_namesakes(store: Store) -> None:
    is_namesake = pl.col("session_id").str.contains("~[0-9a-f]{12}$") & (
        pl.col("format") == "table"
    )
    names = store.scan("sessions").filter(is_namesake).select("session_id").collect().to_series()
    if len(names):
        warn(
            f"{len(names):,} sessions have the id of one in another file, and were kept apart, as "
            f"in {names[0]}. If a session can span files, use --map COLUMN=global_session_id."
        )


def _why_no_calls(files: list[Path], tally: Tally) -> str:
    if not files:
        return "there are no files here"
    if "damaged" in tally.examples:
        return f"no model calls, only damaged records. The first is {tally.examples['damaged']}"
    if tally.files_by_format:
        formats = ", ".join(tally.files_by_format)
        return f"no model calls in {tally.files_by_format.total():,} file(s) read as {formats}"
    return (
        f"no model calls in {len(files):,} file(s). {tally.examples.get('unknown_file', '')}\n"
        f"The known formats are {', '.join(READERS)}."
    )
