"""A gateway's conversations, and their places in the replicas' memory, as plain JSON values."""

import math
from typing import Any

from agenttrace_predictors.gateway.rule import Rule
from agenttrace_predictors.gateway.sessions import Conversation, Conversations

_VERSION = 1


def saved(key: bytes, conversations: Conversations, rule: Rule) -> dict[str, Any]:
    """Requests in flight are left out: they end with the process."""
    places = {
        context: place
        for mirror in rule.mirrors
        for place, context in enumerate(mirror.idle_contexts())
    }
    sessions = {each.session for each in conversations.by_recency}
    return {
        "version": _VERSION,
        "key": key.hex(),
        "sessions": {s.id.hex(): {"replica": s.replica, "history": s.history()} for s in sessions},
        "conversations": [
            {
                "id": each.id.hex(),
                "session": each.session.id.hex(),
                "opening": each.opening.hex(),
                "blocks": each.blocks.hex(),
                "reply": each.reply and each.reply.hex(),
                "active_s": each.active_s,
                "delayed_s": each.delayed_s,
                "tokens": each.tokens,
                "tokens_per_byte": each.tokens_per_byte,
                "replica": each.context.home and each.context.home.index,
                "place": places.get(each.context),
                "left_tokens": each.context.tokens,
                "pinned_until_s": max(each.context.pinned_until_s, each.active_s),
            }
            for each in conversations.by_recency
        ],
    }


def restore(state: dict[str, Any], conversations: Conversations, rule: Rule) -> bytes:
    """Fills both, which must be empty, and returns the key. What was on a replica that is no
    longer there counts as evicted."""
    try:
        if state["version"] != _VERSION:
            raise ValueError(f"it has version {state['version']}, not {_VERSION}")
        mirrors, idle = {mirror.index: mirror for mirror in rule.mirrors}, []
        for row in state["conversations"]:
            conversation = conversations.add(_conversation(row, state, conversations))
            if conversation.session.replica not in mirrors:
                conversation.session.replica = None
            context = conversation.context
            context.home, context.tokens = mirrors.get(row["replica"]), int(row["left_tokens"])
            context.pinned_until_s = _finite(row["pinned_until_s"])
            if context.home and row["place"] is not None:
                idle.append((row["place"], context, context.home))
        for _, context, mirror in sorted(idle, key=lambda entry: entry[0]):
            context.join(mirror.guarded)
        return bytes.fromhex(state["key"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"this is not a gateway's state: {error!r}") from None


def _conversation(
    row: dict[str, Any], state: dict[str, Any], conversations: Conversations
) -> Conversation:
    session = conversations.session(bytes.fromhex(row["session"]))
    about = state["sessions"][row["session"]]
    session.replica, session.saved_history = about["replica"], about["history"]
    return Conversation(
        bytes.fromhex(row["id"]),
        session,
        bytes.fromhex(row["opening"]),
        blocks=bytes.fromhex(row["blocks"]),
        reply=row["reply"] and bytes.fromhex(row["reply"]),
        active_s=_finite(row["active_s"]),
        delayed_s=_finite(row["delayed_s"]),
        tokens=int(row["tokens"]),
        tokens_per_byte=row["tokens_per_byte"] and _finite(row["tokens_per_byte"]),
    )


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    return value
