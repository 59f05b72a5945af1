"""Prints the tables of docs/plugin.md: what the plug-in gains over tuned stock, and its cost.

    python benchmarks/plugin_gain.py TRAIN TEST... [--deployment NAMES] [--stock JSON] [--rounds 1]

The plug-in starts from tuned stock's step budget, with no limit on running requests. Its router and
settings are chosen as stock's are, one after another with one seed, on the half of TRAIN that a
first bundle has not seen. It is then measured on each TEST with three other seeds, and a bundle of
all of TRAIN. With --ablate, it is also measured with LRU and with Belady, tuned and measured with
no bundle, and measured on sessions that need no compaction.
"""

# Smoke run: {data}/weka/train {data}/weka/test --deployment small --rounds 0

import argparse
import json
import tempfile
from pathlib import Path
from statistics import fmean

import polars as pl

import agenttrace
from agenttrace.studies.capacity.runs import measure
from agenttrace.workload.source import load_workload
from reference_suite import SUITE, TEST_SEEDS, climbed, evaluator_of, limits, tuned_stock

SHOWN = ("request_mean_s", "ttft_mean_s", "ttft_p99_s", "ttft_max_s", "session_slowdown_p99")
UNCOMPACTED_TOKENS = 200_000


def tuned_plugin(evaluator, stock, rounds):
    pins = [] if evaluator.experiment.host_capacity else [":pin_rate=0.0025", ":pin_rate=10"]
    settings = ["", ":backlog=0.5", ":backlog=2.5", ":burst=0.1", *pins]
    choices = {
        "router": list(dict.fromkeys(["sticky", "llm-d", stock["router"]])),
        "queue": [f"slack{each}" for each in settings],
    }
    start = stock | {"router": "sticky", "queue": "slack", "policy": "reuse", "max_running": None}
    return climbed(evaluator, start, choices, rounds)


def described(row):
    return ", ".join(f"{each} {row[each] or 0:.3g}" for each in ("slo_share", *SHOWN))


def report(name, evaluator, settings, baseline=None):
    (limit,) = limits(evaluator, [settings], TEST_SEEDS)
    row, rate = limit.row(), fmean(limit.rates)
    spread = (max(limit.rates) - min(limit.rates)) / (rate or 1)
    ratio = rate / (fmean((baseline or limit).rates) or 1)
    print(f"  {name}: {rate:,.0f} ({ratio:.3f}; seeds {spread:.1%}) {described(row)}", flush=True)
    return limit


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test", nargs="+")
    parser.add_argument("--deployment", default=",".join(SUITE))
    parser.add_argument("--stock", type=json.loads, help="by deployment, in place of tuning stock")
    parser.add_argument("--rounds", type=int, default=1, help="0 tunes nothing")
    parser.add_argument("--ablate", default="gqa,small-no-tier", help="on these deployments")
    options = parser.parse_args()
    train, tests = load_workload(options.train), {t: load_workload(t) for t in options.test}
    with tempfile.TemporaryDirectory() as folder:
        half, whole = (
            agenttrace.fit(
                options.train, predictor="reuse", holdout=share, out=Path(folder, name)
            ).models
            for name, share in (("half", 0.5), ("whole", 0))
        )
        for deployment in options.deployment.split(","):
            stock = (options.stock or {}).get(deployment)
            stock = stock or tuned_stock(evaluator_of(train, deployment), 2 * options.rounds)
            plugin = tuned_plugin(evaluator_of(train, deployment, half), stock, options.rounds)
            print(f"{deployment}: tuned stock is {stock}, and the plug-in {plugin}", flush=True)
            is_ablated, loads = deployment in options.ablate.split(","), dict(tests)
            if is_ablated:
                alone = tuned_plugin(evaluator_of(train, deployment), stock, options.rounds)
                longest = pl.col("input_tokens").max().over("session_index")
                loads["short sessions"] = tests[options.test[0]].filter(
                    longest <= UNCOMPACTED_TOKENS
                )
            for name, test in loads.items():
                evaluator = evaluator_of(test, deployment, whole)
                base = report(f"{name}, tuned stock", evaluator, stock)
                if stock.get("max_running"):
                    report(f"{name}, with no limit", evaluator, stock | {"max_running": None}, base)
                ours = report(f"{name}, plug-in", evaluator, plugin, base)
                run = measure((evaluator, ours.scenario), max(1, round(base.sessions)))
                print(f"    at stock's load: {described(run)}", flush=True)
                if is_ablated:
                    unaided = evaluator_of(evaluator.logged, deployment)
                    report(f"{name}, no bundle", unaided, alone, base)
                for policy in ("lru", "belady") if is_ablated and name == options.test[0] else ():
                    report(f"{name}, {policy}", evaluator, plugin | {"policy": policy}, base)


if __name__ == "__main__":
    main()
