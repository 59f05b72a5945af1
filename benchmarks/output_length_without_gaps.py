"""Scores output-length with the times between requests hidden from it.

    python benchmarks/output_length_without_gaps.py TRAIN_LOGS TEST_LOGS

In some traces the wait before a call holds that call's own duration. This shows the skill that does
not depend on it.
"""

# Smoke run: {store} {store}

import argparse
import tempfile
from dataclasses import replace

import polars as pl

import agenttrace
from agenttrace.workload.source import load_workload

HOUR_US = 3600 * 10**6


def an_hour_apart(logs):
    workload = load_workload(logs)
    time_us = pl.int_range(pl.len(), dtype=pl.Int64).over("session_index") * HOUR_US
    requests = workload.requests.with_columns(time_us=time_us).sort("time_us", "log_order")
    return replace(workload, requests=requests)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("train")
    parser.add_argument("test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as models:
        agenttrace.fit(an_hour_apart(arguments.train), predictor="output-length", out=models)
        print(agenttrace.evaluate(models, an_hour_apart(arguments.test)).table.write_csv())


if __name__ == "__main__":
    main()
