"""Sets capacity beside a plain closed-loop sweep, and times advise, on the reference experiment.

    python benchmarks/capacity_search.py LOGS [--models DIR] [--max-gap-s SECONDS]

The plain sweep runs four copies of the sessions at every concurrency near the answer, with all
slots starting at once and every request scored, and takes the best that keeps the SLO.
"""

# Smoke run: {store} --max-gap-s 1 --seed 0

import argparse
import resource
import sys
import time
from pathlib import Path

import polars as pl

import agenttrace
from agenttrace.workload.copies import copied
from agenttrace.workload.source import load_workload

REFERENCE = {
    "cluster_file": Path(__file__).with_name("reference_cluster.toml"),
    "slo_ttft_s": 10,
    "slo_tpot_s": 0.1,
}


def plain_capacity(workload, near_sessions, **options):
    loads = sorted({max(1, round(near_sessions * tenths / 10)) for tenths in range(6, 14)})
    runs = agenttrace.simulate(copied(workload, 4), concurrency=loads, **options).table
    kept = runs.filter(pl.col("slo_share") >= 0.9, pl.col("ttft_mean_s") <= options["slo_ttft_s"])
    return 3600 * (
        kept.group_by("seed").agg(pl.max("requests_per_s"))["requests_per_s"].mean() or 0
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs")
    parser.add_argument("--models")
    parser.add_argument("--max-gap-s")
    parser.add_argument("--seed", default="0,1,2")
    options = vars(parser.parse_args()) | REFERENCE
    workload, models = load_workload(options.pop("logs")), options.pop("models")

    wall_s, cpu_s = time.perf_counter(), time.process_time()
    advice = agenttrace.advise(workload, **options)
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes *= 1 if sys.platform == "darwin" else 1024
    print(
        f"advise: {advice.table.height} changes in {wall_s:.0f} s ({cpu_s:.0f} s of CPU), "
        f"at a peak of {peak_bytes / 1e9:.2f} GB"
    )
    designs = [{"router": "sticky"}] + [{"system": "learned", "models": models}] * bool(models)
    for design in designs:
        (row,) = agenttrace.capacity(workload, **design, **options).to_json()
        plain = plain_capacity(workload, row["concurrent_sessions"] or 1, **design, **options)
        name = row["system"] or row["router"]
        print(f"{name}: capacity {row['requests_per_hour']:.0f}, plain sweep {plain:.0f}")


if __name__ == "__main__":
    main()
