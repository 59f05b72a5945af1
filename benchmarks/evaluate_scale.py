"""Times `evaluate` on a log, and on as many copies of it as make a large one.

    python benchmarks/evaluate_scale.py LOGS MODELS [--requests 350000]

It reports CPU time, from logs in memory to metrics with their intervals. Copies have the same true
scores, so the difference between the two runs is what scoring a sample of the large one costs.
"""

# Smoke run: {store} {models} --requests 3000

import argparse
import resource
import time
import warnings

import agenttrace
from agenttrace.workload.copies import copied
from agenttrace.workload.source import load_workload


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("logs")
    parser.add_argument("models")
    parser.add_argument("--requests", type=int, default=350_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    small = load_workload(arguments.logs)
    for workload in (small, copied(small, -(-arguments.requests // small.requests.height))):
        started = time.process_time()
        table = agenttrace.evaluate(arguments.models, workload, unseen_only=False).table
        cpu_s, requests = time.process_time() - started, workload.requests.height
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{requests:,} requests: {cpu_s:.1f} s, {peak_gb:.1f} GB at most")
        for row in table.unique("predictor", keep="first", maintain_order=True).to_dicts():
            print("  {predictor} {metric}: {value:.4f} on {samples:,} rows".format(**row))


if __name__ == "__main__":
    main()
