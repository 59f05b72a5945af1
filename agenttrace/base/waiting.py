"""Waits that Ctrl-C can end."""

from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def awaited(future: Future[T]) -> T:
    # Polars' signal handler makes the system resume a wait, so one without end would ignore Ctrl-C.
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()
