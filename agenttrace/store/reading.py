"""An open store."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from agenttrace.base.errors import InputError, unknown_name
from agenttrace.store.layout import TABLES, current_file, is_whole_parquet, read_manifest

if TYPE_CHECKING:
    import duckdb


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
        """Any table of the store, without loading it."""
        return pl.scan_parquet(self._file(table), glob=False, hive_partitioning=False)

    def sql(self, query: str) -> pl.DataFrame:
        """Run a DuckDB query; every table is a view of its name."""
        import duckdb

        with self._connect() as connection:
            try:
                relation = connection.sql(query)
                return pl.DataFrame() if relation is None else pl.DataFrame(relation)
            except (duckdb.Error, pl.exceptions.PolarsError) as error:
                raise InputError(f"SQL: {error}") from None

    def _connect(self) -> "duckdb.DuckDBPyConnection":
        import duckdb

        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        # In a notebook without ipywidgets there is no bar, and DuckDB refuses the setting.
        with contextlib.suppress(duckdb.InvalidInputException):
            connection.execute("SET enable_progress_bar = false")
        for table in TABLES:
            pattern = "".join(f"[{c}]" if c in "[*?" else c for c in str(self._file(table)))
            connection.read_parquet(pattern, hive_partitioning=False).create_view(table)
        return connection

    def _file(self, table: str) -> Path:
        if table not in TABLES:
            raise unknown_name("table", table, TABLES)
        path = current_file(self.path, f"{table}.parquet")
        if not is_whole_parquet(path):
            # A writer may just have moved it into place.
            path = current_file(self.path, path.name)
            if not is_whole_parquet(path):
                raise InputError(
                    f"{path}: missing or damaged. Ingest into this store again to rebuild it."
                )
        return path

    def __repr__(self) -> str:
        counts = (f"{self.scan(t).select(pl.len()).collect().item():,} {t}" for t in TABLES[:3])
        return f"<agenttrace store: {', '.join(counts)}>"
