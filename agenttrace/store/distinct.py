"""Picks one record for each call that several files, or several readings of a file, hold.

Ids are compared by 64-bit hashes, which take a fraction of their memory. Among ten million ids,
the chance that any two collide is three in a million.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.store import redaction
from agenttrace.store.parts import FactTable


@dataclass(frozen=True)
class DistinctCalls:
    # Rows of the request facts, in order of source path and position in the file.
    rows: Array
    # For sessions that share a call, directly or through others, the least id of their group.
    session_groups: dict[str, str]


def distinct_calls(facts: FactTable, sources: pl.DataFrame) -> DistinctCalls:
    keys = facts.select("source_id", key=pl.col("request_id").hash())
    rows = _in_log_order(keys["source_id"].to_numpy(), sources)
    originals = facts.filter(pl.col("copy_of").is_not_null(), pl.col("copy_of").hash()).to_series()
    if len(originals):
        present = keys["key"].filter(keys["key"].is_in(originals.implode())).implode()
        is_copy = pl.col("copy_of").hash().is_in(present) & pl.col("copy_of").is_not_null()
        rows = rows[~facts.take(rows, is_copy).to_series().to_numpy()]
    is_repeated = repeated(keys["key"].to_numpy()[rows])
    if not is_repeated.any():
        return DistinctCalls(rows, {})
    copies = facts.take(
        rows[is_repeated],
        *("start_us", "output_exact", "output_tokens", "source_id"),
        key=pl.col("request_id").hash(),
        session=pl.when(pl.col("session_id").is_not_null()).then(pl.col("session_id").hash()),
    ).with_columns(position=np.flatnonzero(is_repeated))
    shared = copies.drop_nulls("session").filter(pl.col("session").n_unique().over("key") > 1)
    groups: dict[str, str] = {}
    if shared.height:
        sessions = _session_spans(facts, shared["session"].unique())
        shared = shared.join(sessions, on="session")
        groups = _groups(shared)
        copies = copies.join(_copied(shared), on="position", how="anti", maintain_order="left")
    # Among equals, take the longest log's, so that a grown copy's prompts all come from one place.
    lengths = keys.group_by("source_id").len()
    fullest = (
        copies.join(lengths, on="source_id", maintain_order="left")
        .sort(
            "output_exact",
            "output_tokens",
            "len",
            descending=True,
            nulls_last=True,
            maintain_order=True,
        )
        .unique("key", keep="first")
    )
    is_kept = ~is_repeated
    is_kept[fullest["position"].to_numpy()] = True
    return DistinctCalls(rows[is_kept], groups)


def repeated(keys: Array) -> Array:
    """Whether each key occurs more than once. Sorting takes less memory than a hash table."""
    ascending = np.sort(keys)
    twice = ascending[1:][ascending[1:] == ascending[:-1]]
    if not len(twice):
        return np.zeros(len(keys), bool)
    found: Array = twice[np.searchsorted(twice, keys).clip(max=len(twice) - 1)] == keys
    return found


def _in_log_order(source_id: Array, sources: pl.DataFrame) -> Array:
    """A path's latest reading comes first. Redacted paths keep the order they were read in."""
    is_redacted = pl.col("path").str.starts_with(redaction.PREFIX)
    ranked = (
        sources.sort(
            pl.when(is_redacted).then(pl.col("source_id").min().over("path")),
            "path",
            "source_id",
            descending=[False, False, True],
        )
        .with_row_index("rank")
        .sort("source_id")
    )
    rank = ranked["rank"].to_numpy()[np.searchsorted(ranked["source_id"].to_numpy(), source_id)]
    return np.argsort(rank, kind="stable").astype(np.uint32)


def _session_spans(facts: FactTable, wanted: pl.Series) -> pl.DataFrame:
    session = pl.col("session_id").hash()
    calls = facts.filter(session.is_in(wanted.implode()), "session_id", "start_us", session=session)
    return calls.group_by("session").agg(
        pl.col("session_id").first(),
        first_us=pl.col("start_us").min(),
        last_us=pl.col("start_us").max(),
    )


def _copied(shared: pl.DataFrame) -> pl.DataFrame:
    """The records that a resumed or forked session copied from the one that made the call.

    A copy is stamped no earlier than its original. Where the stamps are equal, the original
    session is the one that began first, and failing that the one that stopped first.
    """
    ranked = shared.sort("start_us", "first_us", "last_us", "position", nulls_last=True)
    return ranked.filter(pl.col("session") != pl.col("session").first().over("key"))


def _groups(shared: pl.DataFrame) -> dict[str, str]:
    sharing = shared.group_by("key").agg(pl.col("session_id").unique().sort())["session_id"]
    groups: dict[str, set[str]] = {}
    for sessions in sharing.unique().to_list():
        joined = set(sessions).union(*(groups.get(session, ()) for session in sessions))
        groups.update(dict.fromkeys(joined, joined))
    return {session: min(group) for session, group in groups.items()}


def distinct_tool_calls(facts: FactTable, requests: pl.DataFrame) -> pl.DataFrame:
    """The ``row`` of the best record of each tool call and its ``request_index``, in order of
    request and of issue. ``requests`` has each request's ``key`` and ``source_id``.

    A record with a result is best, and then the one from the request's own file.
    """
    calls = (
        facts.select(
            *("start_us", "censored_s", "source_id"),
            key=pl.col("request_id").hash(),
            call=pl.col("call_id").hash(),
            has_result=pl.col("elapsed_s").is_not_null(),
        )
        .with_row_index("row")
        .join(requests.with_row_index("request_index"), on="key", maintain_order="left")
        .with_columns(issued=pl.col("row"))
    )
    if repeated((calls["key"] ^ calls["call"]).to_numpy()).any():
        is_own = pl.col("source_id") == pl.col("source_id_right")
        calls = (
            calls.with_columns(pl.col("issued").min().over("key", "call"))
            .sort(
                *("has_result", is_own, "censored_s"),
                descending=True,
                nulls_last=True,
                maintain_order=True,
            )
            .unique(["key", "call"], keep="first")
        )
    return calls.sort("request_index", "start_us", "issued").select("row", "request_index")
