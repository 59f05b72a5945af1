"""A user's policy as a Python class. core/policies/python.c is the other side."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np

from agenttrace.base.errors import InputError
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policy import Policy
from agenttrace.experiment.cache.seen_requests import seen_requests
from agenttrace.workload.history import ToolCallHistory
from agenttrace_predictors import Predictor

_CREATE, _REQUEST, _HIT, _LEAF_ADDED, _LEAF_REMOVED, _EVICT, _CHOOSE = range(7)
_MESSAGE_FIELDS, _ANSWER = 12, 3
_REQUESTS_KEPT = 4096
_NO_REPLY_YET: dict[str, Any] = dict.fromkeys(
    ("stop", "calls_tool", "tool", "command", "output_tokens")
)


@dataclass(frozen=True, slots=True)
class SeenRequest:
    """A request, as far as it is known when it is served. What the log lacks is None.

    ``session`` and ``context`` (one conversation on one model) are numbers to keep state by.
    ``tool`` and ``command`` are those of the reply's last tool call. ``predictions`` has the
    outputs of each of the policy's ``predictors``; for ``tool-latency`` those of the last tool
    call, and none where there is no call. On a cluster or with ``in_flight``, a request that is
    still running has no ``predictions``, and None for all that comes from its reply.
    """

    position: int
    session: int
    context: int
    turn: int
    agent: str | None
    model: str | None
    tenant: str | None
    trigger: str | None
    stop: str | None
    calls_tool: bool | None
    tool: str | None
    command: str | None
    input_tokens: int | None
    output_tokens: int | None
    predictions: Mapping[str, Mapping[str, Any]]
    request_id: str


@dataclass(frozen=True, slots=True)
class CachedRun:
    """Consecutive blocks that one request used last: a span of its prompt."""

    start_tokens: int
    end_tokens: int
    last_use_s: float
    last_request: SeenRequest


class EvictionPolicy(ABC):
    """Subclass this and write ``rank``. Each cache gets a deep copy, so attributes can hold state.

    ``name`` labels its rows, and is by default the class's name. ``predictors`` names those of the
    bundle whose outputs each request should carry.
    """

    name: str | None = None
    predictors: Sequence[str] = ()

    @abstractmethod
    def rank(self, run: CachedRun, now_s: float) -> float:
        """Rank an idle leaf. The lowest loses blocks from its deep end, and ties go by LRU.

        Parameters
        ----------
        run, now_s
            The leaf (a CachedRun), and the trace's time in seconds.
        """

    def on_request(self, request: SeenRequest, now_s: float) -> None:  # noqa: B027
        """A request has arrived, and nothing has been looked up or evicted for it yet.

        Parameters
        ----------
        request, now_s
            The SeenRequest, and the trace's time in seconds.
        """

    def on_hit(self, run: CachedRun, request: SeenRequest, now_s: float) -> None:  # noqa: B027
        """A request has found a run in the cache.

        Parameters
        ----------
        run, request, now_s
            The CachedRun as of its previous use, the SeenRequest, and the trace's time in seconds.
        """

    def on_evict(self, run: CachedRun, now_s: float) -> None:  # noqa: B027
        """Blocks are leaving the cache.

        Parameters
        ----------
        run, now_s
            Those blocks (a CachedRun), and the trace's time in seconds.
        """


@dataclass
class _Cache:
    policy: EvictionPolicy
    # In the core's order, each with the count that orders last uses.
    leaves: list[tuple[CachedRun, float]] = field(default_factory=list)


def _copy_of(policy: EvictionPolicy) -> EvictionPolicy:
    try:
        return copy.deepcopy(policy)
    except TypeError as error:
        raise InputError(
            f"{type(policy).__name__} cannot be copied ({error}), and each row needs its own "
            "copy. Keep locks, files and connections outside the object."
        ) from None


class _Listener:
    """Turns the core's messages into calls of the policy. Not for several workers at once."""

    def __init__(self, policy: EvictionPolicy, context: PolicyContext) -> None:
        workload = context.compiled.workload
        self.message = np.zeros(_MESSAGE_FIELDS)
        self._policy = policy
        self._block_size = context.compiled.block_size
        self._caches: list[_Cache] = []
        self._requests = seen_requests(workload).with_columns(request_id=workload.request_ids())
        self._predictions = {
            name: _predict(name, context.predictor(name), context) for name in _predictors(policy)
        }
        self._finished = lru_cache(_REQUESTS_KEPT)(self._read_request)
        self._end_us = context.compiled.end_us

    def _request(self, position: float, runs_on_cluster: float, now_us: float) -> SeenRequest:
        runs_in_log = self._end_us is not None and self._end_us[int(position)] > now_us
        is_running = runs_on_cluster or runs_in_log
        request = self._finished(int(position))
        return replace(request, predictions={}, **_NO_REPLY_YET) if is_running else request

    def _read_request(self, position: int) -> SeenRequest:
        # Copies, since a view's base would show other requests' predictions.
        predictions = {
            name: {output: values[rows[position]].copy() for output, values in outputs.items()}
            for name, (rows, outputs) in self._predictions.items()
            if rows[position] >= 0
        }
        known = self._requests.row(position, named=True)
        return SeenRequest(position=position, predictions=predictions, **known)

    def __call__(self) -> None:
        event, number, now_us, argument, index, start, end, user, used_us, order, *running = (
            self.message.tolist()
        )
        if event == _CREATE:
            self.message[_ANSWER] = len(self._caches)
            self._caches.append(_Cache(_copy_of(self._policy)))
            return
        cache, now_s = self._caches[int(number)], now_us / 1e6
        if event == _REQUEST:
            cache.policy.on_request(self._request(argument, running[0], now_us), now_s)
        elif event == _CHOOSE:
            self.message[_ANSWER] = _lowest_leaf(cache, now_s)
        elif event == _LEAF_REMOVED:
            cache.leaves[int(index)] = cache.leaves[-1]
            cache.leaves.pop()
        else:
            first = end - argument if event == _EVICT else start
            tokens = int(first) * self._block_size, int(end) * self._block_size
            run = CachedRun(*tokens, used_us / 1e6, self._request(user, running[1], now_us))
            if event == _LEAF_ADDED:
                cache.leaves.append((run, order))
            elif event == _HIT:
                cache.policy.on_hit(run, self._request(argument, running[0], now_us), now_s)
            else:
                cache.policy.on_evict(run, now_s)


def _lowest_leaf(cache: _Cache, now_s: float) -> int:
    rank = cache.policy.rank
    ranks = [rank(run, now_s) for run, _ in cache.leaves]
    for value in ranks:
        if not isinstance(value, float | int | Real | np.bool_) or value != value:
            raise InputError(f"{_name(cache.policy)}.rank must return a number, not {value!r}")
    lowest = min(ranks)
    tied = (index for index, value in enumerate(ranks) if value == lowest)
    return min(tied, key=lambda index: cache.leaves[index][1])


def _predict(
    name: str, predictor: Predictor, context: PolicyContext
) -> tuple[Array, dict[str, Array]]:
    """Each request's row in the outputs (-1 for none), and the outputs."""
    workload = context.compiled.workload
    rows = np.arange(workload.requests.height)
    if name != "tool-latency":
        return rows, context.predict(predictor)
    calls = ToolCallHistory(workload)
    rows[:] = -1
    np.maximum.at(rows, calls.request_row, np.arange(len(calls.request_row)))
    return rows, context.predict_calls(predictor)


def _name(policy: EvictionPolicy) -> str:
    return policy.name or type(policy).__name__


def _predictors(policy: EvictionPolicy) -> tuple[str, ...]:
    return (policy.predictors,) if isinstance(policy.predictors, str) else tuple(policy.predictors)


def _inputs(policy: EvictionPolicy, context: PolicyContext) -> Arguments:
    listener = _Listener(policy, context)
    return {"policy_listener": listener, "policy_message": listener.message}


def python_policy_entry(policy: EvictionPolicy) -> Policy:
    return Policy(
        _name(policy),
        "a Python class",
        partial(_inputs, policy),
        predictors=_predictors(policy),
        core_file="python",
    )
