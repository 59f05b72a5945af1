"""A user's own router: a function that the core calls for each request."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from agenttrace.base.errors import InputError, unknown_name
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cluster.predictions import Predictions
from agenttrace.experiment.cluster.rules import RuleContext
from agenttrace.workload.history import RequestHistory
from agenttrace_predictors.inputs import KNOWN_AT


@dataclass(frozen=True, slots=True)
class RouteRequest:
    """What a gateway knows of a request when it arrives."""

    session_id: str
    tenant: str
    # How many requests of its context have finished.
    turn: int
    input_tokens: int
    # Predicted if models were given, or else the mean of the outputs so far.
    expected_output_tokens: float
    now_s: float
    # A number for its context on its model: the unit that comes back for its cached prompt.
    context: int = 0
    # Where that context's latest request went, and how long ago its latest reply ended.
    last_replica: int | None = None
    idle_s: float | None = None
    _row: int = field(default=0, repr=False)
    _arrivals: Any = field(default=None, repr=False, compare=False)

    def input(self, name: str) -> Any:
        """Return one of the values that predictors are given when a request arrives.

        Parameters
        ----------
        name : str
            Such as ``agent``, ``trigger`` or ``recent_tools``. Unknown is NaN or empty text.
        """
        return self._arrivals.input(name)[self._row]

    def predict(self, name: str) -> dict[str, Any]:
        """Return a predictor's outputs for this request, from what is known before its reply.

        Parameters
        ----------
        name : str
            ``output-length``, ``tool-intent`` or ``return-time``, which ``models`` must have.
        """
        return {output: rows[self._row] for output, rows in self._arrivals.predict(name).items()}


class _Arrivals:
    """Computes an input or a prediction for all requests, when a router first asks for it."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self.input, self.predict = functools.cache(self._input), functools.cache(self._predict)

    def _input(self, name: str) -> Array:
        if name not in KNOWN_AT["arrival"]:
            raise unknown_name("input of an arriving request", name, KNOWN_AT["arrival"])
        workload = self._predictions.compiled.workload
        original, rows = workload.predicted_as or (workload, slice(None))
        return RequestHistory(original).column(name, rows)

    def _predict(self, name: str) -> dict[str, Array]:
        method = "before-reply" if name == "return-time" else None
        predictor = self._predictions.predictor(name, method)
        if not set(predictor.input_names) <= set(KNOWN_AT["arrival"]):
            raise InputError(f"a router cannot ask for {name}, which needs the request's reply")
        return self._predictions.predict(predictor)


@dataclass(frozen=True, slots=True)
class ReplicaState:
    """A replica that could serve the request."""

    number: int
    # Running and queued.
    requests: int
    queued_requests: int
    # Of this request, on the GPU.
    cached_tokens: int
    # Of other requests, still to be computed.
    prefill_tokens: int
    # The share of KV memory that cannot be evicted.
    kv_usage: float
    # For this request, by the cost model.
    expected_ttft_s: float
    expected_tpot_s: float


# Returns one of the replicas or its number, or None to reject the request.
RouterFunction = Callable[[RouteRequest, Sequence[ReplicaState]], ReplicaState | int | None]

# The exchange with core/cluster/routers/python.c: this many numbers, then each replica's fields.
_HEADER_FIELDS = 7
_WHOLE_FIELDS = 5


def router_name(function: RouterFunction) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def python_router_arguments(function: RouterFunction, context: RuleContext) -> Arguments:
    trace, width = context.trace, len(fields(ReplicaState))
    exchange = np.zeros(_HEADER_FIELDS + width * context.cluster.ranks)
    session_ids, tenants = (trace.sessions[name].to_list() for name in ("session_id", "tenant"))
    threads, arrivals = context.predictions.compiled.workload.thread, _Arrivals(context.predictions)

    def route() -> None:
        count, row, now_s, turn, expected_output, last, idle_s = exchange[:_HEADER_FIELDS].tolist()
        session = trace.session[row := int(row)]
        request = RouteRequest(
            session_id=session_ids[session],
            tenant=tenants[session],
            turn=int(turn),
            input_tokens=int(trace.input_tokens[row]),
            expected_output_tokens=expected_output,
            now_s=now_s,
            context=int(threads[row]),
            last_replica=None if last < 0 else int(last),
            idle_s=None if idle_s < 0 else idle_s,
            _row=row,
            _arrivals=arrivals,
        )
        states = [
            ReplicaState(*map(int, values[:_WHOLE_FIELDS]), *values[_WHOLE_FIELDS:])
            for values in exchange[_HEADER_FIELDS:].reshape(-1, width)[: int(count)].tolist()
        ]
        numbers = [state.number for state in states]
        choice = function(request, states)
        number = choice.number if isinstance(choice, ReplicaState) else choice
        try:
            exchange[0] = -1 if number is None else numbers.index(operator.index(number))
        except (TypeError, ValueError):
            raise InputError(
                f"the router {router_name(function)} returned {choice!r}, not one of the replicas "
                "that it was given, its number, or None"
            ) from None

    return {"router": "python", "router_exchange": exchange, "router_callback": route}
