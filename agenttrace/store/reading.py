"""An open store, and one version of it that no ingest can change."""

import contextlib
import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import polars as pl

from agenttrace.base.errors import InputError, unknown_name
from agenttrace.store.facts import FACT_TABLES, Fact, Request, SourceFile
from agenttrace.store.layout import TABLES, is_whole_parquet, open_current, read_manifest

if TYPE_CHECKING:
    import duckdb

# The facts that a what-if builds new prompts from.
_PINNED_FACTS = (Request, SourceFile)


class Store:
    """A folder of Parquet tables. Get one from :func:`agenttrace.open`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        read_manifest(self.path)

    @property
    def sessions(self) -> pl.DataFrame:
        return self.scan("sessions").collect()

    @property
    def requests(self) -> pl.DataFrame:
        return self.scan("requests").collect()

    @property
    def tool_calls(self) -> pl.DataFrame:
        return self.scan("tool_calls").collect()

    def scan(self, table: str) -> pl.LazyFrame:
        """Return a table as it is now, without loading it.

        Parameters
        ----------
        table : str
            sessions, requests, tool_calls, reuses, segments, sources or problems.
        """
        return snapshot_of(self).scan(table)

    def sql(self, query: str) -> pl.DataFrame:
        """Run a query and return its rows.

        Parameters
        ----------
        query : str
            DuckDB's SQL, in which each table of the store is a view.
        """
        import duckdb

        snapshot = snapshot_of(self)
        with snapshot.connect() as connection:
            try:
                relation = connection.sql(query)
                return pl.DataFrame() if relation is None else pl.DataFrame(relation)
            except (duckdb.Error, pl.exceptions.PolarsError) as error:
                raise InputError(f"SQL: {error}") from None

    def __repr__(self) -> str:
        counts = (f"{self.scan(t).select(pl.len()).collect().item():,} {t}" for t in TABLES[:3])
        return f"<agenttrace store: {', '.join(counts)}>"


class Snapshot(Store):
    """Holds the files of one version open. A writer replaces files and never edits them, so these
    stay readable, as they were, for as long as the snapshot lives."""

    def __init__(self, store: Store) -> None:
        # A temporary store's folder lasts as long as the store does.
        self.path, self._store = store.path, store
        self._files: dict[str, BinaryIO] = {}
        files = contextlib.ExitStack()
        weakref.finalize(self, files.close)
        while True:
            self._manifest = read_manifest(self.path)
            facts = (name for kind in _PINNED_FACTS for name in self._fact_names(kind))
            for name in (*(f"{table}.parquet" for table in TABLES), *facts):
                with contextlib.suppress(FileNotFoundError):
                    self._files[name] = files.enter_context(open_current(self.path, name))
            if read_manifest(self.path).generation == self._manifest.generation:
                return
            # An ingest committed in between, so the files may be of two versions.
            files.close()
            self._files.clear()

    def scan(self, table: str) -> pl.LazyFrame:
        if table not in TABLES:
            raise unknown_name("table", table, TABLES)
        # Polars keeps a descriptor of its own, so the frame may outlive the snapshot.
        with self._pinned(f"{table}.parquet").open("rb") as file:
            return pl.scan_parquet(file)

    @property
    def modified_ns(self) -> int:
        return self._pinned("requests.parquet").stat().st_mtime_ns

    def fact_files(self, kind: type[Fact]) -> list[Path]:
        return list(map(self._pinned, self._fact_names(kind)))

    def connect(self) -> "duckdb.DuckDBPyConnection":
        """With a view for each table. The snapshot must outlive the connection."""
        import duckdb

        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        # In a notebook without ipywidgets there is no bar, and DuckDB refuses the setting.
        with contextlib.suppress(duckdb.InvalidInputException):
            connection.execute("SET enable_progress_bar = false")
        for table in TABLES:
            connection.read_parquet(str(self._pinned(f"{table}.parquet"))).create_view(table)
        return connection

    def _fact_names(self, kind: type[Fact]) -> list[str]:
        return self._manifest.facts.get(FACT_TABLES[kind], [])

    def _pinned(self, name: str) -> Path:
        """A path to the open file, whatever has since become of its name."""
        file = self._files.get(name)
        if file is None or not is_whole_parquet(path := Path(f"/dev/fd/{file.fileno()}")):
            raise InputError(
                f"{self.path / name}: missing or damaged. Ingest into this store again to rebuild "
                "its tables."
            )
        return path


def snapshot_of(store: Store) -> Snapshot:
    return store if isinstance(store, Snapshot) else Snapshot(store)
