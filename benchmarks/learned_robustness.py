"""Prints the table of docs/learned.md: how `learned` does with good and with bad predictions.

    python benchmarks/learned_robustness.py DATA [--keep-models DIR]

The traces, cells and DATA are those of scoreboard.py.
"""

# Smoke run: {data}

import argparse
import tempfile
import warnings
from pathlib import Path

import agenttrace
from scoreboard import TRACES, score

OWN_MODEL_ROWS = {
    "its own": "learned",
    "shuffled": "learned:noise=shuffled",
    "inverted": "learned:noise=inverted",
}


def lead_points(table, policy):
    """The least and the greatest lead over LRU among the cells, in points of hit rate."""
    lead = 100 * (table.filter(policy=policy)["hit_rate"] - table.filter(policy="lru")["hit_rate"])
    return f"{lead.min():+z.1f} to {lead.max():+z.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep-models", type=Path, help="a folder that keeps them between runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore", agenttrace.AgenttraceWarning)
    rows = {name: [] for name in [*OWN_MODEL_ROWS, *(f"fitted on {t.title}" for t in TRACES)]}
    with tempfile.TemporaryDirectory() as scratch:
        models = options.keep_models or Path(scratch)
        # This pass also fits every trace's models, which the next one lends to the others.
        for trace in TRACES:
            policies = ["lru", *OWN_MODEL_ROWS.values()]
            table = score(trace, options.data / trace.folder, models / trace.folder, policies)
            print(
                trace.title, "gap_closed:", *table.filter(policy="learned")["gap_closed"].round(2)
            )
            for name, policy in OWN_MODEL_ROWS.items():
                rows[name].append(lead_points(table, policy))
        for lender in TRACES:
            for trace in TRACES:
                data, lent = options.data / trace.folder, models / lender.folder
                table = None if trace is lender else score(trace, data, lent, "lru,learned")
                cell = "" if table is None else lead_points(table, "learned")
                rows[f"fitted on {lender.title}"].append(cell)
    print(f"| Predictions | {' | '.join(trace.title for trace in TRACES)} |\n|---|--:|--:|--:|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
