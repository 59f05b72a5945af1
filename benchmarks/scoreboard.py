"""Prints, as Markdown, the scoreboard of docs/policies.md: every policy on three public traces.

    python benchmarks/scoreboard.py DATA [--keep-models DIR]

DATA holds weka/train, weka/test, claude-code/train, claude-code/test and mooncake. Models are
fitted on train and policies scored on test. For Mooncake, the first 60% of the hour fits the models
and warms the cache, and the rest is scored. Requests are in flight, and figures are pooled over the
cells that are not overloaded.
"""

# Smoke run: {data}

import argparse
import functools
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import polars as pl

import agenttrace
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.training.api import fit_split
from agenttrace.training.bundles import open_models
from agenttrace.training.split import Split
from agenttrace.workload.source import load_workload

TRAINING_SHARE_OF_TIME = 0.6
loaded = functools.cache(load_workload)


@dataclass(frozen=True)
class Trace:
    title: str
    folder: str
    # With none, the whole trace is scored, with the models of another.
    predictors: list[str]
    concurrencies: list[int | None]
    capacities: list[int | str]


TRACES = (
    Trace("Weka", "weka", ["return-time", "reuse", "next-agent"], [16, 32, 64], ["1M", "2M", "4M"]),
    Trace(
        "Mooncake",
        "mooncake",
        ["return-time", "reuse"],
        [None],
        [512 * n * 1000 for n in (2, 4, 8, 16)],
    ),
    Trace(
        "Claude Code",
        "claude-code",
        ["return-time", "reuse", "tool-latency", "next-agent"],
        [8, 16],
        ["0.25M", "0.5M", "1M"],
    ),
)


def score(trace, data, models, policy="all", with_overloaded=False):
    """A row for each policy and each cell that a server could have."""
    is_split = (data / "train").is_dir()
    scored, warm_up = loaded(data / "test" if is_split else data), None
    cut_us = int(scored.time_us[-1] * TRAINING_SHARE_OF_TIME)
    if trace.predictors and not is_split:
        warm_up = f"{cut_us / 1e6}s"
    if not models.exists():
        if is_split:
            split = Split(loaded(data / "train"), scored, "session")
        else:
            rest = scored.filter(pl.col("time_us") >= cut_us)
            split = Split(scored.known_at(cut_us - 1), rest, "time")
        fit_split(split, models, predictor=trace.predictors)
    if warm_up:
        # The models saw only what came before the cut, which warms the cache and is not scored.
        models = open_models(models)
        models.manifest["data"] = {}
    settings = {
        "policy": policy,
        "capacity": trace.capacities,
        "models": models,
        "warm_up": warm_up,
    }
    return pl.concat(
        agenttrace.replay(scored, concurrency=slots, **settings).table
        for slots in trace.concurrencies
    ).filter(~pl.col("overloaded") | with_overloaded)


def pooled(table):
    """Each policy's hit rate, prefill saved and gap closed. All cells score the same requests."""
    means = table.group_by("policy").agg(pl.mean("hit_rate", "prefill_saved"))
    rates = dict(means.select("policy", "hit_rate").iter_rows())
    gap = rates["belady"] - rates["lru"]
    return {
        name: (rate, saved, (rate - rates["lru"]) / gap if gap else 0.0)
        for name, rate, saved in means.iter_rows()
    }


def print_cells(tables):
    print("| Trace | Concurrency | Tokens | `lru` | `learned` | `belady` | `lru_memory` |")
    print("|---|" + "--:|" * 6)
    for trace, table in zip(TRACES, tables, strict=True):
        for (slots, tokens), rows in table.group_by(
            "concurrency", "capacity_tokens", maintain_order=True
        ):
            rates = dict(rows.select("policy", "hit_rate").iter_rows())
            shown = " | ".join(f"{rates[name]:.1%}" for name in ("lru", "learned", "belady"))
            memory = rows.filter(policy="learned")["lru_memory"].item()
            print(f"| {trace.title} | {slots or '-'} | {tokens:,} | {shown} | {memory:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep-models", type=Path, help="a folder that keeps them between runs")
    options = parser.parse_args()
    # Mooncake's warm-up is its training data, and the smoke run has few sessions.
    warnings.simplefilter("ignore", agenttrace.AgenttraceWarning)
    with tempfile.TemporaryDirectory() as scratch:
        models = options.keep_models or Path(scratch)
        tables = [score(t, options.data / t.folder, models / t.folder) for t in TRACES]

    scores = [pooled(table) for table in tables]
    gaps = {name: [each[name][2] for each in scores if name in each] for name in POLICIES}
    headings = [f"{t.title} {measure}" for t in TRACES for measure in ("hits", "prefill", "gap")]
    print(f"| Policy | {' | '.join(headings)} |")
    print("|---|" + "--:|" * len(headings))
    for name in sorted(filter(gaps.get, gaps), key=lambda name: (-mean(gaps[name]), name)):
        figures = [
            "{:.1%} | {:.1%} | {:z.2f}".format(*each[name]) if name in each else "- | - | -"
            for each in scores
        ]
        print(f"| `{name}`{' (oracle)' * POLICIES[name].oracle} | {' | '.join(figures)} |")
    print()
    print_cells(tables)


if __name__ == "__main__":
    main()
