"""What the steps of a pipeline do. Each function can run in another process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agenttrace.analysis.api import Analysis, analyze
from agenttrace.base.errors import UnsupportedError, warn
from agenttrace.base.wording import counted
from agenttrace.pipeline.sessions import Sessions, StoreState
from agenttrace.store.reading import Store
from agenttrace.studies.advise.api import advise
from agenttrace.studies.advise.result import Advice
from agenttrace.studies.compare.api import Comparison, compare
from agenttrace.studies.options import PlanOptions
from agenttrace.studies.plan.offers import plan_purchase
from agenttrace.studies.plan.purchase import Purchase
from agenttrace.studies.replay.api import replay
from agenttrace.studies.replay.scoreboard import Scoreboard
from agenttrace.studies.simulate.api import simulate
from agenttrace.studies.simulate.simulation import Simulation
from agenttrace.training.api import fit_split
from agenttrace.training.evaluation import Evaluation
from agenttrace.workload.caveats import data_caveats
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.what_if.registry import apply_what_ifs

_LEAST_SESSIONS_TO_ADVISE = 10


@dataclass(frozen=True)
class Fitted:
    folder: Path
    # Of the bundle's files, so that a step that uses other models is another step.
    digests: dict[str, str | None]


@dataclass(frozen=True)
class Survey:
    """What must be known of the scored sessions to plan their steps."""

    sessions: int
    logs_name_sessions: bool
    caveats: list[str]
    why_no_cache: str | None
    # For each what-if that cannot be applied, the reason.
    unsupported_what_ifs: dict[str, str]


def analyze_store(store: StoreState, /, **options: Any) -> Analysis:
    return analyze(store.open(), **options)


def fit_predictors(sessions: Sessions, folder: Path, /, **options: Any) -> Evaluation:
    return fit_split(sessions.split(), folder, **options)


def survey(sessions: Sessions, what_ifs: list[str]) -> Survey:
    workload = sessions.scored()
    if sessions.test_store:
        seen = sessions.test_store.open().sessions.height - workload.sessions.height
        if seen:
            warn(f"left out {counted(seen, 'session')} of test_logs that logs has too")
    why_no_cache, unsupported = None, {}
    try:
        workload.block_size()
    except UnsupportedError as reason:
        why_no_cache, what_ifs = str(reason).rstrip("."), []
    for what_if in what_ifs:
        try:
            apply_what_ifs(workload, what_if)
        except UnsupportedError as reason:
            unsupported[what_if] = str(reason)
    return Survey(
        workload.sessions.height,
        not workload.sessions["recovered"].all(),
        data_caveats(workload.store),
        why_no_cache,
        unsupported,
    )


def plan_for(store: StoreState, /, **options: Any) -> Purchase:
    return plan_purchase(_with_enough_sessions(store), PlanOptions.of(options))


def advise_on(store: StoreState, /, **options: Any) -> Advice:
    """On all the sessions, so with no models: those have seen most of them."""
    return advise(_with_enough_sessions(store), **options)


def _with_enough_sessions(store: StoreState) -> Store:
    if (sessions := store.open().sessions.height) < _LEAST_SESSIONS_TO_ADVISE:
        raise UnsupportedError(f"{counted(sessions, 'session')} cannot stand for a steady load")
    return store.open()


def compare_what_ifs(sessions: Sessions, what_ifs: list[str], /, **options: Any) -> Comparison:
    return compare(sessions.scored(), what_ifs, **options)


def replay_policies(sessions: Sessions, models: Fitted | None, /, **options: Any) -> Scoreboard:
    workload = sessions.scored()
    if options.get("what_if") and "capacity" not in options:
        # A what-if is scored on the caches that the original gets.
        retimed = workload.retime(options.get("concurrency"))
        original = compile_workload(retimed, in_flight=options.get("in_flight", True))
        options["capacity"] = original.default_capacities()
    return replay(workload, models=models.folder if models else None, **options)


def simulate_cluster(sessions: Sessions, models: Fitted | None, /, **options: Any) -> Simulation:
    return simulate(sessions.scored(), models=models.folder if models else None, **options)
