"""What-ifs that move requests in time."""

import heapq
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array, int64s
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.splice import paths
from agenttrace.workload.tool_kinds import HUMAN_TOOLS, STALLED_AFTER_S, SUBAGENT_TOOLS

_SEED = 0


def _tool_waits(workload: Workload) -> pl.DataFrame:
    """The stretches in which a whole session waits for a machine's tool: from ``ready_us`` for
    ``wait_us``, after the request ``caller`` ran for ``caller_s``, and until ``row`` starts."""
    not_machine = pl.col("tool").is_in([*HUMAN_TOOLS, *SUBAGENT_TOOLS]) | pl.col(
        "status"
    ).eq_missing("refused")
    held = workload.tool_calls.filter(not_machine)["request_index"].implode()
    end_us = pl.col("time_us") + (pl.col("duration_s").fill_null(0) * 1e6).round().cast(pl.Int64)

    def before(value: pl.Expr) -> pl.Expr:
        return value.shift().over("session_index")

    waits = (
        workload.requests.with_row_index("row")
        .with_columns(
            caller=before(pl.col("request_index")),
            caller_s=before(pl.col("duration_s")),
            ready_us=before(end_us.cum_max()),
            continues=before(pl.col("context_index")) == pl.col("context_index"),
        )
        .with_columns(wait_us=pl.col("time_us") - pl.col("ready_us"))
        .filter(
            "continues",
            pl.col("trigger") == "tool",
            pl.col("caller_s").is_not_null(),
            pl.col("wait_us").is_between(1, STALLED_AFTER_S * 10**6),
            ~pl.col("caller").is_in(held),
        )
    )
    if waits.is_empty():
        raise UnsupportedError("the logs have no timed waits for tools")
    return waits.select("row", "session_index", "caller", "caller_s", "ready_us", "wait_us")


def _with_waits_changed(workload: Workload, waits: pl.DataFrame, added_us: Array) -> Workload:
    """Whatever follows a wait in its session moves with it, and so do the calls waited for."""
    change_us = np.zeros(workload.requests.height, np.int64)
    change_us[waits["row"].to_numpy()] = added_us
    shift_us = pl.col("change_us").cum_sum().over("session_index")
    requests = (
        workload.requests.with_columns(change_us=change_us)
        .with_columns(time_us=pl.col("time_us") + shift_us)
        .drop("change_us")
    )
    moved_s = pl.col("request_index").replace_strict(waits["caller"], added_us / 1e6, default=0.0)
    return replace(
        workload,
        requests=requests.sort("time_us", "log_order"),
        tool_calls=workload.tool_calls.with_columns(offset_s=pl.col("offset_s") + moved_s),
    )


def _started_early(
    workload: Workload, waits: pl.DataFrame, hits: Array, draft_s: float
) -> Workload:
    """A call that was guessed runs beside the reply: the turn is max(G, draft + T), not G + T."""
    head_start_us = int64s(np.round(np.maximum(waits["caller_s"].to_numpy() - draft_s, 0) * 1e6))
    saved_us = np.minimum(head_start_us, waits["wait_us"].to_numpy()) * hits
    note = f"{hits.mean():.1%} of {waits.height:,} tool waits were started early."
    return replace(_with_waits_changed(workload, waits, -saved_us), notes=(*workload.notes, note))


def early_tools(workload: Workload, *, hit_rate: float, draft_s: float) -> Workload:
    waits = _tool_waits(workload)
    hits = np.random.default_rng(_SEED).random(waits.height) < hit_rate
    return _started_early(workload, waits, hits, draft_s)


class _Commonest:
    """Counts calls, and keeps the few commonest at hand. On a tie the earlier leader stays."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._counts: Counter[str] = Counter()
        self.leaders: list[str] = []

    def add(self, call: str) -> None:
        self._counts[call] += 1
        if call not in self.leaders:
            self.leaders.append(call)
        self.leaders.sort(key=self._counts.__getitem__, reverse=True)
        del self.leaders[self._size :]


def _guessed_requests(workload: Workload, guesses: int, match: str) -> list[int]:
    """The requests all of whose calls were among those that had most often followed their
    context's latest call. Only replies that ended before the request began are counted."""
    arguments = pl.coalesce(pl.col("arguments_id").cast(pl.String), "arguments")
    name = pl.col("tool") if match == "tool" else pl.format("{} {}", "tool", arguments)
    calls = workload.tool_calls.group_by("request_index").agg(calls=name)
    requests = workload.requests.join(calls, on="request_index", maintain_order="left")
    followers: defaultdict[str | None, _Commonest] = defaultdict(lambda: _Commonest(guesses))
    latest: dict[int, str | None] = {}
    running: list[tuple[float, int, str | None, list[str | None]]] = []
    guessed = []
    columns = ("request_index", "context_index", "time_us", "duration_s", "calls")
    rows = requests.select(columns).fill_null(0).iter_rows()
    for index, context, time_us, duration_s, made in rows:
        while running and running[0][0] <= time_us:
            _, _, after, seen = heapq.heappop(running)
            for call in filter(None, seen):
                followers[after].add(call)
        after, latest[context] = latest.get(context), made[-1]
        if set(made).issubset(followers[after].leaders):
            guessed.append(index)
        heapq.heappush(running, (time_us + duration_s * 1e6, index, after, made))
    return guessed


def predicted_tools(workload: Workload, *, guesses: int, match: str) -> Workload:
    if workload.tool_calls.is_empty():
        raise UnsupportedError("the logs do not name their tool calls")
    waits = _tool_waits(workload)
    hits = np.isin(waits["caller"].to_numpy(), _guessed_requests(workload, guesses, match))
    return _started_early(workload, waits, hits, 0)


def tool_pool(workload: Workload, *, size: int) -> Workload:
    waits = _tool_waits(workload)
    ready_us, wait_us = waits["ready_us"].to_list(), waits["wait_us"].to_list()
    by_session = waits.with_row_index().group_by("session_index").agg("index")["index"]
    # A session's next wait: when it is ready, its number, its delay so far, and the waits to come.
    queue = [(ready_us[own[0]], own[0], 0, iter(own[1:])) for own in by_session.to_list()]
    heapq.heapify(queue)
    free_at_us = [min(ready_us)] * min(size, waits.height)
    queued_us = np.zeros(waits.height, np.int64)
    while queue:
        now_us, wait, delay_us, later = heapq.heappop(queue)
        start_us = max(now_us, free_at_us[0])
        heapq.heapreplace(free_at_us, start_us + wait_us[wait])
        queued_us[wait] = start_us - now_us
        delay_us += start_us - now_us
        if (following := next(later, None)) is not None:
            heapq.heappush(queue, (ready_us[following] + delay_us, following, delay_us, later))
    note = f"{np.mean(queued_us > 0):.1%} of {waits.height:,} tool waits queued for a worker."
    if not workload.has_common_clock and workload.concurrency is None:
        note += " The sessions have no common clock, so they all start together."
    return replace(_with_waits_changed(workload, waits, queued_us), notes=(*workload.notes, note))


def prefix_sort(workload: Workload, *, window_s: float) -> Workload:
    """Sorting paths by their chains and ends puts all prompts with a common prefix side by side."""
    workload.block_size()
    steps = (
        paths(workload.prompts).group_by("row").agg(path=pl.col("chain") * 2**32 + pl.col("end"))
    )
    rank = np.zeros(workload.requests.height, np.int64)
    rank[steps.sort("path", "row")["row"].to_numpy()] = np.arange(1, steps.height + 1)
    window_us = round(window_s * 1e6)
    requests = (
        workload.requests.with_columns(
            time_us=-(-workload.time_us // window_us) * window_us, rank=rank
        )
        # No request overtakes an earlier one of its session.
        .with_columns(pl.col("rank").cum_max().over("time_us", "session_index"))
        .sort("time_us", "rank", maintain_order=True)
        .with_columns(log_order=pl.int_range(pl.len(), dtype=pl.Int32))
        .drop("rank")
    )
    return replace(workload, requests=requests)
