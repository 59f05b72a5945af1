"""Sets each quick row of `advise`'s changes beside the full search for the same deployment.

python benchmarks/advise_rows.py LOGS... [--on MODEL:GPU,...]
"""

# Smoke run: {store} --on qwen3-32b:h100 --most 1

import argparse
from statistics import fmean

import numpy as np

from agenttrace.engines.registry import ENGINES
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.studies.advise.api import present_deployment
from agenttrace.studies.advise.changes import changes_to
from agenttrace.studies.advise.search import Deployments, quickly_best, rivals_alone
from agenttrace.studies.capacity.limit import find_limits
from agenttrace.studies.capacity.search import bracket
from agenttrace.studies.options import AdviseOptions

_USUAL = "qwen3-coder-480b:h200,qwen3.5-397b-a17b:b200"
_OTHER_SEEDS = [1, 2, 3]


def ratios(logs, model, gpu, most):
    experiment, engine = AdviseOptions.of({"model": model, "gpu": gpu}), ENGINES["vllm"]
    evaluator, (design, base) = Evaluator.open(logs, experiment), present_deployment(experiment)
    deployments = Deployments(evaluator, design, base, engine)
    changes = changes_to(base, engine, experiment, evaluator.simulator.trace.input_tokens)
    sessions = max(1, round(bracket(deployments.changed(())).sessions))
    for entrants in rivals_alone(deployments, changes)[0][:most]:
        (change,), quick = quickly_best(entrants, sessions)
        (full,) = find_limits([(quick.evaluator, quick.scenario)], _OTHER_SEEDS)
        if full.sessions:
            ratio = quick.rates[0] / fmean(full.rates)
            print(f"{model}, {change.name}: {ratio:.3f}", flush=True)
            yield ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--on", default=_USUAL)
    parser.add_argument("--most", type=int, help="take only so many rows of each deployment")
    options = parser.parse_args()
    errors = [
        abs(ratio - 1)
        for logs in options.logs
        for each in options.on.split(",")
        for ratio in ratios(logs, *each.split(":"), options.most)
    ]
    if errors:
        half, most = np.quantile(errors, [0.5, 0.9])
        print(
            f"Of {len(errors)} rows, half are within {half:.1%} and nine in ten within {most:.1%}."
        )


if __name__ == "__main__":
    main()
