"""``run``: ingest, analyze, fit, replay, simulate and report, as one TOML file says."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from agenttrace.base.dask_workers import connect
from agenttrace.base.errors import InputError
from agenttrace.base.home_folders import title_for
from agenttrace.base.keywords import with_keywords
from agenttrace.base.locks import locked
from agenttrace.base.progress import announce
from agenttrace.base.results import tables_of
from agenttrace.base.table_files import save_table
from agenttrace.base.wording import with_label
from agenttrace.pipeline.config import Pipeline, WorkloadPlan, find_pipeline, read_pipeline
from agenttrace.pipeline.logs import located_workloads, log_paths, store_for
from agenttrace.pipeline.options import RunOptions
from agenttrace.pipeline.result import PipelineResult
from agenttrace.pipeline.sessions import forget_loaded
from agenttrace.pipeline.steps import Runner
from agenttrace.pipeline.study import Study
from agenttrace.pipeline.tracking import log_pipeline
from agenttrace.report.page import write_report
from agenttrace.store.options import SelectionOptions
from agenttrace.store.selecting import given_filters
from agenttrace.training.bundle_folder import require_replaceable
from agenttrace.training.tracking import Tracking
from agenttrace.workload.source import PathLike

_STEPS = ".steps"
_TABLES = ("replay", "simulate", "compare")


@with_keywords(RunOptions)
def run(pipeline: PathLike, **given: Any) -> PipelineResult:
    """Run a pipeline, reusing the steps that have finished in ``out`` with the same inputs.

    With a ``[fit]`` table, all is scored on ``test_logs``, or else on sessions held out of
    training.

    Parameters
    ----------
    pipeline : str or path
        A TOML file, or the name of one that comes with agenttrace.
    """
    options, plan = RunOptions.of(given), read_pipeline(find_pipeline(Path(pipeline)))
    if heads := {key: n for key in ("people", "logged_people") if (n := getattr(options, key))}:
        plan = replace(plan, plan=(plan.plan or {}) | heads)
    filters = given_filters({name: given.get(name) for name in SelectionOptions.declared()})
    workloads = [
        replace(each, select=each.select | filters)
        for each in located_workloads(plan, options.logs, options.test_logs)
    ]
    out, cluster = options.out or plan.out or f"agenttrace-out/{plan.path.stem}", options.cluster
    folder = Path(out).expanduser().resolve()
    if folder.is_file():
        raise InputError(f"{folder}: results go in a folder, and this is a file")
    for workload in workloads if plan.fit is not None else ():
        require_replaceable(_folder_of(workload, folder) / "models")
    table = plan.mlflow or {}
    is_tracked = options.mlflow or options.tracking_uri is not None or plan.mlflow is not None
    uri = options.tracking_uri or table.get("tracking_uri")
    tracking = Tracking(uri, table.get("register")) if is_tracked else None

    with contextlib.ExitStack() as stack:
        workers = None if cluster is None else stack.enter_context(connect(cluster))
        stack.enter_context(_sole_run(folder))
        stack.callback(forget_loaded)
        runner = Runner(folder / _STEPS, workers)
        studies = [_ingested(workload, plan, folder, runner, cluster) for workload in workloads]
        for stage in Study.STAGES:
            runner.run([step for study in studies for step in stage(study)])
        result = PipelineResult(
            folder / "report.html",
            {study.name: study.store for study in studies},
            [note for study in studies for note in study.notes()],
            runner.steps_run,
            runner.steps_reused,
            [part for study in studies for part in study.parts()],
        )
        _write_tables(result, runner.folder / "tables")
        announce("Writing the report")
        write_report(result.report, result, title=_title(plan, workloads))
        if tracking is None:
            return result
        announce("Logging to MLflow")
        return replace(result, mlflow_run_id=log_pipeline(plan, result, tracking))


def _sole_run(folder: Path) -> contextlib.AbstractContextManager[Any]:
    """Locks the folder, since a second run would replace the models that the first is using."""

    def refuse() -> None:
        raise InputError(f"{folder}: another pipeline is running in this folder")

    return locked(folder / _STEPS / "lock", refuse)


def _folder_of(workload: WorkloadPlan, out: Path) -> Path:
    return out / "workloads" / workload.label if workload.label else out


def _ingested(
    workload: WorkloadPlan, plan: Pipeline, out: Path, runner: Runner, cluster: str | None
) -> Study:
    folder = _folder_of(workload, out)
    verb = "Reading logs" if workload.synthetic is None else "Making synthetic logs"
    announce(with_label(verb, workload.label))
    sources = filter(None, [log_paths(workload, folder), workload.test_logs])
    stores = [store_for(paths, workload.ingest, folder, out, cluster) for paths in sources]
    return Study(plan, workload, stores, folder, runner)


def _title(plan: Pipeline, workloads: list[WorkloadPlan]) -> str:
    if len(workloads) > 1 or workloads[0].dataset:
        return f"agenttrace report: {plan.path.stem}"
    names = ", ".join(map(title_for, workloads[0].logs))
    return f"agenttrace report: {names or 'a synthetic workload'}"


def _write_tables(result: PipelineResult, record: Path) -> None:
    """``record`` lists the tables of the last run, which must not pass for this run's."""
    tables = tables_of(result)
    earlier = record.read_text().split() if record.is_file() else []
    for name in _TABLES:
        path = result.report.with_name(f"{name}.parquet")
        if name in tables:
            save_table(tables[name], path)
        elif name in earlier:
            path.unlink(missing_ok=True)
    record.write_text(" ".join(tables))
