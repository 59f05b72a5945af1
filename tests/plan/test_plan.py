import json

import polars as pl
import pytest

import agenttrace
from agenttrace import InputError
from support.command import run_command
from support.stores import hashed_request, store_of, workload_of

LOAD = {"concurrency": 12, "max_gap_s": 5, "steady": False, "seed": 0}


def burst(count, **fields):
    """Prompts of 10,000 tokens that share nothing and come at once."""
    fields = {"time_s": 0, "block_size": 10_000, "output_tokens": 1, "output_exact": True} | fields
    return store_of([hashed_request(n, [n], **fields) for n in range(count)], block_size=10_000)


# A prefill of n tokens takes n / 10,000 seconds, and decoding next to nothing.
CALIBRATION = pl.DataFrame(
    {"input_tokens": [1000, 2000, 4000, 8000], "ttft_s": [0.1, 0.2, 0.4, 0.8], "tpot_s": [1e-4] * 4}
)


@pytest.mark.parametrize(("ttft_s", "replicas"), [(30, 1), (3.3, 7), (1.3, 21)])
def test_the_fewest_replicas_for_a_burst(ttft_s, replicas):
    """Of 21 one-second prefills, a replica ends 3 within 3.3 s, and 1 within 1.3 s."""
    plan = agenttrace.plan(
        burst(21),
        slo_share=1,
        slo_ttft_s=ttft_s,
        calibration=CALIBRATION,
        router="round-robin",
        policy="lru",
    )
    assert plan.recommended["replicas"] == replicas
    assert plan.recommended["meets_target"]


def test_a_target_out_of_reach_is_said_to_be_and_the_search_ends():
    plan = agenttrace.plan(
        burst(6), slo_ttft_s=0.5, calibration=CALIBRATION, router="round-robin", policy="lru"
    )
    assert not plan.recommended["meets_target"]
    assert plan.runs["replicas"].max() == 32
    assert "Nothing tried meets the target" in repr(plan)


def test_the_least_memory_for_a_loop():
    """On a loop of 12 blocks LRU hits nothing until all fit; Belady keeps a part of the loop."""
    loop = workload_of(list("abcdefghijkl" * 10))
    plan = agenttrace.plan(loop, hit_rate=0.4, policy="lru,belady")
    sizes = dict(plan.table.select("role", "capacity_tokens").rows())
    assert sizes["recommended"] == 12
    rates = agenttrace.replay(loop, policy="belady", capacity=range(1, 13)).table["hit_rate"]
    assert sizes["oracle"] == 1 + (rates >= 0.4).arg_max() < 12


@pytest.mark.parametrize("cluster", [{}, {"replicas": 2, "router": "round-robin"}])
def test_a_hit_rate_above_the_ceiling_names_it(cluster):
    """Of three rounds of a loop, the first cannot hit."""
    loop = workload_of(list("abcd" * 3))
    plan = agenttrace.plan(loop, hit_rate=0.7, policy="lru", **cluster)
    assert not plan.recommended["meets_target"]
    assert plan.to_json()["hit_rate_ceiling"] == 8 / 12
    assert "even one that never evicts hits only 66.66%" in " ".join(repr(plan).split())


def test_a_miss_below_the_ceiling_is_not_blamed_on_it():
    """Round robin sends each of three prompts to both replicas, so half of all requests miss."""
    loop = workload_of(list("abc" * 4))
    plan = agenttrace.plan(loop, hit_rate=0.7, policy="lru", replicas=2, router="round-robin")
    assert (plan.recommended["hit_rate"], plan.hit_rate_ceiling) == (0.5, 0.75)
    assert "Nothing tried meets the target" in repr(plan)


def test_rejecting_long_prompts_does_not_raise_the_hit_rate():
    """Of 40 tokens, the short prompt's repeats give 9 hits and the long one's 15 more."""
    prompts = [*"a" * 10, "b" * 15, "b" * 15]
    facts = [
        hashed_request(number, prompt, time_s=10 * number, output_tokens=1, output_exact=True)
        for number, prompt in enumerate(prompts)
    ]
    options = {"replicas": 1, "router": "round-robin", "policy": "lru"}
    plan = agenttrace.plan(store_of(facts, block_size=1), hit_rate=0.5, **options)
    assert (plan.recommended["capacity_tokens"], plan.recommended["hit_rate"]) == (15, 0.6)


def test_simulate_agrees_with_every_answer_and_one_replica_fewer_fails(synthetic_store):
    setting = {"slo_ttft_s": 0.6, "steady": False, **LOAD, "seed": "0,1"}
    plan = agenttrace.plan(synthetic_store, engine="vllm", policy="lru,saga,belady", **setting)
    assert plan.recommended["mark"] in ("stock flag", "request hint")
    assert plan.recommended["replicas"] > 1
    for row in plan.table.filter("meets_target").iter_rows(named=True):
        design = {part: row[part] for part in ("router", "policy")}
        sizes = [row["replicas"], row["replicas"] - 1 or 1]
        shares = agenttrace.simulate(synthetic_store, replicas=sizes, **design, **setting).table
        worst = shares.group_by("replicas", maintain_order=True).agg(pl.min("slo_share"))[
            "slo_share"
        ]
        assert shares["slo_share"][0] == row["slo_share"]
        assert worst[0] == row["slo_share_low"] >= 0.9
        assert (worst[1:] < 0.9).all()
    assert plan.plot("frontier").get_axes()[0].get_legend_handles_labels()[1][0].endswith("ded)")


def test_a_load_beyond_the_log_is_drawn_and_not_undersized(tmp_path):
    """Ten one-second requests. Of 40 at a time, a replica serves at most 4 within 4.5 s."""
    cluster = tmp_path / "cluster.toml"
    cluster.write_text("[[replicas]]\nmax_running = 1\ncapacity = 99999\ncost = { step_s = 1 }")
    options = {"router": "least-loaded", "policy": "lru", "slo_ttft_s": 4.5, "seed": 0}
    plan = agenttrace.plan(
        burst(10), cluster_file=cluster, concurrency=40, step_tokens=10**4, **options
    )
    assert (plan.recommended["replicas"], plan.recommended["ttft_p99_s"]) == (10, 4)
    assert "kept steady with copies of the 10 sessions" in repr(plan)


def test_a_number_of_gpus_is_laid_out_in_every_way_that_holds_the_weights(unseen_store):
    plan = agenttrace.plan(
        unseen_store, gpus=8, model="llama-3-70b", router="dynamo,conserve", policy="lru", **LOAD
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
    assert plan.recommended["slo_share"] >= plan.runs["slo_share"].max() - 0.01
    assert len(plan.plot().get_axes()[0].get_yticklabels()) >= 4


def test_the_logs_own_figures_come_first():
    logged = burst(4, cached_tokens=2500, first_token_s=2.0)
    options = {"calibration": CALIBRATION, "router": "round-robin", "policy": "lru"}
    plan = agenttrace.plan(logged, replicas=4, **options)
    rows = {row["measure"]: row for row in plan.to_json()["observed"]}
    assert (rows["hit_rate"]["observed"], rows["hit_rate"]["simulated"]) == (0.25, 0)
    assert rows["ttft_p50_s"]["ratio"] == pytest.approx(0.5, rel=0.01)
    assert repr(plan).startswith("Simulated against observed")
    assert "The latencies differ" in repr(plan)
    assert agenttrace.plan(burst(4), **options).observed is None


def test_the_command_takes_a_config_and_writes_a_page(unseen_store, tmp_path, capsys):
    config, page = tmp_path / "tuned.toml", tmp_path / "plan.html"
    config.write_text('router = "dynamo:prefill_weight=9"')
    options = ("--engine", "dynamo", "--router", "random", "--policy", "lru", "--slo-ttft-s", 0.8)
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
        ({"gpus": 1}, "weights leave no room for KV on 1 x h100"),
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
