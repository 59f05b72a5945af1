"""More sessions than a log has. A copy has fresh blocks, but for those that logged sessions really
share, such as a system prompt."""

from dataclasses import replace

import numpy as np
import polars as pl

from agenttrace.core import Array, int32s
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.splice import paths, placed_runs

_INDEXES = ("request_index", "session_index", "context_index", "log_order")


def copied(workload: Workload, copies: int) -> Workload:
    """Each row is followed by its copies."""
    rows, copy = np.divmod(np.arange(workload.requests.height * copies), copies)
    return workload if copies == 1 else drawn(workload, rows, copy, copy)


def drawn(workload: Workload, rows: Array, copy: Array, text: Array) -> Workload:
    """These ``rows``, in order, each in the given ``copy`` of its session. Two requests of one
    logged session share that session's own blocks only if they have the same ``text``."""
    copies = int(copy.max()) + 1
    requests = workload.requests[rows].with_columns(copy=int32s(copy))

    def renumbered(table: pl.DataFrame) -> pl.DataFrame:
        indexes = pl.selectors.by_name(_INDEXES, require_all=False)
        return table.with_columns(indexes * copies + pl.col("copy")).drop("copy")

    def belonging(table: pl.DataFrame, key: str) -> pl.DataFrame:
        wanted = requests.select(key, "copy").filter(
            (pl.col(key) * copies + pl.col("copy")).is_first_distinct()
        )
        return renumbered(wanted.join(table, on=key, maintain_order="left_right"))

    # The latest go first, so that each earlier turn is found inside one stretch of blocks.
    forest, segment, _ = placed_runs(_runs(workload, rows[::-1], text[::-1]), len(rows))
    return replace(
        workload,
        sessions=belonging(workload.sessions, "session_index"),
        requests=renumbered(requests.with_columns(segment=segment[::-1])),
        tool_calls=belonging(workload.tool_calls, "request_index"),
        forest=forest,
        copies=(*workload.copies, copies),
    )


def _runs(workload: Workload, rows: Array, text: Array) -> pl.DataFrame:
    """Each prompt's runs of block ids. The part of a chain that only one session reaches gets other
    ids in each text."""
    logged, chain = paths(workload.prompts), pl.col("chain")
    session = workload.requests["session_index"].gather(logged["row"])
    reach = logged.group_by("chain", session).agg(pl.col("end").max())
    # Two sessions or more go as deep into a chain as the second deepest does.
    is_second = pl.col("end").rank("ordinal", descending=True).over("chain") == 2
    shared = reach.filter(is_second).select("chain", shared_end="end")
    logged = logged.join(shared, on="chain", how="left", maintain_order="left")
    split = pl.col("shared_end").fill_null(0).clip("start", "end")
    parts = pl.concat(
        [
            logged.with_columns(end=split, is_own=False),
            logged.with_columns(start=split, is_own=True),
        ]
    )
    parts = parts.filter(pl.col("end") > pl.col("start")).sort("row", "start")
    wanted = pl.DataFrame({"row": rows, "text": text}).cast(pl.Int64).with_row_index()
    own_chain = chain + (pl.col("text") + 1) * len(workload.prompts.chain_start)
    return wanted.join(parts, on="row", maintain_order="left_right").select(
        row="index",
        first_id=pl.when("is_own").then(own_chain).otherwise(chain) * 2**32 + pl.col("start"),
        blocks=pl.col("end") - pl.col("start"),
    )
