"""The benchmarks that need vLLM still run. On inputs this small, their figures mean nothing."""

import runpy
import sys
from pathlib import Path

import pytest
from vllm.v1.core.sched.scheduler import Scheduler

from agenttrace.experiment.cluster import steady
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize(
    ("name", "arguments", "last_words"),
    [
        ("plugin_overhead", "--block-size 512 --requests 10", "finish: "),
        ("plugin_on_vllm", "{logs}", "vLLM: stock "),
    ],
)
def test_it_runs(name, arguments, last_words, bundle, tmp_path, monkeypatch, capsys):
    write_synthetic_logs(tmp_path, 4, 1)
    monkeypatch.setattr(steady, "SCORED_REQUESTS", 50)
    monkeypatch.setattr(steady, "REST_S", 20.0)
    monkeypatch.setattr(steady.Pace, "most_sessions", 8)
    # The benchmark wraps these in timers, which the fixture will take off again.
    for method in "add_request", "schedule", "update_from_output":
        monkeypatch.setattr(Scheduler, method, getattr(Scheduler, method))
    monkeypatch.syspath_prepend(BENCHMARKS)
    words = arguments.format(logs=tmp_path).split()
    monkeypatch.setattr(sys, "argv", [name, "--models", str(bundle), *words])
    runpy.run_path(str(BENCHMARKS / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1].startswith(last_words)
