"""The requests that an analysis looks at, and the DuckDB views that its SQL reads.

``tagged`` is every request, with its group as ``grp`` and the filters' verdict as ``is_chosen``.
``chosen``, ``chosen_calls`` and ``chosen_reuses`` have only what passed. A file in sql/shared is a
table that is built when a query first names it. Users' values are bound, never pasted into SQL.
"""

import datetime
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from agenttrace.analysis.block_uses import block_uses
from agenttrace.analysis.options import AnalysisOptions
from agenttrace.analysis.prices import Prices
from agenttrace.base.errors import InputError, unknown_name
from agenttrace.base.keywords import checked
from agenttrace.base.options import listed
from agenttrace.hardware.specs import find_model
from agenttrace.store.reading import Snapshot
from agenttrace.workload.tool_kinds import HUMAN_TOOLS, STALLED_AFTER_S, SUBAGENT_TOOLS

if TYPE_CHECKING:
    import duckdb

SQL_FOLDER = Path(__file__).parent / "sql"

# The column that each option filters. In every command, ``model`` is the one that is served.
_NAME_FILTERS = {"logged_model": "model", "agent": "agent", "tenant": "tenant", "format": "format"}
_GROUPS = {**{name: name for name in _NAME_FILTERS.values()}, "day": "start_time::DATE::VARCHAR"}
# Beyond this DuckDB spills to disk. Exact quantiles cannot, so very large stores get more.
_MEMORY_BYTES = 2_400_000_000
_MEMORY_BYTES_PER_REQUEST = 200
_NAMES_SUGGESTED = 20


@dataclass(frozen=True)
class Settings:
    served_model: str
    kv_bytes_per_token: int
    prices: Prices
    ttl_s: float
    by: str | None
    filters: dict[str, object]

    @classmethod
    def from_options(cls, given: AnalysisOptions) -> "Settings":
        for name in given.keys() - AnalysisOptions.__annotations__.keys():
            raise unknown_name("option", name, AnalysisOptions.__annotations__)
        options = checked(AnalysisOptions, given)
        if (by := options["by"]) is not None and by not in _GROUPS:
            raise unknown_name("grouping", by, _GROUPS)
        served = find_model(options["model"])
        filters = {
            _NAME_FILTERS.get(name, name): value
            for name, value in options.items()
            if name in ("since", "until", *_NAME_FILTERS) and value not in (None, [], ())
        }
        prices = Prices(options["price"])
        return cls(served.name, served.kv_bytes_per_token, prices, options["ttl_s"], by, filters)


class Scope:
    def __init__(
        self, store: Snapshot, connection: "duckdb.DuckDBPyConnection", settings: Settings
    ) -> None:
        self.store, self.settings = store, settings
        self._connection = connection
        self._built: set[str] = set()
        self._set("human_tools", list(HUMAN_TOOLS))
        self._set("subagent_tools", list(SUBAGENT_TOOLS))
        self._set("stalled_after_s", STALLED_AFTER_S)
        connection.execute((SQL_FOLDER / "shared" / "macros.sql").read_text())
        self._create_views()
        clocks = self._column(
            "SELECT DISTINCT clock FROM sessions WHERE clock IS NOT NULL "
            "AND session_index IN (SELECT session_index FROM chosen)"
        )
        self.has_common_clock = clocks in (["utc"], ["trace"])
        self._set("common_clock", self.has_common_clock)
        self._set("kv_bytes_per_token", settings.kv_bytes_per_token)
        self._set("ttl_s", settings.ttl_s)

    def table(self, name: str) -> pl.DataFrame:
        """The answer of sql/NAME.sql, with ``grp`` under its own name, or dropped."""
        table = self._frame(self._prepared(SQL_FOLDER / f"{name}.sql"))
        # DuckDB's sums are 128-bit.
        table = table.with_columns(pl.selectors.decimal().cast(pl.Int64))
        table = table.with_columns(pl.selectors.integer().cast(pl.Int64))
        by = self.settings.by
        if by is None or by in table.columns:
            return table.drop("grp")
        ordered = table.sort("grp", maintain_order=True)
        return ordered.select(pl.col("grp").replace("", None).alias(by), pl.exclude("grp"))

    def _frame(self, query: str) -> pl.DataFrame:
        return pl.DataFrame(self._connection.sql(query))

    def _column(self, query: str) -> list[str]:
        return [value for (value,) in self._connection.sql(query).fetchall()]

    def _set(self, variable: str, value: object) -> None:
        self._connection.execute(f"SET VARIABLE {variable} = ?", [value])

    def _prepared(self, path: Path) -> str:
        """The file's query, with the shared tables that it reads in place."""
        query = path.read_text()
        for name in re.findall(r"\b(?:FROM|JOIN) (\w+)", query):
            if name not in self._built:
                self._built.add(name)
                self._build(name)
        return query

    def _build(self, name: str) -> None:
        if (path := SQL_FOLDER / "shared" / f"{name}.sql").exists():
            self._connection.execute(f"CREATE TEMP TABLE {name} AS {self._prepared(path)}")
        elif name == "prices":
            models = self._column("SELECT DISTINCT model FROM chosen")
            self.settings.prices.warn_of_unused(models)
            self._load(name, self.settings.prices.of(models))
        elif name == "block_uses":
            prompts = self._frame("SELECT grp, segment, blocks FROM chosen WHERE blocks > 0")
            self._load(name, block_uses(prompts, self.store.scan("segments").collect()))

    def _load(self, name: str, table: pl.DataFrame) -> None:
        """As lists, since DuckDB reads polars frames only through pyarrow."""
        types = {pl.String: "VARCHAR", pl.Float64: "DOUBLE"}
        columns = ", ".join(
            f'unnest(?::{types.get(type(dtype), "BIGINT")}[]) AS "{column}"'
            for column, dtype in table.schema.items()
        )
        values = [column.to_list() for column in table]
        self._connection.execute(f"CREATE TEMP TABLE {name} AS SELECT {columns}", values)

    def _create_views(self) -> None:
        by, filters = self.settings.by, self.settings.filters
        group = "0::TINYINT" if by is None else f"coalesce({_GROUPS[by]}, '')"
        condition = " AND ".join(self._condition(*item) for item in filters.items()) or "true"
        requests = "requests"
        if "format" in (by, *filters):
            requests += " JOIN (SELECT session_index, format FROM sessions) USING (session_index)"
        views = {
            "tagged": f"SELECT *, {group} AS grp, coalesce({condition}, false) AS is_chosen "
            f"FROM {requests}",
            "chosen": "FROM tagged WHERE is_chosen",
        }
        numbered_calls = "(SELECT *, row_number() OVER () AS call_index FROM tool_calls)"
        for view, table in (
            ("chosen_calls", "tool_calls"),
            ("ordered_calls", numbered_calls),
            ("chosen_reuses", "reuses"),
        ):
            views[view] = (
                f"FROM {table} JOIN (SELECT request_index, grp FROM chosen) USING (request_index)"
                if by or filters
                else f"SELECT *, {group} AS grp FROM {table}"
            )
        for view, query in views.items():
            self._connection.execute(f"CREATE TEMP VIEW {view} AS {query}")
        if filters and not self._column("SELECT 'found' FROM chosen LIMIT 1"):
            raise InputError(f"no request passes the filters ({describe_filters(filters)})")

    def _condition(self, name: str, value: object) -> str:
        if name in _NAME_FILTERS.values():
            self._set(f"only_{name}", self._matching(name, listed(value)))
            return f"list_contains(getvariable('only_{name}'), {name})"
        moment = _moment(name, value)
        self._set(f"only_{name}", moment)
        column = "start_time" if isinstance(moment, datetime.datetime) else "time_us / 1e6"
        if column == "start_time" and not self._column("FROM sessions SELECT 1 WHERE clock='utc'"):
            raise InputError(f"{name}: these logs have no dates. Give seconds from their start.")
        return f"{column} {'>=' if name == 'since' else '<'} getvariable('only_{name}')"

    def _matching(self, name: str, patterns: list[str]) -> list[str]:
        table = "sessions" if name == "format" else "requests"
        present = self._column(
            f"SELECT DISTINCT {name} FROM {table} WHERE {name} NOTNULL ORDER BY 1"
        )
        if not present:
            raise InputError(f"cannot filter by {name}: the logs name none")
        matching = []
        for pattern in map(str, patterns):
            found = [value for value in present if value == pattern or fnmatchcase(value, pattern)]
            if not found:
                more = ["..."] * (len(present) > _NAMES_SUGGESTED)
                raise unknown_name(name, pattern, present[:_NAMES_SUGGESTED] + more)
            matching += found
        return matching


def describe_filters(filters: dict[str, object]) -> str:
    return "; ".join(
        f"{key} {', '.join(map(str, listed(value)))}" for key, value in filters.items()
    )


def _moment(name: str, value: object) -> float | datetime.datetime:
    """Seconds from the start, or a time in UTC without its zone."""
    try:
        return float(str(value))
    except ValueError:
        pass
    try:
        moment = datetime.datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(
            f"{name}: {value!r} is not a time. Give a date such as 2026-01-31 or "
            "2026-01-31T09:00, or seconds from the start of the logs."
        ) from None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment


@contextmanager
def open_scope(store: Snapshot, settings: Settings) -> Iterator[Scope]:
    requests = store.scan("requests").select(pl.len()).collect().item()
    memory_bytes = max(_MEMORY_BYTES, requests * _MEMORY_BYTES_PER_REQUEST)
    with tempfile.TemporaryDirectory(prefix="agenttrace-") as spill, store.connect() as connection:
        connection.execute("SET temp_directory = ?", [spill])
        connection.execute("SET memory_limit = ?", [f"{memory_bytes}B"])
        yield Scope(store, connection, settings)
