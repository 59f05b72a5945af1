"""The steps of one workload, and their results put together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from agenttrace.base.options import listed, listed_specs
from agenttrace.base.results import Result
from agenttrace.base.wording import counted, with_label
from agenttrace.experiment.cluster.scenario import PARTS
from agenttrace.pipeline import work
from agenttrace.pipeline.config import AUTO, Pipeline, WorkloadPlan
from agenttrace.pipeline.sessions import Holdout, Sessions, StoreState
from agenttrace.pipeline.steps import Runner, Step
from agenttrace.pipeline.tables import Options, Table, combinations
from agenttrace.store.reading import Store
from agenttrace.studies.compare.api import ORIGINAL
from agenttrace.studies.simulate.simulation import joined
from agenttrace.training.options import DEFAULT_HOLDOUT

_MAX_AUTO_CONCURRENCY = 32
_NAMING_KEYS = ("predictor", "system", "config", *PARTS)
# A simulation has a column for each of these, so it can be run in pieces and put together again.
_CLUSTER_AND_LOAD = ("replicas", "prefill_replicas", "capacity", "concurrency", "rate", "speedup")


@dataclass(frozen=True)
class Part:
    """A result, and where in the grid it stands."""

    result: Result
    workload: str
    what_if: str
    # The values of the grid's keys that the result does not show itself.
    settings: dict[str, str]
    # What tells it from the other results of its kind; empty if there are none.
    label: str


@dataclass(frozen=True)
class _PlannedPart:
    steps: list[Step]
    # What is missing if the data cannot support it.
    subject: str
    what_if: str = ORIGINAL
    settings: dict[str, str] = field(default_factory=dict)


class Study:
    """Each of STAGES gives the steps that can run once those of the stages before it have."""

    def __init__(
        self,
        pipeline: Pipeline,
        plan: WorkloadPlan,
        stores: Sequence[Store],
        folder: Path,
        runner: Runner,
    ) -> None:
        self.name, self.label, self.store = plan.name, plan.label, stores[0]
        self._pipeline, self._plan, self._folder, self._runner = pipeline, plan, folder, runner
        states = [StoreState.of(store, plan.select) for store in stores]
        self._sessions = Sessions(states[0], states[1] if plan.test_logs else None)
        self._models: work.Fitted | None = None
        self._fit: Step | None = None
        self._planned: list[_PlannedPart] = []

    def _step(
        self,
        title: str,
        function: Callable[..., Any],
        *arguments: Any,
        options: Options | None = None,
    ) -> Step:
        """What the pipeline asks for by name must run; the rest runs if the data allows."""
        options = options or {}
        named = (listed_specs(options.get(key)) for key in _NAMING_KEYS)
        is_optional = all(choices in ([], ["all"]) for choices in named)
        title, places = with_label(title, self.label), (self._sessions.paths, self._runner.folder)
        return Step(title, function, arguments, options, *places, is_optional)

    def _learning_steps(self) -> list[Step]:
        store, options = self._sessions.store, self._pipeline.analyze
        analyzing = self._step("Analyzing", work.analyze_store, store, options=options)
        self._planned.append(_PlannedPart([analyzing], "analysis"))
        if self._pipeline.fit is None:
            return [analyzing]
        options = dict(self._pipeline.fit)
        share, method = options.pop("holdout", DEFAULT_HOLDOUT), options.pop("split_by", None)
        if not self._sessions.test_store:
            holdout = Holdout(share, options.get("seed", 0), method)
            self._sessions = replace(self._sessions, holdout=holdout)
        arguments = work.fit_predictors, self._sessions, self._folder / "models"
        fitting = self._step("Fitting predictors", *arguments, options=options)
        self._fit = replace(fitting, writes=self._folder / "models")
        self._planned.append(_PlannedPart([self._fit], "predictors"))
        return [analyzing, self._fit]

    def _survey_steps(self) -> list[Step]:
        if self._fit and self._fit.writes and self._runner[self._fit].value:
            self._models = work.Fitted(self._fit.writes, self._runner[self._fit].written)
        else:
            self._sessions = replace(self._sessions, holdout=None)
        title = "Checking what the logs support"
        self._surveying = self._step(title, work.survey, self._sessions, self._plan.what_ifs)
        return [self._surveying]

    @property
    def survey(self) -> work.Survey:
        found: work.Survey = self._runner[self._surveying].value
        return found

    def _recorded_time_steps(self) -> list[Step]:
        """The replays at recorded times. If eviction does not matter there, they are re-timed."""
        tables = [] if self.survey.why_no_cache else self._pipeline.replay
        return [self._replay_step(t.options) for t in tables if "concurrency" not in t.options]

    def _scoring_steps(self) -> list[Step]:
        if self.survey.why_no_cache:
            return []
        if (options := self._pipeline.advise) is not None:
            step = self._step(
                "Trying changes", work.advise_on, self._sessions.store, options=options
            )
            self._planned.insert(0, _PlannedPart([step], "advice"))
        if (options := self._pipeline.plan) is not None:
            if people := (self._plan.synthetic or {}).get("people"):
                options = {"logged_people": people} | options
            step = self._step(
                "Sizing a fleet", work.plan_for, self._sessions.store, options=options
            )
            self._planned.insert(0, _PlannedPart([step], "plan"))
        unsupported = self.survey.unsupported_what_ifs
        what_ifs = [text for text in self._plan.what_ifs if text not in unsupported]
        if what_ifs or (self._pipeline.compare is not None and not self._plan.what_ifs):
            options = self._loaded({"concurrency": AUTO, **(self._pipeline.compare or {})})
            arguments = work.compare_what_ifs, self._sessions, what_ifs
            step = self._step("Comparing what-ifs", *arguments, options=options)
            self._planned.append(_PlannedPart([step], "what-ifs"))
        for table, what_if in product(self._pipeline.replay, [ORIGINAL, *what_ifs]):
            self._plan_replay(table, what_if)
        for table, what_if in product(self._pipeline.simulate, [ORIGINAL, *what_ifs]):
            self._plan_simulation(table, what_if)
        return [step for part in self._planned for step in part.steps]

    STAGES = (_learning_steps, _survey_steps, _recorded_time_steps, _scoring_steps)

    @property
    def _auto_concurrency(self) -> int | None:
        slots = min(_MAX_AUTO_CONCURRENCY, self.survey.sessions // 4)
        return slots if slots > 1 else None

    def _loaded(self, options: Options) -> Options:
        """Replaces ``concurrency = "auto"`` by a number, or drops it if logs name no sessions."""
        if options.get("concurrency") != AUTO:
            return options
        others = {key: value for key, value in options.items() if key != "concurrency"}
        slots = self._auto_concurrency if self.survey.logs_name_sessions else None
        return others if slots is None else {**others, "concurrency": slots}

    def _grid_step(
        self, title: str, function: Callable[..., Any], options: Options, shown: Sequence[str]
    ) -> Step:
        point = Table(options, tuple(key for key in (*shown, "what_if") if key in options))
        title += "".join(f", {key} {value}" for key, value in point.labels.items())
        return self._step(title, function, self._sessions, self._models, options=options)

    def _replay_step(self, options: Options) -> Step:
        return self._grid_step("Replaying policies", work.replay_policies, options, ["concurrency"])

    def _plan_replay(self, table: Table, what_if: str) -> None:
        runs = [self._loaded(table.options)]
        if "concurrency" not in table.options and self._auto_concurrency:
            recorded = self._runner[self._replay_step(table.options)].value
            if recorded and not recorded.eviction_matters:
                runs.append({**table.options, "concurrency": self._auto_concurrency})
        settings = {key: value for key, value in table.labels.items() if key != "concurrency"}
        for options in runs:
            step = self._replay_step(_varied(options, what_if))
            self._planned.append(_PlannedPart([step], "replay", what_if, settings))

    def _plan_simulation(self, table: Table, what_if: str) -> None:
        whole = _varied(self._loaded(table.options), what_if)
        pieces = {key: listed(whole[key]) for key in _CLUSTER_AND_LOAD if key in whole}
        shown = [*table.axes, *(key for key, values in pieces.items() if len(values) > 1)]
        steps = [
            self._grid_step("Simulating a cluster", work.simulate_cluster, whole | piece, shown)
            for piece in combinations(pieces)
        ]
        self._planned.append(_PlannedPart(steps, "simulation", what_if, table.labels))

    def parts(self) -> list[Part]:
        found = []
        for planned in self._planned:
            values = [self._runner[step].value for step in planned.steps]
            if values := [value for value in values if value is not None]:
                result = joined(values) if values[1:] else values[0]
                what_if = "" if planned.what_if == ORIGINAL else f"what if {planned.what_if}"
                settings = (f"{key} {value}" for key, value in planned.settings.items())
                label = ", ".join(filter(None, [self.label, what_if, *settings]))
                found.append(Part(result, self.name, planned.what_if, planned.settings, label))
        return found

    def notes(self) -> list[str]:
        """Which sessions trained the predictors and which were scored, and why each step that has
        no result has none."""
        notes, sessions = list(self.survey.caveats), counted(self.survey.sessions, "session")
        if self._sessions.test_store:
            trained = "The analysis and training use" if self._models else "The analysis uses"
            notes.append(f"{trained} logs; all else uses the {sessions} of test_logs.")
        elif self._models:
            notes.append(
                f"Predictors and policies are scored on the {sessions} held out of training."
            )
        notes += [f"Not run: {why}." for why in self.survey.unsupported_what_ifs.values()]
        if self.survey.why_no_cache:
            notes.append(f"No replay, simulation or what-ifs: {self.survey.why_no_cache}.")
        for planned in self._planned:
            reasons = (self._runner[step].unsupported for step in planned.steps)
            notes += [f"No {planned.subject}: {reason}." for reason in reasons if reason]
        return [f"{self.label}: {note}" if self.label else note for note in dict.fromkeys(notes)]


def _varied(options: Options, what_if: str) -> Options:
    return options if what_if == ORIGINAL else {**options, "what_if": what_if}
