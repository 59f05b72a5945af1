"""The demo's made-up workload, for trying the Python API without logs."""

import tempfile
from pathlib import Path

from agenttrace.base.errors import InputError
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs
from agenttrace.store.reading import Store
from agenttrace.workload import source


def synthetic_store(*, sessions: int = 120, seed: int = 0) -> Store:
    """Make a temporary store of synthetic coding sessions. It says nothing of real workloads.

    Parameters
    ----------
    sessions, seed : int
        How many sessions to make, and the seed of their random draws.
    """
    if sessions < 1:
        raise InputError(f"sessions must be at least 1, not {sessions}")
    with tempfile.TemporaryDirectory(prefix="agenttrace-") as folder:
        write_synthetic_logs(Path(folder), sessions, seed)
        return source.open(folder)
