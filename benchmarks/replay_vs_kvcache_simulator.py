"""From one raw Mooncake-format file to a table, beside kvcache-simulator, whole process each.

    python -m venv /some/folder
    /some/folder/bin/pip install --only-binary :all: kvcache-simulator
    python benchmarks/replay_vs_kvcache_simulator.py LOGS --peer /some/folder/bin/kvcache-simulator

LOGS are written out as that file first. Both tools then run FIFO, LRU and Belady with bypass at one
size and score the second half. The peer has compiled its C++ before it is timed.

On Weka's test sessions, a file of 236 MB, the two agree on LRU and on Belady with bypass, to the
peer's one decimal. Its FIFO hits 91.0% and ours 95.2%. It evicts the oldest block even from the
start of a cached prefix, which makes the rest of that prefix a miss, while ours evicts only leaves.
"""

# Smoke run: --help

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from agenttrace.workload.source import load_workload
from replay_vs_libcachesim import flat_block_ids

# Llama 3.1 8B at 16 bits.
TOKENS_PER_GIB = 8192


def write_mooncake_file(workload, path):
    size, blocks = workload.block_size(), workload.prompts.blocks
    prompts = np.split(flat_block_ids(workload.prompts), np.cumsum(blocks)[:-1])
    with path.open("w") as lines:
        for time_us, ids in zip(workload.time_us.tolist(), prompts, strict=True):
            row = {"timestamp": time_us // 1000, "input_length": len(ids) * size}
            row |= {"output_length": 1, "block_size": size, "hash_ids": ids.tolist()}
            if len(ids):
                print(json.dumps(row), file=lines)


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command):
    """Wall and CPU seconds. The command's table goes to the terminal."""
    started_s, started_cpu_s = time.perf_counter(), children_cpu_s()
    subprocess.run(command, check=True)
    return time.perf_counter() - started_s, children_cpu_s() - started_cpu_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--peer", required=True)
    parser.add_argument("--gib", type=int, default=256)
    parser.add_argument("--concurrency", type=int, default=32)
    options = parser.parse_args()

    workload = load_workload(options.logs).retime(options.concurrency)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.jsonl")
        write_mooncake_file(workload, path)
        print(f"{workload.requests.height:,} requests, {path.stat().st_size / 1e6:.0f} MB")
        peer = [options.peer, "run", "--trace", path, "--no-progress"]
        peer += ["--model", "llama-3.1-8b", "--kv-precision", "bf16_fp16"]
        peer += ["--block-size", str(workload.block_size()), "--budgets-gib", str(options.gib)]
        ours = [sys.executable, "-m", "agenttrace", "replay", path, "--warm-up", "50%"]
        ours += ["--policy", "fifo,lru,belady-bypass"]
        ours += ["--capacity", str(options.gib * TOKENS_PER_GIB)]
        subprocess.run([*peer, "--max-records", "50"], check=True, stdout=subprocess.DEVNULL)
        times = zip(("wall", "CPU"), timed(ours), timed(peer), strict=True)
    for clock, own_s, peer_s in times:
        print(f"{clock}: ours {own_s:.2f} s, peer {peer_s:.1f} s, ratio {peer_s / own_s:.1f}")


if __name__ == "__main__":
    main()
