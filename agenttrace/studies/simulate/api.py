"""``simulate``: routers, schedulers and eviction policies on a cluster, in time."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from agenttrace.base.errors import InputError, unknown_name
from agenttrace.base.options import listed
from agenttrace.base.progress import announce
from agenttrace.base.table_files import require_parquet_names, save_parquet
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import (
    MAX_REPLICAS,
    ClusterPlan,
    read_cluster_file,
    standard_tiers,
    uniform_plan,
)
from agenttrace.experiment.cluster.dependencies import SUBAGENT_MODES, Subagents
from agenttrace.experiment.cluster.python_router import RouterFunction
from agenttrace.experiment.cluster.run import FATES, Run
from agenttrace.experiment.cluster.scenario import Scenario, Slo
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.experiment.tuned_config import with_config
from agenttrace.hardware.calibration import calibrate
from agenttrace.hardware.tables import TableSource
from agenttrace.studies.simulate import grid
from agenttrace.studies.simulate.causes import CAUSES
from agenttrace.studies.simulate.caveats import caveats, cost_basis
from agenttrace.studies.simulate.simulation import Simulation
from agenttrace.training.bundles import Models, open_models, warn_of_overlap
from agenttrace.workload.snapshot import Workload, warn_of_few_sessions
from agenttrace.workload.source import PathLike, Source, load_workload
from agenttrace.workload.what_if.registry import WhatIfSpecs, apply_what_ifs

DEFAULT_REPLICAS = 4
# Longer jobs than this many requests in all say that they have begun.
_ANNOUNCED_REQUESTS = 500_000
# Columns that can be null in every row.
_DTYPES: dict[str, Any] = {
    "system": pl.String,
    "concurrency": pl.Int64,
    "missed_blocks": pl.Struct(dict.fromkeys(CAUSES, pl.Int64)),
}

Names = str | Sequence[str] | None
Numbers = float | str | Sequence[float | str] | None


def simulate(
    source: Source | Workload,
    *,
    router: str | RouterFunction | Sequence[str | RouterFunction] | None = None,
    policy: Names = None,
    queue: Names = None,
    admission: Names = None,
    prefetch: Names = None,
    system: Names = None,
    config: PathLike | None = None,
    replicas: Numbers = None,
    prefill_replicas: Numbers = None,
    capacity: int | str | Sequence[int | str] | None = None,
    host_capacity: int | str | None = None,
    ssd_capacity: int | str | None = None,
    shared_capacity: int | str | None = None,
    model: str | None = None,
    gpu: str | None = None,
    tensor_parallel: int | None = None,
    cluster_file: PathLike | None = None,
    as_model: Names | Mapping[str, str] = None,
    calibration: TableSource | None = None,
    concurrency: Numbers = None,
    rate: Numbers = None,
    speedup: Numbers = None,
    max_gap_s: float | None = None,
    subagents: Subagents = "recorded",
    slo_ttft_s: float = Slo.ttft_s,
    slo_tpot_s: float = Slo.tpot_s,
    deadline_scale: float | None = None,
    annotations: TableSource | None = None,
    what_if: WhatIfSpecs = None,
    models: Models | None = None,
    noise: Numbers = None,
    seed: Numbers = 0,
    per_request: PathLike | None = None,
) -> Simulation:
    """Serve the requests on a cluster, once for each combination of the options that are lists.

    The design is ``router`` (names or functions), ``policy``, ``queue``, ``admission`` and
    ``prefetch``, or a ``system`` that sets them all. The cluster is ``replicas`` alike, with
    ``capacity`` tokens of KV each, or a ``cluster_file``. The load is the recorded one, or set by
    ``concurrency``, ``rate`` or ``speedup``. docs/simulate.md has every option and column.
    """
    parts = with_config(
        config, router=router, policy=policy, queue=queue, admission=admission, prefetch=prefetch
    )
    designs = grid.designs(system=system, **parts)
    require_parquet_names(per_request)
    if subagents not in SUBAGENT_MODES:
        raise unknown_name("subagent mode", subagents, SUBAGENT_MODES)
    mapping = grid.model_mapping(as_model)
    tiers = standard_tiers(host_capacity, ssd_capacity, shared_capacity)
    plans = cluster_plans(cluster_file, replicas, prefill_replicas)
    fit = None if calibration is None else calibrate(calibration, plans[0].replicas[0].step_tokens)
    clusters = [
        build_cluster(
            msgspec.structs.replace(plan, tiers=plan.tiers + tiers),
            model=model or mapping.get("*"),
            gpu=gpu,
            tensor_parallel=grid.one_number(
                "tensor_parallel", tensor_parallel, 1, 1024, whole=True
            ),
            capacity=size,
            calibration=fit,
        )
        for plan, size in itertools.product(plans, listed(capacity) or [None])
    ]
    slo = Slo(
        grid.one_number("slo_ttft_s", slo_ttft_s, 1e-6, 1e9),
        grid.one_number("slo_tpot_s", slo_tpot_s, 1e-6, 1e9),
    )
    scale = grid.one_number("deadline_scale", deadline_scale, 1e-3, 1e6)
    bases = [
        Scenario(cluster, load, slo=slo, deadline_scale=scale, noise=share)
        for cluster in clusters
        for load in grid.loads(concurrency, rate, speedup)
        for share in grid.numbers("noise", noise, 0, 1) or [0.0]
    ]
    seeds = grid.numbers("seed", seed, 0, 2**32, whole=True) or [0]
    max_gap_s = grid.one_number("max_gap_s", max_gap_s, 0, 1e9)
    if listed(noise) and models is None:
        raise InputError("noise spoils the predictions of models, and none were given")

    started = time.perf_counter()
    bundle = None if models is None else open_models(models)
    workload = apply_what_ifs(load_workload(source), what_if)
    bases = [replace(base, cluster=base.cluster.holding(workload.tokens_held)) for base in bases]
    loaded = time.perf_counter()
    simulator = Simulator(
        workload,
        models=bundle,
        subagents=subagents,
        max_gap_s=max_gap_s,
        as_model=mapping,
        annotations=annotations,
    )
    setup_seconds = {"load": loaded - started, "compile": time.perf_counter() - loaded}
    if bundle is not None:
        warn_of_overlap(bundle, workload)
    started = time.perf_counter()
    unseeded, unsupported = grid.prepare(simulator, bases, designs)
    setup_seconds["inference"] = time.perf_counter() - started
    scenarios = [replace(scenario, seed=each) for scenario in unseeded for each in seeds]
    busiest = max(scenario.load.concurrency or 0 for scenario in scenarios)
    warn_of_few_sessions(busiest, simulator.trace.sessions.height)
    return _run_all(simulator, scenarios, unsupported, setup_seconds, per_request)


def cluster_plans(
    file: PathLike | None, replicas: Numbers, prefill_replicas: Numbers
) -> list[ClusterPlan]:
    counts = grid.numbers("replicas", replicas, 1, MAX_REPLICAS, whole=True)
    prefills = grid.numbers("prefill_replicas", prefill_replicas, 0, MAX_REPLICAS, whole=True)
    if file is None:
        shapes = itertools.product(counts or [DEFAULT_REPLICAS], prefills or [0])
        return [uniform_plan(*shape) for shape in shapes]
    if counts or prefills:
        raise InputError(f"{file} lists the replicas, so their number cannot be given as well")
    return [read_cluster_file(file)]


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    table = pl.DataFrame(rows, infer_schema_length=None)
    known: Any = {name: dtype for name, dtype in _DTYPES.items() if name in table}
    return table.cast(known).cast({pl.Null: pl.Float64})


def _request_rows(run: Run, request_ids: pl.Series) -> pl.DataFrame:
    requests = run.requests().insert_column(0, request_ids)
    return _frame([run.scenario.labels()]).join(requests, how="cross", maintain_order="right")


def _run_all(
    simulator: Simulator,
    scenarios: list[Scenario],
    unsupported: dict[str, str],
    setup_seconds: dict[str, float],
    per_request: PathLike | None,
) -> Simulation:
    started = time.perf_counter()
    workload = simulator.compiled.workload
    if len(scenarios) * workload.requests.height > _ANNOUNCED_REQUESTS:
        announce(f"Simulating {len(scenarios):,} runs of {workload.requests.height:,} requests")
    request_ids = None if per_request is None else workload.request_ids()
    rows, timelines, tenants, requests, too_large = [], [], [], [], 0
    for number, scenario in enumerate(scenarios):
        run = simulator.run(scenario)
        rows.append({**run.row(), "cost_model": cost_basis(scenario.cluster)})
        timelines.append(run.timeline())
        too_large = max(too_large, int(np.sum(run.outcome["fate"] == FATES.index("too_large"))))
        if simulator.trace.has_tenants:
            tenants.append(run.tenants().select(pl.lit(number).alias("run"), pl.all()))
        if request_ids is not None:
            requests.append(_request_rows(run, request_ids))
    if per_request is not None:
        save_parquet(per_request, pl.concat(requests))

    table = _frame(rows)
    scoring_s = time.perf_counter() - started - float(table["seconds"].sum())
    return Simulation(
        table,
        pl.concat(tenants) if tenants else None,
        unsupported,
        {**setup_seconds, "scoring": scoring_s},
        timelines,
        caveats(simulator, scenarios, table, too_large),
    )
