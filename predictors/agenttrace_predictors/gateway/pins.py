"""How long a context is pinned once its reply has ended."""

import numpy as np

from agenttrace_predictors.bundle import Bundle
from agenttrace_predictors.gateway.calls import Call
from agenttrace_predictors.gateway.prompts import Prompt
from agenttrace_predictors.gateway.rule import RuleSettings, predicted_pin_s
from agenttrace_predictors.gateway.sessions import Conversation

# A generous pace for a server that is not overloaded.
_USUAL_FIRST_TOKEN_S, _USUAL_TOKEN_S = 3.0, 0.025


def fixed_pin_s(settings: RuleSettings, prompt: Prompt) -> float:
    """A client can give up its pin by what it declares, but never lengthen it."""
    stays_away = prompt.declared_end or (prompt.declared_wait_s or 0) > settings.pin_s
    return 0.0 if stays_away else settings.pin_s


def learned_pin_s(
    settings: RuleSettings,
    bundle: Bundle,
    call: Call,
    prompt: Prompt,
    conversation: Conversation,
    now_s: float,
) -> float:
    """The whole call is reported now, when its true token counts are known.

    The model counts from a request's start, and would take a long wait for a sign that the client
    has left. So the tracker's clock stands still for whatever the call took beyond the usual.
    """
    reply, input_tokens = call.reply, call.reply.input_tokens or call.job.input_tokens
    start_s = call.job.arrival_s - conversation.delayed_s
    usual_s = _USUAL_FIRST_TOKEN_S + _USUAL_TOKEN_S * (reply.output_tokens or reply.deltas)
    conversation.delayed_s += max(0, now_s - call.job.arrival_s - usual_s)
    end_s = now_s - conversation.delayed_s
    if conversation.tool_call:
        last_call, conversation.tool_call = conversation.tool_call, None
        last_call.finish(start_s, status="error" if prompt.tool_failed else "ok")
    request = conversation.session.tracker(bundle).request(
        start_s,
        context=conversation.id.hex(),
        agent=prompt.agent or "main",
        model=prompt.model,
        trigger=prompt.trigger,
        input_tokens=input_tokens,
        shared_tokens=call.shared_tokens,
        declared_end=prompt.declared_end,
        declared_wait_s=prompt.declared_wait_s,
    )
    request.reply(end_s, stop=reply.stop, output_tokens=reply.output_tokens)
    for use in reply.tool_uses.values():
        conversation.tool_call = request.tool_call(end_s, use.tool, use.arguments)
    edges_s = np.array(bundle["return-time"].settings["age_edges_s"], np.float64)
    curve = np.append(0, edges_s), np.append(1, request.predict("return-time")["survival"])
    took_s = end_s - start_s
    still_away = np.interp(took_s + edges_s, *curve) / max(np.interp(took_s, *curve), 1e-9)
    return predicted_pin_s(settings, input_tokens, edges_s, still_away.clip(0, 1))
