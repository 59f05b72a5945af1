"""What every command takes: a store, or raw logs that are ingested on the fly."""

import os
import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from agenttrace.base.disk_errors import writing_to
from agenttrace.base.errors import InputError, warn
from agenttrace.base.progress import announce
from agenttrace.base.scratch import scratch_folder, temporary_folder
from agenttrace.ingestion.api import as_paths, ingest_with
from agenttrace.ingestion.options import ReadOptions
from agenttrace.store.layout import is_store
from agenttrace.store.queries import as_frame, is_frame
from agenttrace.store.reading import Store
from agenttrace.workload.snapshot import Workload

PathLike = str | os.PathLike[str]
Source = Store | pl.DataFrame | pl.LazyFrame | PathLike | Sequence[PathLike]


def open(source: Source) -> Store:
    """Open a store, or read logs into a temporary one that lasts as long as the result.

    Parameters
    ----------
    source : Store, str, path, list of paths or DataFrame
        A store; log files, folders or archives; or a frame with the columns of a table of calls.
    """
    if isinstance(source, Store):
        return source
    if isinstance(source, pl.DataFrame | pl.LazyFrame) or is_frame(source):
        return _from_frame(as_frame(source, "the source"))
    if isinstance(source, str | os.PathLike) and is_store(Path(source).expanduser()):
        return Store(source)
    folder = scratch_folder()
    try:
        summary = ingest_with(as_paths(source), folder, ReadOptions(), durable=False)
        if summary.unknown_files:
            announce(f"Left out {summary.unknown_files:,} file(s) of no known format")
        store = Store(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    return store


def _from_frame(calls: pl.DataFrame) -> Store:
    if "segment" in calls.columns:
        warn(
            "a frame of a store's requests has neither their prompts' blocks nor their tool calls. "
            "To keep those, pass store.select(where=frame)."
        )
    with temporary_folder() as folder:
        with writing_to(folder / "frame.parquet") as path:
            calls.write_parquet(path)
        try:
            return open(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the frame")) from None


def sql(source: Source, query: str, **frames: pl.DataFrame) -> pl.DataFrame:
    """Run a query and return its rows.

    Parameters
    ----------
    source, query
        A store or logs, and DuckDB's SQL in which each table of the store is a view.
    **frames : DataFrame
        More tables for the query, each under its keyword.
    """
    return open(source).sql(query, **frames)


def load_workload(source: Source | Workload, *, compact: bool = False) -> Workload:
    return (
        source
        if isinstance(source, Workload)
        else Workload.from_store(open(source), compact=compact)
    )
