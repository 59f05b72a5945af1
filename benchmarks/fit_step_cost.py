"""Fits the constants of hardware/estimate.py to real servers, and prints their held-out errors.

    python benchmarks/fit_step_cost.py DATA

DATA holds measured/ and model-configs/. At fixed lengths the fit uses a formula for a closed loop's
steady state, since it tries each row thousands of times. The errors come from the simulator itself,
with the row's family of models left out of the fit.

measured/fixed_length.csv and model-configs/ are silicon_sample.csv and the configs of
ai-dynamo/aiconfigurator 095f58a, less repeats and rows whose layout cannot be right.
measured/sglang_recv_interval.csv is from the launch scripts of SemiAnalysisAI/InferenceX 7181314,
and measured/long_prompts.csv, to which nothing is fitted, from its 843c625.

Each row is one replica under a closed loop of clients. DeepSeek, Kimi and GLM-5 count as one
family. The fit also takes TPOTs from NVIDIA's runs of Llama 3 8B and Qwen3, and a TPOT that is too
quick weighs 1.5 times. The two constants for a cached token are fitted to the TTFTs of the agent
runs that stalled, which agent_runs.py leaves out.

The rows of Llama 3 70B, gpt-oss-120b and Kimi K2.5 (955) have errors of 24% for TTFT and 12% for
TPOT. Those of DeepSeek-R1, GLM-5 and Qwen3.5 (684) have 33% and 18%. They may have speculated, so
only their TTFTs are fitted. Most of their SGLang servers looked for new requests only every 10 or
30 steps, and that wait is added. docs/hardware.md gives both sets together, by kind of model.
"""

# Smoke run: {public} --every 100

import argparse
import functools
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from scipy.optimize import least_squares

from agent_runs import MODEL, request_logs
from agenttrace.experiment.cluster.cluster_file import GroupPlan
from agenttrace.experiment.cluster.group import deployment_of
from agenttrace.experiment.options import STEP_TOKENS
from agenttrace.hardware.cost import Cost
from agenttrace.hardware.deployment import Deployment
from agenttrace.hardware.estimate import Efficiency, estimate_cost, model_kind
from agenttrace.hardware.latency_logs import read_latencies
from agenttrace.hardware.measurements import measurements_of, ttft_s
from fixed_lengths import ROUNDS, group_of, read_rows, simulated

# Guesses, which each fit starts from and is drawn to. The shipped constants have seen every family.
GUESS = Efficiency(
    *(40e-6, 20e-6, 10e-6, 0.8, 0.6, 0.3, 0.5, 0.7, 20e-6, 0.01, 2e-6, 10, 3e-3, 1e-3)
)
GUESS_WEIGHT = 0.3
# Engines differ twice as much in TTFT as in TPOT.
TTFT_WEIGHT = 0.5
# A TPOT that is too quick passes a design that will miss its target, so it costs more.
TOO_QUICK_WEIGHT = 1.5
# Kimi and GLM-5 have DeepSeek's architecture, so the three are held out together.
FAMILIES = {
    **dict.fromkeys(("llama-3-8b", "llama-3-70b"), "llama"),
    **dict.fromkeys(("qwen3-32b", "qwen3-235b"), "qwen3"),
    **dict.fromkeys(("deepseek-v3", "kimi-k2.5", "glm-5"), "deepseek"),
}
TPOT_TARGET_S = 0.02
IS_INFERENCEX, IS_PLAIN = pl.col("source") == "inferencex", pl.col("maybe_mtp") == 0

Logs = list[tuple[Deployment, pl.DataFrame]]

deployed = functools.cache(deployment_of)


def steady_state(cost: Cost, rows: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Mean TTFT and TPOT. Here each field of ``cost`` is an array, with a value for each row."""
    mean_ratio, clients = (1 + rows["length_ratio"]) / 2, rows["concurrency"]
    prompt, output = rows["input_tokens"] * mean_ratio, rows["output_tokens"] * mean_ratio
    context = prompt + output / 2
    running = np.clip(rows["kv_tokens"] / context, 1, clients)

    longest = (rows["input_tokens"] + rows["output_tokens"] + context) / 2

    def step_s(decodes: np.ndarray, *prefill: np.ndarray | int) -> np.ndarray:
        read_tokens = cost.read_tokens(decodes, decodes * context, longest * (decodes > 0))
        return cost.step_time_s(decodes, read_tokens, *prefill)

    steps, work_s = np.ceil(prompt / STEP_TOKENS), cost.prefill_work_s(0, prompt)
    prefill_s = steps * step_s(running - 1, prompt / steps, work_s / steps)
    # Every other client prefills once during a reply.
    stalled_s = (running - 1) * (prefill_s - steps * step_s(running - 1)) / output
    tpot_s = step_s(running) + stalled_s
    # A request waits for half of the step under way, and in the first round for half of the others.
    prefilling = stalled_s / tpot_s
    joining_s = ((1 - prefilling) * step_s(running) * (running > 1) + prefilling * prefill_s) / 2
    joining_s += rows["unheard_steps"] * step_s(running - 1)
    full_steps = prompt / STEP_TOKENS
    each_s = full_steps * step_s(running / 2, STEP_TOKENS, work_s / full_steps)
    burst_s = (running - 1) / 2 * each_s / ROUNDS
    memory_s = (clients - running) / running * tpot_s * output
    delay_s = cost.request_s + cost.prompt_token_s * prompt
    return delay_s + joining_s + burst_s + memory_s + prefill_s, tpot_s


def stalled_runs(data: Path) -> Logs:
    """The unqueued TTFTs of the agent runs that agent_runs.py does not score."""
    runs = pl.read_csv(data / "measured/agent_runs.csv").filter(clean=0)
    found = []
    for (gpus,), log in request_logs(data, runs).group_by("tp", maintain_order=True):
        deployment = deployed(GroupPlan(**MODEL, gpu="b200", tensor_parallel=gpus))
        measured = measurements_of(read_latencies(log), STEP_TOKENS, estimate_cost(deployment))
        found.append((deployment, measured.ttfts))
    return found


def fit(rows: pl.DataFrame, logs: Logs) -> Efficiency:
    """It leaves out the TPOTs that may have speculated, and the TTFTs of an unknown client."""
    keys = [(group_of(row), row["engine"]) for row in rows.iter_rows(named=True)]
    distinct = list(dict.fromkeys(keys))
    place = [distinct.index(key) for key in keys]
    columns = {name: rows[name].to_numpy() for name in rows.columns}
    columns["kv_tokens"] = np.array([deployed(group).spare_kv_tokens for group, _ in keys])
    has_ttft, has_tpot = rows.select(IS_INFERENCEX, IS_PLAIN).to_numpy().T

    def constants(log_factors: np.ndarray) -> Efficiency:
        return Efficiency(*(GUESS * np.exp(log_factors)).tolist())

    def residuals(log_factors: np.ndarray) -> np.ndarray:
        efficiency = constants(log_factors)
        costs = [estimate_cost(deployed(group), efficiency, engine) for group, engine in distinct]
        terms = np.array([msgspec.structs.astuple(cost) for cost in costs])
        ttfts, tpots = steady_state(Cost(*terms[place].T), columns)
        ttft_errors = TTFT_WEIGHT * np.log(ttfts / columns["ttft_s"])[has_ttft]
        tpot_errors = np.log(tpots / columns["tpot_s"])[has_tpot]
        tpot_errors[tpot_errors < 0] *= TOO_QUICK_WEIGHT
        log_errors = (
            np.log(ttft_s(estimate_cost(on, efficiency), log) / log["measured_s"].to_numpy())
            for on, log in logs
        )
        return np.concatenate([ttft_errors, tpot_errors, *log_errors, GUESS_WEIGHT * log_factors])

    # No share of a peak is above 1.
    most = [
        -np.log(value) if "share" in name else np.inf for name, value in GUESS._asdict().items()
    ]
    start = np.zeros(len(GUESS))
    return constants(
        least_squares(residuals, start, bounds=(-np.inf, most), loss="soft_l1", f_scale=0.1).x
    )


def held_out(rows: pl.DataFrame, logs: Logs) -> pl.DataFrame:
    """The InferenceX rows, each with its simulated latencies."""
    scored = []
    for (family,), own in rows.filter(IS_INFERENCEX).group_by("family", maintain_order=True):
        others = rows.filter(pl.col("family") != family)
        efficiency = fit(others, [] if family == FAMILIES[MODEL["model"]] else logs)
        for row in own.iter_rows(named=True):
            deployment = deployed(group_of(row))
            ttft, tpot = simulated(row, estimate_cost(deployment, efficiency, row["engine"]))
            scored.append(row | {"kind": model_kind(deployment.model), "ttft": ttft, "tpot": tpot})
    return pl.DataFrame(scored, infer_schema_length=None)


def errors(scored: pl.DataFrame, *keys: str) -> pl.DataFrame:
    ratios = {name: pl.col(name) / pl.col(f"{name}_s") for name in ("ttft", "tpot")}
    misses = pl.col("tpot_s") > TPOT_TARGET_S
    return (
        scored.group_by(keys)
        .agg(
            rows=pl.len(),
            **{f"{name}_error": (ratio - 1).abs().median() for name, ratio in ratios.items()},
            **{f"{name}_ratio": ratio.median() for name, ratio in ratios.items()},
            tpot_error_p90=(ratios["tpot"] - 1).abs().quantile(0.9),
            misses=misses.sum(),
            misses_passed=(misses & (pl.col("tpot") <= TPOT_TARGET_S)).sum(),
        )
        .sort(keys)
    )


def long_prompts(data: Path) -> float:
    """Simulated over measured throughput, on a benchmark of GLM-5 that no fit uses."""
    ratios = []
    for row in pl.read_csv(data / "measured/long_prompts.csv").iter_rows(named=True):
        row |= {"config": str(data / f"model-configs/{row['config']}.json"), "unheard_steps": 0}
        ttft, tpot = simulated(row, estimate_cost(deployed(group_of(row))))
        replies_per_s = row["concurrency"] / (ttft + (row["output_tokens"] - 1) * tpot)
        ratios.append(replies_per_s * row["output_tokens"] / row["output_tokens_per_s"])
    return float(np.median(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every nth row")
    arguments = parser.parse_args()
    rows = read_rows(arguments.data).gather_every(arguments.every)
    rows = rows.with_columns(family=pl.col("model").replace(FAMILIES))
    logs = stalled_runs(arguments.data)
    print("Fitted to every family:")
    for name, value in fit(rows, logs)._asdict().items():
        print(f"    {name}: float = {value:.3g}")
    scored = held_out(rows, logs)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        for keys in (["maybe_mtp"], ["kind"], ["maybe_mtp", "model", "engine"]):
            print(errors(scored, *keys))
    print(f"Throughput on long prompts is {long_prompts(arguments.data):.2f} of the measured.")


if __name__ == "__main__":
    main()
