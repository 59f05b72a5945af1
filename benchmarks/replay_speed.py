"""Times instant replay (``--no-in-flight``) beside another version's, in CPU seconds on one core.

    python benchmarks/replay_speed.py LOGS [--against CHECKOUT] [--concurrency 32]

CHECKOUT is another version's source, with its core built. Each version ingests the logs itself.
A policy's row is the sum of its own `seconds` at three capacities, and `whole` is the function with
loading, compiling and scoring. The figures are the best of the repeats.
"""

# Smoke run: {logs} --repeats 1

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

# Replays once for each line of its input. Versions without the option have only instant requests.
_TIMED = """
import inspect, json, os, sys, time, warnings
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import agenttrace
warnings.simplefilter("ignore")
store, options = agenttrace.open(sys.argv[1]), json.loads(sys.argv[2])
if "in_flight" in inspect.signature(agenttrace.replay).parameters:
    options["in_flight"] = False
for _ in sys.stdin:
    started = time.process_time()
    rows = agenttrace.replay(store, **options).table
    whole_s = time.process_time() - started
    by_policy = rows.group_by("policy", maintain_order=True).sum()["policy", "seconds"]
    print(json.dumps(dict(by_policy.rows(), whole=whole_s)), flush=True)
"""
_POLICIES = ["lru", "fifo", "lfu", "arc", "s3-fifo", "belady"]


def start(logs: Path, concurrency: int | None, checkout: Path | None) -> subprocess.Popen[str]:
    options = {"policy": _POLICIES, "capacity": ["1M", "2M", "4M"], "concurrency": concurrency}
    environment = dict(os.environ)
    if checkout:
        environment["PYTHONPATH"] = f"{checkout}{os.pathsep}{checkout / 'predictors'}"
    command = [sys.executable, "-P", "-c", _TIMED, str(logs), json.dumps(options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def replayed(version: subprocess.Popen[str]) -> dict[str, float]:
    print(file=version.stdin, flush=True)
    return json.loads(version.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", type=Path)
    parser.add_argument("--against", type=Path, help="without it, this version is timed twice")
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--repeats", type=int, default=15)
    given = parser.parse_args()
    with (
        start(given.logs, given.concurrency, given.against) as other,
        start(given.logs, given.concurrency, None) as ours,
    ):
        # Taking turns spreads a busy machine's noise over both.
        pairs = [(replayed(other), replayed(ours)) for _ in range(given.repeats)]
    print(f"{'':<10}{'checkout ms':>12}{'ours ms':>10}{'ours / checkout':>17}")
    for name in pairs[0][1]:
        other_s, ours_s = (min(run[name] for run in runs) for runs in zip(*pairs, strict=True))
        print(f"{name:<10}{1000 * other_s:>12.1f}{1000 * ours_s:>10.1f}{ours_s / other_s:>17.2f}")


if __name__ == "__main__":
    main()
