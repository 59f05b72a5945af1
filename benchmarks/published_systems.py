"""Prints the table of docs/schedulers.md: the capacity of each system, tuned alike.

    python benchmarks/published_systems.py TRAIN TEST MODELS [--system NAMES] [--deployment NAMES]

MODELS is a whole bundle of TRAIN. Each system starts from tuned stock's engine settings, and a
design for one engine from its router too. Its most telling parameters are then tuned on TRAIN with
one seed, one after another. What wins is measured on TEST with three other seeds.

Up to five other values of a system's parameters are tried. For the table, TRAIN and TEST are
Weka's, MODELS is from `agenttrace fit TRAIN --holdout 0`, and eight test sessions that open exactly
as a training session does are left out. Weka names no tools, so `cachewise` is its queue alone.
These values won, many of them within the noise:

    both           saga steal_after_s=3600; hexgen-flow run_weight=1; dynamo prefill_weight=100;
                   smetric overload_ratio=8; packserve recompute_share=0;
                   mori and thunderagent silence_s=60
    gqa            llm-d prefix_weight=100; dualmap ttft_share=4; packserve window_s=200;
                   lbgr token_s=0.05; fastserve starve_s=10; autellix first_bin_s=30;
                   cachewise max_wait_s=30; kvflow horizon=2; mori tick_s=0.5; gateway active_s=30
    small-no-tier  llm-d prefix_weight=10, memory_weight=0.5; dualmap ttft_share=100;
                   vtc uncached_only=true, output_weight=100; cachewise max_wait_s=300;
                   pbkv retire_s=30; concur silence_s=120; thunderagent tick_s=0.5; pin pin_s=30;
                   gateway move_gap=2; learned price=4
"""

# Smoke run: {data}/weka/train {data}/weka/test {models} --system mori --deployment small --rounds 0

import argparse
from statistics import fmean

from agenttrace.experiment.cluster.systems import SYSTEMS
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.training.bundles import open_models
from agenttrace.workload.source import load_workload
from reference_suite import SUITE, TEST_SEEDS, climbed, evaluator_of, limits, tuned_stock

# These swap to host memory, so they are not run without it.
NEED_A_TIER = ("fastserve", "autellix")
# By system, the values that are tried for "part parameter".
TRIALS = {
    "vllm": {},
    "sglang": {"router balance_requests": (2, 8), "router match_threshold": (0.1, 0.8)},
    "dynamo": {"router prefill_weight": (0.5, 4, 16, 100)},
    "llm-d": {"router prefix_weight": (10, 100), "router memory_weight": (0.5, 8)},
    "lmetric": {},
    "smetric": {"router overload_ratio": (1.25, 8), "router hit_threshold": (0.1, 0.8)},
    "dualmap": {"router ttft_share": (0.2, 1, 4, 100)},
    "packserve": {"router recompute_share": (0, 0.1), "router window_s": (2, 200)},
    "lbgr": {"router half_life_s": (10, 200), "router token_s": (0.0002, 0.05)},
    "fastserve": {"queue starve_s": (10, 1000), "queue levels": (3, 16)},
    "autellix": {"queue first_bin_s": (0.1, 30), "queue starve_ratio": (0.5, 1000)},
    "vtc": {"queue uncached_only": ("true",), "queue output_weight": (0, 10, 100)},
    "justitia": {},
    "continuum": {"queue firm_pins": ("true",), "queue max_ttl_s": (15, 45, 120)},
    "cachewise": {"queue max_wait_s": (10, 30, 100, 300)},
    "kvflow": {"policy horizon": (2, 64), "prefetch min_chance": (0.3, 0.9)},
    "pbkv": {"policy retire_s": (30, 120), "prefetch silence_s": (30, 120)},
    "saga": {"router load_limit": (1, 10), "router steal_after_s": (10, 3600)},
    "mori": {"admission tick_s": (0.5, 2), "admission silence_s": (60, 300)},
    "concur": {"admission silence_s": (60, 120), "admission low_usage": (0, 0.05)},
    "thunderagent": {"admission tick_s": (0.5, 2), "admission silence_s": (60, 120)},
    "hexagent": {},
    "hexgen-flow": {"router run_weight": (0.2, 0.8, 0.95, 1)},
    "maestro": {"router margin_rate": (0, 0.02, 0.5, 1)},
    "pin": {"queue pin_s": (15, 30, 150), "queue pace": (0.6, 4)},
    "gateway": {"router active_s": (30, 480), "router move_gap": (0.25, 2)},
    "learned": {"queue price": (0.5, 4, 16), "queue pace": (0.6, 4)},
}


def tuned(train, system, stock, rounds):
    preset, has_tier = SYSTEMS[system], bool(train.experiment.host_capacity)
    best = stock | {"system": system}
    if not preset.router.startswith("sticky"):
        best["router"] = preset.router
    for knob, values in TRIALS[system].items() if rounds else ():
        part, name = knob.split()
        if part != "prefetch" or has_tier:
            rule, *settings = best.get(part, getattr(preset, part)).split(":")
            others = [each for each in settings if not each.startswith(f"{name}=")]
            specs = [":".join([rule, *others, f"{name}={value}"]) for value in values]
            best = climbed(train, best, {part: [":".join([rule, *settings]), *specs]}, 1)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("train", "test", "models"):
        parser.add_argument(name)
    parser.add_argument("--system", default=",".join(TRIALS))
    parser.add_argument("--deployment", default="gqa,small-no-tier")
    parser.add_argument("--rounds", type=int, default=2, help="of tuning stock; 0 tunes nothing")
    options = parser.parse_args()
    workloads = [load_workload(source) for source in (options.train, options.test)]
    for deployment in options.deployment.split(","):
        test = evaluator_of(workloads[1], deployment, options.models)
        # The models have seen the sessions that are tuned on, and those stay in.
        train = Evaluator(workloads[0], test.experiment, open_models(options.models))
        stock = tuned_stock(train, options.rounds)
        baseline = fmean(limits(test, [stock], TEST_SEEDS)[0].rates) or 1
        for system in options.system.split(","):
            if SUITE[deployment]["host_capacity"] or system not in NEED_A_TIER:
                best = tuned(train, system, stock, options.rounds)
                row = limits(test, [best], TEST_SEEDS)[0].row()
                ratio, tail_s = row["requests_per_hour"] / baseline, row["ttft_p99_s"] or 0
                print(f"{deployment} | {system} | {ratio:.2f} | {tail_s:.0f} | {best}", flush=True)


if __name__ == "__main__":
    main()
