"""Records a pipeline in MLflow: a run for the whole, and below it one for each row of results."""

import math
import time
from collections.abc import Iterator
from typing import Any

from agenttrace.base.results import tables_of
from agenttrace.pipeline.config import Pipeline
from agenttrace.pipeline.result import PipelineResult
from agenttrace.studies.simulate.rows import SETTINGS
from agenttrace.training.tracking import connected_client, log_fit
from agenttrace_predictors.registry import without_passwords

# Numbers that say which run a row is. The other numbers are its metrics.
_NUMERIC_SETTINGS = (*SETTINGS, "seed", "host_capacity_tokens")
# The columns that name a row, for each table.
_NAMED_BY = {"replay": ("policy",), "simulate": ("router", "policy"), "compare": ("what_if",)}
_PARENT_TAG = "mlflow.parentRunId"


def log_pipeline(
    pipeline: Pipeline,
    result: PipelineResult,
    experiment_id: str,
    tracking_uri: str | None,
    register: str | None,
) -> str:
    """Returns the id of the run for the whole."""
    for evaluation in result.evaluations.values():
        log_fit(evaluation, experiment_id, tracking_uri, register)
    folder = result.report.parent
    with connected_client(tracking_uri, f"The results are in {folder}.") as client:
        run_id = str(client.create_run(experiment_id, run_name=pipeline.path.stem).info.run_id)
        status = "FAILED"
        try:
            client.log_text(run_id, without_passwords(pipeline.text), "pipeline.toml")
            client.log_artifact(run_id, str(result.report))
            for step, table in tables_of(result).items():
                client.log_artifact(run_id, str(folder / f"{step}.parquet"))
                for row in table.iter_rows(named=True):
                    _log_row(client, experiment_id, run_id, step, row)
            status = "FINISHED"
        finally:
            client.set_terminated(run_id, status)
    return run_id


def _cells(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value


def _log_row(
    client: Any, experiment_id: str, parent_id: str, step: str, row: dict[str, Any]
) -> None:
    from mlflow.entities import Metric, Param

    now_ms = round(time.time() * 1000)
    metrics, parameters = [], [Param("step", step)]
    for name, value in _cells(row):
        if type(value) not in (int, float) or name in _NUMERIC_SETTINGS:
            parameters.append(Param(name, str(value)))
        elif math.isfinite(value):
            metrics.append(Metric(name, value, now_ms, 0))
    name = " ".join([step, *(row[column] for column in _NAMED_BY[step])])
    run = client.create_run(experiment_id, tags={_PARENT_TAG: parent_id}, run_name=name).info
    client.log_batch(run.run_id, metrics, parameters)
    client.set_terminated(run.run_id)
