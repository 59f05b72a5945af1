"""Times simulate against itself: more requests, more replicas, and every preset.

    python benchmarks/simulate_scale.py LOGS [--models DIR] [--concurrency N] [--replicas N]

Each figure is the least CPU time of several runs, as a ratio to round robin with FCFS and LRU on
the same cluster and load.

docs/simulate.md has the ranges over Mooncake's conversation trace and Weka's sessions (`--replicas
4 --concurrency 64`). At 256 replicas, round robin is the low end and `dynamo` the high. The slowest
preset is `lbgr` on split pools, since its `rlt` eviction draws each block at random. The next is
`learned` with a tier, at 5.6.
"""

# Smoke run: {store} --models {models} --concurrency 4

import argparse
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from agenttrace.core import run_routine
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import (
    ClusterPlan,
    GroupPlan,
    standard_tiers,
    uniform_plan,
)
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.experiment.designs import combined_designs
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.experiment.options import Experiment
from agenttrace.store.forest import Forest
from agenttrace.training.bundles import open_models
from agenttrace.workload.source import load_workload
from timing import cpu_seconds


def run_seconds(simulator, scenario, repeats=3):
    return cpu_seconds(run_routine, "simulate", simulator.arguments(scenario), repeats=repeats)


def repeated(workload, copies):
    """The workload again and again, each time with new sessions and prompts."""
    requests, forest = workload.requests, workload.forest
    strides = {
        name: requests[name].max() + 1 for name in ("session_index", "context_index", "time_us")
    }
    strides["segment"] = len(forest.parent)

    def tiled(table):
        names = strides.keys() & set(table.columns)
        return pl.concat(
            table.with_columns(pl.col(name) + copy * strides[name] for name in names)
            for copy in range(copies)
        )

    shifts = np.arange(copies)[:, None] * len(forest.parent)
    parent = np.where(forest.parent < 0, -1, forest.parent + shifts).ravel()
    return replace(
        workload,
        requests=tiled(requests).with_columns(parent_request_id=pl.lit(None, pl.String)),
        sessions=tiled(workload.sessions),
        forest=Forest(parent, np.tile(forest.start, copies)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs")
    parser.add_argument("--models")
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--replicas", type=int, default=8)
    options = parser.parse_args()
    workload, count = load_workload(options.logs), options.replicas
    simulator = Simulator(workload, models=options.models and open_models(options.models))

    def base(plan):
        return Scenario(
            build_cluster(plan, capacity="1M"), Load(options.concurrency), router="round-robin"
        )

    pooled = ClusterPlan((GroupPlan(count, confidence=0.5),))
    longer = Simulator(repeated(workload, 10))
    for router in ("round-robin", "dynamo"):
        scenario = replace(base(pooled), router=router)
        once_s = run_seconds(simulator, scenario, 9)
        wide_s = run_seconds(simulator, replace(base(uniform_plan(256)), router=router))
        print(
            f"{router}: {once_s / workload.requests.height * 1e6:.1f} us a request; "
            f"{run_seconds(longer, scenario) / once_s:.1f} times as long for ten times the "
            f"requests, and {wide_s / once_s:.1f} on 256 replicas"
        )

    plans = {
        "pooled": pooled,
        "with a host tier": msgspec.structs.replace(pooled, tiers=standard_tiers("2M")),
        "split": uniform_plan(count, count // 2),
    }
    for name, plan in plans.items():
        evaluator = Evaluator(workload, Experiment(), None)
        evaluator.simulator, evaluator.workload = simulator, workload
        scenarios = evaluator.runnable(combined_designs({"system": "all"}), [base(plan)])
        plain_s = run_seconds(simulator, base(plan), 9)
        ratios = {each.system: run_seconds(simulator, each, 2) / plain_s for each in scenarios}
        ranked = sorted(ratios.items(), key=lambda item: -item[1])
        print(f"{name}:", ", ".join(f"{system} {ratio:.1f}" for system, ratio in ranked))
        print(f"  not run: {', '.join(evaluator.unsupported)}")


if __name__ == "__main__":
    main()
