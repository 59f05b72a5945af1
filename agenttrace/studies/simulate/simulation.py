"""The result of ``simulate``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from agenttrace.base.results import Result, Section, json_rows
from agenttrace.core import Array
from agenttrace.experiment.cluster.scenario import PARTS
from agenttrace.studies.simulate.causes import CAUSES

LOADS = ("concurrency", "sessions_per_s", "speedup")
SETTINGS = ("replicas", "prefill_replicas", "capacity_tokens", *LOADS, "noise")
MERGED_CAUSES = "routing or eviction"
_REMEDIES = {
    "capacity": "no router or policy could win those back, so add memory or a tier",
    "routing": "a better router would win most",
    "eviction": "a better eviction policy would win most",
    MERGED_CAUSES: "a better router or eviction policy would win most",
}
# Below this share of input blocks, a cause is not worth acting on.
_MIN_CAUSE_SHARE = 0.01
_MAX_TENANT_ROWS = 24


def like_first(runs: pl.DataFrame, but: str | None = None) -> pl.DataFrame:
    """The runs on the first cluster and load."""
    return runs.filter(pl.col(n).eq_missing(pl.col(n).first()) for n in SETTINGS if n != but)


@dataclass(frozen=True, repr=False)
class Simulation(Result):
    """``table`` has a row for each run. ``tenants`` has service by tenant, where ``run`` is the
    row of ``table``; without logged or annotated tenants it is None. ``unsupported`` says why
    something that ``all`` stood for has no row.

    A row's ``seconds`` is its own run; ``setup_seconds`` has all the rest.
    """

    table: pl.DataFrame
    tenants: pl.DataFrame | None
    unsupported: dict[str, str]
    setup_seconds: dict[str, float]
    # For each run, replicas x stretches of time: the mean number of requests there.
    _timelines: list[Array]
    _caveats: list[str]

    _title = "A cluster in time"
    _causes_title = "Why blocks were missed"

    def to_json(self) -> list[dict[str, Any]]:
        rows = json_rows(self.table)
        for run, row in enumerate(rows):
            tenants = None if self.tenants is None else self.tenants.filter(run=run).drop("run")
            row["tenants"] = None if tenants is None else json_rows(tenants)
        return rows

    @cached_property
    def _varying(self) -> list[str]:
        return [name for name in SETTINGS if self.table[name].n_unique() > 1]

    def _names(self) -> pl.Expr:
        """What tells the designs apart: a system, and the parts that it does not settle."""
        has_systems = self.table["system"].null_count() == 0
        by_system = self.table.group_by("system", *SETTINGS).agg(pl.col(PARTS).n_unique())
        parts = [part for part in PARTS if (by_system[part] > 1).any()]
        shown = ["system", *parts] if has_systems else parts or ["router"]
        oracle = pl.when("oracle").then(pl.lit(" (oracle)")).otherwise(pl.lit(""))
        return pl.concat_str(shown, separator=" + ") + oracle

    @cached_property
    def _runs(self) -> pl.DataFrame:
        """The table with a ``run`` name, and each cause as a share of the input blocks."""
        missed = pl.col("missed_blocks").struct
        shares = {f"{c}_share": missed.field(c) / pl.col("input_blocks") for c in CAUSES}
        return self.table.with_columns(run=self._names(), **shares).fill_nan(None)

    @cached_property
    def _means(self) -> pl.DataFrame:
        """Over seeds. ``row`` is the first row of each."""
        keys = ["run", "oracle", *SETTINGS]
        numbers = [n for n, t in self._runs.schema.items() if t.is_numeric() and n not in keys]
        return (
            self._runs.with_row_index("row")
            .group_by(keys, maintain_order=True)
            .agg(pl.col("row").first(), pl.col(numbers).mean())
        )

    def _causes(self, row: dict[str, Any]) -> dict[str, float]:
        shares = {cause: row[f"{cause}_share"] for cause in CAUSES}
        if shares["routing"] is None:
            shares[MERGED_CAUSES] = shares.pop("eviction")
        return {cause: share for cause, share in shares.items() if share is not None}

    def _first_setting(self) -> pl.DataFrame:
        """The designs that could be deployed, on the first cluster and load."""
        return like_first(self._means.filter(~pl.col("oracle")))

    def _advice(self, row: dict[str, Any]) -> str:
        avoidable = {c: share for c, share in self._causes(row).items() if c != "compulsory"}
        cause = max(avoidable, key=avoidable.__getitem__, default=None)
        if cause is None or avoidable[cause] < _MIN_CAUSE_SHARE:
            return f"With {row['run']}, no cause but first use costs a point of hit rate."
        return (
            f"With {row['run']}, {avoidable[cause]:.1%} of blocks are missed through {cause}: "
            f"{_REMEDIES[cause]}."
        )

    def _verdict(self) -> list[str]:
        runs = self._first_setting()
        if runs.is_empty():
            return []
        best = runs.sort("slo_share", descending=True, maintain_order=True)
        rows = runs.row(0, named=True), best.row(0, named=True)
        where = ", ".join(
            f"{n} {rows[0][n]:,.10g}" for n in self._varying if rows[0][n] is not None
        )
        advice = list(dict.fromkeys(map(self._advice, rows)))
        return [f"At {where}:", *advice] if where else advice

    def _shown(self, *columns: str | pl.Expr) -> pl.DataFrame:
        return self._means.select("run", *self._varying, *columns)

    def _seed_ranges(self) -> list[Section]:
        seeds = self.table["seed"].n_unique()
        if seeds < 2:
            return []
        ends = [
            getattr(pl.col(name), end)().alias(f"{end}_{name}")
            for name in ("hit_rate", "ttft_p99_s", "session_mean_s")
            for end in ("min", "max")
        ]
        ranges = self._runs.group_by("run", *self._varying, maintain_order=True).agg(ends)
        return [Section(f"Range over {seeds} seeds", ranges, ["The other tables have the means."])]

    def _tenant_sections(self) -> list[Section]:
        if self.tenants is None or not self.tenants["tenant"].n_unique() > 1:
            return []
        named = self.tenants.with_columns(run=self._runs["run"].gather(self.tenants["run"]))
        more = named.height - _MAX_TENANT_ROWS
        notes = [f"{more:,} more rows are in the JSON and in `tenants`."] if more > 0 else []
        return [Section("Service by tenant", named.head(_MAX_TENANT_ROWS), notes)]

    def _sections(self) -> list[Section]:
        def if_any(*names: str) -> list[str]:
            return [name for name in names if self.table[name].fill_null(0).sum()]

        counts = pl.col(if_any("rejected", "preemptions")).round().cast(pl.Int64)
        has_deadlines = self.table["deadline_share"].null_count() < self.table.height
        latencies = self._shown(
            *("hit_rate", "ttft_p50_s", "ttft_p99_s"),
            (1000 * pl.col("tpot_p50_s")).alias("tpot_p50_ms"),
            *("session_mean_s", "slo_share", *["deadline_share"] * has_deadlines),
            *("imbalance", "busy_gpu_hours", counts),
        )
        setup = ", ".join(f"{step} {seconds:.2f} s" for step, seconds in self.setup_seconds.items())
        notes = [
            *self._caveats,
            *(f"Not run: {name}, because {reason}." for name, reason in self.unsupported.items()),
            f"The runs took {self.table['seconds'].sum():.2f} s. Besides: {setup}.",
        ]
        merged = ["KV moves between replicas, so eviction_share includes routing."]
        cause_notes = merged * self._runs["routing_share"].has_nulls() + self._verdict()
        causes = self._shown(*(f"{cause}_share" for cause in CAUSES))
        return [
            Section(self._title, latencies, notes),
            *self._seed_ranges(),
            *self._tenant_sections(),
            Section(self._causes_title, causes, cause_notes),
        ]
