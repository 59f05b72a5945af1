"""The raw values that predictors take, for every request or tool call of a workload at once.

Each is known when the request is served: its own sizes, stop reason and tool calls, and the past
of its thread and session. An unknown number is NaN and an unknown string is empty.
agenttrace_predictors.Tracker keeps the same values event by event.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor
from agenttrace_predictors.inputs import FINISHED_CALLS, HISTORY_LENGTH, PAST_LENGTH

# An inexact output count up to this is a stub. A larger one is at least a useful lower bound.
LARGEST_STUB = 32
# A request's lists take about a kilobyte, so a large workload's are never all built at once.
_ROWS_PER_BATCH = 200_000


@dataclass(frozen=True)
class _Lists:
    """For each request, the values at the rows ``first``, ``link[first]`` and so on."""

    values: Array
    first: Array
    link: Array
    length: int = HISTORY_LENGTH

    def __getitem__(self, rows: Array | slice) -> Array:
        return _take(self.values, follow(self.first[rows], self.link, self.length))


class RequestHistory:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._requests = workload.requests

    def inputs(self, names: Iterable[str], rows: Array | slice = slice(None)) -> dict[str, Array]:
        """The named inputs, of all requests or of some rows. A list has the latest value first."""
        return {name: _INPUTS[name](self)[rows] for name in names}

    def predict(
        self, predictor: Predictor, outputs: Sequence[str] | None = None
    ) -> dict[str, Array]:
        """The predictor's outputs, a row for each request."""
        columns = {name: _INPUTS[name](self) for name in predictor.input_names}
        batches = [
            predictor.predict_batch(
                {name: column[at : at + _ROWS_PER_BATCH] for name, column in columns.items()},
                outputs,
            )
            for at in range(0, max(self._requests.height, 1), _ROWS_PER_BATCH)
        ]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    @cached_property
    def previous_row(self) -> Array:
        """The row of the thread's previous request, or -1."""
        return previous_rows(self._workload.thread)

    def _column(self, values: pl.Expr | str, table: pl.DataFrame | None = None) -> Array:
        return as_input((self._requests if table is None else table).select(values).to_series())

    def _over_thread(self, values: pl.Expr) -> Array:
        return self._column(values.over(pl.Series(self._workload.thread)))

    def _recent(self, values: Array, *, skip: int = 1) -> _Lists:
        first = self.previous_row if skip else np.arange(len(self.previous_row))
        return _Lists(values, first, self.previous_row)

    def _recent_in_session(self, values: Array) -> _Lists:
        previous = previous_rows(self._requests["session_index"].to_numpy())
        return _Lists(values, previous, previous)

    def _recent_outcomes(self, values: pl.Expr, took_s: pl.Expr, table: pl.DataFrame) -> _Lists:
        """An outcome counts only if it had come when the thread's next request arrived."""
        end_us = _TIME_US + (took_s * 1e6).round().cast(pl.Int64)
        in_time = end_us <= _TIME_US.shift(-1).over(pl.Series(self._workload.thread))
        return self._recent(self._column(pl.when(in_time).then(values), table))

    def _since_user(self, values: pl.Expr) -> Array:
        thread = pl.Series(self._workload.thread)
        task = self._requests.select(_STARTS_TASK.cum_sum().over(thread)).to_series()
        return self._column(values.over(thread.alias("thread"), task.alias("task")))

    @cached_property
    def _tools(self) -> pl.DataFrame:
        calls = self._workload.tool_calls.group_by("request_index").agg(
            pl.col("tool", "command", "arguments", "status").last(),
            result_s=_RESULT_S.last(),
            tool_count=pl.len(),
        )
        return self._requests.select("request_index", "calls_tool", "time_us").join(
            calls, on="request_index", how="left", maintain_order="left"
        )

    def _shared_tokens(self) -> Array:
        # Not the store's reusable_tokens, which holds only for the recorded order.
        blocks = pl.Series(self._workload.prompts.previous_uses().deepest()[0])
        return self._column((pl.col("block_size") * blocks).clip(0, pl.col("input_tokens")))


class ToolCallHistory:
    """Inputs with a row for each of ``workload.tool_calls``. ``finished_*`` are the session's calls
    that had ended when the call's request started, so they hold for a request of no duration."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        requests = workload.requests.select("request_index", "session_index", "agent", "time_us")
        self._calls = workload.tool_calls.join(
            requests.with_row_index("request_row"), on="request_index", maintain_order="left"
        )
        # Each call's row in ``workload.requests``.
        self.request_row: Array = self._calls["request_row"].cast(pl.Int64).to_numpy()

    def inputs(self, names: Iterable[str], rows: Array | slice = slice(None)) -> dict[str, Array]:
        """The named inputs, of all calls or of some rows."""

        def column(values: pl.Expr) -> Array:
            return as_input(self._calls.select(values).to_series())

        return {
            name: _take(column(_FINISHED_INPUTS[name]), self._finished_rows(rows))
            if name in _FINISHED_INPUTS
            else column(_CALL_INPUTS[name])[rows]
            for name in names
        }

    def _finished_rows(self, rows: Array | slice) -> Array:
        latest, previous = self._order_of_ending
        return follow(latest[rows], previous, FINISHED_CALLS)

    @cached_property
    def _order_of_ending(self) -> tuple[Array, Array]:
        """For each call, the last to end before its request, and the last to end before itself."""
        calls = self._calls.with_row_index("call").select(
            "session_index", "request_row", "time_us", _RESULT_S.alias("result_s"), "call"
        )
        end_us = _TIME_US + (pl.col("result_s") * 1e6).round().cast(pl.Int64)
        ends = calls.with_columns(time_us=end_us, is_end=True).drop_nulls("time_us")
        last_ended = pl.when("is_end").then(pl.col("call").cast(pl.Int64)).forward_fill().shift()
        events = (
            pl.concat([calls.with_columns(is_end=False), ends])
            .sort("time_us", "request_row", "is_end", "call")
            .with_columns(before=last_ended.over("session_index").fill_null(-1))
        )
        found = np.full((2, calls.height), -1)
        found[events["is_end"].cast(pl.Int8), events["call"]] = events["before"]
        return found[0], found[1]


def previous_rows(groups: Array) -> Array:
    """For each row, the one before it in its group, or -1."""
    rows = pl.DataFrame({"group": groups}).with_row_index()
    previous = pl.col("index").cast(pl.Int64).shift().over("group").fill_null(-1)
    return rows.select(previous).to_series().to_numpy()


def follow(first: Array, link: Array, steps: int) -> Array:
    """Rows ``first``, ``link[first]`` and so on, as columns; -1 once a chain has ended."""
    link, columns = np.append(link, -1), [first]
    for _ in range(steps - 1):
        columns.append(link[columns[-1]])
    return np.stack(columns, axis=1)


def _take(values: Array, rows: Array) -> Array:
    unknown = np.array(["" if values.dtype == object else np.nan], values.dtype)
    return np.asarray(np.append(values, unknown)[rows])


def as_input(values: pl.Series) -> Array:
    if values.dtype == pl.String:
        return values.fill_null("").to_numpy().astype(object)
    return values.cast(pl.Float32).fill_null(np.nan).to_numpy()


_KNOWN_OUTPUT = pl.when(pl.col("output_exact") | (pl.col("output_tokens") > LARGEST_STUB)).then(
    "output_tokens"
)
_TIME_US = pl.col("time_us")
_TOOL_COUNT = pl.coalesce("tool_count", "calls_tool")
_STARTS_TASK = pl.col("trigger").is_in(["user", "agent"]).fill_null(False)
# From a request's start to the result of one of its tool calls.
_RESULT_S = pl.col("offset_s").fill_null(0).clip(0) + pl.col("elapsed_s").clip(0)

_CALL_INPUTS = {
    **{name: pl.col(name) for name in ("tool", "command", "arguments", "agent")},
    "call_index": pl.int_range(pl.len()).over("request_index"),
    "preceding_tool": pl.col("tool").shift().over("request_index"),
    "waited_s": pl.repeat(0.0, pl.len()),
}
_FINISHED_INPUTS = {
    "finished_tools": pl.col("tool"),
    "finished_commands": pl.col("command"),
    "finished_arguments": pl.col("arguments"),
    "finished_s": pl.col("elapsed_s"),
}

_LISTS: dict[str, Callable[[RequestHistory], _Lists]] = {
    "recent_gaps_s": lambda h: h._recent(h._over_thread(_TIME_US.diff() / 1e6), skip=0),
    "recent_stops": lambda h: h._recent(h._column("stop")),
    "recent_tools": lambda h: h._recent(h._column("tool", h._tools)),
    "recent_input_tokens": lambda h: h._recent(h._column("input_tokens")),
    "recent_output_tokens": lambda h: h._recent(h._column(_KNOWN_OUTPUT)),
    "session_agents": lambda h: h._recent_in_session(h._column("agent")),
    "recent_triggers": lambda h: h._recent(h._column("trigger")),
    "recent_commands": lambda h: h._recent(h._column("command", h._tools)),
    "recent_arguments": lambda h: h._recent(h._column("arguments", h._tools)),
    "recent_tool_counts": lambda h: h._recent(h._column(_TOOL_COUNT, h._tools)),
    "recent_statuses": lambda h: h._recent_outcomes(pl.col("status"), pl.col("result_s"), h._tools),
    "recent_durations_s": lambda h: h._recent_outcomes(
        pl.col("duration_s"), pl.col("duration_s"), h._requests
    ),
}


def _past(plural: str) -> Callable[[RequestHistory], _Lists]:
    return lambda h: replace(_LISTS[f"recent_{plural}"](h), length=PAST_LENGTH)


_INPUTS: dict[str, Callable[[RequestHistory], Array | _Lists]] = {
    "agent": lambda h: h._column("agent"),
    "trigger": lambda h: h._column("trigger"),
    "stop": lambda h: h._column("stop"),
    "tool": lambda h: h._column("tool", h._tools),
    "command": lambda h: h._column("command", h._tools),
    "tool_count": lambda h: h._column(_TOOL_COUNT, h._tools),
    "input_tokens": lambda h: h._column("input_tokens"),
    "output_tokens": lambda h: h._column(_KNOWN_OUTPUT),
    "shared_tokens": RequestHistory._shared_tokens,
    "turn": lambda h: h._over_thread(pl.int_range(pl.len())),
    "context_age_s": lambda h: h._over_thread((_TIME_US - _TIME_US.first()) / 1e6),
    "model": lambda h: h._column("model"),
    "arguments": lambda h: h._column("arguments", h._tools),
    "user_turns": lambda h: h._over_thread(_STARTS_TASK.cum_sum()),
    "turns_since_user": lambda h: h._since_user(pl.int_range(pl.len())),
    "since_user_s": lambda h: h._since_user((_TIME_US - _TIME_US.first()) / 1e6),
    "session_turn": lambda h: h._column(pl.int_range(pl.len()).over("session_index")),
    **_LISTS,
    **{
        f"past_{plural}": _past(plural)
        for plural in (
            "gaps_s",
            "input_tokens",
            "output_tokens",
            "tool_counts",
            "tools",
            "commands",
        )
    },
}
