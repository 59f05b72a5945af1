"""The raw values that predictors take, for every request or tool call of a workload at once.

Each is known when the request is served: its own sizes, stop reason and tool calls, and the past
of its thread and session. An unknown number is NaN and an unknown string is empty.
agenttrace_predictors.Tracker keeps the same values event by event.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.store.prefixes import previous_rows
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor
from agenttrace_predictors.inputs import INPUTS, Input

# An inexact output count up to this is a stub. A larger one is at least a useful lower bound.
LARGEST_STUB = 32
# A rough length and pace of a reply, which stand in where its own are not known.
TYPICAL_TOKENS, TOKENS_PER_S, REPLY_OVERHEAD_S = 200, 55.0, 3.0
# A request's lists take about a kilobyte, so a large workload's are never all built at once.
_ROWS_PER_BATCH = 200_000
_TIME_US = pl.col("time_us")
LOGGED_REPLY_S = pl.col("duration_s")
# From a request's start to the result of one of its tool calls.
_RESULT_S = pl.col("offset_s").fill_null(0).clip(0) + pl.col("elapsed_s").clip(0)


class History(ABC):
    """Inputs by the names of agenttrace_predictors.inputs. ``sessions`` has each row's session."""

    def __init__(self, workload: Workload, sessions: Array) -> None:
        self.workload, self.sessions = workload, sessions
        self._fields: dict[str, Array] = {}

    def inputs(self, names: Iterable[str], rows: Array | slice = slice(None)) -> dict[str, Array]:
        return {name: self.column(name, rows) for name in names}

    def column(self, name: str, rows: Array | slice = slice(None)) -> Array:
        field, length, over = INPUTS.get(name) or Input(name)
        if field not in self._fields:
            self._fields[field] = _as_input(self._field(field))
        values = self._fields[field]
        if over is None:
            return np.asarray(values[rows])
        latest, earlier = self._links(over)
        unknown = np.array(["" if values.dtype == object else np.nan], values.dtype)
        return np.asarray(np.append(values, unknown)[follow(latest[rows], earlier, length)])

    def predict(
        self, predictor: Predictor, outputs: Sequence[str] | None = None, rows: Array | None = None
    ) -> dict[str, Array]:
        """The predictor's outputs, for all rows or for some."""
        rows = np.arange(len(self.sessions)) if rows is None else rows
        batches = [
            predictor.predict_batch(self.inputs(predictor.input_names, batch), outputs)
            for batch in np.array_split(rows, len(rows) // _ROWS_PER_BATCH + 1)
        ]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    @abstractmethod
    def _field(self, name: str) -> pl.Series: ...

    @abstractmethod
    def _links(self, over: str) -> tuple[Array, Array]:
        """For each row, the row that its lists start at, and the row after it in others' lists."""


@dataclass(frozen=True)
class Sample:
    """Some rows of a history, as a model is trained on them: ``sample[name]`` is an input."""

    history: History
    rows: Array

    def __getitem__(self, name: str) -> Array:
        return self.history.column(name, self.rows)

    @property
    def sessions(self) -> Array:
        return np.asarray(self.history.sessions[self.rows])

    def take(self, keep: Array | slice) -> "Sample":
        return Sample(self.history, self.rows[keep])


class RequestHistory(History):
    """A row for each of ``workload.requests``. ``reply_s`` is the input of that name, for a run in
    which replies do not take as long as they did in the log."""

    def __init__(self, workload: Workload, reply_s: pl.Expr = LOGGED_REPLY_S) -> None:
        super().__init__(workload, workload.requests["session_index"].to_numpy())
        self._computed = _REQUEST_FIELDS | {"reply_s": reply_s}

    @cached_property
    def previous_row(self) -> Array:
        """The row of the thread's previous request, or -1."""
        return previous_rows(self.workload.thread)

    def _links(self, over: str) -> tuple[Array, Array]:
        previous = self.previous_row if over == "context" else previous_rows(self.sessions)
        return previous, previous

    @cached_property
    def _table(self) -> pl.DataFrame:
        """The requests, each with its last tool call, its thread, and its task in that thread."""
        calls = self.workload.tool_calls.group_by("request_index").agg(
            pl.col("tool", "command", "arguments", "status").last(),
            result_s=_RESULT_S.last(),
            calls=pl.len(),
        )
        starts_task = pl.col("trigger").is_in(["user", "agent"]).fill_null(False)
        requests = self.workload.requests.drop("status", strict=False)
        return (
            requests.with_columns(thread=self.workload.thread)
            .with_columns(user_turns=starts_task.cum_sum().over("thread"))
            .join(calls, on="request_index", how="left", maintain_order="left")
        )

    def _field(self, name: str) -> pl.Series:
        if name == "request_id":
            return self.workload.request_ids(as_logged=True)
        if name == "start_time":
            stored = self.workload.store.whole.scan("requests").select("request_id", name).collect()
            return self._field("request_id").replace_strict(
                *stored, return_dtype=stored[name].dtype
            )
        if name == "shared_tokens":
            blocks = pl.Series(self.workload.prompts.previous_uses().deepest()[0])
            values = (pl.col("block_size") * blocks).clip(0, pl.col("input_tokens"))
        else:
            values = self._computed.get(name, pl.col(name))
        return self._table.select(values).to_series()


class ToolCallHistory(History):
    """A row for each of ``workload.tool_calls``. ``finished_*`` are the session's calls that had
    ended when the call's request started, so they hold for a request of no duration."""

    def __init__(self, workload: Workload) -> None:
        requests = workload.requests.select("request_index", "session_index", "agent", "time_us")
        self._calls = workload.tool_calls.join(
            requests.with_row_index("request_row"), on="request_index", maintain_order="left"
        )
        super().__init__(workload, self._calls["session_index"].to_numpy())
        # Each call's row in ``workload.requests``.
        self.request_row: Array = self._calls["request_row"].cast(pl.Int64).to_numpy()

    def _field(self, name: str) -> pl.Series:
        if name in ("tenant", "start_time", "time"):
            return RequestHistory(self.workload)._field(name).gather(self.request_row)
        return self._calls.select(_CALL_FIELDS.get(name, pl.col(name))).to_series()

    def _links(self, over: str) -> tuple[Array, Array]:
        return self._order_of_ending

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


def has_ended(workload: Workload, groups: Array) -> Array:
    """For each request, whether its group is over. On a common clock that takes a closing silence
    longer than 99% of the gaps within groups. A session with its own clock is taken as whole."""
    if not workload.has_common_clock:
        return np.ones(len(groups), bool)
    time = pl.col("time_us")
    silence, usual = time.max() - time.max().over("group"), time.diff().over("group").quantile(0.99)
    table = pl.DataFrame({"group": groups, "time_us": workload.time_us})
    return table.select(silence > usual.fill_null(0)).to_series().to_numpy()


def follow(first: Array, link: Array, steps: int) -> Array:
    """Rows ``first``, ``link[first]`` and so on, as columns; -1 once a chain has ended."""
    link, columns = np.append(link, -1), [first]
    for _ in range(steps - 1):
        columns.append(link[columns[-1]])
    return np.stack(columns, axis=1)


def _as_input(values: pl.Series) -> Array:
    if values.dtype in (pl.String, pl.Categorical):
        return values.cast(pl.String).fill_null("").to_numpy().astype(object)
    if values.dtype.is_temporal():
        return values.to_numpy()
    return values.cast(pl.Float32).fill_null(np.nan).to_numpy()


def _if_in_time(outcome: str, took_s: str) -> pl.Expr:
    """An outcome counts only if it had come when the thread's next request arrived."""
    end_us = _TIME_US + (pl.col(took_s) * 1e6).round().cast(pl.Int64)
    return pl.when(end_us <= _TIME_US.shift(-1).over("thread")).then(outcome)


# The fields that are not simply a column of that name.
_IS_COUNTED = pl.col("output_exact") | (pl.col("output_tokens") > LARGEST_STUB)
_OUTPUT_TOKENS = pl.when(_IS_COUNTED).then("output_tokens")
TYPICAL_REPLY_S = _OUTPUT_TOKENS.fill_null(TYPICAL_TOKENS) / TOKENS_PER_S + REPLY_OVERHEAD_S
_PLACE, _AGE_S = pl.int_range(pl.len()), (_TIME_US - _TIME_US.first()) / 1e6
_REQUEST_FIELDS = {
    "time": _TIME_US.cast(pl.Duration("us")),
    "turn": _PLACE.over("thread"),
    "session_turn": _PLACE.over("session_index"),
    "turns_since_user": _PLACE.over("thread", "user_turns"),
    "since_user_s": _AGE_S.over("thread", "user_turns"),
    "context_age_s": _AGE_S.over("thread"),
    "output_tokens": _OUTPUT_TOKENS,
    "tool_count": pl.coalesce("calls", "calls_tool"),
    "status": _if_in_time("status", "result_s"),
    "duration_s": _if_in_time("duration_s", "duration_s"),
    "gap_s": (_TIME_US.shift(-1) - _TIME_US).over("thread") / 1e6,
}
_CALL_FIELDS = {
    "call_index": _PLACE.over("request_index"),
    "preceding_tool": pl.col("tool").shift().over("request_index"),
    "waited_s": pl.repeat(0.0, pl.len()),
}
