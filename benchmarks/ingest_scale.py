"""Measures how an ingest's time and memory grow, each run in a process of its own.

    python benchmarks/ingest_scale.py copies FOLDER     the logs once, and ten renamed copies
    python benchmarks/ingest_scale.py session FOLDER    the logs joined into one 500 MB session
    python benchmarks/ingest_scale.py synthetic 10000000    that many made-up requests

FOLDER holds Claude Code transcripts or Weka traces. The files are written to a temporary folder.
"""

# Smoke run: synthetic 2000

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_SESSION_BYTES = 500_000_000
_REQUESTS_PER_FILE = 1_000_000
# Prints the time of one statement, without the imports, and the peak memory (in KiB on Linux).
_TIMED = """
import resource, sys, time, warnings
import agenttrace
from agenttrace.workload.snapshot import Workload
warnings.simplefilter("ignore")
ingest, (logs, store, jobs) = agenttrace.ingest, sys.argv[1:]
started = time.process_time(), time.perf_counter()
requests = {}
print(requests, time.process_time() - started[0], time.perf_counter() - started[1])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
INGEST = "ingest(logs, store, jobs=int(jobs)).requests"
_LOAD = "Workload.from_store(agenttrace.open(store), compact=True).requests.height"


def measure(label: str, statement: str, logs: Path, store: Path, jobs: int = 1) -> float:
    """Prints a row, and returns the CPU seconds."""
    command = [sys.executable, "-c", _TIMED.format(statement), str(logs), str(store), str(jobs)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    requests, cpu_s, wall_s, peak_kib = map(float, printed.split())
    peak_mb = peak_kib * 1024 / 1e6
    size_mb = sum(path.stat().st_size for path in logs.rglob("*.*")) / 1e6
    cpu = f"{cpu_s:7.2f} s CPU" if jobs == 1 else " " * 13
    print(
        f"{label:<22}{size_mb:6.0f} MB {requests:12,.0f} requests {cpu} {wall_s:7.2f} s wall "
        f"{peak_mb:6.0f} MB peak",
        flush=True,
    )
    return cpu_s


def renamed(log: bytes, copy: int) -> bytes:
    """With other ids, so that the copy is not de-duplicated away."""
    for start in (b'"msg_', b'"toolu_', b'"sessionId":"', b'"id":"trace_'):
        log = log.replace(start, b"%b%d" % (start, copy))
    return log


def copies(folder: Path, scratch: Path, jobs: int) -> None:
    for copy in range(10):
        (scratch / f"logs/{copy}").mkdir(parents=True)
        for path in folder.iterdir():
            (scratch / f"logs/{copy}" / path.name).write_bytes(renamed(path.read_bytes(), copy))
    once_s = measure("once", INGEST, scratch / "logs/0", scratch / "1")
    tenfold_s = measure("ten times", INGEST, scratch / "logs", scratch / "10")
    measure(f"ten times, {jobs} jobs", INGEST, scratch / "logs", scratch / "parallel", jobs)
    measure("ten times, unchanged", INGEST, scratch / "logs", scratch / "10")
    print(f"ten times the data takes {tenfold_s / once_s:.1f} times the CPU")


def session(folder: Path, scratch: Path) -> None:
    paths = sorted(folder.iterdir())
    is_weka = paths[0].suffix == ".json"
    (scratch / "logs").mkdir()
    with (scratch / "logs" / paths[0].name).open("wb") as file:
        file.write(b'{"id":"one","requests":[' if is_weka else b"")
        for number, path in enumerate(itertools.cycle(paths)):
            if file.tell() >= _SESSION_BYTES:
                break
            if is_weka:
                requests = json.dumps(json.loads(path.read_bytes())["requests"], separators=",:")
                file.write(b"," * (number > 0) + requests[1:-1].encode())
            else:
                log = renamed(path.read_bytes(), number)
                file.write(re.sub(rb'"sessionId":"[^"]*"', b'"sessionId":"one"', log))
        file.write(b"]}" if is_weka else b"")
    measure("one session", INGEST, scratch / "logs", scratch / "store")


def synthetic(requests: int, scratch: Path) -> None:
    """A Mooncake trace of 500 conversations at a time, which end after 20 turns on average."""
    (scratch / "logs").mkdir()
    draw = random.Random(0)
    for first in range(0, requests, _REQUESTS_PER_FILE):
        chats = [(f"{first}-{slot}", "0", 1) for slot in range(500)]
        with (scratch / f"logs/{first:09}.jsonl").open("w") as file:
            for number in range(first, min(first + _REQUESTS_PER_FILE, requests)):
                slot = draw.randrange(len(chats))
                name, ids, blocks = chats[slot] if draw.random() > 0.05 else (number, "0", 1)
                name, ids, blocks = chats[slot] = name, f"{ids},{number - first + 1}", blocks + 1
                file.write(
                    f'{{"timestamp":{number * 10},"session_id":"{name}","hash_ids":[{ids}],'
                    f'"input_length":{blocks * 512},"output_length":{draw.randrange(1, 500)}}}\n'
                )
    measure("synthetic: ingest", INGEST, scratch / "logs", scratch / "store")
    measure("synthetic: load", _LOAD, scratch / "logs", scratch / "store")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["copies", "session", "synthetic"])
    parser.add_argument("input", help="a folder of logs, or a number of requests")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "copies":
            copies(Path(arguments.input), Path(scratch), arguments.jobs)
        elif arguments.what == "session":
            session(Path(arguments.input), Path(scratch))
        else:
            synthetic(int(arguments.input), Path(scratch))


if __name__ == "__main__":
    main()
