"""The timer that the benchmarks share."""

import time
from collections.abc import Callable


def cpu_seconds(work: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    """The least of the repeats, since a busy machine only ever adds time."""
    timings = []
    for _ in range(repeats):
        started = time.process_time()
        work(*arguments)
        timings.append(time.process_time() - started)
    return min(timings)
