"""Works out which conversation a request continues, and forgets those that have gone idle."""

import math
import os
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from agenttrace_predictors.bundle import Bundle
from agenttrace_predictors.gateway.prompts import HASH_BYTES, Prompt, common_blocks
from agenttrace_predictors.gateway.rule import Context
from agenttrace_predictors.gateway.settings import Settings
from agenttrace_predictors.tracker import TrackedToolCall, Tracker

# Of conversations that open alike, as the rollouts of one task do, the latest are compared.
_MAX_ALIKE = 64


class GatewayFullError(Exception):
    """The limit on sessions or on held requests is reached. Refuse the request, as with a 429."""


@dataclass(eq=False)
class Session:
    id: bytes
    # Where a sticky balancer would keep it.
    replica: int | None = None
    _tracker: Tracker | None = None
    _bundle: Bundle | None = None
    saved_history: dict[str, Any] | None = None

    def history(self) -> dict[str, Any] | None:
        return self._tracker.state() if self._tracker else self.saved_history

    def tracker(self, bundle: Bundle) -> Tracker:
        """Its history moves to a new bundle when first needed, so that a swap takes no time."""
        if self._tracker is None or bundle is not self._bundle:
            history, self._tracker, self.saved_history = self.history(), None, None
            self._tracker, self._bundle = Tracker(bundle, state=history), bundle
        return self._tracker


@dataclass(eq=False, slots=True)
class Conversation:
    """A session's main thread, or a subagent's."""

    id: bytes
    session: Session
    # What it is found by: its named session or else its client, and its prompts' root.
    opening: bytes
    context: Context = field(default_factory=Context)
    open_calls: int = 0
    active_s: float = -math.inf
    # Of its latest prompt and reply.
    blocks: bytes = b""
    tokens_per_byte: float | None = None
    tokens: int = 0
    reply: bytes | None = None
    tool_call: TrackedToolCall | None = None
    # All the time that it has waited for service, which predictions must not take for its own pace.
    delayed_s: float = 0.0


class Conversations:
    """Every key is hashed with the client's credential, so no client can name another's."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.by_recency: OrderedDict[Conversation, None] = OrderedDict()
        self._by_opening: dict[bytes, list[Conversation]] = {}
        self._by_reply: dict[bytes | None, Conversation] = {}
        self._sessions: WeakValueDictionary[bytes, Session] = WeakValueDictionary()

    def continued_by(self, prompt: Prompt, now_s: float) -> Conversation:
        self._expire(now_s)
        opening = (prompt.session or prompt.client) + prompt.root
        found = self._by_reply.get(prompt.previous_reply) or self._most_alike(opening, prompt)
        if found is None:
            self._make_room(now_s)
            session = self.session(prompt.session or os.urandom(16))
            found = self.add(Conversation(os.urandom(8), session, opening))
        self.touch(found, now_s)
        return found

    def session(self, session_id: bytes) -> Session:
        return self._sessions.setdefault(session_id, Session(session_id))

    def add(self, conversation: Conversation) -> Conversation:
        self.by_recency[conversation] = None
        self._by_opening.setdefault(conversation.opening, []).append(conversation)
        self.set_reply(conversation, conversation.reply)
        return conversation

    def touch(self, conversation: Conversation, now_s: float) -> None:
        conversation.active_s = now_s
        self.by_recency.move_to_end(conversation)

    def set_reply(self, conversation: Conversation, reply: bytes | None) -> None:
        self._by_reply.pop(conversation.reply, None)
        conversation.reply = reply
        if reply:
            self._by_reply[reply] = conversation

    def _most_alike(self, opening: bytes, prompt: Prompt) -> Conversation | None:
        alike = reversed(self._by_opening.get(opening, [])[-_MAX_ALIKE:])
        shared = {each: common_blocks(each.blocks, prompt.blocks) for each in alike}
        best = max(shared, key=shared.__getitem__, default=None)
        if best is None or 2 * shared[best] * HASH_BYTES >= len(best.blocks):
            return best
        # Within a named session, the client has rewritten its system prompt or its history.
        return best if prompt.session and not best.open_calls else None

    def _expire(self, now_s: float) -> None:
        while self.by_recency:
            oldest = next(iter(self.by_recency))
            if now_s - oldest.active_s < self._settings.session_idle_s:
                return
            if oldest.open_calls:
                self.touch(oldest, now_s)
            else:
                self._forget(oldest)

    def _make_room(self, now_s: float) -> None:
        """Only a conversation that has nothing to lose gives way."""
        if len(self.by_recency) < self._settings.max_sessions:
            return
        for each in self.by_recency:
            is_pinned = each.context.among and each.context.pinned_until_s > now_s
            if not each.open_calls and not is_pinned:
                return self._forget(each)
        raise GatewayFullError(
            f"the gateway has {len(self.by_recency)} active sessions, its limit (max_sessions)"
        )

    def _forget(self, conversation: Conversation) -> None:
        conversation.context.leave()
        self.set_reply(conversation, None)
        del self.by_recency[conversation]
        alike = self._by_opening[conversation.opening]
        alike.remove(conversation)
        if not alike:
            del self._by_opening[conversation.opening]
