import json
import random

import pytest

import agenttrace
from agenttrace import InputError
from agenttrace.studies.options import PlanOptions
from agenttrace.studies.plan.designs import candidates
from support.command import run_command
from support.stores import hashed_request, store_of, workload_of

LOAD = {"concurrency": 12, "max_gap_s": 5, "seed": 0}


def burst(count, **fields):
    """Prompts of 10,000 tokens that share nothing and come a second apart."""
    fields = {"block_size": 10_000, "output_tokens": 1, "output_exact": True} | fields
    return store_of(
        [hashed_request(n, [n], time_s=n, **fields) for n in range(count)], block_size=10_000
    )


@pytest.fixture
def one_at_a_time(tmp_path):
    """Options for replicas that each serve one request at a time, in a second."""
    path = tmp_path / "cluster.toml"
    path.write_text("[[replicas]]\nmax_running = 1\ncapacity = 99999\ncost = { step_s = 1 }")
    design = {"router": "least-loaded", "policy": "lru"}
    return {"cluster_file": path, "step_tokens": 10**4, "seed": 0, **design}


@pytest.mark.parametrize(
    ("load", "replicas"),
    [({"concurrency": 39}, 10), ({"rate": 2.5}, 3), ({"speedup": 3}, 4), ({}, 2)],
)
def test_the_fewest_replicas_for_each_kind_of_load(load, replicas, one_at_a_time):
    """A replica serves one request a second, and at most 4 at a time within 4.5 s. The log has ten
    requests in nine seconds."""
    plan = agenttrace.plan(burst(10), slo_ttft_s=4.5, **one_at_a_time, **load)
    assert (plan.recommended["replicas"], plan.recommended["meets_target"]) == (replicas, True)
    assert plan.recommended["slo_share"] >= 0.9


def test_a_target_out_of_reach_is_said_to_be_and_the_search_ends(one_at_a_time):
    plan = agenttrace.plan(burst(6), slo_ttft_s=0.5, **one_at_a_time)
    assert not plan.recommended["meets_target"]
    assert plan.runs["replicas"].max() == 1
    assert "Nothing tried meets the target" in repr(plan)
    assert "It would meet --slo-ttft-s 1.5" in repr(plan)


def test_sessions_with_no_clock_need_a_load():
    with pytest.raises(InputError, match="Give the concurrency or the rate"):
        agenttrace.plan(burst(6, clock="session"))


def test_the_least_memory_for_a_loop():
    """On a loop of 12 blocks LRU hits nothing until all fit; Belady keeps a part of the loop."""
    loop = workload_of(list("abcdefghijkl" * 10))
    plan = agenttrace.plan(loop, hit_rate=0.4, policy="lru,belady")
    sizes = dict(plan.table.select("role", "capacity_tokens").rows())
    assert sizes["recommended"] == 12
    rates = agenttrace.replay(loop, policy="belady", capacity=range(1, 13)).table["hit_rate"]
    assert sizes["oracle"] == 1 + (rates >= 0.4).arg_max() < 12


@pytest.mark.parametrize("cluster", [{}, {"replicas": 2, "router": "sticky", "seed": 0}])
def test_a_hit_rate_above_the_ceiling_names_it(cluster):
    """Of three rounds of a loop, the first cannot hit."""
    loop = workload_of(list("abcd" * 3), [0] * 12)
    plan = agenttrace.plan(loop, hit_rate=0.7, policy="lru", **cluster)
    assert not plan.recommended["meets_target"]
    assert plan.to_json()["hit_rate_ceiling"] == 8 / 12
    assert "even one that never evicts hits only 66.66%" in " ".join(repr(plan).split())


def test_rejecting_long_prompts_does_not_raise_the_hit_rate():
    """Of 40 tokens, the short prompt's repeats give 9 hits and the long one's 15 more."""
    prompts = [*"a" * 10, "b" * 15, "b" * 15]
    fields = {"session_id": "s", "output_tokens": 1, "output_exact": True}
    facts = [hashed_request(n, prompt, time_s=10 * n, **fields) for n, prompt in enumerate(prompts)]
    options = {"replicas": 1, "router": "sticky", "policy": "lru", "concurrency": 1, "seed": 0}
    plan = agenttrace.plan(
        store_of(facts, block_size=1), hit_rate=0.5, slo_share=0.5, minimize="memory", **options
    )
    assert plan.recommended["capacity_tokens"] == 15
    assert plan.recommended["hit_rate"] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_plan_agrees_with_capacity_and_never_falls_as_the_load_rises(synthetic_store, seed):
    draw = random.Random(seed)
    setting = {
        "router": draw.choice(("sticky", "llm-d", "cache-aware")),
        "policy": "lru",
        "capacity": draw.choice(("300k", "600k")),
        "slo_ttft_s": draw.uniform(2, 6),
        "max_gap_s": 20,
        "seed": seed,
    }
    carried = agenttrace.capacity(synthetic_store, replicas=range(1, 6), **setting).table
    limits = carried["concurrent_sessions"].to_list()
    edge = int(draw.choice(limits[:4]))
    loads = sorted({edge, edge + 1, *draw.sample(range(1, int(limits[-1])), 2)})
    plans = [agenttrace.plan(synthetic_store, concurrency=n, **setting).recommended for n in loads]
    sizes = [plan["replicas"] for plan in plans]
    assert sizes == [1 + [limit >= load for limit in limits].index(True) for load in loads]
    assert sizes == sorted(sizes) and sizes[0] < sizes[-1]
    rates = carried["requests_per_hour"].gather([size - 1 for size in sizes])
    assert [plan["requests_per_hour"] for plan in plans] == rates.to_list()


def test_only_what_the_engine_runs_is_recommended(synthetic_store):
    setting = {"capacity": "200k", "slo_ttft_s": 3, **LOAD, "concurrency": 20}
    plan = agenttrace.plan(synthetic_store, engine="vllm", policy="lru,saga,belady", **setting)
    assert plan.recommended["mark"] in ("stock flag", "request hint")
    baseline = plan.table.filter(role="baseline").row(0, named=True)
    assert 1 < plan.recommended["replicas"] <= baseline["replicas"] or not baseline["meets_target"]
    assert plan.plot("frontier").get_axes()[0].get_legend_handles_labels()[1][0].endswith("ded)")


def test_a_number_of_gpus_is_laid_out_in_every_way_that_holds_the_weights(unseen_store):
    plan = agenttrace.plan(
        unseen_store,
        gpus=8,
        model="llama-3-70b",
        gpu="h100",
        router="dynamo,conserve",
        policy="lru",
        **LOAD,
    )
    runs = plan.runs.filter(router="dynamo")
    assert set(runs.select("tensor_parallel", "replicas", "prefill_replicas").rows()) == {
        *((2, 4, prefills) for prefills in range(4)),
        *((4, 2, prefills) for prefills in range(2)),
        (8, 1, 0),
    }
    on_four = runs.filter(tensor_parallel=4)
    spare_bytes = 4 * 80 * 2**30 * 0.86 - 141.1e9
    assert on_four["capacity_tokens"].unique().item() == pytest.approx(spare_bytes / 327_680, 1e-3)
    assert set(on_four["host_capacity_tokens"]) == {0, 2**20, 2**21}
    assert set(plan.runs.filter(router="conserve")["prefill_replicas"] > 0) == {True}
    assert plan.recommended["concurrent_sessions"] >= runs["concurrent_sessions"].max() / 1.03
    assert plan.plot().get_axes()


def test_the_logs_own_figures_come_first(one_at_a_time):
    logged = burst(4, cached_tokens=2500, first_token_s=2.0)
    plan = agenttrace.plan(logged, **one_at_a_time)
    rows = {row["measure"]: row for row in plan.to_json()["observed"]}
    assert (rows["hit_rate"]["observed"], rows["hit_rate"]["simulated"]) == (0.25, 0)
    assert rows["ttft_p50_s"]["ratio"] == pytest.approx(0.5, rel=0.01)
    assert repr(plan).startswith("Simulated against observed")
    assert "The latencies differ" in repr(plan)
    assert agenttrace.plan(burst(4), **one_at_a_time).observed is None


def test_the_command_takes_a_config_and_writes_a_page(unseen_store, tmp_path, capsys):
    config, page = tmp_path / "tuned.toml", tmp_path / "plan.html"
    config.write_text('router = "dynamo:prefill_weight=9"')
    options = ("--engine", "dynamo", "--router", "random", "--policy", "lru", "--capacity", "200k")
    load = (
        "--concurrency",
        12,
        "--max-gap-s",
        5,
        "--seed",
        0,
        "--config",
        config,
        "--html",
        page,
        "--json",
    )
    code, out, _ = run_command(capsys, "plan", unseen_store.path, *options, *load)
    assert code == 0
    assert "--router-prefill-load-scale 9 " in json.loads(out)["settings"]["router"]
    assert "<svg" in page.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slo_share": 90}, "slo_share must be a number from 0.001 to 1"),
        ({"engine": "vlm"}, "Did you mean 'vllm'"),
        ({"gpus": 1}, "weights leave no room for KV on 1 x h200"),
        ({"gpus": 4, "tensor_parallel": 8}, "needs more than 4 GPUs"),
        ({"gpus": 8, "minimize": "memory"}, "not both"),
        ({"tensor_parallel": "4,8"}, "swept only for a number of gpus"),
        ({"host_capacity": "lots"}, "not a capacity"),
        ({"concurrency": "4,8"}, "one load"),
    ],
)
def test_bad_options_are_refused_before_any_log_is_read(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        agenttrace.plan(tmp_path / "no-logs", **options)


def test_a_named_policy_that_cannot_run_is_an_error():
    with pytest.raises(InputError, match="cannot run the policy learned: it needs the return-time"):
        agenttrace.plan(workload_of(list("abab")), hit_rate=0.5, policy="lru,learned")


@pytest.mark.parametrize(("queue", "policies"), [("fcfs", ["lru"]), ("slack", ["lru", "reuse"])])
def test_the_plugins_eviction_is_a_candidate_only_with_its_queue(queue, policies):
    _, found = candidates(PlanOptions.of({"queue": queue}))
    assert [each.policy for each in found] == policies
