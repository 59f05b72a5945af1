"""Finds a workload's logs, and brings its stores up to date with them."""

import hashlib
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agenttrace.base.errors import InputError, warn
from agenttrace.ingestion.api import Paths, as_paths, ingest, keep_only
from agenttrace.ingestion.discovery import find_files
from agenttrace.ingestion.remote import is_remote
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs
from agenttrace.pipeline.config import Pipeline, WorkloadPlan
from agenttrace.pipeline.tables import Options
from agenttrace.store.keys import key_file
from agenttrace.store.layout import is_store
from agenttrace.store.reading import Store


def located_workloads(
    pipeline: Pipeline, logs: Paths | None, test_logs: Paths | None
) -> list[WorkloadPlan]:
    """With the user's logs in place of the file's, and every path known to exist."""
    plans = pipeline.workloads
    if (logs or test_logs) and len(plans) > 1:
        raise InputError(f"{pipeline.path} has {len(plans)} workloads, so name their logs in it")
    if logs:
        plans = [replace(plans[0], logs=as_paths(logs), test_logs=[], dataset=None, synthetic=None)]
    if test_logs:
        plans = [replace(plans[0], test_logs=as_paths(test_logs))]
    for plan in plans:
        if not plan.logs and plan.synthetic is None:
            how = "Pass --logs PATH, or set" if len(plans) == 1 else "Set"
            raise InputError(f"{plan.name} has no logs to read. {how} `logs` in the pipeline.")
        for path in (*plan.logs, *plan.test_logs):
            if is_remote(path):
                raise InputError(f"{path}: a pipeline takes no URL. Ingest it, and pass the store.")
            if not path.exists():
                is_fetched = plan.dataset and not (test_logs and path in plan.test_logs)
                fetch = f". Run `agenttrace fetch {shlex.quote(plan.dataset or '')}` here first."
                raise InputError(f"{path}: no such file or folder{fetch if is_fetched else ''}")
    return plans


def log_paths(plan: WorkloadPlan, folder: Path) -> list[Path]:
    """Synthetic logs are written below ``folder``."""
    if plan.synthetic is None:
        return plan.logs
    sessions, seed, people = (plan.synthetic[key] for key in ("sessions", "seed", "people"))
    generated = folder / f"synthetic-{sessions}-{seed}{'-week' if people else ''}"
    write_synthetic_logs(generated, sessions, seed, week=people > 0)
    return [generated]


def store_for(
    logs: Sequence[Path], options: Options, folder: Path, out: Path, cluster: str | None
) -> Store:
    """The store in ``folder`` for these logs; or the logs themselves, if they are a store."""
    paths = sorted(path.resolve() for path in logs)
    if len(paths) == 1 and is_store(paths[0]):
        if options:
            warn(f"{paths[0]} is a store already, so [ingest] does not apply to it")
        return Store(paths[0])
    identity = ascii((paths, sorted(item for item in options.items() if item[0] != "jobs")))
    store = folder / f"store-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    if out in paths:
        raise InputError(f"{out} holds the logs, so the results need another folder")
    if any(out.is_relative_to(path) for path in paths):
        # The pipeline must not read its own results as logs.
        files = [file for file in find_files(paths) if not file.is_relative_to(out)]
        paths = files or paths
    # The results may be shared whole, so the store's key is a link to a file beside them.
    if not os.path.lexists(key := key_file(store)):
        folder.mkdir(parents=True, exist_ok=True)
        key.symlink_to(os.path.relpath(key_file(out), key.parent))
    ingest(paths, store, **options, cluster=cluster)
    keep_only(paths, store)
    return Store(store)
