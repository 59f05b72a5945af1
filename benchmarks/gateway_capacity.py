"""The gateway library in front of vLLM's own scheduler on a virtual clock, beside what `capacity`
predicts of it, and beside sticky routing to the same engines.

    python benchmarks/gateway_capacity.py LOGS CLUSTER_FILE --models DIR

Run it in the environment of `make conformance`. A run takes minutes, and a capacity two or more.
"""
# Smoke run: --help

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.description import Experiment
from agenttrace.experiment.designs import combined_designs
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.studies.capacity.search import Sweep, _measure, find_limits
from agenttrace.studies.options import CapacityOptions
from agenttrace_predictors import load

CONFORMANCE = Path(__file__).parents[1] / "conformance"


def sweep_from(simulated: Sweep, on_vllm: SimpleNamespace, scenario: Scenario) -> Sweep:
    """Starts at the simulator's last good load, and steps as far as it did to its first bad one."""
    sessions = simulated.best["concurrent_sessions"]
    step, runs = abs(simulated.failed["concurrent_sessions"] - sessions), {}
    while len({run["margin"] >= 0 for run in runs.values()}) < 2:
        run = runs[sessions] = _measure((on_vllm, scenario), sessions)
        print(
            f"  {sessions} sessions: {run['requests_per_hour']:.0f} an hour, "
            f"{run['slo_share']:.1%} within the SLO, mean TTFT {run['ttft_mean_s']:.1f} s, "
            f"hit rate {run['hit_rate']:.1%}",
            flush=True,
        )
        sessions += step if run["margin"] >= 0 else -step
    return Sweep([runs[load] for load in sorted(runs)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("logs")
    parser.add_argument("cluster_file")
    parser.add_argument("--models")
    parser.add_argument("--admission", default="gateway,none", help="none is sticky routing")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--block-size", type=int, default=512, help="vLLM's; smaller is slower")
    options = parser.parse_args()
    sys.path[:0] = [str(CONFORMANCE), str(CONFORMANCE / "no_gpu")]
    import conftest  # noqa: F401
    from gateway_driver import run_on_vllm

    given = {name: getattr(options, name) for name in ("cluster_file", "models", "admission")}
    experiment = Experiment.of(CapacityOptions, given | {"slo_ttft_s": 10, "slo_tpot_s": 0.1})
    evaluator = Evaluator.open(options.logs, experiment)
    bundle = options.models and load(options.models)

    def run(scenario: Scenario) -> object:
        return run_on_vllm(evaluator.simulator_for(scenario), scenario, bundle, options.block_size)

    on_vllm = SimpleNamespace(run=run, experiment=experiment)
    for scenario in evaluator.runnable(
        combined_designs(experiment.parts()), experiment.scenarios()
    ):
        [simulated] = find_limits([(evaluator, scenario)], [options.seed])[0].sweeps
        print(
            f"{scenario.admission}: simulated {simulated.requests_per_hour:.0f} an hour", flush=True
        )
        real = sweep_from(simulated, on_vllm, replace(scenario, seed=options.seed))
        print(f"{scenario.admission}: on vLLM {real.requests_per_hour:.0f} an hour", flush=True)


if __name__ == "__main__":
    main()
