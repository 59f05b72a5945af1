"""One request on its way through the gateway, and its line in the log."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agenttrace_predictors.gateway.prompts import Prompt
from agenttrace_predictors.gateway.replies import Reply
from agenttrace_predictors.gateway.rule import Job
from agenttrace_predictors.gateway.sessions import Conversation

LOG_VERSION = 1


@dataclass(eq=False, slots=True)
class Call:
    """One request. Get one from :meth:`Gateway.request`.

    Attributes
    ----------
    replica : int or None
        Where to send it now, or None while it is held.
    arm : str
        ``policy``, ``control`` or ``shadow``; ``unread`` for a body that could not be read.
    """

    arm: str
    job: Job
    reply: Reply
    # None for an unread body.
    prompt: Prompt | None = None
    conversation: Conversation | None = None
    shared_tokens: int | None = None
    # What its replica held of the context when it arrived.
    warm_tokens: int = 0
    sent_s: float | None = None
    first_byte_s: float | None = None
    # Where the rule would have sent it on arrival; None where it would have held it.
    rule_replica: int | None = None
    is_finished: bool = False

    @property
    def replica(self) -> int | None:
        return self.job.mirror.index if self.job.mirror else None

    def take(self, part: bytes | Mapping[str, Any], now_s: float) -> None:
        if self.first_byte_s is None:
            self.first_byte_s = now_s
        if isinstance(part, Mapping):
            self.reply.read(part)
        else:
            self.reply.feed(part)

    @property
    def first_token_s(self) -> float | None:
        """From arrival. A reply that comes whole does not show it."""
        if self.first_byte_s is None or not self.reply.deltas:
            return None
        return self.first_byte_s - self.job.arrival_s

    def record(self, status: int | None, pin_s: float, now_s: float) -> dict[str, Any]:
        """docs/gateway.md describes the fields."""
        reply, prompt, conversation = self.reply, self.prompt, self.conversation
        record = {
            "agenttrace_gateway": LOG_VERSION,
            "id": os.urandom(12).hex(),
            "arm": self.arm,
            "replica": self.replica,
            "rule_replica": self.rule_replica,
            "status": status,
            "failed": status != 200 or reply.has_failed,
            "start_s": self.job.arrival_s,
            "held_s": (now_s if self.sent_s is None else self.sent_s) - self.job.arrival_s,
            "first_token_s": self.first_token_s,
            "end_s": now_s,
            "pin_s": pin_s,
            "input_tokens": reply.input_tokens,
            "cached_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
            "output_events": reply.deltas,
            "stop": reply.stop,
            "tools": [use.tool for use in reply.tool_uses.values()],
        }
        if prompt is None or conversation is None:
            return record
        return record | {
            "client": prompt.client[:8].hex(),
            "session": conversation.session.id.hex(),
            "context": conversation.id.hex(),
            "model": prompt.model,
            "agent": prompt.agent,
            "trigger": prompt.trigger,
            "tool_failed": prompt.tool_failed,
            "declared_end": prompt.declared_end,
            "declared_wait_s": prompt.declared_wait_s,
            "estimated_tokens": self.job.input_tokens,
            "blocks": None if prompt.previous_reply else base64.b64encode(prompt.blocks).decode(),
        }
