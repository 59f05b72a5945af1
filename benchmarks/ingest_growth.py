"""Times adding 20 calls to a small store and to one ten times its size, in CPU seconds.

    python benchmarks/ingest_growth.py [--requests 50000]

The logs are synthetic tables of sessions of 25 calls, each of which ends in a tool. Half the new
calls continue a session. Their file's name sorts among the others, as a UUID would. The command's
time includes starting Python, and the function's does not.
"""

# Smoke run: --requests 200 --repeats 1

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

import agenttrace
from timing import cpu_seconds

_ADDED_CALLS = 20
_CALLS_PER_SESSION = 25
_CALLS_PER_FILE = 10_000


def write_calls(folder: Path, first: int, count: int) -> Path:
    number = pl.int_range(first, first + count)
    session, turn = (number + 10) // _CALLS_PER_SESSION, (number + 10) % _CALLS_PER_SESSION
    path = folder / f"{first * 2654435761 % 1_000_003}.csv"
    pl.select(
        request_id="msg_" + number.hash().cast(pl.String).str.zfill(24),
        global_session_id=session.hash().cast(pl.String).str.zfill(36).str.reverse(),
        timestamp_ms=1_767_225_600_000 + 1000 * number,
        duration_ms=200 + number.hash(1) % 600,
        model=pl.format("model-{}", session % 3),
        input_tokens=9000 + 700 * turn + (number.hash(2) % 500).cast(pl.Int64),
        cached_tokens=8000 + 700 * turn,
        output_tokens=1 + number.hash(3) % 500,
        tool=pl.format("tool-{}", number.hash(4) % 12),
        elapsed_s=number.hash(5) % 200 / 1000,
    ).write_csv(path)
    return path


def command_seconds(log: Path, store: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "agenttrace", "ingest", log, "--store", store]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    timers = {
        "command": command_seconds,
        "function": lambda log, store: cpu_seconds(agenttrace.ingest, log, store),
    }
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {Path(scratch, str(n)): n * arguments.requests for n in (1, 10)}
        for folder, size in sizes.items():
            folder.mkdir()
            for first in range(0, size, _CALLS_PER_FILE):
                write_calls(folder, first, min(_CALLS_PER_FILE, size - first))
            agenttrace.ingest(folder, folder / "store", jobs=1)
        print(f"{'requests':<10}" + "".join(f"{n:>10,}" for n in sizes.values()) + "  ratio")
        for name, timer in timers.items():
            timings: dict[Path, list[float]] = {folder: [] for folder in sizes}
            # Taking turns spreads a busy machine's noise over both.
            for folder in [*sizes] * arguments.repeats:
                log = write_calls(folder, sizes[folder], _ADDED_CALLS)
                sizes[folder] += _ADDED_CALLS
                timings[folder].append(timer(log, folder / "store"))
            small_s, large_s = map(min, timings.values())
            print(f"{name:<10}{small_s:>10.2f}{large_s:>10.2f}{large_s / small_s:>7.2f}")


if __name__ == "__main__":
    main()
