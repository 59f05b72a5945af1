"""Times replay beside libCacheSim on the same blocks, in one run, and prints the ratios.

    python -m venv /some/folder && /some/folder/bin/pip install --only-binary :all: libcachesim
    python benchmarks/replay_vs_libcachesim.py LOGS --peer-python /some/folder/bin/python

With `--models`, `learned` is timed too, against libCacheSim's LRU. Its inference is reported apart.

To be fair to libCacheSim, it gets its fastest input (binary, with next uses worked out, in the page
cache) and the best of several hash table sizes. Both sides use one thread and report CPU time.

docs/replay.md has the ratios for Weka's test sessions with `--concurrency 32` (29 million blocks),
and for Mooncake's conversation trace with `--capacity 2048k` (288,500 blocks). Compiling is done
once for all policies and sizes. libCacheSim knows nothing of prefixes.
"""

# Smoke run: {store} --models {models}

import argparse
import functools
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from agenttrace.base.options import token_count
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policies import find_policy, policy_arguments
from agenttrace.training.bundles import open_models
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.source import load_workload
from timing import cpu_seconds

PEER_POLICIES = {"lru": "LRU", "belady": "Belady", "arc": "ARC", "s3-fifo": "S3FIFO"}
HASH_POWERS = (16, 18, 20)
TRIAL_RECORDS = 2_000_000
ORACLE_GENERAL = np.dtype([("time", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next", "<i8")])
PEER_SCRIPT = """
import sys, time, libcachesim as lcs
path, policy, blocks, power, records = sys.argv[1:]
reader = lcs.TraceReader(path, lcs.TraceType.ORACLE_GENERAL_TRACE)
cache = getattr(lcs, policy)(int(blocks), hashpower=int(power))
started = time.process_time()
miss_ratio = cache.process_trace(reader, 0, int(records))[0]
print(time.process_time() - started, 1 - miss_ratio)
"""


def flat_block_ids(prompts):
    """Every block of every prompt, head first, numbered from 0."""
    pieces = []
    for chain, end in zip(prompts.chain.tolist(), prompts.blocks.tolist(), strict=True):
        path_pieces = []
        while chain >= 0:
            start = int(prompts.chain_start[chain])
            path_pieces.append((chain << 32) + np.arange(start, end))
            chain, end = int(prompts.chain_parent[chain]), start
        pieces += reversed(path_pieces)
    return np.unique(np.concatenate(pieces), return_inverse=True)[1]


def write_flat_trace(prompts, path):
    ids = flat_block_ids(prompts)
    by_id = np.argsort(ids, kind="stable")
    records = np.zeros(len(ids), ORACLE_GENERAL)
    records["id"], records["size"], records["next"] = ids + 1, 1, -1
    repeats = ids[by_id[1:]] == ids[by_id[:-1]]
    records["next"][by_id[:-1][repeats]] = by_id[1:][repeats] + 1
    records.tofile(path)


@functools.cache
def run_peer(python, path, policy, blocks):
    """Its CPU seconds with its best hash table size, and the share of blocks that it hit."""

    def run(power, records):
        command = [python, "-c", PEER_SCRIPT, path, policy, str(blocks), str(power), str(records)]
        return tuple(map(float, subprocess.check_output(command).split()[-2:]))

    records = path.stat().st_size // ORACLE_GENERAL.itemsize
    trials = {power: run(power, min(records, TRIAL_RECORDS)) for power in HASH_POWERS}
    best = min(trials, key=trials.get)
    return trials[best] if records <= TRIAL_RECORDS else run(best, records)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("--peer-python", help="without it, only replay is timed")
    parser.add_argument("--capacity", default="2M")
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--models")
    options = parser.parse_args()

    workload = load_workload(options.source)
    models = options.models and open_models(options.models)

    def compile_afresh():
        return compile_workload(replace(workload).retime(options.concurrency))

    compiled, compile_s = compile_afresh(), cpu_seconds(compile_afresh, repeats=7)
    blocks = token_count(options.capacity) // compiled.block_size
    total_blocks = compiled.workload.prompts.blocks.sum()
    print(f"{total_blocks:,} blocks; compiling takes {compile_s * 1000:.1f} ms")
    print("policy    ours ms   peer ms    ratio  with compiling   our hits  peer hits")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.bin")
        write_flat_trace(compiled.workload.prompts, path)
        for name, peer_name in (PEER_POLICIES | ({"learned": "LRU"} if models else {})).items():
            started = time.process_time()
            arguments = policy_arguments(find_policy(name), PolicyContext(compiled, models))
            inference_s = time.process_time() - started
            own_s = cpu_seconds(compiled.run, arguments, blocks, repeats=7)
            own_hits = compiled.run(arguments, blocks)["hit_blocks"].sum() / total_blocks
            peer_s = peer_hits = np.nan
            if options.peer_python:
                peer_s, peer_hits = run_peer(options.peer_python, path, peer_name, blocks)
            print(
                f"{name:8}{own_s * 1000:9.2f}{peer_s * 1000:10.0f}{peer_s / own_s:9.1f}"
                f"{peer_s / (own_s + compile_s):16.1f}{own_hits:11.2%}{peer_hits:11.2%}"
            )
    if models:
        print(f"learned's inference, once for all capacities, takes {inference_s * 1000:.0f} ms")


if __name__ == "__main__":
    main()
