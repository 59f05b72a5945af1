"""The result of ``plan``."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from agenttrace.base.charts import GREY, Axes, Chart, count_axis, label, legend_above
from agenttrace.base.results import Finding, Result, Section, json_rows, json_value
from agenttrace.base.sections import not_run_notes
from agenttrace.base.wording import byte_size, counted, duration, short_count
from agenttrace.experiment.evaluator import Row
from agenttrace.studies.capacity.result import carried

# The roles of a plan's answers, besides the best at each mark.
RECOMMENDED, BASELINE = "recommended", "baseline"
_LAYOUT = (
    "replicas",
    "prefill_replicas",
    "tensor_parallel",
    "capacity_tokens",
    "host_memory_bytes",
)
_MEASURES = ("requests_per_hour", "concurrent_sessions", "binding_rule", "slo_share", "hit_rate")
_LOADS = {
    "concurrent_sessions": "open sessions",
    "sessions_per_hour": "sessions an hour",
    "requests_per_hour": "requests an hour",
    "hit_rate": "share of input tokens hit",
}
_MAX_LAYOUT_ROWS = 12


def _design_name(row: Row) -> str:
    parts = ["policy"] if row.get("replicas", 1) == 1 else ["router", "policy"]
    return " + ".join(label(row[part], 40) for part in parts)


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """``table`` has the answers, a row for each ``role``: the ``recommended`` one, the best at each
    other level of deployability, and a ``baseline``. ``runs`` has every size that was tried.

    ``question`` is ``replicas``, ``memory`` or ``layout``, and ``load`` is what must be covered.
    ``settings`` are the engine's own for the recommended row, by where they go. ``observed``
    compares a simulation with the logs. ``hit_rate_ceiling`` is that of a cache that never evicts.
    """

    question: str
    target: dict[str, float]
    load: dict[str, float]
    hit_rate_ceiling: float
    engine: str | None
    table: pl.DataFrame
    runs: pl.DataFrame
    settings: dict[str, str]
    unsupported: dict[str, str]
    observed: pl.DataFrame | None
    _observed_notes: list[str]
    # None for one cache of no named model.
    _kv_bytes_per_token: int | None
    _caveats: list[str]

    @property
    def recommended(self) -> dict[str, Any]:
        """If its ``meets_target`` is false, nothing deployable does, and this came nearest."""
        return self.table.row(0, named=True)

    def to_json(self) -> dict[str, Any]:
        plain = (
            "question",
            "target",
            "load",
            "hit_rate_ceiling",
            "engine",
            "settings",
            "unsupported",
        )
        return {
            **{name: getattr(self, name) for name in plain},
            "observed": None if self.observed is None else json_rows(self.observed),
            "recommended": json_value(self.recommended),
            "answers": json_rows(self.table),
            "runs": json_rows(self.runs),
            "caveats": self._said_caveats(),
        }

    def _size(self, row: Row) -> str:
        if self.question == "memory":
            tokens, token_bytes = row["capacity_tokens"], self._kv_bytes_per_token
            size = f" ({byte_size(tokens * token_bytes)})" if token_bytes else ""
            each = f" on each of {row['replicas']} replicas" if row.get("replicas", 1) > 1 else ""
            return f"{short_count(tokens)} tokens{size} of KV{each}"
        gpus = row["gpus"] // row["replicas"]
        text = f"{counted(row['replicas'], 'replica')} of {gpus} x {row['gpu']}"
        if row["prefill_replicas"]:
            text += f", {row['prefill_replicas']} of them only for prefill"
        if row["host_memory_bytes"]:
            text += f", each with {byte_size(row['host_memory_bytes'])} of host memory for KV"
        return text

    def _answer(self, row: Row) -> str:
        subject = f"{self._size(row)}, running {_design_name(row)}"
        if "replicas" not in row:
            return f"{subject}: {row['hit_rate']:.1%} of input tokens hit."
        if not row["requests_per_hour"]:
            return f"{subject}, which {carried(row)}"
        ((column, amount),) = self.load.items()
        return (
            f"{subject}. That carries {row[column]:,.0f} {_LOADS[column]}, and the load is "
            f"{amount:,.0f}. Under it, {row['slo_share']:.1%} of requests meet the SLO, and the "
            f"p99 time to first token is {duration(row['ttft_p99_s'])}."
        )

    def _headline(self) -> str:
        answer = self._answer(self.recommended)
        if self.recommended["meets_target"]:
            return f"Recommended: {answer}"
        if self.target.get("hit_rate", 0) > self.hit_rate_ceiling:
            # Rounded down, so that it is below the target and can itself be asked for.
            ceiling = math.floor(self.hit_rate_ceiling * 10_000) / 10_000
            return (
                f"No cache can meet the target: even one that never evicts hits only {ceiling:.2%} "
                "of input tokens, since the rest are new."
            )
        return f"Nothing tried meets the target. The nearest is {answer}"

    def _shown(self, table: pl.DataFrame, *first: str) -> pl.DataFrame:
        sizes = [name for name in _LAYOUT if name in self.runs and self.runs[name].n_unique() > 1]
        measures = [name for name in _MEASURES if name in table]
        shown = table.select(*first, *sizes, *measures, "meets_target")
        return shown.with_columns(pl.selectors.ends_with("_bytes").cast(pl.Float64))

    def _runs_of(self, row: Row) -> pl.DataFrame:
        return self.runs.filter(pl.col("router").eq_missing(row["router"]), policy=row["policy"])

    def _frontier(self, axes: Axes) -> None:
        """What each answer's design carried at each size."""
        ((column, amount),) = self.load.items()
        sizes = {"replicas": "replicas", "memory": "capacity_tokens", "layout": "tensor_parallel"}
        size = sizes[self.question]
        for row in self.table.iter_rows(named=True):
            runs, name = self._runs_of(row).sort(size), f"{_design_name(row)} ({row['role']})"
            style = "." if self.question == "layout" else ".-"
            (line,) = axes.plot(runs[size], runs[column].fill_null(0), style, label=name)
            axes.plot(
                row[size], row[column] or 0, "o", ms=10, fillstyle="none", color=line.get_color()
            )
        axes.axhline(amount, color=GREY, linewidth=1, linestyle=":")
        axes.set(xlabel=f"{size.replace('_', ' ')} (ringed: the answer)", ylabel=_LOADS[column])
        axes.locator_params("x", nbins=7, integer=True)
        count_axis(axes.xaxis, log=self.question == "memory")
        legend_above(axes, 1)

    def _findings(self) -> list[Finding]:
        row = self.recommended
        if self.question == "layout" or not row["meets_target"]:
            return []
        size, what = (
            (row["replicas"], "replicas")
            if self.question == "replicas"
            else (row["capacity_tokens"], "tokens of KV")
        )
        return [Finding(short_count(size), f"{what} meet the target, with {_design_name(row)}.")]

    def _sections(self) -> list[Section]:
        sections = []
        if self.observed is not None:
            sections.append(
                Section("Simulated against observed", self.observed, self._observed_notes)
            )
        if self.question == "layout":
            best_first = self._runs_of(self.recommended).sort(
                *self.load, descending=True, nulls_last=True
            )
            title = f"The best layouts, with {_design_name(self.recommended)}"
            sections.append(Section(title, self._shown(best_first.head(_MAX_LAYOUT_ROWS))))
        names = pl.Series([_design_name(row) for row in self.table.iter_rows(named=True)])
        answers = self._shown(self.table.with_columns(design=names), "role", "design", "mark")
        chart = Chart("frontier", "The frontier", self._frontier, 3.8)
        caveats = [*self._caveats, *not_run_notes(self.unsupported)]
        sections.append(
            Section("Plan", answers, [self._headline()], charts=[chart], caveats=caveats)
        )
        return [*sections, *self._settings()]

    def _settings(self) -> list[Section]:
        lines = [f"{where}: {setting}" for where, setting in self.settings.items()]
        return (
            [Section(f"Settings for {self.engine}", None, lines, has_commands=True)]
            if lines
            else []
        )
