"""Runs tasks on a Dask cluster that the user has started, over a shared file system."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from agenttrace.base.code_digest import code_digest
from agenttrace.base.errors import InputError
from agenttrace.base.extras import require_extra
from agenttrace.base.progress import announce

_CONNECT_TIMEOUT_S = 10
# Long enough for a supervisor to replace a worker that died.
_PATIENCE_WITHOUT_WORKERS_S = 120.0
_POLL_S = 1.0

# Tasks record their warnings, which Python can only do for a whole process.
_one_task_at_a_time = threading.Lock()

Answer = TypeVar("Answer")


class Task(Protocol):
    """A task is picklable, and running it twice does no harm."""

    @property
    def shared_paths(self) -> list[Path]:
        """Absolute paths that exist here, and so must on a worker."""


def _on_worker(digest: str, function: Callable[[Any], Answer], task: Task) -> Answer:
    """Checks the worker's code and files before every task, since one can join at any time."""
    worker = f"the Dask worker on {socket.gethostname()}"
    if digest != code_digest():
        raise InputError(f"{worker} runs other agenttrace code. Install this one, and restart it.")
    for path in task.shared_paths:
        if not path.exists():
            raise InputError(
                f"{worker} cannot see {path}. Every worker needs the inputs and the output folder "
                "at the same paths as here."
            )
    with _one_task_at_a_time:
        return function(task)


class Workers(Executor):
    """An executor on a Dask cluster. If a worker dies, Dask gives its tasks to the others."""

    def __init__(self, address: str, client: Any) -> None:
        self._address, self._client = address, client

    def count(self) -> int:
        """The number of workers. Waits until there is at least one."""
        deadline = time.monotonic() + _PATIENCE_WITHOUT_WORKERS_S
        if not self._client.nthreads():
            announce(f"Waiting for a worker to join {self._address}")
        while not (workers := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise InputError(
                    f"the Dask cluster at {self._address} has had no worker for "
                    f"{_PATIENCE_WITHOUT_WORKERS_S:.0f} s"
                )
            time.sleep(_POLL_S)
        return len(workers)

    def map(
        self, fn: Callable[..., Answer], *iterables: Iterable[Any], **_: Any
    ) -> Iterator[Answer]:
        # This executor fetches each result as soon as it exists, and lets the cluster forget it.
        executor = self._client.get_executor(pure=False)
        (tasks,) = iterables
        futures = [executor.submit(_on_worker, code_digest(), fn, task) for task in tasks]
        try:
            for future in futures:
                while not wait([future], _POLL_S).done and not future.cancelled():
                    if self._client.status != "running":
                        raise CancelledError
                    self.count()
                yield future.result()
        finally:
            for future in futures:
                future.cancel()


@contextmanager
def _without_client_log() -> Iterator[None]:
    """Dask logs pages of tracebacks for a lost scheduler, which gets one message here."""
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def connect(address: str) -> Iterator[Workers]:
    if address.endswith(".toml"):
        raise InputError(
            f"the cluster is the address of a Dask scheduler, as in tcp://HOST:8786, not "
            f"{address}. A simulated cluster's TOML file is a cluster_file."
        )
    require_extra("cluster", "distributed", subject="a Dask cluster")
    from distributed import Client, KilledWorker
    from distributed.comm.core import CommClosedError

    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call,unused-ignore]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    try:
        with _without_client_log(), client:
            yield Workers(address, client)
    except KilledWorker:
        raise InputError(
            "several Dask workers died on the same task, perhaps for lack of memory"
        ) from None
    except (CancelledError, CommClosedError):
        raise InputError(f"the connection to the Dask scheduler at {address} was lost") from None
