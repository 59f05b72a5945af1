"""Which requests wait for which, and for how long after: what makes sessions run closed-loop."""

import math

import numpy as np
import polars as pl

from agenttrace.core import Arguments, Array, int32s
from agenttrace.workload.compiled import recorded_durations_s
from agenttrace.workload.snapshot import Workload

# Were all cut gaps equal, sessions that once met would keep meeting, and fall into step.
_CUT_SHARES = (0.75, 1.25)


def session_clock(workload: Workload, max_gap_s: float) -> pl.DataFrame:
    """For each request: ``age_s``, the time since its session's ``start_s``, with each rest of the
    whole session cut to ``max_gap_s``; ``rests``, how many were cut before it; and ``took_s``."""
    table = workload.requests.select(
        "session_index", time_s=workload.time_us / 1e6, took_s=recorded_durations_s(workload)
    )
    time_s = pl.col("time_s")
    rest_s = time_s - (time_s + pl.col("took_s")).cum_max().shift()
    cut_s = (rest_s - max_gap_s).clip(0).fill_null(0)
    return table.select(
        "took_s",
        age_s=(time_s - time_s.first() - cut_s.cum_sum()).over("session_index"),
        rests=(cut_s > 0).cum_sum().over("session_index"),
        start_s=time_s.first().over("session_index"),
    )


def dependency_arguments(
    workload: Workload, subagents: str, max_gap_s: float, is_steady: bool = False
) -> Arguments:
    """See core/cluster/sessions.c. Recovered sessions have no dependencies: they are a guess, and
    their logs do not say when a reply ended."""
    count, start_s = workload.requests.height, workload.time_us / 1e6
    end_s = start_s + recorded_durations_s(workload)
    calls = _calls(workload, start_s, end_s)
    edges = pl.concat([_turns(calls), _launches(calls), _handovers(calls)])
    if subagents == "recorded":
        edges = pl.concat([edges, _joins(calls, always=False)])
    # Waiting only for earlier requests rules out cycles. A forced join may wait for a later one,
    # but that depends on nothing but its own subagents and its launch.
    edges = edges.filter(pl.col("awaited") < pl.col("row"))
    if subagents == "block":
        edges = pl.concat([edges, _joins(calls, always=True).drop_nulls()])
    awaited, row = (column.to_numpy() for column in edges.unique().sort("awaited", "row"))

    ready_s = np.full(count, -np.inf)
    np.maximum.at(ready_s, row, end_s[awaited])
    gap_s = np.where(np.isfinite(ready_s), start_s - ready_s, 0)
    time_s = start_s
    if max_gap_s < math.inf:
        clock = session_clock(workload, max_gap_s)
        time_s = (clock["start_s"] + clock["age_s"]).to_numpy()
    shares = np.random.default_rng(0).uniform(*_CUT_SHARES, count) if is_steady else 1
    return {
        "job_time_s": time_s - time_s[0],
        "job_first_follower": int32s(np.searchsorted(awaited, np.arange(count + 1))),
        "job_follower": int32s(row),
        "job_gap_s": np.where(gap_s > max_gap_s, max_gap_s * shares, np.maximum(gap_s, 0)),
    }


def _calls(workload: Workload, start_s: Array, end_s: Array) -> pl.DataFrame:
    """The requests of logged sessions. ``parent`` is the row that launched a subagent."""
    requests = workload.requests.select(
        "session_index",
        context="context_index",
        row=pl.int_range(pl.len()),
        start_s=pl.Series(start_s),
        end_s=pl.Series(end_s),
    )
    rows = workload.parent_rows()
    is_own = requests["session_index"].gather(rows) == pl.col("session_index")
    parent = pl.when(is_own & (rows < pl.col("row").min().over("context"))).then(rows)
    logged = workload.sessions.filter(~pl.col("recovered"))
    return requests.with_columns(parent=parent).join(
        logged, on="session_index", how="semi", maintain_order="left"
    )


def _turns(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.select(awaited=pl.col("row").shift().over("context"), row="row")


def _launches(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.unique("context", keep="first").select(awaited="parent", row="row")


def _handovers(calls: pl.DataFrame) -> pl.DataFrame:
    """Agents with no logged parent take turns: each call waits for the latest of theirs that had
    ended when it began."""
    peers = calls.filter(pl.col("parent").is_null()).filter(
        pl.col("context").n_unique().over("session_index") > 1
    )
    ended = peers.select("session_index", "end_s", awaited="row").sort("end_s", "awaited")
    return peers.join_asof(
        ended, left_on="start_s", right_on="end_s", by="session_index", check_sortedness=False
    ).select("awaited", "row")


def _joins(calls: pl.DataFrame, *, always: bool) -> pl.DataFrame:
    """A parent waits for a subagent's last call: at its first call after that one ended, or with
    ``always`` at its first call after the launch."""
    contexts = calls.select(parent="row", parent_context="context")
    last_calls = calls.unique("context", keep="last").join(contexts, on="parent")
    key, own_key = ("parent", "row") if always else ("end_s", "start_s")
    moments = last_calls.select(awaited="row", context="parent_context", moment=key).sort("moment")
    return moments.join_asof(
        calls.select("context", "row", moment=own_key),
        on="moment",
        by="context",
        strategy="forward",
        allow_exact_matches=not always,
        check_sortedness=False,
    ).select("awaited", "row")
