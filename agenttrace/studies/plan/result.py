"""The result of ``plan``."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from agenttrace.base.charts import Chart
from agenttrace.base.results import Finding, Result, Section, json_rows, json_value
from agenttrace.base.wording import byte_size, counted, duration, short_count
from agenttrace.experiment.evaluator import Row
from agenttrace.studies.plan.charts import frontier, layouts_chart
from agenttrace.studies.plan.support import HINT, ORACLE, PATCH, RECOMMENDED
from agenttrace.studies.tune.tuning import not_run_notes

# Columns, and their headings on a screen.
_LAYOUT = {
    "replicas": "replicas",
    "prefill_replicas": "prefill",
    "tensor_parallel": "tp",
    "capacity_tokens": "kv_tokens",
    "host_capacity_tokens": "host_tokens",
}
_MEASURES = ("slo_share", "slo_share_low", "hit_rate", "ttft_p99_s")
_MAX_LAYOUT_ROWS = 12
_WHATS = {"slo_share": "of requests within the SLO", "hit_rate": "of input tokens hit"}
_MAX_LABEL_CHARS = 40


def short_label(spec: str) -> str:
    return spec if len(spec) <= _MAX_LABEL_CHARS else f"{spec.partition(':')[0]}:…"


def design_name(row: Row) -> str:
    return " + ".join(short_label(row[part]) for part in ("router", "policy") if row[part])


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """``table`` has the answers, a row for each ``role``: the ``recommended`` one, the best at each
    other level of deployability, and a ``baseline``. ``runs`` has every run that was made.

    ``question`` is ``replicas``, ``memory`` or ``layout``. ``settings`` are the engine's own for
    the recommended row, by where they go. ``observed`` compares a simulation with the logs.
    ``hit_rate_ceiling`` is the hit rate of a cache that never evicts.
    """

    question: str
    target: dict[str, float]
    hit_rate_ceiling: float
    engine: str | None
    table: pl.DataFrame
    runs: pl.DataFrame
    observed: pl.DataFrame | None
    settings: dict[str, str]
    unsupported: dict[str, str]
    # None for one cache of no named model.
    _kv_bytes_per_token: int | None
    _observed_notes: list[str]
    _caveats: list[str]

    @property
    def recommended(self) -> dict[str, Any]:
        """If its ``meets_target`` is false, nothing deployable does, and this came nearest."""
        return self.table.filter(role=RECOMMENDED).row(0, named=True)

    def to_json(self) -> dict[str, Any]:
        return {
            "question": self.question,
            "target": self.target,
            "hit_rate_ceiling": self.hit_rate_ceiling,
            "engine": self.engine,
            "observed": None if self.observed is None else json_rows(self.observed),
            "recommended": json_value(self.recommended),
            "settings": self.settings,
            "answers": json_rows(self.table),
            "runs": json_rows(self.runs),
            "unsupported": self.unsupported,
        }

    @property
    def _measure(self) -> str:
        return next(iter(self.target))

    @property
    def _size_column(self) -> str:
        return "replicas" if self.question == "replicas" else "capacity_tokens"

    def _runs_of(self, row: Row) -> pl.DataFrame:
        return self.runs.filter(pl.col("router").eq_missing(row["router"]), policy=row["policy"])

    def _memory(self, tokens: int) -> str:
        size = self._kv_bytes_per_token
        return f"{short_count(tokens)} tokens" + (f" ({byte_size(tokens * size)})" if size else "")

    def _size(self, row: Row) -> str:
        if self.question == "memory":
            each = f" on each of {row['replicas']} replicas" if row.get("replicas", 1) > 1 else ""
            return f"{self._memory(row['capacity_tokens'])} of KV{each}"
        gpus = row["gpus"] // row["replicas"]
        text = f"{counted(row['replicas'], 'replica')} of {counted(gpus, 'GPU')}"
        if row["prefill_replicas"]:
            text += f", {row['prefill_replicas']} of them only for prefill"
        if row["host_capacity_tokens"]:
            text += f", with {self._memory(row['host_capacity_tokens'])} of KV in host memory each"
        return text

    def _reached(self, row: Row) -> str:
        lows = {name: row.get(f"{name}_low", row[name]) for name in self.target}
        worst = " in the worst seed" if f"{next(iter(lows))}_low" in row else ""
        return " and ".join(f"{low:.1%} {_WHATS[name]}" for name, low in lows.items()) + worst

    def _headline(self) -> str:
        row = self.recommended
        design = design_name({**row, "router": None} if row.get("replicas") == 1 else row)
        answer = f"{self._size(row)}, running {design}: {self._reached(row)}."
        if row.get("ttft_p99_s") is not None:
            answer += f" The p99 time to first token is {duration(row['ttft_p99_s'])}."
        if row["meets_target"]:
            return f"Recommended: {answer}"
        if self.target.get("hit_rate", 0) > self.hit_rate_ceiling:
            # Rounded down, so that it is below the target and can itself be asked for.
            ceiling = math.floor(self.hit_rate_ceiling * 10_000) / 10_000
            return (
                f"No cache can meet the target: even one that never evicts hits only {ceiling:.2%} "
                f"of input tokens, since the rest are new. The nearest is {answer}"
            )
        what = f"that {self.engine} offers" if self.engine else "tried"
        return f"Nothing {what} meets the target. The nearest is {answer}"

    def _gain(self, role: str, subject: str) -> list[str]:
        return [
            f"{subject}, {design_name(row)}, reaches {self._reached(row)} on {self._size(row)}."
            for row in self.table.filter(role=role).iter_rows(named=True)
        ]

    def _no_gain(self, mark: str, what: str) -> list[str]:
        tried, best = self.runs.filter(mark=mark), self.recommended
        if tried.is_empty() or mark in self.table["mark"]:
            return []
        size = self._size_column
        smaller = tried.filter(pl.col(size) < best[size], ~pl.col("meets_target"))
        if self.question == "layout" or not best["meets_target"] or smaller.is_empty():
            return [f"No {what} did better."]
        row = smaller.sort(self._measure, descending=True, maintain_order=True).row(0, named=True)
        return [
            f"No {what} meets the target with less: at best, {design_name(row)} reaches "
            f"{self._reached(row)} on {self._size(row)}."
        ]

    def _verdict(self) -> list[str]:
        return [
            self._headline(),
            *self._no_gain(HINT, "request hint"),
            *self._no_gain(PATCH, "patch"),
            *self._gain(PATCH, "With a patch, the best design"),
            *self._gain(ORACLE, "An oracle that sees the future"),
        ]

    def _shown(self, table: pl.DataFrame, *first: str) -> pl.DataFrame:
        def varies(name: str) -> bool:
            return name in self.runs and self.runs[name].n_unique() > 1

        sizes = [pl.col(name).alias(short) for name, short in _LAYOUT.items() if varies(name)]
        # Latencies leave rejected requests out, so they mislead without this count.
        rejected = ["rejected"] * ("rejected" in table and table["rejected"].sum() > 0)
        measures = [name for name in _MEASURES if name in table]
        return table.select(*first, *sizes, *measures, *rejected, "meets_target")

    def _sweep(self) -> pl.DataFrame:
        """The recommended design on every layout, best first."""
        runs = self._runs_of(self.recommended)
        return runs.sort(self._measure, descending=True, maintain_order=True)

    def _chart(self) -> Chart:
        size, goal = self._size_column, (self._measure, self.target[self._measure])
        if self.question == "layout":
            return layouts_chart(self._sweep(), self._kv_bytes_per_token or 0, *goal)
        answers = self.table.iter_rows(named=True)
        lines = [(row, design_name(row), self._runs_of(row).sort(size)) for row in answers]
        return Chart("frontier", "The frontier", partial(frontier, lines, size, *goal), 3.8)

    def _findings(self) -> list[Finding]:
        row, name = self.recommended, design_name(self.recommended)
        if self.question == "layout" or not row["meets_target"]:
            verdict = "" if row["meets_target"] else " That is short of the target."
            text = f"{_WHATS[self._measure]} on {self._size(row)}, running {name}.{verdict}"
            return [Finding(f"{row[self._measure]:.1%}", text)]
        what = "replicas" if self.question == "replicas" else "tokens of KV"
        text = f"{what} give {self._reached(row)}, with {name}."
        return [Finding(short_count(row[self._size_column]), text)]

    def _sections(self) -> list[Section]:
        sections = []
        if self.observed is not None:
            title = "Simulated against observed"
            sections.append(Section(title, self.observed, self._observed_notes))
        wanted = " and ".join(f"{100 * v:g}% {_WHATS[name]}" for name, v in self.target.items())
        notes = [
            f"Target: {wanted}. The search took {counted(self.runs.height, 'run')}.",
            *self._verdict(),
        ]
        if self.question == "layout":
            title = f"Layouts, with {design_name(self.recommended)}"
            sweep = self._sweep()
            more = sweep.height - _MAX_LAYOUT_ROWS
            rest = [f"{more} more are in the chart and in `runs`."] * (more > 0)
            sections.append(Section(title, self._shown(sweep.head(_MAX_LAYOUT_ROWS)), rest))
        names = pl.Series([design_name(row) for row in self.table.iter_rows(named=True)])
        first = ["role", "design", *["mark"] * bool(self.engine)]
        answers = self._shown(self.table.with_columns(design=names), *first)
        caveats = [*self._caveats, *not_run_notes(self.unsupported)]
        sections.append(Section("Plan", answers, notes, charts=[self._chart()], caveats=caveats))
        if self.settings:
            lines = [f"{where}: {setting}" for where, setting in self.settings.items()]
            sections.append(Section(f"Settings for {self.engine}", None, lines))
        return sections
