"""Runs every benchmark once on a tiny synthetic input, to show that it still works.

    python benchmarks/smoke.py [NAME...]

A benchmark gives its arguments in a line `# Smoke run: ARGUMENTS`, where {logs} stands for a folder
of logs, {store} for their store, {models} for a bundle fitted on it, {trace} for a Mooncake trace,
{data} for a folder laid out like the public data, and {tmp} for an empty folder. One that needs
real measurements takes {public}, the folder in AGENTTRACE_TEST_DATA, and is skipped without it.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import agenttrace
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs

SESSIONS = 16
DATA_FOLDERS = [
    f"{name}/{side}" for name in ("weka", "claude-code", "teams") for side in ("train", "test")
]


def make_inputs(folder: Path) -> dict[str, Path]:
    data, store, models = folder / "data", folder / "store", folder / "models"
    for seed, name in enumerate(DATA_FOLDERS):
        write_synthetic_logs(data / name, SESSIONS, seed)
    logs, trace = data / DATA_FOLDERS[0], data / "mooncake" / "trace.jsonl"
    agenttrace.ingest(logs, store)
    agenttrace.export(store, trace, concurrency=4)
    agenttrace.fit(store, out=models)
    return {"data": data, "logs": logs, "store": store, "models": models, "trace": trace}


def failure(script: Path, inputs: dict[str, Path]) -> str | None:
    line = re.search(r"^# Smoke run:(.*)$", script.read_text(), re.MULTILINE)
    if line is None:
        return "it has no line `# Smoke run: ARGUMENTS`"
    with tempfile.TemporaryDirectory() as empty:
        arguments = [word.format(**inputs, tmp=empty) for word in shlex.split(line[1])]
        done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    return f"exit status {done.returncode}\n{done.stderr}" if done.returncode else None


def main(names: list[str]) -> int:
    here = Path(__file__)
    scripts = [here.with_stem(name) for name in names] or [
        path
        for path in sorted(here.parent.glob("*.py"))
        if path != here
        and '__name__ == "__main__"' in path.read_text()
        and not re.search("# Smoke run: (in conformance|on a GPU)", path.read_text())
    ]
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        inputs = make_inputs(Path(folder))
        if public := os.environ.get("AGENTTRACE_TEST_DATA"):
            inputs["public"] = Path(public)
        for script in scripts:
            if not public and "# Smoke run: {public}" in script.read_text():
                print(f"{script.stem}: skipped, without AGENTTRACE_TEST_DATA")
                continue
            started = time.perf_counter()
            why = failure(script, inputs)
            failed += why is not None
            print(
                f"{script.stem}: {why or 'ran'} ({time.perf_counter() - started:.0f} s)", flush=True
            )
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
