"""Long steps announce themselves here. Nothing is shown unless a front end listens."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

logger = logging.getLogger("agenttrace.progress")
Item = TypeVar("Item")


def announce(step: str) -> None:
    logger.info("%s", step)


@contextmanager
def timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    """Enters how long the block took in ``seconds``."""
    started = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - started


def tracked(items: Iterable[Item], count: int, step: str) -> Iterable[Item]:
    """The same items, with a progress bar where a front end listens on a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    is_watched = logger.isEnabledFor(logging.INFO) and console.is_terminal
    return track(items, step, count, console=console, transient=True) if is_watched else items
