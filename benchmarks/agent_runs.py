"""Simulates published runs of vLLM on agent sessions, with estimated and with calibrated costs.

    python benchmarks/agent_runs.py DATA

DATA holds weka/, and measured/ with agent_runs.csv, agent_users.csv and agent_requests/, from
SemiAnalysisAI/InferenceX 7181314. Each run is calibrated on the request logs of the other runs that
have its number of GPUs.

InferenceX replayed Weka's sessions (callanjfox/kv-cache-tester 94f6046) for half an hour on vLLM
0.19, with DeepSeek-R1 in FP4 and FP8 KV on four or eight B200s, at 1 to 128 users, with and without
host memory. The runs in which the server did not stall are simulated, three times each. Reply
lengths are drawn to the run's mean, and up to half of a run's traces are stand-ins for ones that we
lack.

The form of the step cost saw all the runs. Padded batches, tiles of heads and the expanding of
latents were found in their logs and step times, and the first two were then confirmed in the
kernels' source.
"""

# Smoke run: {public} --every 100 --draws 1

import argparse
import functools
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import agenttrace
from agenttrace.hardware.models import find_model

MODEL = {"model": "deepseek-v3", "weight_dtype": "fp4", "kv_dtype": "fp8"}
# As the client ran: it left a session at the first longer prompt, and cut the gaps between turns.
MAX_PROMPT_TOKENS, MAX_GAP_S = 128_000, 60
# Sessions in reserve, for a simulation that gets further than the real run did.
SPARE_USERS = 8


@functools.cache
def entries_of(path: Path) -> list[dict]:
    return json.loads(path.read_bytes())["requests"]


def turns_from(path: Path, first: int) -> list[dict]:
    """The main agent's, since the client replayed hardly any subagents."""
    turns = (entry for entry in entries_of(path)[first:] if entry["type"] != "subagent")
    return list(itertools.takewhile(lambda turn: turn["in"] <= MAX_PROMPT_TOKENS, turns))


def write_sessions(data: Path, run: dict, replies: np.ndarray, seed: int, folder: Path) -> None:
    """The run's users. One whose trace is not at hand gets another, from the same request on."""
    random, traces = np.random.default_rng(seed), sorted(data.glob("weka/*/*.json"))
    by_name = {path.stem: path for path in traces}
    users = pl.read_csv(data / "measured/agent_users.csv").filter(run=run["run"]).sort("user")
    starts = [*users.select("trace", "first_request").rows(), *[(None, 0)] * SPARE_USERS]
    # No user gets near this many turns, and leaving out the rest saves time.
    most_turns = 5 + 3 * run["requests"] // run["concurrency"]
    for user, (name, first) in enumerate(starts):
        turns = turns_from(by_name[name], first) if name in by_name else []
        while not turns:
            turns = turns_from(random.choice(traces), first)
            first = first * 9 // 10
        # The server's replies were not the traces'. They are drawn from those that it gave.
        outputs = random.choice(replies, most_turns) * run["output_tokens"] / replies.mean()
        at_s, requests = 0.0, []
        for turn, output in zip(turns, outputs, strict=False):
            at_s += 1 + min(turn.get("think_time") or 0, MAX_GAP_S) if requests else 0
            requests.append(turn | {"t": at_s, "api_time": 1, "out": max(2, round(output))})
        session = {"id": f"user-{user:04}", "hash_id_scope": "local", "requests": requests}
        (folder / f"{user:04}.json").write_text(json.dumps(session))


def request_logs(data: Path, runs: pl.DataFrame) -> pl.DataFrame:
    """They lack cached_tokens. The server's own hit rate tells them, where it is near an end."""
    logs = [
        pl.read_csv(path, infer_schema_length=None).with_columns(run=pl.lit(path.stem))
        for path in sorted(data.glob("measured/agent_requests/*.csv"))
    ]
    hit_rate = pl.col("gpu_hit_rate") + pl.col("host_hit_rate")
    cached = pl.when(hit_rate > 0.75).then("reusable_tokens").when(hit_rate < 0.05).then(0)
    known = runs.select("run", "tp", "gpu_hit_rate", "host_hit_rate")
    joined = pl.concat(logs, how="vertical_relaxed").join(known, on="run", maintain_order="left")
    return joined.with_columns(cached_tokens=cached).drop_nulls("cached_tokens")


def measures(store: Path, run: dict, calibration: pl.DataFrame | None) -> dict[str, float]:
    """Over as long as the real run lasted."""
    # vLLM 0.19 keeps a copy of the latent KV in host memory for each GPU.
    copy_bytes = run["tp"] * find_model(*MODEL.values()).kv_bytes_per_token
    rows_file = store.with_name("requests.parquet")
    agenttrace.simulate(
        store,
        **MODEL,
        gpu=run["gpu"],
        tensor_parallel=run["tp"],
        expert_parallel=run["ep"],
        replicas=1,
        router="sticky",
        host_capacity=run["host_gib"] and run["host_gib"] * 2**30 // copy_bytes,
        concurrency=run["concurrency"],
        steady=False,
        calibration=calibration,
        per_request=rows_file,
    )
    rows, end_s = pl.read_parquet(rows_file), run["duration_s"]
    admitted = rows.filter(pl.col("admitted_s") <= end_s)
    finished = rows.filter(pl.col("finish_s") <= end_s)
    done = (end_s - rows["first_token_s"]) / (rows["finish_s"] - rows["first_token_s"])
    return {
        "hit_rate": admitted["hit_tokens"].sum() / admitted["input_tokens"].sum(),
        "output_tokens_per_s": (rows["output_tokens"] * done.clip(0, 1)).sum() / end_s,
        "ttft_p50_s": finished["ttft_s"].median(),
        "tpot_p50_s": finished["tpot_s"].median(),
    }


def compared(data: Path, run: dict, logs: pl.DataFrame, draws: int) -> list[dict]:
    others = logs.filter(pl.col("tp") == run["tp"], pl.col("run") != run["run"])
    rows = []
    for seed in range(draws):
        with tempfile.TemporaryDirectory() as name:
            (sessions := Path(name, "sessions")).mkdir()
            write_sessions(data, run, logs["output_tokens"].to_numpy(), seed, sessions)
            agenttrace.ingest(sessions, store := Path(name, "store"))
            for costs, calibration in (("estimated", None), ("calibrated", others)):
                rows.append({"run": run["run"], "costs": costs} | measures(store, run, calibration))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every nth run")
    parser.add_argument("--draws", type=int, default=3, help="of replies and missing traces")
    arguments = parser.parse_args()
    runs = pl.read_csv(arguments.data / "measured/agent_runs.csv")
    logs = request_logs(arguments.data, runs)
    clean = runs.filter(clean=1).sort("tp", "host_gib", "concurrency").gather_every(arguments.every)
    rows = [
        row
        for run in clean.iter_rows(named=True)
        for row in compared(arguments.data, run, logs, arguments.draws)
    ]
    simulated = pl.DataFrame(rows).group_by("run", "costs", maintain_order=True).mean()
    names = ("output_tokens_per_s", "ttft_p50_s", "tpot_p50_s")
    table = simulated.join(clean, on="run", suffix="_real", maintain_order="left").select(
        "run",
        "costs",
        "hit_rate",
        *((pl.col(name) / pl.col(f"{name}_real")).alias(f"{name}_ratio") for name in names),
        real_hit_rate=pl.col("gpu_hit_rate") + pl.col("host_hit_rate"),
    )
    errors = table.select(
        "costs",
        (pl.col("^.*_ratio$") - 1).abs().name.replace("_ratio", "_error"),
        hit_rate_error=(pl.col("hit_rate") - pl.col("real_hit_rate")).abs(),
    ).group_by("costs", maintain_order=True)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        print(table.sort("costs", maintain_order=True))
        print("Median errors:", errors.median(), "Largest errors:", errors.max(), sep="\n")
        too_high = table.group_by("costs").agg((pl.col("output_tokens_per_s_ratio") > 1).sum())
        print("Runs with too much throughput:", too_high, sep="\n")


if __name__ == "__main__":
    main()
