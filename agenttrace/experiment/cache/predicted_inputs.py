"""Inputs of the published policies that act on a bundle's predictions."""

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Arguments, Array, int32s, int64s
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.logged_inputs import contexts, running_contexts
from agenttrace.workload.history import ToolCallHistory
from agenttrace_predictors import Predictor
from agenttrace_predictors.return_curves import median_gap_s

# Longer than any tool is expected to take, so that contexts waiting for a person go first.
_HUMAN_REMAINING_S = 1e12


def laru_gaps(context: PolicyContext) -> Arguments:
    """The median return time; infinite where a return is less likely than not."""
    edges_s, survival = context.still_away()
    median_s = np.where(survival[:, -1] > 0.5, np.inf, median_gap_s(survival, edges_s))
    return {"predicted_gap_s": median_s.astype(np.float32)}


def _tool_calls(context: PolicyContext, method: str) -> tuple[Predictor, Array, Array, Array]:
    """The predictor, the edges of its bins, the rows of the requests that call tools, and each
    call's place among those."""
    if context.compiled.workload.tool_calls.is_empty():
        raise UnsupportedError("the log names no tool calls")
    predictor = context.predictor("tool-latency", method)
    rows = ToolCallHistory(context.compiled.workload).request_row
    return (
        predictor,
        np.array(predictor.settings["cdf_edges_s"]),
        *np.unique(rows, return_inverse=True),
    )


def best_ttl_s(cdf: Array, edges_s: Array, benefit_s: Array) -> Array:
    """For each row, the t among 0 and the edges that maximizes cdf(t) x benefit - t."""
    gain_s = cdf * benefit_s[:, None] - edges_s
    return np.where(gain_s.max(axis=1) > 0, edges_s[gain_s.argmax(axis=1)], 0)


def continuum_ttls(context: PolicyContext) -> Arguments:
    predictor, edges_s, callers, caller = _tool_calls(context, "per-command")
    settings = {name: float(value) for name, value in context.parameters.items() if name != "noise"}
    own = context.predict_calls(predictor, ["cdf", "samples"])
    overall = predictor.predict()
    is_warm = overall["samples"] > settings["min_samples"]
    fallback = overall["cdf"] if is_warm else 1 - np.exp(-edges_s)
    call_cdf = np.where(own["samples"][:, None] > settings["min_samples"], own["cdf"], fallback)

    # A turn comes back when the last of its calls does.
    cdf = np.ones((len(callers), len(edges_s)))
    np.multiply.at(cdf, caller, call_cdf)
    prefill_s = context.compiled.input_tokens[callers] / settings["prefill_tokens_per_s"]
    ttl_us = np.zeros(len(context.compiled.input_tokens), np.int64)
    ttl_us[callers] = best_ttl_s(cdf, edges_s, prefill_s + settings["queue_delay_s"]) * 1e6
    return {**running_contexts(context), "ttl_us": ttl_us}


def cachewise_curves(context: PolicyContext) -> Arguments:
    """See core/policies/curve_table.c."""
    predictor, edges_s, callers, caller = _tool_calls(context, "clusters")
    output = "remaining_by_bin_s"
    by_call_s = context.predict_calls(predictor, [output])[output]
    remaining_s = np.zeros((len(callers) + 1, len(edges_s)))
    np.maximum.at(remaining_s, caller, by_call_s)
    remaining_s[-1] = _HUMAN_REMAINING_S
    curve = np.full(len(context.compiled.input_tokens), len(callers), np.int32)
    curve[callers] = np.arange(len(callers))
    return {
        **running_contexts(context),
        "curve": curve,
        "curve_ages_us": int64s(np.round(edges_s[:-1] * 1e6)),
        "curve_priorities": -remaining_s,
    }


def discounted_visits(probabilities: Array, discount: float) -> Array:
    """From [requests, steps, labels], where the last label is the end and each step is given that
    the workflow has not ended before it, to [requests, labels but the end]."""
    goes_on = np.cumprod(discount * (1 - probabilities[:, :-1, -1]), axis=1)
    weights = np.pad(goes_on, ((0, 0), (1, 0)), constant_values=1)
    return np.asarray(np.einsum("rs,rsl->rl", weights, probabilities[:, :, :-1]), np.float32)


def pbkv_scores(context: PolicyContext) -> Arguments:
    workload = context.compiled.workload
    predictor = context.predictor("next-agent")
    forecast = context.predict(predictor, ["probabilities", "current"])
    steps = forecast["probabilities"][:, : int(context.parameters["steps"])]
    scores = discounted_visits(steps, float(context.parameters["discount"]))
    if predictor.settings["steps"] == "agents":
        agent = int32s(forecast["current"])
        return {**contexts(context), "agent": agent, "agent_scores": np.ascontiguousarray(scores)}
    # Tools stand in for agents: each context is a workflow, and all its steps use its blocks.
    thread = int32s(workload.thread)
    scored = {"agent": np.zeros_like(thread), "agent_scores": scores.sum(axis=1)}
    return {"thread": thread, "session": thread, **scored}
