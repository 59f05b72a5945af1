"""The function, the command and the report, as a user meets them."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace.base.errors import InputError
from agenttrace.base.options import Parameter
from agenttrace.experiment.cache.predicted_inputs import laru_gaps
from agenttrace.experiment.cluster.predictions import Predictions
from agenttrace.experiment.cluster.scenario import REGISTRIES
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.experiment.cluster.systems import SYSTEMS
from agenttrace.workload.source import load_workload
from support.command import run_command
from support.stores import hashed_request, store_of

CLUSTER = """
[[replicas]]
count = 2
role = "prefill"
capacity = "100GiB"

[[replicas]]
role = "decode"
gpu = "h200"
network_delay_s = 0.01

[[tiers]]
name = "pool"
capacity = "4M"
shared = true
"""


def test_the_command_prints_a_row_for_each_combination(capsys, unseen_store, tmp_path):
    options = "--replicas 2,4 --capacity 200k --router round-robin,dynamo:prefill_weight=4"
    options += f" --concurrency 8 --no-steady --per-request {tmp_path / 'r.parquet'} --json"
    code, out, _ = run_command(capsys, "simulate", unseen_store.path, *options.split())
    rows = json.loads(out)
    assert code == 0
    assert [(row["replicas"], row["router"], row["policy"], row["system"]) for row in rows] == [
        (count, router, "lru", None)
        for count in (2, 4)
        for router in ("round-robin", "dynamo:prefill_weight=4")
    ]
    requests = pl.read_parquet(tmp_path / "r.parquet")
    for row in rows:
        own = requests.filter(replicas=row["replicas"], router=row["router"])
        assert own["request_id"].n_unique() == row["requests"]
        assert own["hit_tokens"].sum() == row["hit_tokens"]
        assert own["ttft_s"].median() == pytest.approx(row["ttft_p50_s"])
        assert sum(row["missed_blocks"].values()) == row["input_blocks"] - row["hit_blocks"]
        assert row["cost_model"] == "estimated"


def test_a_cluster_file_with_a_shared_tier_merges_two_causes(unseen_store, tmp_path):
    (tmp_path / "c.toml").write_text(CLUSTER)
    result = agenttrace.simulate(unseen_store, cluster_file=tmp_path / "c.toml", system="ppd")
    row = result.to_json()[0]
    assert (row["replicas"], row["prefill_replicas"], row["router"]) == (3, 2, "ppd")
    assert row["missed_blocks"]["routing"] is None
    assert row["transferred_bytes"] > 0
    assert "2 prefill replicas of qwen3-coder-480b with fp8 weights" in repr(result)
    assert "on 8 x h200 (tensor parallel 8, expert parallel 8), 846k tokens" in repr(result)


def test_all_leaves_out_what_cannot_run_and_says_why(unseen_store, synthetic_models):
    bare = agenttrace.simulate(unseen_store, system="all")
    assert "return-time" in bare.unsupported["learned"]
    assert bare.table.filter(system="cachewise")["policy"].item() == "lru"
    assert "cachewise's eviction (LRU stands in)" in repr(bare)
    full = agenttrace.simulate(
        unseen_store, system="all", models=synthetic_models, prefill_replicas=1, host_capacity="1M"
    )
    assert set(SYSTEMS) - set(full.table["system"]) == set(full.unsupported) == {"chimera"}


def test_noise_changes_only_the_systems_that_predict(unseen_store, synthetic_models):
    options = {"replicas": 1, "capacity": "200k", "concurrency": 12, "noise": "0,1"}
    table = agenttrace.simulate(
        unseen_store, system="mori,learned", models=synthetic_models, **options
    ).table
    outcomes = table.group_by("system").agg(pl.col("session_mean_s").n_unique())
    assert dict(outcomes.iter_rows()) == {"mori": 1, "learned": 2}


def test_cache_aware_is_explained_where_a_system_prompt_crowds_one_replica():
    """Every prompt starts with the same half, so all follow the first."""
    fields = {"output_tokens": 500, "output_exact": True}
    store = store_of([hashed_request(n, [99, n], time_s=n / 10, **fields) for n in range(16)])
    crowded = agenttrace.simulate(store, router="cache-aware")
    assert crowded.table["imbalance"][0] == pytest.approx(4)
    assert "crowds one replica" in repr(crowded)
    spread = agenttrace.simulate(store, router="cache-aware:match_threshold=0.6")
    assert "crowds one replica" not in repr(spread)


def test_larus_gap_counts_from_the_finish(unseen_store):
    """A return that is uniform over the 200 s from a request's start is due halfway through what is
    left of them."""
    edges_s = np.arange(1.0, 201)

    class Uniform(Predictions):
        def predictor(self, name, method=None):
            return SimpleNamespace(settings={"age_edges_s": edges_s}, input_names=())

        def predict(self, predictor, outputs=None):
            return {"survival": np.tile(1 - edges_s / 200, (len(took_s), 1))}

    compiled = Simulator(load_workload(unseen_store)).compiled
    took_s = compiled.workload.requests["duration_s"].to_numpy()
    gap_s = laru_gaps(Uniform(compiled, None))["predicted_gap_s"]
    assert took_s.max() > 10
    assert np.abs(gap_s - (200 - took_s) / 2)[took_s < 190].max() < 0.01


def test_tenants_come_from_annotations_and_stay_text(unseen_store, tmp_path):
    ids = unseen_store.sessions["session_id"]
    pl.DataFrame({"session_id": ids, "tenant": ["<b>$x$", "b"] * (len(ids) // 2)}).write_csv(
        tmp_path / "a.csv"
    )
    result = agenttrace.simulate(
        unseen_store,
        queue="fcfs,vtc",
        annotations=tmp_path / "a.csv",
        concurrency="4,8",
        seed="1,2",
    )
    row = result.to_json()[0]
    assert sum(tenant["input_tokens"] for tenant in row["tenants"]) == row["input_tokens"]
    page = result.save(tmp_path / "r.html").read_text()
    for text in ("Latency against load", "Missed blocks by cause", "Replicas over", "&lt;b&gt;$x$"):
        assert text in page
    assert "Range over 2 seeds" in page
    assert "synthetic" in page


def test_a_run_that_rejects_everything_still_reports(unseen_store, tmp_path):
    result = agenttrace.simulate(unseen_store, capacity=64, router="sticky,random")
    assert (result.table["rejected"] == result.table["requests"]).all()
    assert result.to_json()[0]["slo_share"] == 0
    assert "fit no replica" in result.save(tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"router": "dinamo"}, "Did you mean 'dynamo'"),
        ({"queue": "mlfq:levels=0"}, "levels must be a whole number from 1 to 32"),
        ({"replicas": 0}, "replicas must be a whole number from 1"),
        ({"replicas": 2, "prefill_replicas": 2}, "leave none of the 2 to decode"),
        ({"tensor_parallel": 1}, "weights leave no room for KV on 1 x h200"),
        ({"capacity": 10}, "less than one block"),
        ({"host_capacity": "lots"}, "not a capacity"),
        ({"concurrency": 4, "rate": 1}, "give one of concurrency, rate and speedup"),
        ({"rate": "nan"}, "rate must be a number"),
        ({"noise": 0.5}, "none were given"),
        ({"router": "ppd"}, "needs separate prefill and decode replicas"),
        ({"prefetch": "pbkv"}, "needs a KV tier"),
        ({"system": "learned"}, "needs the return-time predictor"),
        ({"subagents": "maybe"}, "unknown subagent mode"),
        ({"as_model": "gpt*=qwen3-coder-480b"}, "no logged model matches 'gpt\\*'"),
        ({"as_model": "*=qwen3-8b", "model": "qwen3-32b"}, "no replica serves qwen3-8b"),
        ({"annotations": pl.DataFrame({"session_id": ["a"], "dedline_s": [1]})}, "dedline_s"),
        (
            {"annotations": pl.DataFrame({"session_id": ["a"], "deadline_s": ["x"]})},
            "1: deadline_s is 'x'",
        ),
        ({"cluster_file": "/no/such.toml"}, "No such file"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(unseen_store, options, message):
    with pytest.raises(InputError, match=message):
        agenttrace.simulate(unseen_store, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLUSTER.replace("count", "cuont"), r"unknown field `cuont` - at `\$.replicas\[0\]`"),
        (CLUSTER.replace('"decode"', '"both"'), "prefill replicas but no decode replicas"),
        (CLUSTER + '[[replicas]]\nmodel = "qwen3-8b"', "cannot share a KV tier"),
        ("[[replicas]]\nspeed = 0", "speed"),
    ],
)
def test_a_bad_cluster_file_is_refused_before_the_logs_are_read(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        agenttrace.simulate(tmp_path / "no-logs", cluster_file=tmp_path / "c.toml")


def test_prompts_fit_the_served_model_unless_a_limit_rejects_them(synthetic_store, tmp_path):
    options = {"model": "qwen3-32b", "router": "sticky", "per_request": tmp_path / "r.parquet"}
    too_long = (synthetic_store.requests["input_tokens"] > 40_960).sum()
    (row,) = agenttrace.simulate(synthetic_store, **options).to_json()
    requests = pl.read_parquet(options["per_request"])
    summaries = requests["request_id"].str.ends_with(":summary").sum()
    assert requests["input_tokens"].max() <= 40_960
    assert (row["rejected"], row["requests"]) == (0, synthetic_store.requests.height + summaries)
    assert any(f"by {summaries} compactions" in note for note in row["caveats"])
    limited = agenttrace.simulate(synthetic_store, context_limit="model", **options).table
    assert limited["rejected"].item() == too_long > 0


@pytest.mark.parametrize(("part", "name"), [("router", "sticky"), ("policy", "ttl")])
def test_a_setting_that_the_core_does_not_know_is_an_error(part, name, unseen_store, monkeypatch):
    entry = REGISTRIES[part][name]
    parameters = (*entry.parameters, Parameter("novel", 1.0, "which no C file reads"))
    monkeypatch.setitem(REGISTRIES[part], name, dataclasses.replace(entry, parameters=parameters))
    with pytest.raises(ValueError, match=f"the core has no setting called {part}_novel"):
        agenttrace.simulate(unseen_store, **{part: name})
