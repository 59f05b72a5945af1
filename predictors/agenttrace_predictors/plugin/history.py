"""The inputs of the ``reuse`` predictor, from what a scheduler sees of a context's requests."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from agenttrace_predictors.inputs import PAST_LENGTH

_GATEWAY_PREFIX = "agenttrace:"
_MOST_HISTORIES = 16_384


class Turn(NamedTuple):
    arrival_s: float
    took_s: float
    input_tokens: int
    output_tokens: int
    # None where the tokenizer has no token that marks a tool call.
    calls_tool: bool | None


@dataclass(frozen=True)
class History:
    count: int = 0
    # The latest first.
    turns: tuple[Turn, ...] = ()

    def after(self, turn: Turn) -> "History":
        return History(self.count + 1, (turn, *self.turns[: PAST_LENGTH - 1]))

    def inputs(self, turn: Turn) -> dict[str, object]:
        """For the turn that follows these."""
        later = (turn, *self.turns)
        return {
            "turn": self.count,
            "input_tokens": turn.input_tokens,
            "output_tokens": turn.output_tokens,
            "tool_count": turn.calls_tool,
            "past_gaps_s": [
                b.arrival_s - a.arrival_s for a, b in zip(self.turns, later, strict=False)
            ],
            "past_durations_s": [each.took_s for each in self.turns],
            "past_tool_counts": [each.calls_tool for each in self.turns],
            "recent_input_tokens": [each.input_tokens for each in self.turns],
            "recent_output_tokens": [each.output_tokens for each in self.turns],
        }


class Histories:
    """Those of the latest prompts, so that a context which was evicted whole is known again."""

    def __init__(self) -> None:
        self._by_hash: OrderedDict[bytes, History] = OrderedDict()

    def remember(self, prompt_hashes: list[bytes], history: History) -> None:
        # A client may change the last few tokens when it sends a prompt again.
        for block_hash in prompt_hashes[-2:-1]:
            self._by_hash[block_hash] = history
        if len(self._by_hash) > _MOST_HISTORIES:
            self._by_hash.popitem(last=False)

    def recall(self, prompt_hashes: list[bytes]) -> History:
        """That of the longest earlier prompt that this one extends."""
        return next(filter(None, map(self._by_hash.get, reversed(prompt_hashes))), History())


def declared(session_id: str | None) -> tuple[bool, float | None]:
    """Whether this prompt will not be used again, and how long until it will, if the request's
    X-Session-ID says so: ``agenttrace:ID;end``, ``;compacting`` or ``;wait=SECONDS``."""
    words = (
        session_id.split(";")[1:] if session_id and session_id.startswith(_GATEWAY_PREFIX) else []
    )
    waits = (word.removeprefix("wait=") for word in words if word.startswith("wait="))
    wait_s = next(
        (float(w) for w in waits if w.isascii() and w.replace(".", "", 1).isdigit()), None
    )
    return "end" in words or "compacting" in words, wait_s
