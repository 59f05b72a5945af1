"""Divides the files of an ingest into tasks, and runs them here or in other processes."""

import multiprocessing
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import replace

from agenttrace.base.cores import awaited, usable_cores
from agenttrace.base.errors import InputError
from agenttrace.base.progress import announce
from agenttrace.ingestion.containers import PACKING_SUFFIXES
from agenttrace.ingestion.tasks import InputFile, ReadTask, Tally, run_task
from agenttrace.store.parts import PartNames, packed

# A worker takes about as long to start as this much takes to read.
_BYTES_WORTH_A_WORKER = 100 << 20
_MAX_DEFAULT_WORKERS = 8
_MAX_TASK_BYTES = 256 << 20
_TASKS_PER_WORKER = 4
# Opening and recognizing a file costs about as much as reading this many bytes.
_BYTES_PER_FILE = 64 << 10
_PACKED_SUFFIXES = (*PACKING_SUFFIXES, ".parquet")
_USUAL_PACKING_RATIO = 8
# So that the workers of a killed ingest do not stay for ever.
_WORKER_IDLE_S = 10


def _work_bytes(file: InputFile) -> int:
    ratio = _USUAL_PACKING_RATIO if file.path.suffix in _PACKED_SUFFIXES else 1
    return _BYTES_PER_FILE + ratio * file.size_bytes


def _default_workers(work_bytes: int) -> int:
    return max(min(usable_cores(), _MAX_DEFAULT_WORKERS, work_bytes // _BYTES_WORTH_A_WORKER), 1)


def _split(whole: ReadTask, task_bytes: float) -> list[ReadTask]:
    return [replace(whole, files=files) for files in packed(whole.files, _work_bytes, task_bytes)]


def run_reading(
    whole: ReadTask, jobs: int | None, executor: Executor | None = None
) -> Generator[tuple[PartNames, Tally], None, None]:
    """The results in the order of the files, however the work was shared out.

    ``jobs`` is the number of workers: those of ``executor``, or else processes started here.
    """
    work_bytes = sum(map(_work_bytes, whole.files))
    workers = min(jobs or _default_workers(work_bytes), len(whole.files))
    if executor is None and (workers <= 1 or multiprocessing.current_process().daemon):
        tasks = _split(whole, _MAX_TASK_BYTES)
        yield from _announced(tasks, map(run_task, tasks), work_bytes)
        return
    tasks = _split(whole, min(_MAX_TASK_BYTES, work_bytes / max(workers, 1) / _TASKS_PER_WORKER))
    if executor is not None:
        yield from _announced(tasks, executor.map(run_task, tasks), work_bytes)
        return
    # Unlike multiprocessing, loky neither forks polars' workers nor runs the user's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, timeout=_WORKER_IDLE_S, env={"POLARS_MAX_THREADS": "1"})
    try:
        futures = [pool.submit(run_task, task) for task in tasks]
        yield from _announced(tasks, map(awaited, futures), work_bytes)
    except BrokenExecutor:
        raise InputError(
            "a process that was reading logs died, perhaps for lack of memory. Try --jobs 1."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _announced(
    tasks: Sequence[ReadTask], results: Iterator[tuple[PartNames, Tally]], work_bytes: int
) -> Iterator[tuple[PartNames, Tally]]:
    """Only an ingest that takes a few seconds tells how far it is."""
    is_long = work_bytes > 2 * _MAX_TASK_BYTES
    files, done = sum(len(task.files) for task in tasks), 0
    for task in tasks:
        if is_long:
            announce(f"Reading logs: {done:,} of {files:,} files done")
        yield next(results)
        done += len(task.files)
    if is_long:
        announce("Building the tables")
