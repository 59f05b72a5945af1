"""What the plug-in gains on vLLM's own scheduler and connector, beside what the simulator says.

    .venv-conformance/bin/python benchmarks/plugin_on_vllm.py TEST --models BUNDLE

One replica of a deployment of the reference suite runs on a virtual clock, with the simulator's
step costs. Each design gets a short steady run at three loads around its simulated limit, the same
runs for vLLM and for the simulator. Its capacity is where a line through them reaches the SLO.
vLLM has blocks of 256 tokens here, since the connector's time grows with their number.
"""

# Smoke run: in conformance/test_plugin_benchmarks.py, which has vLLM

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_LOGGING_LEVEL="WARNING")
sys.path += [
    str(Path(__file__).parents[1] / name) for name in ("conformance", "conformance/no_gpu")
]

import numpy as np

from agenttrace.experiment.cluster.load import Load
from agenttrace.workload.source import load_workload
from clients import Clients, serve
from reference_suite import evaluator_of, limits
from virtual_replica import VirtualReplica
from vllm_scheduler import Layers

BLOCK_TOKENS, LENGTH, LOAD_SHARES = 256, 0.15, (0.92, 1, 1.08)


def on_vllm(simulator, scenario, simulated, plugin):
    """The simulated run, with vLLM's times and hits in the place of its own."""
    arguments, group = simulator.arguments(scenario), scenario.cluster.groups[0]
    cost, host_tokens = group.cost, scenario.cluster.tier_tokens("host")
    bytes_per_token = arguments["replica_kv_bytes_per_token"].item()
    replica = VirtualReplica(
        group.capacity_tokens,
        cost,
        Layers(BLOCK_TOKENS),
        host_tokens=host_tokens,
        host_tokens_per_s=(host_tokens and arguments["tier_bytes_per_s"].item() / bytes_per_token)
        or 1,
        step_tokens=group.plan.step_tokens,
        plugin=plugin,
    )
    clients = Clients(
        arguments, lambda call: cost.request_s + cost.prompt_token_s * call.input_tokens
    )
    calls = serve(clients, replica, simulated.steady.closing)
    assert plugin is None or replica.scheduler.plugin, "the plug-in gave up"
    times = {
        n: np.array([getattr(c, n) for c in calls])
        for n in ("arrival_s", "first_token_s", "finish_s")
    }
    hits = np.array([call.hit_tokens or 0 for call in calls]) // simulator.compiled.block_size
    fate = np.where(np.isnan(times["finish_s"]), -1, 0)
    return replace(
        simulated, outcome=simulated.outcome | times | {"hit_blocks": hits, "fate": fate}
    )


def figures(name, run):
    service = run.service()
    strains = run.scenario.slo.strain(service)
    strain = max(value for rule, value in strains.items() if rule != "ttft_max_s" or value > 1)
    shown = ("slo_share", "hit_rate", "ttft_mean_s", "ttft_p99_s", "ttft_max_s", "request_mean_s")
    rate = 3600 * service["requests_per_s"]
    text = ", ".join(f"{each} {service[each]:.3g}" for each in shown)
    print(
        f"  {name}, {run.scenario.load.concurrency} sessions: {rate:,.0f} an hour, {text}",
        flush=True,
    )
    return run.scenario.load.concurrency, rate, np.log(strain)


def capacity(runs):
    loads, rates, log_strains = np.transpose(runs)
    slope, at_zero = np.polyfit(loads, log_strains, 1)
    if not min(loads) <= (limit := -at_zero / slope) <= max(loads):
        print(f"  The limit of {limit:.0f} sessions is outside the loads that ran.")
    return np.polyval(np.polyfit(loads, rates, 1), limit)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("test")
    parser.add_argument("--models", required=True, help="a bundle fitted on other sessions")
    parser.add_argument("--deployment", default="gqa")
    parser.add_argument("--step-tokens", type=int, default=32768, help="tuned stock's")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    evaluator = evaluator_of(load_workload(options.test), options.deployment, options.models)
    stock, found = {"replicas": [1], "step_tokens": options.step_tokens}, {}
    for design, settings in {"stock": stock, "plug-in": stock | {"system": "plugin"}}.items():
        (limit,) = limits(evaluator, [settings], [options.seed])
        slo, runs = limit.scenario.slo, {"simulator": [], "vLLM": []}
        plugin = {"models": options.models, "slo_ttft_s": slo.ttft_s, "slo_tpot_s": slo.tpot_s}
        print(f"{design}: the full search gives {limit.rates[0]:,.0f} requests an hour")
        for share in LOAD_SHARES:
            load = Load(
                min(round(share * limit.sessions), evaluator.pace.most_sessions), steady=True
            )
            scenario = replace(limit.scenario, load=load, seed=options.seed)
            simulator = evaluator.simulator_for(scenario, LENGTH)
            simulated = simulator.run(scenario)
            real = on_vllm(simulator, scenario, simulated, plugin if "system" in settings else None)
            for name, run in {"simulator": simulated, "vLLM": real}.items():
                runs[name].append(figures(name, run))
        found[design] = {name: capacity(each) for name, each in runs.items()}
    for name, base in found["stock"].items():
        ours = found["plug-in"][name]
        print(f"{name}: stock {base:,.0f}, plug-in {ours:,.0f}, {ours / base:.3f} times")


if __name__ == "__main__":
    main()
