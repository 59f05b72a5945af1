"""What a pipeline returns."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from agenttrace.analysis.api import Analysis
from agenttrace.base.results import Finding, Result, Section, json_rows, page_of, summary_of
from agenttrace.base.wording import counted, with_label
from agenttrace.pipeline.study import Part
from agenttrace.store.reading import Store
from agenttrace.studies.advise.result import Advice
from agenttrace.studies.compare.api import ORIGINAL, Comparison
from agenttrace.studies.plan.purchase import Purchase
from agenttrace.studies.replay.scoreboard import FORMATS, Scoreboard, best_online_policy
from agenttrace.studies.simulate.simulation import Simulation, best_design
from agenttrace.training.evaluation import Evaluation

# A larger grid is shown on screen as one row for each of its parts.
_MAX_SCORED_SECTIONS = 6

Kind = TypeVar("Kind", bound=Result)


@dataclass(frozen=True, repr=False)
class PipelineResult(Result):
    """``stores``, ``analyses`` and ``evaluations`` are by workload. ``replay``, ``simulate`` and
    ``compare`` have the rows of the whole grid, and are empty where nothing ran."""

    report: Path
    stores: dict[str, Store]
    # What was scored on what, and what the data could not support.
    notes: list[str]
    steps_run: int
    steps_reused: int
    _parts: list[Part]
    mlflow_run_id: str | None = None

    @property
    def analyses(self) -> dict[str, Analysis]:
        return {part.workload: result for part, result in self._of(Analysis)}

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        return {part.workload: result for part, result in self._of(Evaluation)}

    @property
    def replay(self) -> pl.DataFrame:
        return _stacked(self._of(Scoreboard))

    @property
    def simulate(self) -> pl.DataFrame:
        return _stacked(self._of(Simulation))

    @property
    def compare(self) -> pl.DataFrame:
        return _stacked(self._of(Comparison))

    def _of(self, kind: type[Kind]) -> list[tuple[Part, Kind]]:
        return [(part, part.result) for part in self._parts if isinstance(part.result, kind)]

    def _tables(self) -> dict[str, pl.DataFrame]:
        tables = {"replay": self.replay, "simulate": self.simulate, "compare": self.compare}
        return {name: table for name, table in tables.items() if table.height}

    def to_json(self) -> dict[str, Any]:
        analyses, evaluations = self.analyses, self.evaluations
        return {
            "report": str(self.report),
            "workloads": {
                name: {
                    "store": str(store.path),
                    "analysis": analyses[name].to_json() if name in analyses else None,
                    "models": str(evaluations[name].models) if name in evaluations else None,
                    "evaluation": evaluations[name].to_json() if name in evaluations else None,
                }
                for name, store in self.stores.items()
            },
            "plans": {part.workload: plan.to_json() for part, plan in self._of(Purchase)},
            "advice": {part.workload: advice.to_json() for part, advice in self._of(Advice)},
            "replay": json_rows(self.replay),
            "simulate": json_rows(self.simulate),
            "compare": json_rows(self.compare),
            "notes": self.notes,
            "steps_run": self.steps_run,
            "steps_reused": self.steps_reused,
            "mlflow_run_id": self.mlflow_run_id,
        }

    def _page_sections(self) -> list[Section]:
        sections = [
            section
            for part in self._parts
            for section in _labelled(page_of(part.result).sections, part.label)
        ]
        if self.notes:
            sections.append(Section("Notes", None, self.notes))
        # A page is passed on, and a whole path may name its owner.
        return self._with_next_step(
            sections, lambda path: os.path.relpath(path, self.report.parent)
        )

    def _findings(self) -> list[Finding]:
        """Where eviction matters under some load, the findings leave out the loads where it does
        not. Their sections say so."""
        boards = [(part, board) for part, board in self._of(Scoreboard) if part.what_if == ORIGINAL]
        pressed = {part.workload for part, board in boards if board.eviction_matters}
        idle = {
            id(p) for p, board in boards if p.workload in pressed and not board.eviction_matters
        }
        parts = [part for part in self._parts if part.what_if == ORIGINAL and id(part) not in idle]
        return [
            replace(finding, text=with_label(finding.text, part.label))
            for part in parts
            for finding in page_of(part.result).findings
        ]

    def _sections(self) -> list[Section]:
        others = [one for one in self._parts if not isinstance(one.result, Scoreboard | Simulation)]
        is_large = len(self._parts) - len(others) > _MAX_SCORED_SECTIONS
        sections = [
            section
            for part in (others if is_large else self._parts)
            for section in _labelled(summary_of(part.result), part.label)
        ]
        if is_large:
            sections += self._winners()
        closing = Section("Notes", None, self._closing_notes(), caveats=self.notes)
        return [*self._with_next_step(sections), closing]

    def _with_next_step(
        self, sections: list[Section], spelt: Callable[[Path], str] = str
    ) -> list[Section]:
        store, *others = self.stores.values()
        step = (
            f"Next, for your own deployment: agenttrace advise {shlex.quote(spelt(store.path))} "
            "--model NAME --gpu NAME --replicas COUNT --slo-ttft-s SECONDS"
        )
        last = next((one for one in reversed(sections) if one.opens_page and not others), None)
        return [replace(one, notes=[*one.notes, step]) if one is last else one for one in sections]

    def _winners(self) -> list[Section]:
        policies = [
            (part.label, board.concurrency, *best_online_policy(board))
            for part, board in self._of(Scoreboard)
        ]
        designs = [
            best_design(simulation).select(pl.lit(part.label).alias("grid"), pl.all())
            for part, simulation in self._of(Simulation)
        ]
        sections = []
        if policies:
            columns = ["grid", "concurrency", "policy", "gap_closed"]
            table = pl.DataFrame(policies, columns, orient="row", infer_schema_length=None)
            note = "No policy is named where Belady leads LRU by under a point."
            sections.append(Section("Best online eviction policy", table, [note], formats=FORMATS))
        if designs:
            note = "On the first cluster and load of each part of the grid."
            table = pl.concat(designs, how="vertical_relaxed")
            sections.append(Section("Best simulated design", table, [note]))
        return sections

    def _closing_notes(self) -> list[str]:
        notes = []
        if self.steps_reused:
            steps = counted(self.steps_run + self.steps_reused, "step")
            notes.append(f"Reused {self.steps_reused} of {steps} from earlier runs.")
        if self.mlflow_run_id:
            notes.append(f"MLflow run: {self.mlflow_run_id}")
        notes += [f"Store: {store.path}" for store in self.stores.values()]
        notes += [f"Models: {evaluation.models}" for evaluation in self.evaluations.values()]
        return [*notes, f"Report: {self.report}"]


def _labelled(sections: Sequence[Section], label: str) -> list[Section]:
    return [
        replace(
            section,
            title=with_label(section.title, label),
            chapter=section.chapter and with_label(section.chapter, label),
        )
        for section in sections
    ]


def _stacked(results: Sequence[tuple[Part, Scoreboard | Simulation | Comparison]]) -> pl.DataFrame:
    """Each table gains the columns that place it in the grid, unless it has them."""
    placed = []
    for part, result in results:
        table = result.table
        place = {"workload": part.workload, "what_if": part.what_if, **part.settings}
        added = {name: pl.lit(value) for name, value in place.items() if name not in table.columns}
        placed.append(table.with_columns(**added).select(*added, *table.columns))
    return pl.concat(placed, how="diagonal_relaxed") if placed else pl.DataFrame()
