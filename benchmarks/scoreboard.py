"""Prints, as Markdown, the scoreboard of docs/policies.md: every policy on three public traces.

    python benchmarks/scoreboard.py DATA [--keep-models DIR]

DATA holds weka/train, weka/test, claude-code/train, claude-code/test and mooncake. Models are
fitted on train and policies scored on test. For Mooncake, the first 60% of the hour fits the models
and warms the cache, and the rest is scored.
"""

# Smoke run: {data}

import argparse
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import polars as pl

import agenttrace
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.training.api import fit_split
from agenttrace.training.split import Split
from agenttrace.workload.source import load_workload

TRAINING_SHARE_OF_TIME = 0.6


@dataclass(frozen=True)
class Trace:
    title: str
    folder: str
    predictors: list[str]
    concurrencies: list[int | None]
    capacities: list[int | str]


TRACES = (
    Trace("Weka", "weka", ["return-time", "next-agent"], [32, 128], ["1M", "2M", "4M"]),
    Trace("Mooncake", "mooncake", ["return-time"], [None], [512 * n * 1000 for n in (2, 4, 8, 16)]),
    Trace(
        "Claude Code",
        "claude-code",
        ["return-time", "tool-latency", "next-agent"],
        [16],
        ["0.25M", "0.5M"],
    ),
)


def score(trace, data, models, policy="all"):
    """A row for each policy and cell."""
    warm_up = None
    if (data / "train").is_dir():
        train, scored = load_workload(data / "train"), load_workload(data / "test")
        split = Split(train, scored, "session")
    else:
        scored = load_workload(data)
        cut_us = int(scored.time_us[-1] * TRAINING_SHARE_OF_TIME)
        rest = scored.filter(pl.col("time_us") >= cut_us)
        split, warm_up = Split(scored.known_at(cut_us - 1), rest, "time"), f"{cut_us / 1e6}s"
    if not models.exists():
        fit_split(split, trace.predictors, models, 0)
    settings = {
        "policy": policy,
        "capacity": trace.capacities,
        "models": models,
        "warm_up": warm_up,
    }
    return pl.concat(
        agenttrace.replay(scored, concurrency=slots, **settings).table
        for slots in trace.concurrencies
    )


def cells(rows):
    if not rows["gap_closed"].count():
        return ["-"] * 3
    hit_rate, gap, memory = rows.select("hit_rate", "gap_closed", "lru_memory").mean().row(0)
    return [f"{hit_rate:.1%}", f"{gap:z.2f}", f"{memory:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep-models", type=Path, help="a folder that keeps them between runs")
    options = parser.parse_args()
    # Mooncake's warm-up is its training data, and 128 slots are over half of Weka's sessions.
    warnings.simplefilter("ignore", agenttrace.AgenttraceWarning)
    with tempfile.TemporaryDirectory() as scratch:
        models = options.keep_models or Path(scratch)
        tables = [score(t, options.data / t.folder, models / t.folder) for t in TRACES]

    by_trace = pl.concat(table.group_by("policy").agg(pl.mean("gap_closed")) for table in tables)
    means = dict(by_trace.group_by("policy").mean().iter_rows())
    headings = [f"{t.title} {measure}" for t in TRACES for measure in ("hits", "gap", "memory")]
    print(f"| Policy | {' | '.join(headings)} |")
    print("|---|" + "--:|" * len(headings))
    for name in sorted(means, key=lambda name: (-(means[name] or 0), name)):
        figures = [cell for table in tables for cell in cells(table.filter(policy=name))]
        print(f"| `{name}`{' (oracle)' * POLICIES[name].oracle} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
