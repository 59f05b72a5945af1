"""Times `plan --people`, and tries its fleets on working days that are built without its code.

    python benchmarks/plan_people.py LOGS [--people 300,600] [--days 20] [--large 3000]

Each folder of LOGS is taken for a person. A day gives each of its people one logged UTC day of one
of those, at random, moved by up to half an hour. It is ingested as a table of calls and served by
`simulate`, on the planned replicas less the spare, and on one fewer.
"""

# Smoke run: {data}/teams --people 4 --days 1 --large 8

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import agenttrace

COUNTS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "output_exact")


def day_of(store, people, seed):
    logged = store.requests.with_columns(date=pl.col("start_time").dt.date())
    days = logged.select("tenant", "date").unique().sort("tenant", "date")
    shift_s = np.random.default_rng(seed).uniform(-1800, 1800, people)
    drawn = days.sample(people, with_replacement=True, seed=seed).with_columns(shift_s=shift_s)
    since_midnight = pl.col("start_time") - pl.col("start_time").dt.truncate("1d")
    ids = ("request_id", "session_id", "context_id")
    return (
        drawn.with_row_index("person")
        .join(logged, on=["tenant", "date"])
        .select(
            *(pl.format("{}-{}", "person", name).alias(name) for name in ids),
            *(*COUNTS, "duration_s", "model", "agent", "compacted"),
            timestamp_s=3600 + since_midnight.dt.total_milliseconds() / 1e3 + pl.col("shift_s"),
        )
    )


def worst_hour_share(day, first_s, replicas, router, folder):
    """By the hours of the clock, as `plan` counts them."""
    agenttrace.simulate(day, replicas=replicas, router=router, per_request=folder / "rows.parquet")
    since_s = pl.col("arrival_s") - pl.col("arrival_s").min()
    hours = pl.read_parquet(folder / "rows.parquet").group_by((first_s + since_s) // 3600 % 24)
    return hours.agg(pl.col("meets_slo").mean())["meets_slo"].min()


def check(store, people, days, folder):
    plan = agenttrace.plan(store, people=people).recommended
    needed = plan["replicas"] - plan["spare_replicas"]
    shares = {count: [] for count in (needed - 1, needed) if count}
    for seed in range(days):
        calls = day_of(store, people, seed)
        day, first_s = agenttrace.open(calls), calls["timestamp_s"].min()
        for count, found in shares.items():
            found.append(worst_hour_share(day, first_s, count, plan["router"], folder))
    print(f"{people} people: {needed} replicas and a spare, behind {plan['router']}")
    for count, found in shares.items():
        print(
            f"  {count} hold the SLO in every hour on {sum(s >= 0.9 for s in found)} of {days} "
            f"days; worst hours {' '.join(f'{share:.2f}' for share in sorted(found))}",
            flush=True,
        )


def time_command(store, people):
    command = [sys.executable, "-m", "agenttrace", "plan", store.path, "--json", "--people"]
    started_s = time.perf_counter()
    plan = json.loads(subprocess.check_output([*command, str(people)]))
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{people} people: {plan['recommended']['replicas']} replicas in "
        f"{time.perf_counter() - started_s:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU seconds "
        f"and {used.ru_maxrss * 1024 / 1e9:.2f} GB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs")
    parser.add_argument("--people", default="300,600")
    parser.add_argument("--days", type=int, default=20, help="to try for each headcount")
    parser.add_argument("--large", type=int, default=3000, help="the headcount to time, or 0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        agenttrace.ingest(options.logs, folder / "store", tenant_from_path=True)
        store = agenttrace.open(folder / "store")
        if options.large:
            time_command(store, options.large)
        for people in filter(None, options.people.split(",")):
            check(store, int(people), options.days, folder)


if __name__ == "__main__":
    main()
