"""``analyze``: what a workload is like."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from agenttrace.analysis.charts import charts
from agenttrace.analysis.findings import anchor, findings
from agenttrace.analysis.options import AnalysisOptions
from agenttrace.analysis.published import published_note
from agenttrace.analysis.questions import QUESTIONS
from agenttrace.analysis.scope import SIDE_BY_SIDE, Settings, open_scope
from agenttrace.analysis.session import Session, session_section, sessions_in
from agenttrace.base.errors import UnsupportedError, unknown_name
from agenttrace.base.keywords import Names, with_keywords
from agenttrace.base.options import listed
from agenttrace.base.results import Finding, Result, Section, json_rows
from agenttrace.base.wording import counted
from agenttrace.store.selecting import describe
from agenttrace.store.synthetic import synthetic_notes
from agenttrace.workload import source as sources
from agenttrace.workload.caveats import data_caveats

# What a terminal or a notebook shows of a whole analysis.
_DIGEST = (
    "overview",
    SIDE_BY_SIDE,
    "reuse",
    "cache_breaks",
    "prompt_cache_cost",
    "tool_latency",
    "wall_time",
)
_DIGEST_ROWS = 10
_ROWS = 60
# The report draws the first few sessions of each of these lists.
_LISTS = ("miss_sessions", "dearest_sessions", "slowest_calls")
_LIST_ROWS, _DRAWN_OF_EACH_LIST = 10, 3
_SUMMARY_FINDINGS = 4
_SUMMARY_UNSUPPORTED = 5
_NOT_SHOWN = "What these logs cannot show"


@dataclass(frozen=True, repr=False)
class Analysis(Result):
    """A table for each question, as in ``analysis["reuse"]``, and why the others have none."""

    tables: dict[str, pl.DataFrame]
    unsupported: dict[str, str]
    notes: list[str]
    _by: str | None
    # For each table, how to read it.
    _readings: dict[str, str]
    _found: list[Finding]
    _is_synthetic: bool
    _drawn: list[Session]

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
        table = self.tables[name]
        notes = [self._readings[name]] if self._readings[name] else []
        if self._by is None and (published := published_note(name, table)):
            notes.append(published)
        if name == "data_quality" and (clean := table.filter(affected=0)).height:
            table = table.filter(pl.col("affected") > 0)
            notes.append(f"{counted(clean.height, 'other check')} found nothing.")
        if name == "cache_misses":
            table = table.drop("request_id", "ttl_s", "cache_miss_reason", "inferred_cause")
        if name in _LISTS and table.height:
            table = table.select(c for c in table.drop("request_id", strict=False) if c.count())
            rows = rows if name == "miss_sessions" else _LIST_ROWS
        if name == SIDE_BY_SIDE:
            table = table.drop("control")
            notes.insert(0, f"The control is {self.tables[name]['control'][0]}.")
        if table.height > rows:
            notes.append(f"The table shows the first {rows} of {table.height:,} rows.")
        drawn = charts(name, question.title, self.tables, self._by)
        caveats = self.notes if name == next(iter(self.tables)) else []
        place = anchor(name, self.tables) if name in _LISTS else ""
        return Section(
            question.title, table.head(rows), notes, question.chapter, drawn, caveats, anchor=place
        )

    def _findings(self) -> list[Finding]:
        synthetic = Finding("Synthetic", "data: it shows how agenttrace works, and nothing more.")
        return [synthetic] * self._is_synthetic + self._found

    def _not_shown(self) -> list[Section]:
        titles: dict[str, list[str]] = {}
        for name, reason in self.unsupported.items():
            titles.setdefault(reason, []).append(QUESTIONS[name].title)
        notes = [f"{'; '.join(names)}: {reason}." for reason, names in titles.items()]
        return [Section(_NOT_SHOWN, None, notes, "Data quality")] if notes else []

    def _page_sections(self) -> list[Section]:
        pictures = {one.session_id: session_section(one) for one in self._drawn}
        links = {"session_id": {name: picture.anchor for name, picture in pictures.items()}}
        tables = (replace(self._section(name), links=links) for name in self.tables)
        return [*tables, *self._not_shown(), *pictures.values()]

    def _sections(self) -> list[Section]:
        if QUESTIONS.keys() - {*self.tables, *self.unsupported, SIDE_BY_SIDE}:
            return [*map(self._section, self.tables), *self._not_shown()]
        found = [f"{finding.figure} {finding.text}" for finding in self._findings()]
        others = ", ".join(name for name in self.tables if name not in _DIGEST)
        return [
            *(self._section(name, _DIGEST_ROWS) for name in _DIGEST if name in self.tables),
            *self._not_shown(),
            Section("More", None, [f"In the report, the JSON, or by name: {others}."]),
            *([Section("Findings", None, found)] if found else []),
        ]

    def _summary(self) -> list[Section]:
        notes = [f"{finding.figure} {finding.text}" for finding in self._found[:_SUMMARY_FINDINGS]]
        if self.unsupported:
            names = ", ".join(list(self.unsupported)[:_SUMMARY_UNSUPPORTED])
            more = len(self.unsupported) - _SUMMARY_UNSUPPORTED
            names += f" and {more} more" * (more > 0)
            notes.append(f"These logs cannot show {names}. The report says why.")
        counts = ("sessions", "requests", "tool_calls", "input_tokens", "output_tokens")
        overview = self.tables.get("overview")
        shown = None if overview is None or self._by else overview.select(counts)
        return [Section("A synthetic workload" if self._is_synthetic else "Workload", shown, notes)]


def named_analyses(only: Names) -> list[str]:
    named = listed(only)
    for name in named:
        if name not in QUESTIONS:
            raise unknown_name("analysis", name, QUESTIONS)
    return named


@with_keywords(AnalysisOptions)
def analyze(source: sources.Source, **options: Any) -> Analysis:
    """Characterize a workload, with a table for each of ``agenttrace.analyses``, or those named."""
    named, settings = named_analyses(options.get("only")), Settings.from_options(options)
    with open_scope(source, settings) as scope:
        store, has_control = scope.store, scope.control() is not None
        wanted = named or [name for name in QUESTIONS if name != SIDE_BY_SIDE or has_control]
        answers = {name: scope.table(name) for name in QUESTIONS if name in wanted}
        tables = {name: table for name, table in answers.items() if scope.answers(name, table)}
        leading = (
            name
            for each in _LISTS
            if each in tables
            for name in tables[each]["session_id"].head(_DRAWN_OF_EACH_LIST)
        )
        drawn = sessions_in(scope, ids) if (ids := list(dict.fromkeys(leading))) else []
    unsupported = {name: QUESTIONS[name].why_empty for name in answers if name not in tables}
    notes, is_synthetic = data_caveats(store), bool(synthetic_notes(store.scan("sessions")))
    notes += scope.caveats
    if settings.filters:
        notes.append(f"Only requests with: {describe(settings.filters)}.")
    recovered = store.scan("sessions").select("recovered").collect()["recovered"]
    if recovered.any():
        logs = "The logs" if recovered.all() else "Some logs"
        notes.append(f"{logs} name no sessions, so they are recovered from prefix continuation.")
    readings = {name: QUESTIONS[name].reading.format_map(vars(settings)) for name in tables}
    found = findings(tables, settings)
    return Analysis(tables, unsupported, notes, settings.by, readings, found, is_synthetic, drawn)
