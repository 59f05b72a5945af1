"""Prints the tables of docs/policies.md: `learned` beside its rivals, and with bad predictions.

    python benchmarks/learned_robustness.py DATA [--keep-models DIR]

DATA and the first three traces are those of scoreboard.py. It also takes teams/train and
teams/test, and weka-neon if that is there, whose own models are Weka's.
"""

# Smoke run: {data}

import argparse
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import polars as pl

import agenttrace
from scoreboard import TRACES, Trace, score

WEKA = TRACES[0]
LENDERS = (*TRACES, Trace("Teams", "teams", ["return-time"], [8, 16], ["0.5M", "1M", "2M"]))
NEON = Trace("Newer Weka", "weka-neon", [], [8, 16, 31], ["1M", "2M", "4M"])
# Memory is tight in these. In the last, running prompts alone often exceed it.
PRESSED = (
    replace(WEKA, concurrencies=[32], capacities=["2M", "4M"]),
    replace(WEKA, concurrencies=[128], capacities=["4M"]),
)
RIVALS = (
    *("lru", "arc", "lru-cost", "learned:cost_power=0", "learned", "learned:cost_power=1"),
    *("belady", "belady-cost"),
)
OWN_MODEL_ROWS = {
    "its own": "learned",
    "shuffled": "learned:noise=shuffled",
    "inverted": "learned:noise=inverted",
}


def rates(table, policy, measure="hit_rate"):
    return table.filter(policy=policy)[measure]


def print_rivals(data, models):
    table = pl.concat(score(cells, data, models, RIVALS, with_overloaded=True) for cells in PRESSED)
    print(
        "| Policy | Hit rate | Gap closed | In each cell | Prefill saved |\n|---|--:|--:|--:|--:|"
    )
    lru, belady = (rates(table, name).mean() for name in ("lru", "belady"))
    for policy in RIVALS:
        hit_rate, saved = (rates(table, policy, m).mean() for m in ("hit_rate", "prefill_saved"))
        gap = (hit_rate - lru) / ((belady - lru) or 1)
        each = ", ".join(f"{g:z.2f}" for g in rates(table, policy, "gap_closed").fill_null(0))
        print(f"| `{policy}` | {hit_rate:.1%} | {gap:z.3f} | {each} | {saved:.1%} |")


def lead_points(table, policy):
    """The least and the greatest lead over the better of LRU and ARC, in points of hit rate."""
    best = pl.select(pl.max_horizontal(rates(table, "lru"), rates(table, "arc"))).to_series()
    lead = 100 * (rates(table, policy) - best)
    return f"{lead.min():+z.2f} to {lead.max():+z.1f}"


def print_leads(data, models):
    traces = [*LENDERS, *[NEON] * (data / NEON.folder).is_dir()]
    rows = {name: [] for name in [*OWN_MODEL_ROWS, *(f"fitted on {t.title}" for t in LENDERS)]}
    owner = {trace.folder: WEKA if trace is NEON else trace for trace in traces}
    # This pass also fits every trace's models, which the next one lends to the others.
    for trace in traces:
        own, policies = models / owner[trace.folder].folder, ["lru,arc", *OWN_MODEL_ROWS.values()]
        table = score(trace, data / trace.folder, own, policies)
        for name, policy in OWN_MODEL_ROWS.items():
            rows[name].append(lead_points(table, policy))
    for lender in LENDERS:
        row = rows[f"fitted on {lender.title}"]
        for trace in traces:
            if owner[trace.folder] is lender:
                row.append("")
                continue
            table = score(trace, data / trace.folder, models / lender.folder, "lru,arc,learned")
            row.append(lead_points(table, "learned"))
    print(f"| Predictions | {' | '.join(trace.title for trace in traces)} |")
    print("|---|" + "--:|" * len(traces))
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep-models", type=Path, help="a folder that keeps them between runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore", agenttrace.AgenttraceWarning)
    with tempfile.TemporaryDirectory() as scratch:
        models = options.keep_models or Path(scratch)
        print_rivals(options.data / WEKA.folder, models / WEKA.folder)
        print()
        print_leads(options.data, models)


if __name__ == "__main__":
    main()
