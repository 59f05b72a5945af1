"""The requests that an analysis looks at, and the DuckDB views that its SQL reads.

``tagged`` is every request, with its group as ``grp`` and the filters' verdict as ``is_chosen``.
``chosen``, ``chosen_calls`` and ``chosen_reuses`` have only what passed. A file in sql/shared is a
table that is built when a query first names it. Users' values are bound, never pasted into SQL.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from agenttrace.analysis.block_uses import block_uses
from agenttrace.analysis.groups import Grouping, grouping_of
from agenttrace.analysis.options import AnalysisOptions
from agenttrace.analysis.prices import PERIOD_S, Prices
from agenttrace.analysis.side_by_side import side_by_side
from agenttrace.base.errors import InputError, unknown_name
from agenttrace.hardware.models import served_model
from agenttrace.store.for_results import for_results
from agenttrace.store.options import SelectionOptions
from agenttrace.store.queries import LABELLED_REQUESTS, Connection, add_table, bound, name_condition
from agenttrace.store.reading import Snapshot, snapshot_of
from agenttrace.store.selecting import describe
from agenttrace.workload.source import Source
from agenttrace.workload.source import open as open_source
from agenttrace.workload.tool_kinds import HUMAN_TOOLS, STALLED_AFTER_S, SUBAGENT_TOOLS

SIDE_BY_SIDE = "side_by_side"
SQL_FOLDER = Path(__file__).parent / "sql"

# The column that each option filters. In every command, ``model`` is the one that is served.
_NAME_FILTERS = {"logged_model": "model", "agent": "agent", "format": "format"}
_CONSTANTS = {
    "human_tools": list(HUMAN_TOOLS),
    "subagent_tools": list(SUBAGENT_TOOLS),
    "stalled_after_s": STALLED_AFTER_S,
    "period_s": PERIOD_S,
}
# These files of sql/shared are quick to compute again, and too large to keep.
_VIEWS = ("billed", "follow_ups")
_OF_MISSES = ("cache_misses", "miss_sessions")
# Beyond this DuckDB spills to disk. Exact quantiles cannot, so very large stores get more.
_MEMORY_BYTES = 2_400_000_000
_MEMORY_BYTES_PER_REQUEST = 200


@dataclass(frozen=True)
class Settings:
    served_model: str
    kv_bytes_per_token: int
    prices: Prices
    ttl_s: float | None
    grouping: Grouping | None
    control: str | None
    # The options of ``Store.select``, and the names to keep in other columns.
    selection: dict[str, Any]
    filters: dict[str, list[str]]

    @property
    def by(self) -> str | None:
        return self.grouping.name if self.grouping else None

    @classmethod
    def from_options(cls, given: Mapping[str, Any]) -> "Settings":
        for name in given.keys() - AnalysisOptions.declared().keys():
            raise unknown_name("option", name, AnalysisOptions.declared())
        options = AnalysisOptions.of(given)
        grouping, control = grouping_of(options.by, options.split_at), options.control
        if control is not None and grouping is None:
            raise InputError("control names one of the groups, so it needs by or split_at")
        served = served_model(options.model, options.weight_dtype, options.kv_dtype)
        label = f"{served.name} {served.kv_dtype}"
        return cls(
            *(label, served.kv_bytes_per_token, Prices(options.price), options.ttl_s),
            *(grouping, control),
            {name: getattr(options, name) for name in SelectionOptions.declared()},
            {column: v for name, column in _NAME_FILTERS.items() if (v := getattr(options, name))},
        )


class Scope:
    def __init__(self, store: Snapshot, connection: Connection, settings: Settings) -> None:
        self.store, self.settings = store, settings
        self._connection = connection
        self._built: set[str] = set()
        self.caveats: list[str] = []
        for variable, value in _CONSTANTS.items():
            bound(connection, variable, value)
        bound(connection, "kv_bytes_per_token", settings.kv_bytes_per_token)
        bound(connection, "ttl_s", settings.ttl_s)
        connection.execute((SQL_FOLDER / "shared" / "macros.sql").read_text())
        self._create_views()
        clocks = self._column(
            "SELECT DISTINCT clock FROM sessions WHERE clock IS NOT NULL "
            "AND session_index IN (SELECT session_index FROM chosen)"
        )
        bound(connection, "common_clock", clocks in (["utc"], ["trace"]))

    def control(self) -> str | None:
        """The group that the others are set beside, if there is one."""
        grouping, named = self.settings.grouping, self.settings.control
        if grouping is None or not (named or grouping.usual_control):
            return None
        groups = self._column("SELECT DISTINCT grp FROM chosen WHERE grp <> '' ORDER BY grp")
        if named is not None and str(named) not in groups:
            raise unknown_name("group", str(named), groups)
        if named is not None or grouping.usual_control in groups:
            return str(named or grouping.usual_control)
        return groups[0] if len(groups) == 2 else None

    def answers(self, name: str, table: pl.DataFrame) -> bool:
        """An empty table means that the logs cannot tell, but for logs that show no miss."""
        query = "SELECT 'found' FROM follow_ups LIMIT 1"
        return bool(table.height or (name in _OF_MISSES and self._column(query)))

    def table(self, name: str) -> pl.DataFrame:
        """The answer of sql/NAME.sql, with ``grp`` under its own name, or dropped."""
        table = self._frame(self._prepared(SQL_FOLDER / f"{name}.sql"))
        if name == SIDE_BY_SIDE:
            table = side_by_side(table, control) if (control := self.control()) else table.clear()
        # DuckDB's sums are 128-bit.
        table = table.cast({pl.selectors.decimal() | pl.selectors.integer(): pl.Int64})
        by = self.settings.by
        if by is None or by in table.columns:
            return table.drop("grp")
        ordered = table.sort("grp", maintain_order=True)
        return ordered.select(pl.col("grp").replace("", None).alias(by), pl.exclude("grp"))

    def of_sessions(self, ids: list[str]) -> list[pl.DataFrame]:
        """The model calls of these sessions, and their tool calls."""
        bound(self._connection, "pictured", ids or [""])
        paths = (SQL_FOLDER / f"session_{part}.sql" for part in ("calls", "tools"))
        return [self._frame(self._prepared(path)) for path in paths]

    def _frame(self, query: str) -> pl.DataFrame:
        return pl.DataFrame(self._connection.sql(query))

    def _column(self, query: str) -> list[str]:
        return [value for (value,) in self._connection.sql(query).fetchall()]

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
            kind = "VIEW" if name in _VIEWS else "TABLE"
            self._connection.execute(f"CREATE TEMP {kind} {name} AS {self._prepared(path)}")
        elif name == "prices":
            classes = self._frame(
                "SELECT DISTINCT model, speed, service_tier, price_period(start_time) FROM chosen "
                "WHERE input_tokens IS NOT NULL"
            )
            add_table(self._connection, name, self.settings.prices.of(classes))
            self.caveats += self.settings.prices.caveats()
        elif name == "block_uses":
            prompts = self._frame("SELECT grp, segment, blocks FROM chosen WHERE blocks > 0")
            add_table(
                self._connection, name, block_uses(prompts, self.store.scan("segments").collect())
            )

    def _create_views(self) -> None:
        connection = self._connection
        grouping, filters = self.settings.grouping, self.settings.filters
        conditions = []
        if self.store.selections:
            conditions.append("request_index IN (SELECT request_index FROM selected_requests)")
            self._add_what_was_left_out()
        conditions += [name_condition(connection, *item) for item in filters.items()]
        group = grouping.sql(connection) if grouping else "0::TINYINT"
        condition = " AND ".join(conditions) or "true"
        requests = LABELLED_REQUESTS if grouping or filters else "requests"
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
                if grouping or conditions
                else f"SELECT *, {group} AS grp FROM {table}"
            )
        for view, query in views.items():
            self._connection.execute(f"CREATE TEMP VIEW {view} AS {query}")
        if filters and not self._column("SELECT 'found' FROM chosen LIMIT 1"):
            raise InputError(f"no request passes the filters ({describe(filters)})")

    def _add_what_was_left_out(self) -> None:
        """A request's predecessor stays the real one, even if the selection left it out."""
        for table in ("requests", "tool_calls"):
            self.store.relation(self._connection, table).create_view(f"selected_{table}")
            self.store.whole.relation(self._connection, table).create_view(f"whole_{table}")
            self._connection.execute(
                f"CREATE OR REPLACE VIEW {table} AS FROM selected_{table} UNION ALL "
                f"FROM whole_{table} ANTI JOIN selected_requests USING (request_index)"
            )


@contextmanager
def open_scope(source: Source, settings: Settings) -> Iterator[Scope]:
    store = for_results(snapshot_of(open_source(source).select(**settings.selection)))
    requests = store.whole.scan("requests").select(pl.len()).collect().item()
    memory_bytes = max(_MEMORY_BYTES, requests * _MEMORY_BYTES_PER_REQUEST)
    with store.connect(memory_bytes) as connection:
        yield Scope(store, connection, settings)
