"""What an idle context is worth at each age. The plug-in and the simulator both go by this."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Where each bin of idle age ends, counted from the end of the reply.
IDLE_EDGES_S = np.array([2.0, 5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 7200, 86_400])
_STARTS_S = np.append(0, IDLE_EDGES_S)
# The same for every prompt and falling with age, so that live contexts go in LRU's order.
_RATES_WITHOUT_A_MODEL = (1 / IDLE_EDGES_S).astype(np.float32)


def unpredicted_rates(has_ended: Array) -> Array:
    """Stands in for the ``retention`` of the ``reuse`` predictor: [requests, bins]."""
    return np.where(has_ended[:, None], np.float32(0), _RATES_WITHOUT_A_MODEL)


def worth_of(rates: Array, input_tokens: Array, cost_slope: float, cost_power: float) -> Array:
    """A token at depth d takes 1 + ``cost_slope`` x d times as long to prefill as the first. A
    context is evicted from its deep end to its start, so its tokens cost their mean."""
    weight = (1 + cost_slope * input_tokens / 2) ** cost_power
    return np.asarray(rates * weight[:, None], np.float32)


def pin_lengths_s(rates: Array, pin_rate: float) -> Array:
    """For each request, the idle age at which its rate first falls to ``pin_rate``. Without a
    model, it holds only for a context that has come back before: most others never will."""
    return np.asarray(_STARTS_S[np.cumprod(rates > pin_rate, axis=1).sum(axis=1)])
