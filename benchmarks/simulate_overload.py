"""Times simulate in deep overload, where a rule that looks at all who wait would be quadratic.

    python benchmarks/simulate_overload.py LOGS --models DIR [--copies N]

All sessions start at once on one replica. Each figure is the CPU time for ten times the sessions,
as a ratio to the time for `--copies` copies of the log. Ten would be linear.

docs/simulate.md has the worst queue or admission rule, for 216 and 2,160 coding sessions.
"""

# Smoke run: {store} --models {models} --copies 1

import argparse
from dataclasses import replace

from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import uniform_plan
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.schedulers import ADMISSIONS, QUEUES
from agenttrace.experiment.cluster.simulator import Simulator, UnsupportedPartError
from agenttrace.training.bundles import open_models
from agenttrace.workload.copies import copied
from agenttrace.workload.source import load_workload
from simulate_scale import run_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs")
    parser.add_argument("--models", required=True)
    parser.add_argument("--copies", type=int, default=4)
    options = parser.parse_args()
    workload, models = load_workload(options.logs), open_models(options.models)
    few, many = (
        Simulator(copied(workload, copies), models=models)
        for copies in (options.copies, 10 * options.copies)
    )
    sessions = workload.sessions.height * options.copies
    cluster = build_cluster(uniform_plan(1), capacity="1M")
    base = Scenario(cluster, Load(10 * sessions), deadline_scale=3)
    print(f"{sessions:,} sessions, then {10 * sessions:,}")
    for kind, names in {"queue": QUEUES, "admission": ADMISSIONS}.items():
        for name in names:
            scenario = replace(base, **{kind: name})
            try:
                few_s = run_seconds(few, scenario)
            except UnsupportedPartError as refusal:
                print(refusal)
                continue
            ratio = run_seconds(many, scenario, repeats=1) / few_s
            print(f"{kind} {name}: {ratio:.1f} times {few_s:.3f} s", flush=True)


if __name__ == "__main__":
    main()
