"""What every command takes: a store, or raw logs that are ingested on the fly."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from agenttrace.base.progress import announce
from agenttrace.ingestion.api import as_paths, ingest_with
from agenttrace.ingestion.options import ReadOptions
from agenttrace.store.layout import is_store
from agenttrace.store.reading import Store
from agenttrace.workload.snapshot import Workload

PathLike = str | os.PathLike[str]
Source = Store | PathLike | Sequence[PathLike]


def open(source: Source) -> Store:
    """Open a store, or read logs into a temporary one that lasts as long as the result.

    Parameters
    ----------
    source : Store, str, path or list of paths
        A store, or log files, folders or archives.
    """
    if isinstance(source, Store):
        return source
    if isinstance(source, str | os.PathLike) and is_store(Path(source).expanduser()):
        return Store(source)
    folder = tempfile.mkdtemp(prefix="agenttrace-")
    try:
        summary = ingest_with(as_paths(source), Path(folder), ReadOptions(), durable=False)
        if summary.unknown_files:
            announce(f"Left out {summary.unknown_files:,} file(s) of no known format")
        store = Store(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    return store


def sql(source: Source, query: str) -> pl.DataFrame:
    """Run a query and return its rows.

    Parameters
    ----------
    source, query
        A store or logs, and DuckDB's SQL in which each table of the store is a view.
    """
    return open(source).sql(query)


def load_workload(source: Source | Workload, *, compact: bool = False) -> Workload:
    return (
        source
        if isinstance(source, Workload)
        else Workload.from_store(open(source), compact=compact)
    )
