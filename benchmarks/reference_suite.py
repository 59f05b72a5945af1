"""The reference suite: what round robin, sticky routing, tuned stock and other designs carry.

    python benchmarks/reference_suite.py TRAIN TEST... [--deployment NAMES] [--system NAMES]

Tuned stock is the best stock router, step budget, cap on long prefills and limit on running
requests for each deployment. They are chosen on TRAIN, one after another and twice over, with one
seed. Every design is then measured on each TEST with three other seeds. A system runs with tuned
stock's step budget, cap and limit.
"""

# Smoke run: {data}/weka/train {data}/weka/test --deployment small --rounds 0

import argparse
from dataclasses import replace
from statistics import fmean

from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.experiment.options import CapacityOptions
from agenttrace.studies.capacity.limit import find_limits
from agenttrace.workload.source import load_workload

_SHARED = {
    "replicas": 4,
    "kv_dtype": "fp8",
    "slo_ttft_s": 10,
    "slo_tpot_s": 0.04,
    "max_gap_s": 3600,
}
SUITE = {
    name: _SHARED
    | {"model": model, "weight_dtype": weights, "gpu": gpu, "tensor_parallel": gpus}
    | {"host_capacity": host}
    for name, model, weights, gpu, gpus, host in (
        ("gqa", "qwen3-coder-480b", "fp8", "h200", 8, "1024GiB"),
        ("mla", "kimi-k2.5", None, "b200", 8, "1024GiB"),
        ("hybrid", "qwen3.5-397b-a17b", "fp8", "b200", 4, "512GiB"),
        ("small", "qwen3-coder-30b", "fp8", "h100", 2, "256GiB"),
        ("small-no-tier", "qwen3-coder-30b", "fp8", "h100", 2, None),
    )
}
TUNING_SEEDS, TEST_SEEDS = [0], [1, 2, 3]


def limits(evaluator, settings, seeds):
    """A capacity for each of ``settings``, which are options in place of the evaluator's own."""
    candidates = []
    for each in settings:
        experiment = replace(evaluator.experiment, **each)
        (design,), (base,) = combined_designs(parts_of(experiment)), scenarios_of(experiment)
        candidates.append((evaluator, evaluator.place(design, base)))
    return find_limits(candidates, seeds)


def evaluator_of(workload, deployment, models=None):
    return Evaluator.open(workload, CapacityOptions.of(SUITE[deployment] | {"models": models}))


def stock_choices(evaluator):
    cluster = scenarios_of(evaluator.experiment)[0].cluster
    held_tokens = max(cluster.tier_tokens("host"), cluster.groups[0].capacity_tokens)
    following = [
        f"cache-aware:tree_tokens={held_tokens}:match_threshold={share}:balance_requests={gap}"
        for share, gap in ((0.3, 64), (0.6, 64), (0.6, 8))
    ]
    scoring = [
        "llm-d",
        "llm-d:prefix_weight=10",
        "dynamo:prefill_weight=4",
        "dynamo:prefill_weight=32",
    ]
    return {
        "router": ["sticky", *following, *scoring],
        "step_tokens": [2048, 4096, 8192, 16384, 32768],
        "long_prefill_tokens": [None, 256, 512, 1024, 4096],
        "max_running": [None, 8, 11, 16, 23, 24, 32, 48],
    }


def climbed(evaluator, start, choices, rounds):
    """The best settings, by changing one option at a time."""
    best, rates = start, {}
    for name, values in [*choices.items()] * rounds:
        trials = {repr(sorted(each.items())): each for each in (best | {name: v} for v in values)}
        new = [key for key in trials if key not in rates]
        found = limits(evaluator, [trials[key] for key in new], TUNING_SEEDS)
        rates |= {key: limit.rates[0] for key, limit in zip(new, found, strict=True)}
        best = trials[max(trials, key=rates.get)]
    return best


def tuned_stock(evaluator, rounds=2):
    start = {"router": "sticky", "step_tokens": 8192, "long_prefill_tokens": None}
    start["max_running"] = None
    return climbed(evaluator, start, stock_choices(evaluator), rounds)


def cell(limit, baseline):
    rate, spread = fmean(limit.rates), max(limit.rates) - min(limit.rates)
    ratio = f"{rate / fmean(baseline.rates):.2f}" if baseline.sessions else "-"
    return f"{rate:,.0f} ({ratio}; seeds {spread / (rate or 1):.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test", nargs="+")
    parser.add_argument("--deployment", default=",".join(SUITE))
    parser.add_argument("--system", default="gateway")
    parser.add_argument("--models", help="a bundle fitted on TRAIN, for the systems")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    train, tests = load_workload(options.train), {t: load_workload(t) for t in options.test}
    for deployment in options.deployment.split(","):
        stock = tuned_stock(evaluator_of(train, deployment), options.rounds)
        print(f"{deployment}: tuned stock is {stock}", flush=True)
        designs = {
            "tuned stock": stock,
            **{name: {"router": name} for name in ("round-robin", "sticky")},
            **{name: stock | {"router": [], "system": name} for name in options.system.split(",")},
        }
        for name, test in tests.items():
            evaluator = evaluator_of(test, deployment, options.models)
            found = limits(evaluator, designs.values(), TEST_SEEDS)
            for design, limit in zip(designs, found, strict=True):
                print(f"  {name}, {design}: {cell(limit, found[0])}", flush=True)


if __name__ == "__main__":
    main()
