"""Keeps one session's history, event by event, as predictors take it."""

import contextlib
import functools
import json
import math
import threading
import weakref
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agenttrace_predictors.arguments import migrated, summarize_arguments
from agenttrace_predictors.bundle import Bundle
from agenttrace_predictors.hints import RETENTION_THRESHOLD, Hints, hints_from
from agenttrace_predictors.inputs import (
    FINISHED_CALLS,
    HISTORY_LENGTH,
    INPUTS,
    KNOWN_AT,
    PAST_LENGTH,
    TEXT_FIELDS,
)
from agenttrace_predictors.paths import without_home
from agenttrace_predictors.return_curves import BELIEVES, as_declared
from agenttrace_predictors.unknown_words import KnownWords

# One request's or tool call's fields. It holds no other record, so that history does not chain.
Record = dict[str, Any]

_MAX_CONTEXTS = 1024
_STATE_VERSION = 1
# All the trackers of a bundle count together the names that it is served.
_WORDS: weakref.WeakKeyDictionary[Bundle, KnownWords] = weakref.WeakKeyDictionary()
_TRIGGERS = ("user", "tool", "agent")


def _between(start_s: float, end_s: float) -> float:
    """In whole microseconds, as in training."""
    return round(end_s - start_s, 6)


def _require_time(time_s: float) -> None:
    """One NaN would spoil the gaps and ages of every later request of its context."""
    if not math.isfinite(time_s):
        raise ValueError(f"time_s must be a finite number of seconds, not {time_s}")


def migrated_state(state: Any) -> Any:
    """A copy of what ``Tracker.state`` gave in any release, with no more in it than now."""

    def migrate(record: Record) -> Record:
        if isinstance(record.get("arguments"), str):
            record["arguments"], command = migrated(record["arguments"], None)
            record["command"] = command or (record.get("command") and "")
        if isinstance(record.get("model"), str):
            record["model"] = without_home(record["model"])
        return record

    return json.loads(json.dumps(state, default=float), object_hook=migrate)


@dataclass
class _Context:
    started_s: float
    task_started_s: float
    turns: int = 0
    user_turns: int = 0
    task_turns: int = 0
    recent: deque[Record] = field(default_factory=lambda: deque(maxlen=PAST_LENGTH))


class Tracker:
    """One session with its subagents. Report events as they happen, in seconds on any one clock.

    Memory is bounded: the last 32 requests of each of 1,024 contexts, and 64 finished tool calls.
    Threads may share a tracker; each request and tool call belongs to one thread at a time.

    Parameters
    ----------
    bundle : Bundle
        The predictors, as :func:`load` returns them.
    state : dict, optional
        What :meth:`state` returned, with this bundle or another, to go on from there.
    """

    def __init__(self, bundle: Bundle, *, state: dict[str, Any] | None = None) -> None:
        if not isinstance(bundle, Bundle):
            raise TypeError(f"Tracker takes what load() returns, not {type(bundle).__name__}")
        self._bundle = bundle
        self._words = _WORDS.get(bundle) or _WORDS.setdefault(bundle, KnownWords(bundle.manifest))
        self._lock = threading.Lock()
        self._contexts: OrderedDict[tuple[str, str | None], _Context] = OrderedDict()
        self._agents: deque[str | None] = deque(maxlen=HISTORY_LENGTH)
        self._finished: deque[Record] = deque(maxlen=FINISHED_CALLS)
        self._turns = 0
        if state is not None:
            self._restore(migrated_state(state))

    def state(self) -> dict[str, Any]:
        """Return a copy of the session's history, which JSON can hold.

        It has tool names and shortened arguments. A request or tool call that is under way is
        saved as it stands: what is later reported of it reaches only this tracker.
        """
        with self._lock:
            state = {
                "version": _STATE_VERSION,
                "turns": self._turns,
                "agents": list(self._agents),
                "finished": list(self._finished),
                "contexts": [
                    [*key, vars(own) | {"recent": list(own.recent)}]
                    for key, own in self._contexts.items()
                ],
            }
            # Callers may have passed NumPy's numbers.
            return dict(json.loads(json.dumps(state, default=float)))

    def _restore(self, state: dict[str, Any]) -> None:
        try:
            if state["version"] != _STATE_VERSION:
                raise ValueError(f"it has version {state['version']}, not {_STATE_VERSION}")
            self._turns = state["turns"]
            self._agents.extend(state["agents"])
            self._finished.extend(state["finished"])
            for context, model, own in state["contexts"]:
                own["recent"] = deque(own["recent"], PAST_LENGTH)
                self._contexts[context, model and without_home(model)] = _Context(**own)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"this is not a tracker's state: {error!r}") from None

    def request(
        self,
        time_s: float,
        *,
        context: str = "main",
        agent: str | None = "main",
        model: str | None = None,
        trigger: str | None = None,
        input_tokens: int | None = None,
        shared_tokens: int | None = None,
        declared_end: bool | None = None,
        declared_wait_s: float | None = None,
    ) -> "TrackedRequest":
        """Report that a request has arrived, and return its :class:`TrackedRequest`.

        Parameters
        ----------
        time_s : float
            When it arrived.
        context : str, default "main"
            Its conversation: the main one, or a name for each subagent's.
        agent, model : str, optional
            Who asks, and which model, in the words of the training logs.
        trigger : {"user", "tool", "agent"}, optional
            What it follows: a person's message, a tool's result, or a subagent's start.
        input_tokens, shared_tokens : int, optional
            The length of the prompt, and of its longest prefix that was seen before.
        declared_end : bool, optional
            The client says that the session ends with this call. ``return-time`` believes it.
        declared_wait_s : float, optional
            The client says how long after the reply its next call will come; likewise.
        """
        _require_time(time_s)
        if trigger not in (None, *_TRIGGERS):
            raise ValueError(f"trigger must be one of {_TRIGGERS} or None, not {trigger!r}")
        if declared_wait_s is not None and not declared_wait_s >= 0:
            raise ValueError(f"declared_wait_s must be 0 or more, not {declared_wait_s}")
        model = model and without_home(model)
        self._words.serve("agent", agent)
        self._words.serve("model", model)
        record: Record = {
            "time_s": time_s,
            "agent": agent,
            "model": model,
            "trigger": trigger,
            "input_tokens": input_tokens,
            "shared_tokens": shared_tokens,
            "declared_end": declared_end,
            "declared_wait_s": declared_wait_s,
        }
        with self._lock:
            own = self._contexts.setdefault((context, model), _Context(time_s, time_s))
            self._contexts.move_to_end((context, model))
            if len(self._contexts) > _MAX_CONTEXTS:
                self._contexts.popitem(last=False)
            if own.recent:
                _close(own.recent[0], time_s)
            if trigger in ("user", "agent"):
                own.user_turns, own.task_turns, own.task_started_s = own.user_turns + 1, 0, time_s
            record.update(
                turn=own.turns,
                context_age_s=_between(own.started_s, time_s),
                user_turns=own.user_turns,
                turns_since_user=own.task_turns,
                since_user_s=_between(own.task_started_s, time_s),
                session_turn=self._turns,
                session_agents=tuple(self._agents),
            )
            tracked = TrackedRequest(self, record, tuple(own.recent), tuple(self._finished))
            own.turns, own.task_turns = own.turns + 1, own.task_turns + 1
            own.recent.appendleft(record)
            self._turns += 1
            self._agents.appendleft(agent)
        return tracked


def _close(record: Record, next_request_s: float) -> None:
    """An outcome counts only if it had come when the context's next request arrived."""
    record["gap_s"] = _between(record["time_s"], next_request_s)
    replied_s = record.get("replied_s")
    if replied_s is not None and _between(replied_s, next_request_s) >= 0:
        record["duration_s"] = _between(record["time_s"], replied_s)
    result_s, status = record.get("result", (None, None))
    if result_s is not None and _between(result_s, next_request_s) >= 0:
        record["status"] = status


def _answer(
    bundle: Bundle, name: str, method: str | None, own: Record, earlier: tuple[Record, ...]
) -> dict[str, Any]:
    predictor = bundle[name]
    if method is not None and method not in predictor.methods:
        raise ValueError(f"{name} has no method {method!r}; it has {tuple(predictor.methods)}")
    predictor = predictor if method is None else predictor.methods[method]
    return predictor.predict(**_inputs(predictor.input_names, own, earlier))


def _inputs(names: tuple[str, ...], own: Record, earlier: tuple[Record, ...]) -> dict[str, Any]:
    """The fields of ``own``, and lists of those of ``earlier``."""
    return {
        name: list(map(dict.get, earlier, fields, unknowns)) if fields else own.get(name)
        for name, fields, unknowns in _sources(names)
    }


@functools.cache
def _sources(names: tuple[str, ...]) -> list[tuple[str, Any, Any]]:
    """For each input: the field to read of each earlier record, and what stands in for it."""
    sources = []
    for name in names:
        field_name, length, over = INPUTS[name]
        unknown = "" if field_name in TEXT_FIELDS else math.nan
        length = 0 if over == "session" else length
        sources.append((name, (field_name,) * length, (unknown,) * length))
    return sources


@dataclass(eq=False, repr=False)
class TrackedRequest:
    """One model call. Get one from :meth:`Tracker.request`."""

    _tracker: Tracker
    _record: Record
    _recent: tuple[Record, ...]
    _finished: tuple[Record, ...]
    _tool_calls: int = 0

    def reply(
        self, time_s: float | None, *, stop: str | None = None, output_tokens: int | None = None
    ) -> None:
        """Report that the reply is complete. Its tool calls may be reported before or after.

        Parameters
        ----------
        time_s : float or None
            When it ended, if that is known.
        stop : str, optional
            Why it ended, such as ``end_turn`` or ``tool_use``.
        output_tokens : int, optional
            Its length.
        """
        self._record.update(replied_s=time_s, stop=stop or "", output_tokens=output_tokens)
        self._record["reply_s"] = (
            None if time_s is None else _between(self._record["time_s"], time_s)
        )
        self._record.setdefault("tool_count", int(stop in ("tool_use", "tool_calls")))

    def tool_call(self, time_s: float, tool: str, arguments: Any = None) -> "TrackedToolCall":
        """Report that the reply calls a tool, and return its :class:`TrackedToolCall`.

        Parameters
        ----------
        time_s : float
            When the call was made.
        tool : str
            The tool's name.
        arguments : dict or str, optional
            As the model wrote them, a dict or JSON. They are shortened as in training.
        """
        _require_time(time_s)
        if isinstance(arguments, str):
            with contextlib.suppress(ValueError):
                arguments = json.loads(arguments)
        summary, command = summarize_arguments(arguments)
        self._tracker._words.serve("tool", tool)
        call = {
            "time_s": time_s,
            "tool": tool,
            "command": command,
            "arguments": summary,
            "agent": self._record["agent"],
            "call_index": self._tool_calls,
            "preceding_tool": self._record.get("tool"),
        }
        self._tool_calls += 1
        self._record.pop("result", None)
        self._record.update(tool=tool, command=command or "", arguments=summary)
        self._record["tool_count"] = self._tool_calls
        return TrackedToolCall(self, call)

    def inputs(self) -> dict[str, Any]:
        """Return every input that is known so far, by name, as for a model of your own."""
        moment = "reply" if "replied_s" in self._record else "arrival"
        return _inputs(KNOWN_AT[moment], self._record, self._recent)

    def predict(self, name: str, *, method: str | None = None) -> dict[str, Any]:
        """Return a predictor's outputs for this request, by name.

        Parameters
        ----------
        name : str
            Any predictor but ``tool-latency``. ``next-agent`` needs the reply.
        method : str, optional
            One of its methods. Until the reply, ``return-time`` defaults to ``before-reply``.
        """
        if name == "tool-latency":
            raise ValueError("tool-latency is predicted for a tool call: use tool_call().predict()")
        if "replied_s" not in self._record:
            if name == "next-agent":
                raise ValueError("next-agent reads the reply: call reply() first")
            method = method or ("before-reply" if name == "return-time" else None)
        answer = _answer(self._tracker._bundle, name, method, self._record, self._recent)
        ends, wait_s = self._record["declared_end"], self._record["declared_wait_s"]
        is_declared = name == "return-time" and (ends or wait_s is not None)
        if not is_declared or BELIEVES in self._tracker._bundle[name].settings:
            return answer
        reply_s = None if method == "before-reply" else self._record.get("reply_s")
        curves = as_declared(
            answer["survival"][None],
            np.array(self._tracker._bundle[name].settings["age_edges_s"]),
            ends=np.array([bool(ends)]),
            wait_s=np.array([wait_s], float),
            reply_s=np.array([reply_s], float),
        )
        return {output: values[0] for output, values in curves.items()}

    def hints(self, *, horizon_s: float = 60.0, threshold: float = RETENTION_THRESHOLD) -> Hints:
        """What to tell an engine with this request, from what is known before its reply.

        Parameters
        ----------
        horizon_s : float, default 60
            How far ahead ``return_chance`` looks.
        threshold : float, default 0.6
            A higher one holds fewer prompts, and for less long, as in ``learned-hints``.
        """
        return hints_from(self._tracker._bundle, self.predict, horizon_s, threshold)


@dataclass(eq=False, repr=False)
class TrackedToolCall:
    """One tool call. Get one from :meth:`TrackedRequest.tool_call`."""

    _request: TrackedRequest
    _record: Record

    def inputs(self) -> dict[str, Any]:
        """Return every input of this call, by name, as for a model of your own."""
        return _inputs(KNOWN_AT["call"], self._record, self._request._finished)

    def predict(self, *, waited_s: float = 0.0, method: str | None = None) -> dict[str, Any]:
        """Return the outputs of ``tool-latency``: the call's latency, and what is left of it.

        Parameters
        ----------
        waited_s : float, default 0
            How long the call has run.
        method : str, optional
            One of the predictor's methods; by default the one that did best in training.
        """
        bundle, own = self._request._tracker._bundle, self._record | {"waited_s": waited_s}
        return _answer(bundle, "tool-latency", method, own, self._request._finished)

    def finish(self, time_s: float, *, status: str | None = "ok") -> None:
        """Report that the call's result has come.

        Parameters
        ----------
        time_s : float
            When it came.
        status : {"ok", "error", "refused"} or None, default "ok"
            How the call ended.
        """
        if "elapsed_s" in self._record:
            raise ValueError("this tool call has already finished")
        _require_time(time_s)
        self._record["elapsed_s"] = _between(self._record["time_s"], time_s)
        request = self._request
        with request._tracker._lock:
            request._tracker._finished.appendleft(self._record)
            if self._record["call_index"] == request._tool_calls - 1:
                request._record["result"] = (time_s, status)
