import gzip

import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace.base.errors import InputError
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.description import clusters_of
from agenttrace.experiment.options import Experiment
from agenttrace.hardware.calibration import calibrate
from agenttrace.hardware.cost import Cost
from agenttrace.hardware.deployment import deploy
from agenttrace.hardware.estimate import estimate_cost
from agenttrace.hardware.gpus import GPUS
from agenttrace.hardware.models import find_model
from support.clusters import Call, blocks, cluster_of, group, simulator_of

LLAMA = deploy(find_model("llama-3-70b"), GPUS["h100"])
POINTS = [(500, 0, 1), (9000, 0, 4), (30_000, 0, 2), (60_000, 50_000, 8), (99_000, 0, 1)]
POINTS += [(2000, 1000, 16), (20_000, 19_000, 32), (4000, 0, 64)]
SERVER = Cost(0.025, 4e-5, 2e-9, 5e-8, 0.02, 4e-6, 2e-4)


def benchmark(points=POINTS):
    rows = []
    for prompt, cached, batch in points:
        new = prompt - cached
        pairs = sum(range(cached, prompt)) + new / 2
        ttft_s = 0.05 + 0.01 * -(-new // 8192) + 2e-5 * new + 3e-10 * pairs
        rows.append((prompt, cached, batch, ttft_s, 0.01 + batch * (2e-5 + 4e-8 * prompt)))
    names = ["input_tokens", "cached_tokens", "batch_size", "ttft_s", "tpot_s"]
    return pl.DataFrame(rows, names, orient="row")


def serve(cost, clients, seed):
    """Sessions of three turns on one replica. Sixteen of them overflow its memory."""
    random, calls = np.random.default_rng(seed), []
    for session in range(48):
        length = random.integers(5, 150)
        for turn in range(3):
            length += random.integers(1, 20)
            output = int(random.integers(50, 400))
            calls.append(Call(turn * 2, blocks(session * 1000, length), output, f"s{session}"))
    cluster = cluster_of(group(cost=cost, capacity=300_000))
    return simulator_of(calls, 256).run(Scenario(cluster, Load(concurrency=clients)))


def log_of(outcome):
    return outcome.requests().select(
        "ttft_s",
        timestamp="arrival_s",
        prompt_tokens="input_tokens",
        cached_tokens="hit_tokens",
        completion_tokens="output_tokens",
        latency_s=pl.col("finish_s") - pl.col("arrival_s"),
    )


def test_exact_measurements_give_their_costs_back():
    cost = calibrate(benchmark(), LLAMA, 8192).cost(LLAMA)
    fitted = cost.step_s, cost.token_s, cost.attention_s, cost.kv_read_s, cost.request_s
    assert (*fitted, cost.decode_s) == pytest.approx((0.01, 2e-5, 3e-10, 4e-8, 0.05, 2e-5), 1e-4)


def test_a_log_with_queueing_predicts_another_load():
    logged = serve(SERVER, 14, seed=0)
    assert logged.measures()["queue_p90_s"] > 1
    fit = calibrate(log_of(logged), LLAMA, 8192)
    assert "with queueing" in " ".join(fit.notes)
    assert "time of a batch" not in " ".join(fit.notes)
    costs = SERVER, fit.cost(LLAMA), estimate_cost(LLAMA)
    real, calibrated, estimated = (serve(cost, 5, seed=1).measures() for cost in costs)
    for name in ("ttft_p50_s", "tpot_p50_s"):
        assert calibrated[name] == pytest.approx(real[name], rel=0.08)
    assert estimated["tpot_p50_s"] < 0.8 * real["tpot_p50_s"]


def test_replicas_in_one_log_are_kept_apart():
    logs = [log_of(serve(SERVER, 1, seed)).with_columns(replica=seed) for seed in range(6)]
    fit = calibrate(pl.concat(logs), LLAMA, 8192)
    assert fit.cost(LLAMA).step_time_s(1, 30_000) == pytest.approx(0.0267, rel=0.01)
    assert "time of a batch" in " ".join(fit.notes)


@pytest.mark.parametrize(
    "dates", [{}, {"timestamp": 1.7e9}, {"timestamp": 1.7e9 + 3600 * pl.int_range(12)}]
)
def test_clients_of_a_benchmark_are_interrupted_by_one_anothers_prefills(dates):
    rows = [
        (prompt, 100, clients, 9.0 if clients > 1 else 0.02 + 1e-4 * prompt)
        for prompt in (1000, 2000, 4000, 8000)
        for clients in (1, 8, 32)
    ]
    table = pl.DataFrame(
        rows, ["input_tokens", "output_tokens", "concurrency", "ttft_s"], orient="row"
    )
    stalled_s = (pl.col("concurrency") - 1) * 1e-4 * pl.col("input_tokens") / 99
    fit = calibrate(table.with_columns(tpot_s=0.02 + stalled_s, **dates), LLAMA, 8192)
    assert fit.cost(LLAMA).token_s == pytest.approx(1e-4, rel=0.01)
    assert fit.cost(LLAMA).step_time_s(32, 32 * 8000) == pytest.approx(0.02, rel=0.02)
    assert "no cached_tokens" in " ".join(fit.notes)


def test_stalls_and_replies_that_came_at_once_do_not_move_the_fit():
    spoilt = benchmark(POINTS[:2]).with_columns(ttft_s=pl.lit(600.0), tpot_s=pl.lit(5e-6))
    cost = calibrate(pl.concat([spoilt, benchmark()]), LLAMA, 8192).cost(LLAMA)
    assert (cost.step_s, cost.token_s) == pytest.approx((0.01, 2e-5), rel=0.01)


def test_rows_that_say_nothing_are_counted():
    failed = benchmark(POINTS[:2]).with_columns(ttft_s=None, tpot_s=None)
    fit = calibrate(pl.concat([benchmark(), failed]), LLAMA, 8192)
    assert "It leaves out 2 rows with no length or latency." in fit.notes


def test_errors_are_held_out_and_apart(unseen_store):
    noisy = benchmark().with_columns(pl.col("ttft_s") * pl.Series([0.6, 1.5] * 4))
    row = agenttrace.simulate(unseen_store, router="sticky", calibration=noisy).to_json()[0]
    assert row["cost_model"] == "calibrated"
    assert row["ttft_error"] > 0.3
    assert row["tpot_error"] < 0.02


@pytest.mark.parametrize(("slowing", "even_decodes"), [(1, 0), (1.4375, 23)])
def test_a_calibration_finds_whether_large_batches_read_unevenly(slowing, even_decodes):
    batch = pl.col("batch_size")
    read_s = batch * 4e-8 * pl.col("input_tokens") * pl.when(batch > 23).then(slowing).otherwise(1)
    served = deploy(find_model("llama-3-70b", kv_dtype="fp8"), GPUS["h200"], 8)
    measured = benchmark().with_columns(tpot_s=0.01 + batch * 2e-5 + read_s)
    cost = calibrate(measured, served, 8192).cost(served)
    assert (cost.even_decodes, cost.kv_read_s) == (even_decodes, pytest.approx(4e-8, 0.01))


def test_a_calibration_carries_over_to_a_layout_that_a_study_tries():
    (stated,) = clusters_of(Experiment(model="llama-3-70b", gpu="h100", calibration=benchmark()))
    halved = stated.but(kv_dtype="fp8").groups[0].cost
    assert halved.kv_read_s == pytest.approx(2e-8)
    assert halved.step_s == pytest.approx(0.01)


def test_a_table_is_read_however_it_was_saved(tmp_path):
    table, expected = benchmark(), calibrate(benchmark(), LLAMA, 8192).table["calibrated_s"]
    headers = ["Prompt Tokens", "Cached_Tokens", "Batch size", "TTFT (ms)", "TPOT_s"]
    renamed = table.with_columns(pl.col("ttft_s") * 1000).rename(
        dict(zip(table.columns, headers, strict=True))
    )
    spreadsheet = "Run of Tuesday\r\n" + renamed.write_csv(separator=";", decimal_comma=True)
    (tmp_path / "a.csv").write_text(spreadsheet, encoding="utf-16")
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(table.write_ndjson().encode()))
    table.write_parquet(tmp_path / "c.parquet")
    for file in tmp_path.iterdir():
        found = calibrate(file, LLAMA, 8192).table["calibrated_s"]
        assert found.to_list() == pytest.approx(expected.to_list(), rel=1e-3), file


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (benchmark().drop("tpot_s").write_csv(), "4 rows with input_tokens and tpot_s"),
        (benchmark().write_csv() + "9,0,1,0.1,fast\n", r"m\.csv:10: tpot_s is 'fast'"),
        (benchmark().write_csv() + "9,0\n", r"m\.csv:10: 2 cell"),
        ("", "not a table"),
    ],
    ids=["no-tpot", "word", "short-row", "empty"],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        calibrate(tmp_path / "m.csv", LLAMA, 8192)
