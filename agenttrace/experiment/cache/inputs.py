"""What policies need beyond the prompts: each function gives the arrays of one kind of policy."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.base.options import Value
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.noise import with_noise
from agenttrace.hardware.cost import Cost
from agenttrace.training.bundles import predictor_in
from agenttrace.workload.compiled import Compiled, recorded_durations_s
from agenttrace.workload.history import (
    LOGGED_REPLY_S,
    TYPICAL_REPLY_S,
    RequestHistory,
    ToolCallHistory,
)
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle, Predictor
from agenttrace_predictors.return_curves import BELIEVES, as_declared

# How long a predictor may be told that each reply took.
_REPLY_S = {
    "logged": LOGGED_REPLY_S,
    "typical": TYPICAL_REPLY_S,
    "none": pl.repeat(np.nan, pl.len()),
}

RecentAnswers = Callable[..., dict[str, Array]]


def recent_answers(most: int = 1) -> RecentAnswers:
    """Caches predictions, so that a policy's noisy copies and further draws of the same sessions do
    not run the model again. Only the ``most`` latest are kept, since they take much memory."""

    @functools.lru_cache(most)
    def answers(
        predictor: Predictor, workload: Workload, reply_time: str | None, *outputs: str
    ) -> dict[str, Array]:
        """For each request, or without a ``reply_time`` for each tool call."""
        if reply_time is None:
            return ToolCallHistory(workload).predict(predictor, outputs)
        return RequestHistory(workload, _REPLY_S[reply_time]).predict(predictor, outputs)

    return answers


@dataclass(frozen=True)
class PolicyContext:
    compiled: Compiled
    models: Bundle | None
    # Those of the policy being prepared.
    parameters: Mapping[str, Value] = field(default_factory=dict)
    recent: RecentAnswers = field(default_factory=recent_answers, kw_only=True)
    # Of the served model. Without it, all blocks cost the same.
    cost: Cost | None = field(default=None, kw_only=True)

    @property
    def cost_slope(self) -> float:
        """A block at depth d takes 1 + slope x d times as long to prefill as a prompt's first."""
        if self.cost is None or not self.cost.token_s:
            return 0.0
        return self.cost.attention_s * self.compiled.block_size / self.cost.token_s

    @property
    def counts_from_finish(self) -> bool:
        """Whether blocks are released, and start to age, at a request's end and not its start."""
        return self.compiled.end_us is not None

    @property
    def _reply_time(self) -> str:
        """How long a predictor is told that each reply took. Only a replay in flight lets the
        logged time pass. A cluster's replies take their own time, so it gets one that follows from
        the reply's length. In an instant replay, all of that time is still to come."""
        if self.compiled.end_us is not None:
            return "logged"
        return "typical" if self.counts_from_finish else "none"

    def predictor(self, name: str, method: str | None = None) -> Predictor:
        if self.models is None:
            raise UnsupportedError(f"it needs the {name} predictor: fit one and pass it as models")
        predictor = predictor_in(self.models, name)
        if method is not None and method not in predictor.methods:
            raise UnsupportedError(f"the {name} predictor has no {method} method: fit it again")
        return predictor if method is None else predictor.methods[method]

    def spoilt(self, answers: Mapping[str, Array]) -> dict[str, Array]:
        return with_noise(answers, str(self.parameters.get("noise", "none")))

    def predict(self, predictor: Predictor, outputs: Sequence[str] = ()) -> dict[str, Array]:
        """A row for each request of the workload. Copies of a request share its answer."""
        workload = self.compiled.workload
        original, rows = workload.predicted_as or (workload, slice(None))
        answers = self.spoilt(self.recent(predictor, original, self._reply_time, *outputs))
        return {name: values[rows] for name, values in answers.items()}

    def predict_calls(self, predictor: Predictor, outputs: Sequence[str] = ()) -> dict[str, Array]:
        """A row for each tool call of the workload."""
        return self.spoilt(self.recent(predictor, self.compiled.workload, None, *outputs))

    def still_away(self) -> tuple[Array, Array]:
        """Idle ages in seconds, and for each request the chance of no return by each of them."""
        predictor, workload = self.predictor("return-time"), self.compiled.workload
        edges_s = np.array(predictor.settings["age_edges_s"], np.float64)
        survival = self.return_time("survival")
        if self.counts_from_finish:
            took_s = recorded_durations_s(workload)
            if "reply_s" in predictor.input_names and self.compiled.end_us is None:
                took_s = workload.requests.select(_REPLY_S[self._reply_time]).to_series().to_numpy()
            survival = _from_finish(edges_s, survival, took_s)
        return edges_s, survival

    def return_time(self, output: str, method: str | None = None) -> Array:
        """One output of that predictor, which believes an intent that the client declared."""
        predictor, requests = self.predictor("return-time", method), self.compiled.workload.requests
        ends, wait_s = requests["declared_end"].fill_null(False), requests["declared_wait_s"]
        rows = np.flatnonzero(ends | wait_s.is_not_null())
        if not len(rows) or BELIEVES in predictor.settings:
            return self.predict(predictor, [output])[output]
        answers = self.predict(predictor, list(dict.fromkeys([output, "survival"])))
        told_s = (
            _REPLY_S[self._reply_time] if "reply_s" in predictor.input_names else LOGGED_REPLY_S
        )
        reply_s = requests.select(told_s).to_series().to_numpy()[rows]
        believed = answers[output].copy()
        believed[rows] = as_declared(
            answers["survival"][rows],
            np.array(predictor.settings["age_edges_s"]),
            ends=ends.to_numpy()[rows],
            wait_s=wait_s.to_numpy()[rows],
            reply_s=np.full(len(rows), np.nan) if method == "before-reply" else reply_s,
        )[output]
        return believed


def _from_finish(edges_s: Array, survival: Array, took_s: Array) -> Array:
    """The curves from each request's end, given that its context had not returned by then."""
    knots_s = np.append(0, edges_s)
    curves = np.column_stack([np.ones(len(survival)), survival])

    def at(age_s: Array) -> Array:
        place = np.interp(age_s, knots_s, np.arange(len(knots_s)))
        before = np.minimum(place.astype(np.intp), len(edges_s) - 1)
        low, high = (np.take_along_axis(curves, before + step, 1) for step in (0, 1))
        return np.asarray(low + (high - low) * (place - before))

    still_away = at(took_s[:, None] + edges_s) / np.maximum(at(took_s[:, None]), 1e-9)
    return np.asarray(still_away.clip(0, 1), np.float32)


def no_inputs(context: PolicyContext) -> Arguments:
    return {}


def next_uses(context: PolicyContext) -> Arguments:
    return context.compiled.foresight


def block_costs(context: PolicyContext) -> Arguments:
    return {"cost_slope": context.cost_slope}


def next_uses_and_costs(context: PolicyContext) -> Arguments:
    return {**next_uses(context), **block_costs(context)}
