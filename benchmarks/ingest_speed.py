"""Times a whole ingest beside ``json.loads`` alone, in CPU seconds on one core.

    python benchmarks/ingest_speed.py FOLDER...

The peer only reads each file and parses its lines. The ingest also de-duplicates, builds the prefix
forest, and writes and flushes a store. Neither includes starting Python or importing.
"""

# Smoke run: {logs} --repeats 1

import argparse
import contextlib
import json
import os
import tempfile
import warnings
from pathlib import Path

from timing import cpu_seconds

os.environ["POLARS_MAX_THREADS"] = "1"

import agenttrace


def parse_only(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):
                    json.loads(line)


def ingest(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as store:
        agenttrace.ingest(folder, store, jobs=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", agenttrace.AgenttraceWarning)
    print(f"{'folder':<24}{'MB':>6}{'json.loads s':>14}{'ingest s':>10}{'ratio':>7}")
    for folder in arguments.folders:
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        # Taking turns spreads a busy machine's noise over both.
        pairs = [
            (cpu_seconds(parse_only, files), cpu_seconds(ingest, folder))
            for _ in range(arguments.repeats)
        ]
        peer_s, ours_s = map(min, zip(*pairs, strict=True))
        size_mb = sum(path.stat().st_size for path in files) / 1e6
        name = "/".join(folder.parts[-2:])
        print(f"{name:<24}{size_mb:>6.0f}{peer_s:>14.2f}{ours_s:>10.2f}{peer_s / ours_s:>7.2f}")


if __name__ == "__main__":
    main()
