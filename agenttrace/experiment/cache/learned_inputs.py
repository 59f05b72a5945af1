"""What the ``learned`` policies are given: curves of worth over idle age, and hints."""

import numpy as np

from agenttrace.core import Arguments, Array, int32s, int64s
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.training.belady_share import claims_of
from agenttrace_predictors.hints import retention_hints
from agenttrace_predictors.plugin.retention import worth_of

# How far ahead a return counts: so many times the present idle age, and so many seconds more. A
# cache that evicts at some age will next look at about such a distance. Chosen on Weka's training
# sessions, where anything from half to twice these did as well.
_HORIZON_AGES, _HORIZON_S = 2.0, 30.0


def return_rates(edges_s: Array, still_away: Array) -> Array:
    """Returns for each second that a context is kept, from each age bin on.

    ``still_away`` has each request's chance of no return by the end of each bin. Returns and
    seconds both fade exponentially with their distance, so the rate is finite for a context that
    may never return, and sees past a lull to a likely return beyond it.
    """
    widths_s = np.diff(edges_s, prepend=0)
    ages_s = edges_s - widths_s / 2
    ahead_s = np.maximum(ages_s[:, None] - ages_s, 0)
    weights = np.tril(np.exp(-ahead_s / (_HORIZON_AGES * ages_s + _HORIZON_S))).astype(np.float32)
    at_start = np.pad(still_away[:, :-1], ((0, 0), (1, 0)), constant_values=1)
    returns = at_start - still_away
    kept_s = (at_start + still_away) / 2 * widths_s.astype(np.float32)
    # Unlike BLAS, einsum gives a row the same sums however many rows there are.
    returns, kept_s = (np.einsum("rb,ba->ra", each, weights) for each in (returns, kept_s))
    return np.asarray(returns / np.maximum(kept_s, 1e-30))


def retention_curves(context: PolicyContext) -> Arguments:
    """See core/cache/claims.h."""
    compiled = context.compiled
    edges_s, still_away = context.still_away()
    slope, power = context.cost_slope / compiled.block_size, float(context.parameters["cost_power"])
    worth = worth_of(return_rates(edges_s, still_away), compiled.input_tokens, slope, power)
    return {"thread": int32s(compiled.workload.thread), **claims_of(compiled, worth, edges_s)}


def hint_inputs(context: PolicyContext) -> Arguments:
    """The very hints that ``agenttrace_predictors`` would send, made before each reply."""
    predictor = context.predictor("return-time", "before-reply")
    retention = context.return_time("retention", "before-reply")
    threshold = float(context.parameters["threshold"])
    priority, ttl_s = retention_hints(retention, predictor.settings, threshold)
    return {"hint_priority": int32s(priority), "hint_ttl_us": int64s(np.round(ttl_s * 1e6))}
