"""``analyze``: what a workload is like."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import polars as pl

from agenttrace.analysis.findings import findings
from agenttrace.analysis.published import published_notes
from agenttrace.analysis.questions import QUESTIONS
from agenttrace.analysis.scope import Options, Settings, describe_filters, open_scope
from agenttrace.base.errors import UnsupportedError, unknown_name
from agenttrace.base.options import listed
from agenttrace.base.results import Finding, Result, Section, json_rows
from agenttrace.base.wording import counted
from agenttrace.store.synthetic import synthetic_notes
from agenttrace.workload import source as sources

# What a terminal or a notebook shows of a whole analysis.
_DIGEST = ("overview", "reuse", "cache_breaks", "prompt_cache_cost", "tool_latency", "wall_time")
_DIGEST_ROWS = 10
_ROWS = 60
_NOT_SHOWN = "What these logs cannot show"


@dataclass(frozen=True, repr=False)
class Analysis(Result):
    """A table for each question, as in ``analysis["reuse"]``, and why the others have none."""

    tables: dict[str, pl.DataFrame]
    unsupported: dict[str, str]
    notes: list[str]
    _settings: Settings
    _is_synthetic: bool

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name in self.unsupported:
            raise UnsupportedError(f"no {name} analysis: {self.unsupported[name]}")
        if name not in self.tables:
            raise unknown_name("analysis", name, self.tables)
        return self.tables[name]

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.tables)

    def to_json(self) -> dict[str, Any]:
        return {
            name: json_rows(self.tables[name]) if name in self.tables else None
            for name in QUESTIONS
            if name in self.tables or name in self.unsupported
        }

    def _tables(self) -> dict[str, pl.DataFrame]:
        return self.tables

    def _section(self, name: str, rows: int = _ROWS) -> Section:
        question = QUESTIONS[name]
        if name in self.unsupported:
            return Section(question._title, None, [f"Not shown: {self.unsupported[name]}."])
        table = self.tables[name]
        notes = list(self.notes) if name == next(iter(self.tables)) else []
        if question._reading:
            notes.append(question._reading.format_map(vars(self._settings)))
        if self._settings.by is None:
            notes += published_notes(name, table)
        if name == "data_quality" and (clean := table.filter(affected=0)).height:
            table = table.filter(pl.col("affected") > 0)
            notes.append(f"{counted(clean.height, 'other check')} found nothing.")
        if table.height > rows:
            notes.append(f"The table shows the first {rows} of {table.height:,} rows.")
        return Section(question._title, table.head(rows), notes, question._chapter)

    def _findings(self) -> list[Finding]:
        found = [] if self._settings.by else findings(self.tables, self._settings)
        synthetic = Finding("Synthetic", "data: it shows how agenttrace works, and nothing more.")
        return [synthetic, *found] if self._is_synthetic else found

    def _not_shown(self) -> list[Section]:
        titles: dict[str, list[str]] = {}
        for name, reason in self.unsupported.items():
            titles.setdefault(reason, []).append(QUESTIONS[name]._title)
        notes = [f"{'; '.join(names)}: {reason}." for reason, names in titles.items()]
        return [Section(_NOT_SHOWN, None, notes, "Data quality")] if notes else []

    def _page_sections(self) -> list[Section]:
        return [*map(self._section, self.tables), *self._not_shown()]

    def _sections(self) -> list[Section]:
        if len(self.tables) + len(self.unsupported) < len(QUESTIONS):
            return self._page_sections()
        found = [f"{finding.figure} {finding.text}" for finding in self._findings()]
        others = ", ".join(name for name in self.tables if name not in _DIGEST)
        return [
            *(self._section(name, _DIGEST_ROWS) for name in _DIGEST if name in self.tables),
            *self._not_shown(),
            Section("More", None, [f"In the report, the JSON, or by name: {others}."]),
            *([Section("Findings", None, found)] if found else []),
        ]


def analyze(
    source: sources.Source, *, only: str | Sequence[str] | None = None, **options: Unpack[Options]
) -> Analysis:
    """Characterize a workload: all the analyses in ``agenttrace.analyses``, or ``only`` some.

    ``since`` and ``until`` are dates (UTC unless they name a zone), or seconds from the start.
    ``logged_model``, ``agent``, ``tenant`` and ``format`` keep requests by name; ``*`` matches
    anything. ``by`` splits every table by model, agent, tenant, format or day. ``model`` is the
    served one, which sets the KV bytes of a token. ``price`` is what a provider charges
    (``"input=3:output=15"``), and ``ttl_s`` how long its cache is taken to last when a break is put
    down to expiry.
    """
    named = listed(only)
    for name in named:
        if name not in QUESTIONS:
            raise unknown_name("analysis", name, QUESTIONS)
    settings = Settings.from_options(options)
    store = sources.open(source)
    with open_scope(store, settings) as scope:
        answers = {name: scope.table(name) for name in QUESTIONS if name in named or not named}
    tables = {name: table for name, table in answers.items() if table.height}
    unsupported = {name: QUESTIONS[name]._why_empty for name in answers if name not in tables}
    notes = synthetic_notes(store.scan("sessions"))
    is_synthetic = bool(notes)
    if settings.filters:
        notes.append(f"Only requests with: {describe_filters(settings.filters)}.")
    recovered = store.scan("sessions").select("recovered").collect()["recovered"]
    if recovered.any():
        logs = "The logs" if recovered.all() else "Some logs"
        notes.append(f"{logs} name no sessions, so they are recovered from prefix continuation.")
    return Analysis(tables, unsupported, notes, settings, is_synthetic)
