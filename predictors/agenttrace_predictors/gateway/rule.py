"""The decision rule: which replica, and now or later. It knows nothing of sessions or HTTP.

A proxy cannot pin blocks in a stock engine, so it protects them by what it lets in. It mirrors
each replica's LRU order, a context at a time. A request whose context is still there goes at once.
Any other waits its turn until some replica can take it without evicting a pinned context, or until
``max_hold_s`` is up.

agenttrace/core/cluster/admission/gateway.c is the same rule; a test holds them together.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def number(default: float, description: str, lowest: float, highest: float) -> Any:
    """A field of a settings class, with its meaning and range."""
    about = {"description": description, "lowest": lowest, "highest": highest}
    return field(default=default, metadata=about)


@dataclass(frozen=True, kw_only=True)
class RuleSettings:
    """The parameters that ``simulate --admission gateway`` takes too."""

    pin_s: float = number(120.0, "how long an idle context is pinned, without models", 0, 86_400)
    min_rate: float = number(0.018, "returns a second that earn a short context a pin", 1e-6, 10)
    long_tokens: int = number(110_000, "length at which half that rate is enough", 1, 1e12)
    memory_share: float = number(0.95, "share of a replica's KV memory to count on", 0.01, 100)
    max_hold_s: float = number(480.0, "longest that a request is held", 0, 86_400)
    small_tokens: int = number(8192, "a prompt up to this long is never held", 0, 1e12)

    def __post_init__(self) -> None:
        for each in fields(self):
            value, about = getattr(self, each.name), each.metadata
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if about and not (is_number and about["lowest"] <= value <= about["highest"]):
                raise ValueError(
                    f"{each.name} must be a number from {about['lowest']:g} to "
                    f"{about['highest']:g}, not {value!r}"
                )


def predicted_pin_s(
    settings: RuleSettings, input_tokens: int, edges_s: ArrayLike, still_away: ArrayLike
) -> float:
    """The idle age at which keeping a context first yields too few returns a second, however long
    one goes on keeping it. ``still_away`` is the chance of no return by each of ``edges_s``.

    A long context costs more to compute again for each token that it takes, so it is kept for a
    lower rate.
    """
    rate = settings.min_rate / (1 + input_tokens / settings.long_tokens)
    ages_s, away = np.append(0.0, edges_s), np.append(1.0, still_away)
    kept_s = np.append(0.0, np.cumsum((away[:-1] + away[1:]) / 2 * np.diff(ages_s)))
    # The returns until each age, less what keeping the context until then costs.
    profit = 1 - away - rate * kept_s
    return float(ages_s[np.argmax(profit)])


@dataclass(eq=False, slots=True)
class Context:
    home: "Mirror | None" = None
    # None while it runs, and once it is evicted.
    among: "Idle | None" = None
    # What is left of it.
    tokens: int = 0
    running: int = 0
    pinned_until_s: float = -math.inf

    @property
    def idle_tokens(self) -> int:
        return self.tokens if self.among else 0

    def leave(self) -> None:
        if self.among is not None:
            del self.among.contexts[self]
            self.among.tokens -= self.tokens
            self.among = None

    def join(self, idle: "Idle") -> None:
        self.leave()
        idle.contexts[self] = None
        idle.tokens += self.tokens
        self.among = idle


@dataclass(eq=False)
class Idle:
    """Idle contexts, the least recently used first."""

    contexts: OrderedDict[Context, None] = field(default_factory=OrderedDict)
    tokens: int = 0

    def oldest(self) -> Context | None:
        return next(iter(self.contexts), None)


@dataclass(eq=False)
class Mirror:
    """What a replica is believed to hold. LRU reaches the ``loose`` contexts before any pinned
    one, and ``guarded`` starts at the oldest pin."""

    index: int
    capacity_tokens: int = 0
    is_up: bool = True
    running_requests: int = 0
    running_tokens: int = 0
    # When the latest request that it was sent had arrived.
    last_arrival_s: float = -math.inf
    loose: Idle = field(default_factory=Idle)
    guarded: Idle = field(default_factory=Idle)

    def oldest_pinned(self, now_s: float) -> Context | None:
        while (context := self.guarded.oldest()) and context.pinned_until_s <= now_s:
            context.join(self.loose)
        return context

    def room(self, now_s: float) -> int:
        self.oldest_pinned(now_s)
        return self.capacity_tokens - self.running_tokens - self.guarded.tokens

    def has_room(self, tokens: int, now_s: float) -> bool:
        """A prompt larger than the memory waits for all of it."""
        return self.room(now_s) >= min(tokens, self.capacity_tokens)

    def idle_contexts(self) -> list[Context]:
        return [*self.loose.contexts, *self.guarded.contexts]

    def evict(self) -> None:
        for idle in (self.loose, self.guarded):
            while (context := idle.oldest()) and (excess := self._excess_tokens()) > 0:
                lost = min(excess, context.tokens)
                context.tokens -= lost
                idle.tokens -= lost
                if not context.tokens:
                    context.leave()

    def _excess_tokens(self) -> int:
        return self.running_tokens + self.loose.tokens + self.guarded.tokens - self.capacity_tokens


@dataclass(eq=False, slots=True)
class Job:
    context: Context
    input_tokens: int
    arrival_s: float
    # Where it was sent.
    mirror: Mirror | None = None


class Rule:
    def __init__(self, replicas: int, settings: RuleSettings) -> None:
        self.settings = settings
        self.mirrors = [Mirror(index) for index in range(replicas)]
        self.held: deque[Job] = deque()

    def candidates(self) -> Sequence[Mirror]:
        """When all seem to be down, trying one is better than refusing."""
        return [mirror for mirror in self.mirrors if mirror.is_up] or self.mirrors

    def choose(self, job: Job, now_s: float) -> Mirror:
        """Its own replica if that has room, since part of the context may be left; else the
        roomiest."""
        home = job.context.home
        if home and home.is_up and home.has_room(job.input_tokens, now_s):
            return home
        return max(self.candidates(), key=lambda mirror: mirror.room(now_s))

    def at_once(self, job: Job, now_s: float) -> Mirror | None:
        """Where a job that has just arrived may go, or None if it must wait."""
        context = job.context
        is_warm = context.running or 2 * context.idle_tokens >= job.input_tokens
        if is_warm and context.home and context.home.is_up:
            return context.home
        mirror = self.choose(job, now_s)
        is_small = job.input_tokens <= self.settings.small_tokens
        may_go = is_small or (not self.held and mirror.has_room(job.input_tokens, now_s))
        return mirror if may_go else None

    def send(self, job: Job, mirror: Mirror) -> None:
        job.context.leave()
        job.context.home = job.mirror = mirror
        job.context.running += 1
        mirror.last_arrival_s = job.arrival_s
        mirror.running_requests += 1
        mirror.running_tokens += job.input_tokens
        mirror.evict()

    def release(self, now_s: float, *, everything: bool = False) -> list[Job]:
        """Sends the held jobs whose turn has come."""
        sent = []
        while self.held:
            job = self.held[0]
            mirror = self.choose(job, now_s)
            is_due = everything or job.arrival_s + self.settings.max_hold_s <= now_s
            if not is_due and not mirror.has_room(job.input_tokens, now_s):
                break
            self.send(self.held.popleft(), mirror)
            sent.append(job)
        return sent

    def next_release_s(self, now_s: float) -> float | None:
        """After ``release``: when to call it again, if nothing arrives or ends before."""
        if not self.held:
            return None
        pinned = (mirror.oldest_pinned(now_s) for mirror in self.mirrors)
        due_s = self.held[0].arrival_s + self.settings.max_hold_s
        return min([due_s, *(context.pinned_until_s for context in pinned if context)])

    def end(self, job: Job, left_tokens: int, pinned_until_s: float) -> None:
        """The job is over, and leaves a context of that length where it ran."""
        context, mirror = job.context, job.mirror
        if mirror is None:
            self.held.remove(job)
            return
        context.leave()
        context.running -= 1
        context.home, context.tokens, context.pinned_until_s = mirror, left_tokens, pinned_until_s
        mirror.running_requests -= 1
        mirror.running_tokens -= job.input_tokens
        if left_tokens:
            context.join(mirror.guarded)
            mirror.evict()
