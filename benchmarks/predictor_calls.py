"""Times one call through agenttrace_predictors beside the bare ONNX Runtime call, and a whole fit.

    python benchmarks/predictor_calls.py LOGS [--models DIR]

Without --models it first fits every predictor on LOGS, and prints how long that took. The bare call
gets tensors that are ready; the library gets plain Python values of real requests. Both use one
thread and report CPU time, as the best of several rounds.
"""

# Smoke run: {store} --models {models}

import argparse
import tempfile
import time
from pathlib import Path

import agenttrace
import agenttrace_predictors
from agenttrace.workload.history import RequestHistory, ToolCallHistory
from agenttrace.workload.source import load_workload
from agenttrace_predictors.runtime import open_session

CALLS = 200
ROUNDS = 7


def microseconds(call, arguments):
    started = time.process_time()
    for argument in arguments:
        call(argument)
    return (time.process_time() - started) / len(arguments) * 1e6


def compare(predictor, file, history):
    columns = history.inputs(predictor.input_names)
    count = len(next(iter(columns.values())))
    rows = range(0, count, count // CALLS + 1)
    feeds = [{name: values[row : row + 1] for name, values in columns.items()} for row in rows]
    plain = [{name: values.tolist()[0] for name, values in feed.items()} for feed in feeds]
    session = open_session(file.read_bytes(), threads=1)
    rounds = [
        (
            microseconds(lambda feed: session.run(None, feed), feeds),
            microseconds(lambda values: predictor.predict(**values), plain),
        )
        for _ in range(ROUNDS)
    ]
    return map(min, zip(*rounds, strict=True))


def report(models, workload):
    bundle = agenttrace_predictors.load(models)
    print(f"{'graph':34}{'size KB':>9}{'bare us':>9}{'library us':>12}{'ratio':>7}")
    for name, entry in bundle.manifest["predictors"].items():
        history = (ToolCallHistory if name == "tool-latency" else RequestHistory)(workload)
        for method, graph in (entry["methods"] or {None: entry}).items():
            file = models / graph["file"]
            bare, ours = compare(bundle[name].methods.get(method, bundle[name]), file, history)
            size_kb = file.stat().st_size / 1000
            print(f"{file.name:34}{size_kb:9.0f}{bare:9.0f}{ours:12.0f}{ours / bare:7.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("logs")
    parser.add_argument("--models", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        store = agenttrace.open(arguments.logs)
        if arguments.models is None:
            fitted = agenttrace.fit(store, out=scratch)
            wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
            print(f"fitted {len(fitted.metrics)} in {wall_s:.0f} s ({cpu_s:.0f} s of CPU)")
        report(arguments.models or Path(scratch), load_workload(store))


if __name__ == "__main__":
    main()
