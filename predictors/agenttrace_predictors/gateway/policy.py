"""The gateway as a library: no I/O, no threads, and a clock that the caller gives."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agenttrace_predictors.bundle import Bundle
from agenttrace_predictors.gateway import saving
from agenttrace_predictors.gateway.calls import Call
from agenttrace_predictors.gateway.pins import fixed_pin_s, learned_pin_s
from agenttrace_predictors.gateway.prompts import (
    BLOCK_BYTES,
    Prompt,
    common_blocks,
    keyed_hash,
    read_prompt,
)
from agenttrace_predictors.gateway.replies import Reply
from agenttrace_predictors.gateway.rule import Context, Job, Mirror, Rule
from agenttrace_predictors.gateway.sessions import Conversation, Conversations, GatewayFullError
from agenttrace_predictors.gateway.settings import Settings

_FIRST_TOKENS_PER_BYTE = 0.25
# The usual tokens a byte follow about this much of the latest text.
_REMEMBERED_BYTES = 4 << 20
_log = logging.getLogger("agenttrace.gateway")


class Gateway:
    """Says which replica a request goes to, and whether now or later.

    Call it from one thread or event loop. After any other method, and at :attr:`next_release_s`,
    call :meth:`release` and send what it returns.

    Parameters
    ----------
    capacities_tokens : sequence of int
        The KV memory of each replica. All must serve the same models.
    bundle : Bundle, optional
        Pins then follow its ``return-time`` predictor. The attribute may be set at any time.
    settings : Settings, optional
        The rule's parameters and the limits.
    clock : callable, default time.time
        Gives seconds. The log's reader takes them for Unix time.
    state : dict, optional
        What :meth:`state` returned, to go on from there, with this bundle or another.

    Attributes
    ----------
    failed_predictions : int
        How often the fixed pin has stood in for a prediction that failed.
    """

    def __init__(
        self,
        capacities_tokens: Sequence[int],
        *,
        bundle: Bundle | None = None,
        settings: Settings | None = None,
        clock: Callable[[], float] = time.time,
        state: dict[str, Any] | None = None,
    ) -> None:
        if not capacities_tokens:
            raise ValueError("a gateway needs at least one replica")
        if not isinstance(bundle, Bundle | None):
            raise TypeError(f"bundle takes what load() returns, not {type(bundle).__name__}")
        self.bundle, self.settings, self._clock = bundle, settings or Settings(), clock
        self.failed_predictions = 0
        self._rule = Rule(len(capacities_tokens), self.settings)
        self._conversations = Conversations(self.settings)
        self._held: dict[Job, Call] = {}
        self._seen_tokens, self._seen_bytes = _FIRST_TOKENS_PER_BYTE, 1.0
        self._key = os.urandom(32)
        if state is not None:
            self._key = saving.restore(state, self._conversations, self._rule)
        for replica, capacity_tokens in enumerate(capacities_tokens):
            self.set_replica(replica, capacity_tokens=capacity_tokens)

    def request(
        self, body: bytes | Mapping[str, Any] | None, headers: Mapping[str, str] | None = None
    ) -> Call:
        """Report that a request has arrived. Send it now if the call's ``replica`` is set.

        Parameters
        ----------
        body : bytes, dict or None
            An OpenAI Chat, Completions or Responses request, or an Anthropic Messages request.
            Anything else goes at once to the replica with the fewest requests.
        headers : mapping, optional
            They name the client, and may name the session and declare an intent.

        Raises
        ------
        GatewayFullError
            If ``max_sessions`` or ``max_held`` is reached.
        """
        now_s, reply = self._clock(), Reply(self.settings.max_body_bytes)
        try:
            prompt = read_prompt(body or {}, headers or {}, self._key, self.settings.client_headers)
        # Whether a body is valid is for the engine to say.
        except Exception:
            call = Call("unread", Job(Context(), 0, now_s), reply)
            return self._send(call, self._least_loaded(), now_s)
        conversation = self._conversations.continued_by(prompt, now_s)
        context, tokens = conversation.context, self._estimate_tokens(prompt, conversation)
        call = Call(
            self._arm(conversation), Job(context, tokens, now_s), reply, prompt, conversation
        )
        call.warm_tokens = context.idle_tokens
        if conversation.blocks and not prompt.previous_reply:
            shared_bytes = common_blocks(conversation.blocks, prompt.blocks) * BLOCK_BYTES
            call.shared_tokens = tokens * shared_bytes // max(prompt.text_bytes, 1)

        mirror = self._rule.at_once(call.job, now_s)
        call.rule_replica = mirror.index if mirror else None
        if prompt.previous_reply and context.home:
            # Only that replica has the stored reply.
            mirror = context.home
        elif call.arm != "policy":
            mirror = self._sticky(conversation)
        if mirror is None and len(self._held) >= self.settings.max_held:
            raise GatewayFullError(
                f"the gateway is holding {len(self._held)} requests, its limit (max_held)"
            )
        conversation.open_calls += 1
        conversation.blocks = prompt.blocks
        if mirror is not None:
            return self._send(call, mirror, now_s)
        self._rule.held.append(call.job)
        self._held[call.job] = call
        return call

    def release(self, *, everything: bool = False) -> list[Call]:
        """Return the held calls that may go now, each with its ``replica`` set.

        Parameters
        ----------
        everything : bool, default False
            Release all of them, as before a shutdown.
        """
        now_s = self._clock()
        jobs = self._rule.release(now_s, everything=everything)
        calls = [self._held.pop(job) for job in jobs]
        for call in calls:
            call.sent_s = now_s
        return calls

    @property
    def next_release_s(self) -> float | None:
        """When to call :meth:`release` again, on the gateway's clock. None if nothing is held."""
        return self._rule.next_release_s(self._clock())

    def reply(self, call: Call, part: bytes | Mapping[str, Any]) -> None:
        """Report the next part of a call's reply.

        Parameters
        ----------
        call : Call
            A call that has been sent.
        part : bytes or dict
            Bytes of the body, cut anywhere; or the parsed reply, or one parsed event of a stream.
        """
        call.take(part, self._clock())

    def finish(self, call: Call, status: int | None = 200) -> dict[str, Any]:
        """Report that a call is over, held or sent, and return its line for the log.

        Parameters
        ----------
        call : Call
            Every call must be finished once, or it keeps its room.
        status : int or None, default 200
            The HTTP status, or None if the client or the replica left before the end.
        """
        if call.is_finished:
            raise ValueError("this call has already finished")
        call.is_finished, now_s = True, self._clock()
        reply, prompt, conversation = call.reply, call.prompt, call.conversation
        reply.close()
        # A client may hang up once it has the stop reason, before the stream has ended.
        status = 200 if status is None and reply.stop else status
        self._held.pop(call.job, None)
        pin_s, tokens = 0.0, 0
        if prompt and conversation:
            conversation.open_calls -= 1
            self._conversations.touch(conversation, now_s)
            is_served = status == 200 and not reply.has_failed
            was_computed = is_served or (status is None and call.first_byte_s is not None)
            output_tokens = reply.output_tokens or reply.deltas
            computed = (reply.input_tokens or call.job.input_tokens) + output_tokens
            tokens = (
                computed if was_computed else max(call.warm_tokens, call.job.context.idle_tokens)
            )
            if is_served:
                self._learn(reply, prompt, conversation, tokens)
                pin_s = self._pin_s(call, prompt, conversation, now_s)
        self._rule.end(call.job, tokens, now_s + pin_s)
        return call.record(status, pin_s, now_s)

    def set_replica(
        self, replica: int, *, capacity_tokens: int | None = None, is_up: bool | None = None
    ) -> None:
        """Report what has changed of a replica.

        Parameters
        ----------
        replica : int
            Its place in ``capacities_tokens``.
        capacity_tokens : int, optional
            Its KV memory.
        is_up : bool, optional
            One that is down gets no requests, and is taken to have lost its cache.
        """
        mirror = self._rule.mirrors[replica]
        if capacity_tokens is not None:
            if not capacity_tokens > 0:
                raise ValueError(f"a capacity must be above 0 tokens, not {capacity_tokens}")
            mirror.capacity_tokens = int(self.settings.memory_share * capacity_tokens)
            mirror.evict()
        if is_up is not None:
            mirror.is_up = is_up
            for context in [] if is_up else mirror.idle_contexts():
                context.leave()

    def reroute(self, call: Call) -> bool:
        """Mark the call's replica as down, and move the call to one that is up, if there is one.

        Parameters
        ----------
        call : Call
            A call that its replica did not accept, so that sending it again cannot run it twice.
        """
        if call.replica is None or call.is_finished:
            raise ValueError("only a call that has been sent, and not finished, can be rerouted")
        self.set_replica(call.replica, is_up=False)
        if not any(mirror.is_up for mirror in self._rule.mirrors):
            return False
        now_s, call.warm_tokens = self._clock(), 0
        self._rule.end(call.job, 0, now_s)
        is_left_alone = call.conversation is not None and call.arm != "policy"
        sticky = self._sticky(call.conversation) if call.conversation and is_left_alone else None
        self._send(call, sticky or self._rule.choose(call.job, now_s), now_s)
        return True

    def status(self) -> dict[str, Any]:
        """Return the counts of ``sessions`` and ``held`` requests, and a row for each replica."""
        now_s = self._clock()
        replicas = [
            {
                "is_up": mirror.is_up,
                "capacity_tokens": mirror.capacity_tokens,
                "room_tokens": mirror.room(now_s),
                "running_requests": mirror.running_requests,
                "running_tokens": mirror.running_tokens,
            }
            for mirror in self._rule.mirrors
        ]
        sessions = len(self._conversations.by_recency)
        return {"sessions": sessions, "held": len(self._held), "replicas": replicas}

    def state(self) -> dict[str, Any]:
        """Return the sessions and pins, as JSON can hold them. Keep it private: it has the key of
        the log's hashes and, with a bundle, tool names and shortened arguments."""
        return saving.saved(self._key, self._conversations, self._rule)

    def _send(self, call: Call, mirror: Mirror, now_s: float) -> Call:
        self._rule.send(call.job, mirror)
        call.sent_s = now_s
        return call

    def _arm(self, conversation: Conversation) -> str:
        if self.settings.shadow:
            return "shadow"
        draw = int.from_bytes(conversation.session.id[:4]) / 2**32
        return "control" if draw < self.settings.control_share else "policy"

    def _least_loaded(self) -> Mirror:
        return min(self._rule.candidates(), key=lambda m: (m.running_requests, m.last_arrival_s))

    def _sticky(self, conversation: Conversation) -> Mirror:
        session, mirrors = conversation.session, self._rule.mirrors
        if session.replica is None or not mirrors[session.replica].is_up:
            session.replica = self._least_loaded().index
        return mirrors[session.replica]

    def _estimate_tokens(self, prompt: Prompt, conversation: Conversation) -> int:
        per_byte = conversation.tokens_per_byte or self._seen_tokens / self._seen_bytes
        stored_tokens = conversation.tokens if prompt.previous_reply else 0
        return stored_tokens + max(1, round(prompt.text_bytes * per_byte))

    def _learn(self, reply: Reply, prompt: Prompt, conversation: Conversation, tokens: int) -> None:
        conversation.tokens = tokens
        reply_key = keyed_hash(self._key, prompt.client, reply.reply_id) if reply.reply_id else None
        self._conversations.set_reply(conversation, reply_key)
        # In a shorter prompt, the chat template's tokens would outweigh the text's.
        if reply.input_tokens and prompt.blocks and not prompt.previous_reply:
            conversation.tokens_per_byte = reply.input_tokens / prompt.text_bytes
            kept = _REMEMBERED_BYTES / (_REMEMBERED_BYTES + prompt.text_bytes)
            self._seen_tokens = kept * self._seen_tokens + reply.input_tokens
            self._seen_bytes = kept * self._seen_bytes + prompt.text_bytes

    def _pin_s(self, call: Call, prompt: Prompt, conversation: Conversation, now_s: float) -> float:
        if call.arm == "control":
            return 0.0
        if self.bundle is not None:
            try:
                return learned_pin_s(self.settings, self.bundle, call, prompt, conversation, now_s)
            # No fault of a model may cost a request its reply, or leave it holding room.
            except Exception as error:
                self.failed_predictions += 1
                if self.failed_predictions.bit_count() == 1:
                    kind = type(error).__name__
                    _log.warning("%d predictions have failed (%s)", self.failed_predictions, kind)
        return fixed_pin_s(self.settings, prompt)
