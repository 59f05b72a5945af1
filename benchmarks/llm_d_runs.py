"""Simulates published runs of llm-d and vLLM on agent sessions, before and past the cache's cliff.

    python benchmarks/llm_d_runs.py DATA

DATA holds weka/ and measured/llm_d_weka_runs.csv. As in those runs, all sessions start together
from their first request, and only the first half hour or so counts. Their sessions are of another
release, so ours are run as logged, and then made more like theirs.

The runs are experiments 13 and 20 of zetxqx/thunderagent-original-verification: llm-d's stock
router before vLLM 0.28, with Qwen3-Coder-30B in FP8, on four replicas or on one with a tier of 8.7M
tokens. Each is simulated for five orders of our sessions. To match theirs, our replies are made 1.9
times as long, and sessions that open with over 80,000 tokens are left out.

Past the cliff both sides prefill 75,000 to 90,000 tokens a second on four replicas, so output
follows the ratio of reply to prompt. In the nine runs past a cliff, our throughput as a share of
its peak is 0.98 to 1.17 of theirs, but for one at 0.78. With our sessions as logged it is 0.43 to
0.61, and with only the longer replies 0.61 to 0.82.
"""

# Smoke run: {public} --orders 1

import argparse
from dataclasses import replace
from pathlib import Path

import polars as pl

from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, GroupPlan, standard_tiers
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import load_workload

REPLICA = {"model": "qwen3-coder-30b", "weight_dtype": "fp8", "kv_dtype": "fp8", "gpu": "h100"}
REPLICA |= {"tensor_parallel": 2, "capacity": 2_237_040, "context_limit": "model"}
MAX_GAP_S = 10
# Their replies are 1.5 to 2.3 times as long as ours.
REPLY_SCALE = 1.9
# A third of our sessions open with a longer prompt. Without those, mean prompts are as theirs.
MAX_FIRST_TOKENS = 80_000
KEYS = ["replicas", "host_tokens", "sessions"]


def measures(simulator: Simulator, run: dict, seed: int) -> dict[str, float]:
    plan = ClusterPlan((GroupPlan(run["replicas"]),), standard_tiers(run["host_tokens"] or None))
    cluster, load = build_cluster(plan, **REPLICA), Load(run["sessions"])
    rows = simulator.run(Scenario(cluster, load, seed=seed, router="llm-d")).requests()
    end_s = run["window_s"]
    ended = rows.filter(pl.col("fate") == "served", pl.col("finish_s") <= end_s)
    warm = rows.filter(pl.col("admitted_s").is_between(end_s / 3, end_s))
    return {
        "output_tokens_per_s": ended["output_tokens"].sum() / end_s,
        "hit_rate": warm["hit_tokens"].sum() / warm["input_tokens"].cast(pl.Int64).sum(),
        "tpot_p50_s": ended["tpot_s"].median(),
        "mean_prompt_tokens": ended["input_tokens"].mean(),
        "prefill_tokens_per_s": (ended["input_tokens"] - ended["hit_tokens"]).sum() / end_s,
    }


def compared(workload: Workload, real: pl.DataFrame, orders: int) -> pl.DataFrame:
    """``of_peak`` is the throughput over the highest that so many replicas reached in any run."""
    simulator = Simulator(workload, max_gap_s=MAX_GAP_S)
    ours = pl.DataFrame(
        {key: run[key] for key in KEYS} | measures(simulator, run, seed)
        for run in real.iter_rows(named=True)
        for seed in range(1, orders + 1)
    )
    table = ours.group_by(KEYS).mean().join(real, on=KEYS, suffix="_real").sort(KEYS)
    rates = pl.col("^output_tokens_per_s.*$")
    of_peak = (rates / rates.max().over("replicas")).name.replace("output_tokens_per_s", "of_peak")
    names = ["of_peak", *ours.drop(KEYS).columns]
    pairs = (name + side for name in names for side in ("", "_real"))
    return table.with_columns(of_peak).select(*KEYS, *pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--orders", type=int, default=5, help="of the sessions, to average over")
    arguments = parser.parse_args()
    real = pl.read_csv(arguments.data / "measured/llm_d_weka_runs.csv").filter(router="llm-d")
    logged = load_workload(arguments.data / "weka")
    replies = (pl.col("output_tokens") * REPLY_SCALE).cast(pl.Int32)
    longer = replace(logged, requests=logged.requests.with_columns(replies))
    alike = longer.filter(pl.first("input_tokens").over("session_index") <= MAX_FIRST_TOKENS)
    workloads = {"As logged": logged, "With their replies": longer, "And their prompts": alike}
    for title, workload in workloads.items():
        table = compared(workload, real, arguments.orders)
        # No hit rates are stated for one replica without a tier, which is always past the cliff.
        past = table.filter(pl.col("hit_rate_real").fill_null(0) < 0.5)
        ratios = (past["of_peak"] / past["of_peak_real"]).sort().round(2).to_list()
        with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=240, float_precision=3):
            print(title, table, f"Past the cliff, our of_peak over theirs: {ratios}", sep="\n")
        errors = table["output_tokens_per_s"] / table["output_tokens_per_s_real"] - 1
        print(f"Throughput is too high by a median of {errors.median():.0%}")


if __name__ == "__main__":
    main()
