"""A user's own router: a function that the core calls for each request."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np

from agenttrace.base.errors import InputError
from agenttrace.core import Arguments
from agenttrace.experiment.cluster.trace import Trace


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
_HEADER_FIELDS = 5
_WHOLE_FIELDS = 5


def router_name(function: RouterFunction) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def python_router_arguments(function: RouterFunction, trace: Trace, replicas: int) -> Arguments:
    width = len(fields(ReplicaState))
    exchange = np.zeros(_HEADER_FIELDS + width * replicas)
    session_ids, tenants = (trace.sessions[name].to_list() for name in ("session_id", "tenant"))

    def route() -> None:
        count, row, now_s, turn, expected_output = exchange[:_HEADER_FIELDS].tolist()
        session, input_tokens = trace.session[int(row)], int(trace.input_tokens[int(row)])
        request = RouteRequest(
            session_ids[session], tenants[session], int(turn), input_tokens, expected_output, now_s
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
