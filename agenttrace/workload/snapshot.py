"""One version of a store's requests, in memory and in the order of serving."""

import heapq
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.store.censoring import requests_so_far, tool_calls_so_far
from agenttrace.store.for_results import for_results
from agenttrace.store.forest import Forest, Prompts
from agenttrace.store.prefixes import dense_index
from agenttrace.store.reading import Snapshot, Store, snapshot_of

# Ids are long, and the indexes stand in for them. What is reusable changes with any re-timing.
_LEFT_IN_STORE = (
    *("request_id", "session_id", "context_id", "replica", "reusable_tokens"),
    *("start_time", "end_time", "start_us", "end_us"),
)
_LABELS = (
    *("agent", "model", "tenant", "deployment", "project", "trigger", "stop", "prefix_source"),
    *("parent_request_id", "format", "source", "clock", "speed", "service_tier"),
)
_HOUR_US = 3600 * 10**6
_ROWS_WORTH_SPARING = 500_000


def _loaded(table: pl.LazyFrame, compact: bool) -> pl.DataFrame:
    """A large table is read a column at a time, and a column of one value takes no memory."""
    if compact:
        table = table.with_columns(
            pl.selectors.by_name(_LABELS, require_all=False).cast(pl.Categorical)
        )
    if table.select(pl.len()).collect().item() < _ROWS_WORTH_SPARING:
        return table.collect()
    first, *others = table.collect_schema()
    loaded = table.select(first).collect().rechunk()
    for name in others:
        column = table.select(name).collect().to_series()
        if column.eq_missing(column.head(1)).all():
            loaded = loaded.with_columns(pl.lit(column[0], column.dtype).alias(name))
        else:
            loaded = loaded.hstack([column.rechunk()])
    return loaded


@dataclass(frozen=True, eq=False)
class Workload:
    """``requests`` is sorted by ``time_us``, then ``log_order``. ``request_index`` and
    ``session_index`` stay those of the store, whatever is filtered or re-timed. In ``tool_calls``,
    ``offset_s`` is the time from the request's start to the call's."""

    store: Snapshot
    sessions: pl.DataFrame
    requests: pl.DataFrame
    tool_calls: pl.DataFrame
    forest: Forest
    # The slots that sessions were re-timed onto; None at recorded times.
    concurrency: int | None = None
    # From what-ifs: the room that a block takes, as a multiple of the usual, and what was done.
    kv_scale: float = 1.0
    notes: tuple[str, ...] = ()
    # For each time that the sessions were copied, the factor by which their indexes grew.
    copies: tuple[int, ...] = ()
    # The workload whose predictions hold for this one, and each request's row in it.
    predicted_as: "tuple[Workload, Array] | None" = None
    # Set where the words of its logs have been replaced by hashes, for training.
    hash_salt: str | None = None

    @classmethod
    def from_store(cls, store: Store, *, compact: bool = False) -> "Workload":
        """With ``compact``, labels such as ``agent`` are Categorical: a quarter of the memory."""
        store = for_results(snapshot_of(store))
        requests = store.scan("requests")
        if store.selections:
            # The time before a selection is not idle time.
            first_us = requests.select(pl.col("time_us").min()).collect().item()
            requests = requests.with_columns(pl.col("time_us") - (first_us or 0))
        calls = store.scan("tool_calls").collect()
        starts = requests.select("request_index", request_start_us="start_us")
        tool_calls = (
            calls.lazy()
            .join(
                starts if calls.height else starts.clear(),
                on="request_index",
                maintain_order="left",
            )
            .with_columns(offset_s=(pl.col("start_us") - pl.col("request_start_us")) / 1e6)
            .drop("request_id", "session_id", "context_id", "start_us", "request_start_us")
        )
        segments = store.scan("segments").collect()
        return cls(
            store,
            _loaded(store.scan("sessions"), compact),
            _loaded(requests.drop(_LEFT_IN_STORE, strict=False), compact),
            tool_calls.collect(),
            Forest(segments["parent"].to_numpy(), segments["start_block"].to_numpy()),
        )

    @property
    def has_common_clock(self) -> bool:
        clocks = set(self.sessions["clock"].unique())
        return self.concurrency is None and clocks in ({"utc"}, {"trace"})

    @cached_property
    def time_us(self) -> Array:
        """Requests with no time come first, at 0."""
        return self.requests["time_us"].fill_null(0).to_numpy()

    @cached_property
    def thread(self) -> Array:
        """Numbers each context on each model: the unit that comes back for its cached prompt."""
        return dense_index(self.requests, "context_index", "model").to_numpy()

    @cached_property
    def prompts(self) -> Prompts:
        """A request without prefix structure is an empty prompt."""
        segment = self.requests["segment"].fill_null(-1).to_numpy()
        blocks = self.requests["blocks"].fill_null(0).to_numpy()
        return Prompts.from_forest(self.forest, segment, blocks)

    def block_size(self) -> int:
        """Raises unless every request has prefix structure, in blocks of one size.

        A call that logged no usage, such as an aborted one, is an empty prompt among the others.
        """
        if self.requests.is_empty():
            raise UnsupportedError("there are no requests")
        unknown = self.requests.filter(pl.col("prefix_source") == "none")
        if unknown.height < self.requests.height:
            unknown = unknown.drop_nulls("input_tokens")
        if unknown.height:
            session = self.sessions.filter(session_index=unknown["session_index"][0])
            raise UnsupportedError(
                f"{unknown.height:,} of {self.requests.height:,} requests have no prefix structure "
                f"(the first is in {session['source'][0]}). That takes block hashes, prompt text, "
                "or sessions with token counts. Leave such logs out of the store."
            )
        sizes = self.requests["block_size"].drop_nulls().unique().sort().to_list()
        if len(sizes) > 1:
            raise UnsupportedError(
                f"the prompts have mixed block sizes ({', '.join(map(str, sizes))} tokens), "
                "and one cache has one. Keep these logs in separate stores."
            )
        return int(sizes[0])

    def busiest_hour_requests(self) -> float | None:
        """Of a log shorter than an hour, its rate. None where no one clock says when they came."""
        time_us = self.requests["time_us"].drop_nulls().to_numpy()
        if not self.has_common_clock or len(time_us) < 2 or time_us[0] == time_us[-1]:
            return None
        within = np.searchsorted(time_us, time_us + _HOUR_US) - np.arange(len(time_us))
        return float(within.max() * max(1, _HOUR_US / (time_us[-1] - time_us[0])))

    def tokens_held(self, capacity_tokens: int) -> int:
        """The tokens that a cache of this capacity holds, after a what-if has resized KV."""
        return int(capacity_tokens / self.kv_scale)

    @cached_property
    def is_summary(self) -> Array:
        """Which requests a compaction added. Each has the bitwise negation of the next one's
        ``request_index``."""
        return self.requests["request_index"].to_numpy() < 0

    def request_ids(self, *, as_logged: bool = False) -> pl.Series:
        """A copy or a summary call has the id of the request that it was made from, with a suffix
        unless ``as_logged``."""
        index = self.requests["request_index"].to_numpy()
        index = np.where(self.is_summary, ~index, index)
        suffixes: list[pl.Series] = []
        for factor in reversed(self.copies):
            index, copy = np.divmod(index, factor)
            suffixes.insert(0, "#" + pl.Series(copy).cast(pl.String))
        if self.is_summary.any():
            suffixes.append(pl.Series(["", ":summary"]).gather(self.is_summary.astype(np.int32)))
        ids = self.store.whole.scan("requests").select("request_id").collect().to_series()
        return sum([] if as_logged else suffixes, ids.gather(index))

    def parent_rows(self) -> pl.Series:
        """The row of the request that launched each subagent's call, within the same copy."""
        named = self.requests["parent_request_id"].cast(pl.String)
        if named.null_count() == len(named):
            return named.cast(pl.Int64)
        parents = (
            self.store.whole.scan("requests")
            .select("request_id", "request_index")
            .filter(pl.col("request_id").is_in(named.drop_nulls().unique().implode()))
            .collect()
        )
        factor = math.prod(self.copies)
        logged = named.replace_strict(*parents, default=None, return_dtype=pl.Int64)
        index = logged * factor + self.requests["context_index"] % factor
        rows = pl.int_range(len(index), eager=True)
        return index.replace_strict(
            self.requests["request_index"], rows, default=None, return_dtype=pl.Int64
        )

    def filter(self, keep: pl.Expr) -> "Workload":
        """The requests for which ``keep`` holds, with their sessions and tool calls."""
        requests = self.requests.filter(keep)

        def belonging(table: pl.DataFrame, key: str) -> pl.DataFrame:
            return table.join(requests.select(key), on=key, how="semi", maintain_order="left")

        return replace(
            self,
            requests=requests,
            sessions=belonging(self.sessions, "session_index"),
            tool_calls=belonging(self.tool_calls, "request_index"),
        )

    def retime(self, concurrency: int | None) -> "Workload":
        """In order of first request, each session takes the slot that frees first and keeps its
        own gaps. A slot frees at the start of the session's last request."""
        if concurrency is None:
            return self
        requests = self.requests.with_columns(time_us=self.time_us)
        spans = requests.group_by("session_index", maintain_order=True).agg(
            first=pl.col("time_us").first(), last=pl.col("time_us").last()
        )
        free_at_us = [0] * min(concurrency, spans.height)
        shift_us = np.zeros(np.max(spans["session_index"].to_numpy(), initial=0) + 1, np.int64)
        for session, first_us, last_us in spans.iter_rows():
            start_us = heapq.heapreplace(free_at_us, free_at_us[0] + last_us - first_us)
            shift_us[session] = start_us - first_us
        time_us = self.time_us + shift_us[requests["session_index"].to_numpy()]
        requests = requests.with_columns(time_us=time_us).sort("time_us", "log_order")
        return replace(self, requests=requests, concurrency=concurrency)

    def known_at(self, moment_us: int) -> "Workload":
        """What a log taken at this moment would hold: no later request, and no duration or tool
        result that had not yet come."""
        past = self.filter(pl.col("time_us") <= moment_us)
        waited_s = (moment_us - pl.col("time_us")) / 1e6
        requests = past.requests.with_columns(requests_so_far(waited_s))
        tool_calls = (
            past.tool_calls.join(
                requests.select("request_index", "time_us"),
                on="request_index",
                maintain_order="left",
            )
            .with_columns(tool_calls_so_far(waited_s - pl.col("offset_s").fill_null(0)))
            .drop("time_us")
        )
        return replace(past, requests=requests, tool_calls=tool_calls)
