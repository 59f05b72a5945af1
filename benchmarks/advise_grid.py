"""Sets the deployment that `advise` finds on TRAIN beside the best of a grid on TEST.

    python benchmarks/advise_grid.py TRAIN TEST [--deployment NAMES] [--every N] [--optuna SEEDS]

Each point that the engine can run gets a short run on TEST, at the load that the advised deployment
just carries there. The least strained get a quick capacity, and the best of those the
full search. So the grid chooses on TEST itself, which `advise` never sees.

With --optuna, TPE also searches `advise`'s own changes on TRAIN, from the same start and with as
many short runs as the race made, a full one counting as four. Like the race, it raises the load
when a design has room to spare.
"""

# Smoke run: {data}/weka/train {data}/weka/test --deployment no-tier --every 100 --optuna 1

import argparse
import contextlib
import functools
import itertools
from dataclasses import replace
from statistics import fmean
from unittest import mock

import optuna

import agenttrace
from agenttrace.engines.registry import ENGINES
from agenttrace.engines.support import PATCH
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.studies.advise import race, search
from agenttrace.studies.advise.api import present_deployment
from agenttrace.studies.advise.changes import changes_to
from agenttrace.studies.capacity.limit import find_limits
from agenttrace.studies.capacity.runs import SHORT_LENGTH, short_run
from agenttrace.studies.capacity.search import bracket, settle
from agenttrace.studies.options import AdviseOptions

_STEPS, _CAPS = [2048, 8192, 16384, 32768], [None, 512, 4096]
# Each has its present options, and the grid's axes beside the layout and the pools.
DEPLOYMENTS = {
    "small": (
        {"model": "qwen3-coder-30b", "gpu": "h100", "engine": "vllm", "replicas": 4},
        {
            "router": ["sticky", "cache-aware", "llm-d", "gateway"],
            "step_tokens": _STEPS,
            "long_prefill_tokens": _CAPS,
        },
    ),
    "latent": (
        {"model": "glm-5", "weight_dtype": "fp8", "gpu": "b200", "engine": "sglang", "replicas": 2},
        {
            "router": ["sticky", "cache-aware", "gateway"],
            "step_tokens": [512, *_STEPS],
            "host_mode": ["write-through", "exclusive"],
            "speculative_tokens": [None, 3],
        },
    ),
    "pools": (
        {"model": "kimi-k2.5", "gpu": "b200", "engine": "vllm", "replicas": 4},
        {"router": ["sticky", "cache-aware"], "step_tokens": _STEPS, "long_prefill_tokens": _CAPS},
    ),
    "hybrid": (
        {"model": "qwen3.5-397b-a17b", "gpu": "b200", "engine": "vllm", "replicas": 4},
        {
            "router": ["sticky", "cache-aware"],
            "step_tokens": _STEPS[1:],
            "long_prefill_tokens": [None, 4096],
            "speculative_tokens": [None, 3],
        },
    ),
    "no-tier": (
        {"model": "qwen3-coder-480b", "weight_dtype": "fp8", "gpu": "h200", "engine": "dynamo"}
        | {"replicas": 2, "max_host_gib_per_gpu": 0},
        {
            "router": ["sticky", "ppd", "dynamo", "dynamo:prefill_weight=8"],
            "step_tokens": _STEPS,
            "long_prefill_tokens": _CAPS,
            "queue": ["fcfs", "longest-prefix"],
        },
    ),
}
_LAYOUTS = [(t, d) for t in (1, 2, 4, 8) for d in (1, 2, 4, 8) if t * d <= 8]
_POOLS = (0, 0.25, 0.5, 0.75)
_MEASURED_QUICKLY, _MEASURED_IN_FULL, _SEEDS = 12, 3, [1, 2, 3]


def placed(evaluator, options):
    experiment = replace(evaluator.experiment, **options)
    (design,), (base,) = combined_designs(parts_of(experiment)), scenarios_of(experiment)
    return evaluator, evaluator.place(design, base)


def rate(evaluator, options):
    return fmean(find_limits([placed(evaluator, options)], _SEEDS)[0].rates)


def grid(evaluator, axes):
    """Every point has the largest tier that `advise` may use, since more memory never hurts."""
    given = evaluator.experiment
    gpus, engine = scenarios_of(given)[0].cluster.gpus, ENGINES[given.engine]
    for (degree, ranks), share, *values in itertools.product(_LAYOUTS, _POOLS, *axes.values()):
        replicas, gib = gpus // (degree * ranks), given.max_host_gib_per_gpu * degree * ranks
        point = dict(zip(axes, values, strict=True))
        point |= {"tensor_parallel": degree, "data_parallel": ranks, "replicas": replicas}
        point |= {"prefill_replicas": int(share * replicas)}
        point |= {"host_capacity": f"{gib}GiB"} if gib else {}
        if point.get("speculative_tokens"):
            point["speculative_acceptance"] = given.draft_acceptance
        is_capped_in_vain = (point.get("long_prefill_tokens") or 0) >= point["step_tokens"]
        if (share and not point["prefill_replicas"]) or is_capped_in_vain:
            continue
        with contextlib.suppress(agenttrace.InputError):
            candidate = placed(evaluator, point)
            cluster = candidate[1].cluster
            if cluster.groups[0].holds_a_context and engine.mark_of(candidate[1], cluster) != PATCH:
                yield candidate, point


def by_optuna(deployments, changes, sessions, budget, sampler):
    """The options of the best deployment that it finds within the budget of short runs."""
    kinds = {kind: [one for one in changes if one.kind == kind] for kind in search.SEARCHED_KINDS}
    run, study = (
        functools.cache(short_run),
        optuna.create_study(sampler=sampler, direction="maximize"),
    )
    study.enqueue_trial(dict.fromkeys(kinds, 0) | {"tier": len(kinds["tier"])})
    rates, most_trials = {}, 50 * budget
    while run.cache_info().currsize < budget and len(study.trials) < most_trials:
        trial = study.ask()
        picks = {
            kind: trial.suggest_categorical(kind, range(len(kinds[kind]) + 1)) for kind in kinds
        }
        choice = tuple(kinds[kind][pick - 1] for kind, pick in picks.items() if pick)
        # A deployment that cannot run, or was tried before, costs no run.
        for candidate in deployments.possible([choice])[0]:
            if choice not in rates:
                rates[choice] = race.promise(found := run(candidate, sessions))
                if found["strain"] < 0.75 or len(rates) == 1:
                    rough = bracket(candidate, sessions, run)
                    rates[choice] = rough.requests_per_hour
                    sessions = max(sessions, round(rough.sessions))
        study.tell(trial, rates.get(choice, 0))
    return deployments.applied(max(rates, key=rates.get))[1]


def against_optuna(train, present, on_test, seeds):
    experiment = AdviseOptions.of(present)
    evaluator, engine = Evaluator.open(train, experiment), ENGINES[experiment.engine]
    design, base = present_deployment(experiment)
    deployments = search.Deployments(evaluator, design, base, engine)
    changes = changes_to(base, engine, experiment, evaluator.simulator.trace.input_tokens)
    sessions = round(bracket(deployments.changed(())).sessions)
    with mock.patch.object(race, "short_run", side_effect=short_run) as counted:
        chosen, _ = search.best_changes(deployments, changes, sessions)
        ours = on_test(deployments.applied(chosen)[1])
    budget = round(sum(call.kwargs["length"] for call in counted.call_args_list) / SHORT_LENGTH)
    for is_joint in (False, True):
        samplers = (optuna.samplers.TPESampler(seed=n, multivariate=is_joint) for n in range(seeds))
        found = (by_optuna(deployments, changes, sessions, budget, s) for s in samplers)
        shares = " ".join(f"{on_test(options) / ours:.3f}" for options in found)
        print(
            f"  in {budget} short runs, TPE with multivariate={is_joint} has {shares} of the "
            f"race's {ours:,.0f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--deployment", default=",".join(DEPLOYMENTS))
    parser.add_argument("--every", type=int, default=1, help="take only each Nth point")
    parser.add_argument("--optuna", type=int, default=0, help="seeds of each TPE sampler to try")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in options.deployment.split(","):
        present, axes = DEPLOYMENTS[name]
        best = agenttrace.advise(options.train, **present).best
        evaluator = Evaluator.open(options.test, AdviseOptions.of(present))
        now, advised = find_limits([placed(evaluator, x) for x in ({}, best["options"])], _SEEDS)
        points = dict(itertools.islice(grid(evaluator, axes), 0, None, options.every))
        load = max(1, round(advised.sessions))
        near = sorted(points, key=lambda one: short_run(one, load)["strain"])[:_MEASURED_QUICKLY]
        near.sort(key=lambda one: -settle(one, bracket(one, load), True).requests_per_hour)
        limits = find_limits(near[:_MEASURED_IN_FULL], _SEEDS)
        top = max(limits, key=lambda limit: fmean(limit.rates))
        print(
            f"{name}: advise has {fmean(advised.rates) / (fmean(top.rates) or 1):.3f} of the best "
            f"of {len(points)} points\n  {fmean(now.rates):,.0f} as it is\n"
            f"  {fmean(advised.rates):,.0f} with {best['options']}\n"
            f"  {fmean(top.rates):,.0f} with {points[top.evaluator, top.scenario]}",
            flush=True,
        )
        if options.optuna:
            against_optuna(
                options.train, present, functools.partial(rate, evaluator), options.optuna
            )


if __name__ == "__main__":
    main()
