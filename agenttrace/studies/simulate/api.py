"""``simulate``: routers, schedulers and eviction policies on a cluster, in time."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from agenttrace.base.keywords import with_keywords
from agenttrace.base.progress import timed
from agenttrace.base.table_files import require_parquet_names, save_parquet
from agenttrace.core import Array
from agenttrace.experiment.cluster.causes import CAUSES
from agenttrace.experiment.cluster.outcome import FATES, ClusterOutcome
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.studies.options import SimulateOptions
from agenttrace.studies.simulate.caveats import caveats
from agenttrace.studies.simulate.simulation import Simulation
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source

DEFAULT_ROUTERS = ("round-robin", "least-loaded", "sticky", "cache-aware", "dynamo", "lmetric")
# Columns that can be null in every row.
_DTYPES: dict[str, Any] = {
    "system": pl.String,
    "concurrency": pl.Int64,
    "missed_blocks": pl.Struct(dict.fromkeys(CAUSES, pl.Int64)),
}


@with_keywords(SimulateOptions)
def simulate(source: Source | Workload, **options: Any) -> Simulation:
    """Serve the requests on a cluster, once for each combination of the options that are lists.

    With no part of a design named, six routers are compared. A router may be a function.
    """
    experiment = SimulateOptions.of(options)
    parts, bases = parts_of(experiment), scenarios_of(experiment)
    designs = combined_designs(parts if any(parts.values()) else {"router": DEFAULT_ROUTERS})
    require_parquet_names(per_request := experiment.per_request)

    setup_seconds: dict[str, float] = {}
    with timed(setup_seconds, "load"):
        evaluator = Evaluator.open(source, experiment)
    with timed(setup_seconds, "compile"):
        simulator = evaluator.simulator
    with timed(setup_seconds, "inference"):
        runnable = evaluator.runnable(designs, evaluator.loaded(bases))
        scenarios = [run for one in runnable for run in evaluator.seeded(one)]

    runs = evaluator.simulate(scenarios, partial(_summary, per_request is not None))
    if per_request is not None:
        save_parquet(per_request, pl.concat(run.requests for run in runs))
    table = _frame([run.row for run in runs])
    tenants = [run.tenants.select(pl.lit(n).alias("run"), pl.all()) for n, run in enumerate(runs)]
    return Simulation(
        table,
        pl.concat(tenants) if simulator.trace.has_tenants else None,
        evaluator.unsupported,
        {**setup_seconds, "scoring": sum(run.scoring_s for run in runs)},
        [run.timeline for run in runs],
        caveats(evaluator, scenarios, table, max(run.too_large for run in runs)),
    )


@dataclass(frozen=True)
class _Summary:
    row: dict[str, Any]
    timeline: Array
    too_large: int
    # These two are empty where they are not wanted.
    tenants: pl.DataFrame
    requests: pl.DataFrame
    scoring_s: float


def _summary(keeps_requests: bool, run: ClusterOutcome) -> _Summary:
    started_s, requests = time.perf_counter(), pl.DataFrame()
    if keeps_requests:
        own = run.requests().insert_column(0, run.compiled.workload.request_ids())
        requests = _frame([run.scenario.labels()]).join(own, how="cross", maintain_order="right")
    return _Summary(
        run.row() | run.scenario.cluster.assumptions(),
        run.timeline(),
        int(np.sum(run.outcome["fate"] == FATES.index("too_large"))),
        run.tenants() if run.trace.has_tenants else pl.DataFrame(),
        requests,
        time.perf_counter() - started_s,
    )


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    table = pl.DataFrame(rows, infer_schema_length=None)
    known: Any = {name: dtype for name, dtype in _DTYPES.items() if name in table}
    return table.cast(known).cast({pl.Null: pl.Float64})
