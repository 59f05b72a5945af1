"""Names for Codex calls, which have no id. A rollout and its TraceLab rounds get the same ones."""

from collections import Counter


class CallNames:
    """Names the calls of one thread, in order, by their usage."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def next(self, prompt: int | None, cached: int | None, output: int | None) -> str:
        usage = f"{prompt or 0}-{cached or 0}-{output or 0}"
        self._seen[usage] += 1
        return f"{usage}-{self._seen[usage]}"
