"""The studies and a pipeline are given the same options, and must agree."""

import inspect
import json
import tomllib

import pytest

import agenttrace
from support.command import run_command
from support.stores import workload_of

pytest.importorskip("optuna")

EXPERIMENT = {
    "policy": "ttl",
    "queue": "longest-prefix",
    "replicas": 3,
    "capacity": "250k",
    "ssd_capacity": "400k",
    "model": "qwen3-32b",
    "step_tokens": 2048,
    "concurrency": 8,
    "max_gap_s": 20,
    "subagents": "beside",
    "slo_ttft_s": 1.5,
    "deadline_scale": 2,
    "seed": 3,
}
FIGURES = ("hit_rate", "slo_share", "goodput_per_s", "ttft_p50_s", "ttft_p99_s", "tpot_p50_s")


def test_all_three_report_the_same_figures(synthetic_store, unseen_store, tmp_path):
    pipeline = tmp_path / "pipeline.toml"
    lines = (f"{key} = {json.dumps(value)}" for key, value in EXPERIMENT.items())
    pipeline.write_text("\n".join([f"logs = '{unseen_store.path}'", "[simulate]", *lines]))
    tuning = agenttrace.tune(synthetic_store, test_logs=unseen_store, trials=2, **EXPERIMENT)
    tables = [
        agenttrace.simulate(unseen_store, **EXPERIMENT).table,
        tuning.table.filter(design="default"),
        agenttrace.run(pipeline, out=tmp_path / "out").simulate,
    ]
    (figures,) = {table.select(FIGURES).row() for table in tables}
    assert 0 < figures[1] < 1
    assert {table["host_mode"].item() for table in tables} == {"write-through"}


def test_a_step_budget_cuts_a_prefill_into_chunks(tmp_path):
    cluster = tmp_path / "cluster.toml"
    cluster.write_text("[[replicas]]\ncost = { step_s = 1 }")
    table = agenttrace.simulate(workload_of(["abcdefg"]), cluster_file=cluster, step_tokens=2).table
    assert set(table["ttft_mean_s"]) == {4}


def test_tune_and_plan_take_whatever_simulate_takes():
    simulate, tune, plan = (
        inspect.signature(function).parameters.keys()
        for function in (agenttrace.simulate, agenttrace.tune, agenttrace.plan)
    )
    assert (simulate - tune, simulate - plan) == ({"per_request"}, {"per_request", "steady"})
    with pytest.raises(TypeError, match="Did you mean 'replicas'"):
        agenttrace.simulate("no-logs", replica=2)


def test_a_tuned_file_names_every_part_it_was_tuned_with(synthetic_store, unseen_store, tmp_path):
    config, cluster = tmp_path / "tuned.toml", {"replicas": 3, "capacity": "90k", "concurrency": 8}
    options = {"test_logs": unseen_store, "trials": 3, "out": config}
    tuning = agenttrace.tune(synthetic_store, system="dynamo", policy="ttl", **options, **cluster)
    written = tomllib.loads(config.read_text())
    assert len(written.pop("tuned_on")) == synthetic_store.sessions.height
    assert written == {
        "router": "dynamo",
        "policy": tuning.tuned["policy"],
        "queue": "fcfs",
        "admission": "none",
        "prefetch": "none",
        "searched": ["policy"],
    }
    again = agenttrace.simulate(unseen_store, config=config, **cluster).table
    assert again.select(FIGURES).row() == tuning.table.filter(design="tuned").select(FIGURES).row()
    other = agenttrace.simulate(unseen_store, config=config, router="random", **cluster).table
    assert other["router"].to_list() == ["random"]


@pytest.mark.parametrize(("mode", "least"), [("exclusive", 2), ("write-through", 12)])
def test_a_host_tier_adds_to_the_cache_only_when_exclusive(mode, least):
    """LRU hits on a loop of 12 blocks only when all fit, and the host holds 10."""
    loop = workload_of(list("abcdefghijkl" * 5))
    options = {"policy": "lru", "host_capacity": 10, "host_mode": mode}
    plan = agenttrace.plan(loop, hit_rate=0.5, **options)
    assert (plan.recommended["capacity_tokens"], plan.recommended["host_mode"]) == (least, mode)
    replayed = agenttrace.replay(loop, capacity=[least - 1, least], **options)
    assert replayed.table["hit_rate"].to_list() == [0, 0.8]
    assert f"The host tier is {mode}." in repr(plan)
    assert f"The host tier is {mode}." in repr(replayed)


def test_no_seeds_are_the_default_seed():
    table = agenttrace.simulate(workload_of(["ab"]), router="sticky", seed=[]).table
    assert table["seed"].to_list() == [0]


def test_every_as_model_flag_counts(unseen_store, capsys):
    flags = ("--as-model", "no-such-model=llama-3-70b", "--as-model", "llama-3-70b")
    code, _, err = run_command(capsys, "simulate", unseen_store.path, *flags)
    assert code == 2
    assert "no logged model matches 'no-such-model'" in err


def test_a_plan_for_memory_has_the_replicas_of_the_cluster_file(tmp_path):
    (cluster := tmp_path / "cluster.toml").write_text("[[replicas]]\ncount = 3")
    options = {"cluster_file": cluster, "router": "sticky", "policy": "lru"}
    plan = agenttrace.plan(workload_of(list("abab")), minimize="memory", **options)
    assert plan.recommended["replicas"] == 3


def test_a_plan_for_memory_reaches_what_the_copies_of_a_small_log_need():
    """Each open session comes back for its 8 blocks, and 100 are open."""
    logs = workload_of(["abcdefgh"] * 4, [0] * 4, [0, 10, 20, 30])
    options = {"replicas": 1, "concurrency": 100, "router": "sticky", "policy": "lru", "seed": 0}
    plan = agenttrace.plan(logs, hit_rate=0.7, **options)
    assert plan.recommended["meets_target"]
    assert plan.recommended["capacity_tokens"] >= 700


def test_a_plan_for_gpus_chooses_the_pools_itself():
    with pytest.raises(agenttrace.InputError, match="chooses the pools"):
        agenttrace.plan("no-logs", gpus=8, prefill_replicas=1, replicas=2)


def test_a_tuned_queue_that_the_engine_lacks_does_not_rule_out_every_plan(tmp_path):
    (config := tmp_path / "tuned.toml").write_text('router = "random"\nqueue = "mlfq"')
    options = {"config": config, "engine": "dynamo", "router": "dynamo", "policy": "lru", "seed": 0}
    with pytest.warns(agenttrace.AgenttraceWarning, match="dynamo has no mlfq queue"):
        plan = agenttrace.plan(workload_of(list("abab")), **options)
    assert plan.recommended["mark"] == "stock flag"


def test_a_plan_with_no_tier_does_without_a_tuned_prefetch_rule(tmp_path):
    (config := tmp_path / "tuned.toml").write_text('router = "random"\nprefetch = "kvflow"')
    plan = agenttrace.plan(workload_of(list("abab")), config=config, router="sticky", policy="lru")
    assert plan.recommended["meets_target"]


def test_tune_says_when_lru_stands_in_for_a_systems_policy(synthetic_store):
    tuning = agenttrace.tune(synthetic_store, system="cachewise", trials=2)
    assert list(tuning.unsupported) == ["cachewise's eviction (LRU stands in)"]
