"""The processor cores that this process may use."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from loky import cpu_count

Task = TypeVar("Task")
Answer = TypeVar("Answer")
# Each task in progress may hold a whole simulated cluster in memory.
_MAX_THREADS = 16


def usable_cores() -> int:
    """Respects the affinity mask and a container's CPU limit, which ``os.cpu_count`` ignores."""
    return int(cpu_count())


def awaited(future: Future[Answer]) -> Answer:
    # Polars' signal handler makes the system resume a wait, so one without end would ignore Ctrl-C.
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def on_all_cores(function: Callable[[Task], Answer], tasks: Iterable[Task]) -> Iterator[Answer]:
    """As ``map``, for work that releases the GIL. Ctrl-C waits only for the tasks under way."""
    pool = ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS))
    try:
        yield from map(awaited, [pool.submit(function, task) for task in tasks])
    finally:
        pool.shutdown(cancel_futures=True)
