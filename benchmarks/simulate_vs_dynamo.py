"""Runs simulate beside Dynamo's offline replay on a Mooncake trace, and prints the ratios.

    python -m venv /some/folder && cd /some/folder
    bin/pip install --only-binary :all: --no-deps ai-dynamo ai-dynamo-runtime aisimulate
    bin/pip install --only-binary :all: numpy pydantic pyyaml packaging msgspec
    python benchmarks/simulate_vs_dynamo.py TRACE.jsonl --peer-python /some/folder/bin/python

Each side runs in a process of its own, from the raw trace, and reports CPU time. Dynamo's logging
is off. Its call also reads the trace, so agenttrace is timed both with and without that.

docs/simulate.md has the figures for Mooncake's conversation trace (12,031 requests). There are 8
replicas of 2,000 blocks, and dynamo_cluster.toml sets our costs to Dynamo's default timing. Reuse
under the KV router depends on the costs, since it weighs load against hits, and Dynamo's own figure
varies a little between runs.
"""

# Smoke run: --help

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

CLUSTER = Path(__file__).with_name("dynamo_cluster.toml")
ROUTERS = {"round-robin": "round_robin", "dynamo": "kv_router"}
PEER = """
import json, sys, time
from dynamo.replay.api import run_trace_replay
from dynamo.replay.config import load_engine_args
engine = load_engine_args(json.dumps({"engine": {"block_size": 512, "num_gpu_blocks": 2000}}))
started = time.process_time()
summary = run_trace_replay(
    [sys.argv[1]], extra_engine_args=engine, trace_format="mooncake", trace_block_size=512,
    num_workers=8, router_mode=sys.argv[2], replay_mode="offline",
).summary
print(json.dumps({
    "run_s": time.process_time() - started, "reuse": summary["prefix_cache_reused_ratio"],
    "ttft_s": summary["mean_ttft_ms"] / 1000, "tpot_s": summary["mean_tpot_ms"] / 1000,
}))
"""
OURS = """
import json, sys, time
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import read_cluster_file
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.workload.source import load_workload
began = time.process_time()
simulator = Simulator(load_workload(sys.argv[1]))
scenario = Scenario(build_cluster(read_cluster_file(sys.argv[3])), router=sys.argv[2])
started = time.process_time()
run = simulator.run(scenario)
ran = time.process_time()
row = run.row()
scored = time.process_time()
print(json.dumps({
    "run_s": ran - started, "scored_s": scored - started, "all_s": scored - began,
    "reuse": row["hit_rate"], "ttft_s": row["ttft_mean_s"], "tpot_s": row["tpot_mean_s"],
}))
"""


def measure(python, script, *arguments):
    command = [python, "-c", script, *map(str, arguments)]
    environment = os.environ | {"DYN_LOG": "error"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{python} failed")
    return json.loads(printed.splitlines()[-1]) | {"peak_mb": usage.ru_maxrss / 1024}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace")
    parser.add_argument("--peer-python", required=True)
    options = parser.parse_args()
    for router, mode in ROUTERS.items():
        peer = measure(options.peer_python, PEER, options.trace, mode)
        ours = measure(sys.executable, OURS, options.trace, router, CLUSTER)
        for name, side in (("Dynamo", peer), ("agenttrace", ours)):
            print(
                f"{router:12} {name:11} reuse {side['reuse']:6.2%}  TTFT {side['ttft_s']:.3f} s  "
                f"TPOT {1000 * side['tpot_s']:.1f} ms  run {side['run_s']:.3f} s  "
                f"peak {side['peak_mb']:.0f} MB"
            )
        faster = {step: peer["run_s"] / ours[step] for step in ("run_s", "scored_s", "all_s")}
        print(
            f"{router:12} {faster['run_s']:.0f} times as fast, {faster['scored_s']:.0f} with the "
            f"oracles, {faster['all_s']:.0f} with reading the trace too; "
            f"{ours['peak_mb'] / peer['peak_mb']:.2f} of the memory"
        )


if __name__ == "__main__":
    main()
