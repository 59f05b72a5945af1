"""The simulated engine beside vLLM's own scheduler, on the same sessions and step costs."""

import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from agenttrace.core import run_routine
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, GroupPlan, TierPlan
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.hardware.cost import Cost
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs
from agenttrace.workload.source import load_workload
from clients import Clients, serve
from support import clusters
from support.stores import random_trace
from virtual_replica import VirtualReplica
from vllm_scheduler import Layers

COST = Cost(step_s=0.012, token_s=7e-5, attention_s=1.3e-9, kv_read_s=3e-8)
# Our preset, vLLM's arrangement of such layers, and how far apart the hit rates may be.
KINDS = {
    "full": ("llama-3-70b", Layers(), 0.005),
    "window": ("gpt-oss-120b", Layers(windowed_groups=1, window_tokens=128), 0.05),
    "mamba": ("qwen3.5-27b", Layers(block_size=768, recurrent_groups=3), 0.05),
}


def both(simulator, model, layers, capacity, concurrency, seed=0, host=0, plugin=False, **limits):
    """A row for each request from the simulator, and the same from vLLM."""
    limits = {"step_tokens": 8192, "max_running": 256, **limits}
    group = GroupPlan(1, model=model, capacity=capacity, cost=COST, **limits)
    plan = ClusterPlan((group,), (TierPlan("host", host, latency_s=0),) if host else ())
    scenario = Scenario(build_cluster(plan), Load(concurrency), seed=seed)
    if plugin:
        scenario = replace(scenario, queue="slack", policy="reuse")
        limits["plugin"] = {"slo_ttft_s": scenario.slo.ttft_s, "slo_tpot_s": scenario.slo.tpot_s}
    arguments = simulator.arguments(scenario)
    outcome, tokens = run_routine("simulate", arguments), arguments["job_input_tokens"]
    # vLLM does not count the block of a prompt's last token, which it always computes.
    size = arguments["cluster_block_size"]
    outcome["hit_tokens"] = np.minimum(outcome["hit_blocks"], (tokens - 1) // size) * size
    if host:
        rate = arguments["tier_bytes_per_s"].item() / arguments["replica_kv_bytes_per_token"].item()
        limits |= {"host_tokens": host, "host_tokens_per_s": rate}
    calls = serve(Clients(arguments), VirtualReplica(capacity, COST, layers, **limits))
    names = ("hit_tokens", "preemptions", "arrival_s", "first_token_s", "finish_s")
    ours = {name: outcome[name] for name in names}
    theirs = {name: [getattr(call, name) for call in calls] for name in names}
    return [pl.DataFrame({**side, "input_tokens": tokens}) for side in (ours, theirs)]


def figures(requests):
    return requests.select(
        hit_rate=pl.sum("hit_tokens") / pl.col("input_tokens").cast(pl.Int64).sum(),
        ttft_s=(pl.col("first_token_s") - pl.col("arrival_s")).mean(),
    ).row(0)


def check_means(simulator, kind, capacity, concurrency, orders, host=0, within=None, plugin=False):
    """Near the load at which a cache gives way, one early miss changes all that follows. So the two
    are compared over several orders of the sessions."""
    model, layers, tolerance = KINDS[kind]
    if host:
        # The connector looks up every block of a waiting prompt at each step, which is slow.
        layers = replace(layers, block_size=max(layers.block_size, 256))
    given = simulator, model, layers, capacity, concurrency
    runs = [both(*given, seed, host, plugin) for seed in range(orders)]
    each = np.array([[figures(side) for side in run] for run in runs])
    (our_hits, our_ttft_s), (hits, ttft_s) = each.mean(axis=0)
    print(
        f"\n{kind}, {concurrency} sessions: hit rate {our_hits:.1%} to vLLM's {hits:.1%}, mean "
        f"TTFT {our_ttft_s:.1f} s to {ttft_s:.1f}; by order {each[:, :, 0].round(3).tolist()}"
    )
    assert abs(our_hits - hits) <= (within or tolerance)
    return our_ttft_s / ttft_s


@pytest.mark.parametrize("seed", range(4))
def test_every_hit_preemption_and_time_is_vllms(seed):
    draw = random.Random(seed)
    calls = [
        clusters.Call(at_s / 8, (9, *prompt, 10 + n), draw.randint(1, 150), f"s{session}")
        for n, (prompt, session, at_s) in enumerate(zip(*random_trace(seed), strict=True))
    ]
    blocks = max(len(call.prompt) for call in calls) + 20
    simulator = clusters.simulator_of(calls, block_size=16)
    ours, theirs = both(simulator, "llama-3-70b", Layers(block_size=16), 16 * blocks, 12)
    assert theirs["preemptions"].sum() > 5
    # A request that resumes with one token to compute is a prefill to us, and a decode to vLLM.
    assert np.allclose(ours.to_numpy(), theirs.to_numpy(), rtol=0, atol=COST.step_s / 100)


@pytest.mark.parametrize("limits", [{}, {"long_prefill_tokens": 96}])
def test_prefills_are_cut_into_vllms_chunks(limits):
    draw = random.Random(0)
    calls = [
        clusters.Call(
            n / 9, clusters.blocks(100 * n, draw.randint(1, 60)), draw.randint(1, 20), f"s{n % 8}"
        )
        for n in range(60)
    ]
    simulator, layers = clusters.simulator_of(calls, block_size=16), Layers(block_size=16)
    ours, theirs = both(simulator, "llama-3-70b", layers, 16_000, 8, step_tokens=256, **limits)
    assert np.allclose(ours.to_numpy(), theirs.to_numpy(), rtol=0, atol=COST.step_s / 100)


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    write_synthetic_logs(folder, 12, 0)
    return Simulator(load_workload(folder), max_gap_s=30)


@pytest.mark.parametrize("concurrency", [3, 6, 12])
@pytest.mark.parametrize("kind", KINDS)
def test_synthetic_sessions_hit_and_wait_as_in_vllm(synthetic, kind, concurrency):
    ttft_ratio = check_means(synthetic, kind, 768 * 320, concurrency, orders=2)
    if kind == "full":
        assert ttft_ratio == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_synthetic_sessions_hit_in_a_tier_as_in_vllm(synthetic, kind):
    """The tier gives over 20 points of these hit rates, and is too small to give all it could."""
    check_means(synthetic, kind, 768 * 200, 12, orders=1, host=768 * 400, within=0.03)


@pytest.fixture(scope="module")
def weka():
    """The first 24 held-out sessions whose prompts stay within 200,000 tokens."""
    workload = load_workload(Path(os.environ["AGENTTRACE_TEST_DATA"], "weka", "test"))
    workload = workload.filter(pl.col("input_tokens").max().over("session_index") <= 200_000)
    return Simulator(workload.filter(pl.col("session_index").rank("dense") <= 24))


@pytest.mark.weka
@pytest.mark.parametrize("concurrency", [8, 14, 20])
@pytest.mark.parametrize("kind", KINDS)
def test_real_sessions_hit_as_in_vllm(weka, kind, concurrency):
    check_means(weka, kind, 768 * 1000, concurrency, orders=4)


@pytest.mark.weka
@pytest.mark.parametrize("concurrency", [14, 18, 22])
@pytest.mark.parametrize("kind", KINDS)
def test_real_sessions_hit_in_a_tier_as_in_vllm(weka, kind, concurrency):
    # Checkpoints take a little more room in our caches than in vLLM's: see docs/hardware.md.
    within = 0.03 if kind == "mamba" else 0.02
    check_means(weka, kind, 768 * 700, concurrency, orders=4, host=768 * 1300, within=within)


@pytest.mark.weka
@pytest.mark.parametrize("host", [0, 768 * 1300])
@pytest.mark.parametrize("kind", KINDS)
def test_real_sessions_hit_as_under_the_plugin(weka, kind, host):
    capacity = 768 * (700 if host else 1000)
    check_means(weka, kind, capacity, 14, orders=2, host=host, within=0.02, plugin=True)
