"""Times a whole ingest beside ``json.loads`` alone, in CPU seconds on one core.

    python benchmarks/ingest_speed.py FOLDER... [--against CHECKOUT]

The peer only reads each file and parses its lines. The ingest also de-duplicates, builds the prefix
forest, and writes and flushes a store. CHECKOUT is another version's source, with its core built,
and takes the peer's place. Each run has a process of its own, so that no cache has seen the logs.
Starting Python and importing are not counted. The figures are the best of the repeats.

The manual's folders are test/ of `agenttrace fetch weka`, and 113 transcripts from entireio/cli.
"""

# Smoke run: {logs} --repeats 1

import argparse
import os
import subprocess
import sys
from pathlib import Path

_TIMED = """
import contextlib, json, pathlib, sys, tempfile, time, warnings
from agenttrace import ingest
warnings.simplefilter("ignore")
folder, started = pathlib.Path(sys.argv[1]), time.process_time()
{}
print(time.process_time() - started)
"""
_INGEST = (
    "with tempfile.TemporaryDirectory() as scratch: ingest(folder, scratch + '/store', jobs=1)"
)
_PARSE = """
for path in filter(pathlib.Path.is_file, folder.rglob("*")):
    for line in path.open("rb"):
        with contextlib.suppress(ValueError):
            json.loads(line)
"""


def seconds(statement: str, folder: Path, checkout: Path | None = None) -> float:
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    if checkout:
        environment["PYTHONPATH"] = f"{checkout}{os.pathsep}{checkout / 'predictors'}"
    command = [sys.executable, "-P", "-c", _TIMED.format(statement), str(folder)]
    return float(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    peer, name = (_INGEST, "checkout s") if arguments.against else (_PARSE, "json.loads s")
    print(f"{'folder':<24}{'MB':>6}{name:>14}{'ingest s':>10}{'ratio':>7}")
    for folder in arguments.folders:
        # Taking turns spreads a busy machine's noise over both.
        pairs = [
            (seconds(peer, folder, arguments.against), seconds(_INGEST, folder))
            for _ in range(arguments.repeats)
        ]
        peer_s, ours_s = map(min, zip(*pairs, strict=True))
        size_mb = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        name = "/".join(folder.parts[-2:])
        print(f"{name:<24}{size_mb:>6.0f}{peer_s:>14.3f}{ours_s:>10.3f}{peer_s / ours_s:>7.2f}")


if __name__ == "__main__":
    main()
