"""The CPU time that the plug-in adds to vLLM's scheduler, on contexts of 100,000 tokens.

    .venv-conformance/bin/python benchmarks/plugin_overhead.py --models BUNDLE

Synthetic sessions keep about twenty streams running and the caches evicting. The plug-in's share is
the time inside its own methods over the rest of the scheduler's, in one run, step by step. It
includes all the time in which blocks are taken or evicted, though stock spends some of that too.
Left out is a lookup of each running request's limit, which is quicker than the timer.
"""

# Smoke run: in conformance/test_plugin_benchmarks.py, which has vLLM

import argparse
import os
import random
import sys
import time
from collections import defaultdict
from pathlib import Path

os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_LOGGING_LEVEL="ERROR")
sys.path += [
    str(Path(__file__).parents[1] / name) for name in ("conformance", "conformance/no_gpu")
]

import numpy as np
from vllm.v1.core.sched.scheduler import Scheduler

from agenttrace.hardware.cost import Cost
from agenttrace_predictors.plugin.internals import host_policy
from virtual_replica import Call, VirtualReplica
from vllm_scheduler import Layers

COST = Cost(0.012, 4e-5, 5e-10, 4e-9)
METHODS = ("add_request", "schedule", "update_from_output")
SESSIONS, GPU_TOKENS, PROMPT_TOKENS = 32, 2_800_000, 100_000


def timed(owner, name, into_s):
    method = getattr(owner, name)

    def call(*arguments):
        started_s = time.thread_time()
        answer = method(*arguments)
        into_s.append(time.thread_time() - started_s)
        return answer

    setattr(owner, name, call)


def run(options):
    """Each method's times, from when the first half of the requests has ended."""
    size, draw, times_s = options.block_size, random.Random(0), defaultdict(list)
    for name in METHODS:
        timed(Scheduler, name, times_s["inside vLLM"])
    replica = VirtualReplica(
        GPU_TOKENS,
        COST,
        Layers(size),
        host_tokens=options.host_tokens,
        step_tokens=32768,
        plugin={"models": options.models, "slo_tpot_s": 0.04},
    )
    replica._steps_alike = lambda request: 1
    for name in METHODS:
        timed(replica.scheduler, name, times_s[name])
    for name in ("arrive", "finish"):
        timed(replica.scheduler.plugin, name, times_s[name])
    free_blocks = replica.scheduler.kv_cache_manager.block_pool.free_block_queue
    timed(free_blocks, "popleft_n", times_s["evict"])
    if options.host_tokens:
        timed(host_policy(replica.scheduler), "evict", times_s["evict"])
    sent, ended, now_s, firsts = 0, 0, 0.0, [n << 32 for n in range(SESSIONS)]
    lengths, coming, sessions = [PROMPT_TOKENS] * SESSIONS, dict.fromkeys(range(SESSIONS), 0.0), {}
    while ended < options.requests:
        now_s = min([*coming.values(), replica.step_end_s])
        for call in replica.end_step() if replica.step_end_s == now_s else ():
            coming[sessions.pop(call.number)] = now_s + draw.expovariate(1 / 8)
            if (ended := ended + 1) == options.requests // 2:
                for each in times_s.values():
                    each.clear()
        for session in [session for session, at_s in coming.items() if at_s <= now_s]:
            del coming[session]
            sessions[sent := sent + 1] = session
            lengths[session] += 1000
            if draw.random() < 0.03:
                firsts[session], lengths[session] = (SESSIONS + sent) << 32, PROMPT_TOKENS
            ids = range(firsts[session], firsts[session] + lengths[session] // size)
            replica.submit(Call(sent, ids, size, lengths[session], draw.randint(100, 800)), now_s)
        replica.begin_step(now_s)
    assert replica.scheduler.plugin, "the plug-in gave up"
    return times_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", required=True)
    parser.add_argument("--host-tokens", type=int, default=4_000_000)
    parser.add_argument("--block-size", type=int, default=16)
    parser.add_argument("--requests", type=int, default=400)
    options = parser.parse_args()
    times_s = run(options)
    whole_s = sum(sum(times_s[name]) for name in METHODS)
    # vLLM's own methods call back for these two.
    own_s = whole_s - sum(times_s["inside vLLM"]) + sum(times_s["evict"]) + sum(times_s["finish"])
    steps = len(times_s["schedule"])
    print(
        f"{1e6 * whole_s / steps:.0f} us a step; the plug-in adds {own_s / (whole_s - own_s):.1%}"
    )
    for name in ("arrive", "finish"):
        median_ms, p99_ms = 1000 * np.quantile(times_s[name], [0.5, 0.99])
        print(f"{name}: {median_ms:.2f} ms at the median, and {p99_ms:.2f} at the 99th percentile")


if __name__ == "__main__":
    main()
