"""Tells apart calls, and sessions, that logs gave one id.

This works on the facts and leaves their ids as logged, so that it holds across files and for what
an earlier release read.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.store import local_ids
from agenttrace.store.distinct import repeated
from agenttrace.store.facts import Context, Fact, Request, ToolCall
from agenttrace.store.parts import FactTable

_CALL_ID_COLUMNS: dict[type[Fact], str] = {
    Request: "request_id",
    ToolCall: "request_id",
    Context: "parent_request_id",
}
# What the records of one call agree on, once its id says nothing.
_TRAITS = ("start_us", "input_tokens", "tenant", "deployment")
# Two logs of one call, such as a client's and a gateway's, time it this much apart at most.
_SAME_START_US = 1_000_000
_CALL_DIGEST_BYTES, _TENANT_DIGEST_BYTES = 6, 4


def with_calls_told_apart(facts: Mapping[type[Fact], FactTable]) -> dict[type[Fact], FactTable]:
    """The facts, with one id for each call."""
    named = facts.keys() & _CALL_ID_COLUMNS.keys()

    def renamed(new_ids: pl.DataFrame) -> dict[type[Fact], FactTable]:
        return {**facts, **{k: _renamed(facts[k], _CALL_ID_COLUMNS[k], new_ids) for k in named}}

    has_marks = facts[Request].has(pl.col("request_id").str.contains(local_ids.REPEAT_MARK))
    logged = renamed(pl.DataFrame()) if has_marks else dict(facts)
    keys = logged[Request].select(pl.col("request_id").hash())
    rows = np.flatnonzero(repeated(keys.to_series().to_numpy())).astype(np.uint32)
    del keys
    new_ids = _new_ids(facts[Request], rows) if len(rows) else pl.DataFrame()
    return logged if new_ids.is_empty() else renamed(new_ids)


def _differs(column: str) -> pl.Expr:
    return (pl.col(column).min() != pl.col(column).max()).fill_null(False)


def _new_ids(requests: FactTable, rows: Array) -> pl.DataFrame:
    """The ``new_id`` for each ``source_id`` and ``old_id`` whose logged id names several calls."""
    logged = local_ids.without_repeat_mark(pl.col("request_id"))
    records = requests.take(
        rows,
        *("source_id", "id_may_repeat", "start_us", "end_us"),
        pl.col("tenant", "deployment").cast(pl.Categorical),
        pl.when(~pl.col("input_estimated")).then("input_tokens"),
        key=logged.hash(),
        own_key=pl.col("request_id").hash(),
        session=local_ids.as_logged(pl.col("session_id")).hash(),
    ).with_columns(row=rows)
    # A log that marks no start has it estimated from the lines before, which a copy may lack.
    start = pl.col("start_us")
    records = records.with_columns(
        pl.when(pl.col("end_us").is_null()).then(start).otherwise(start.min().over("key", "end_us"))
    )
    is_elsewhere = pl.col("start_us").max() - pl.col("start_us").min() > _SAME_START_US
    names_several = (
        (pl.col("id_may_repeat").any() & pl.any_horizontal(map(_differs, _TRAITS)))
        | (_differs("input_tokens") & (is_elsewhere | _differs("session")))
        | (_differs("tenant") & is_elsewhere)
    )
    shared = records.group_by("key").agg(several=names_several).filter("several")["key"]
    marked = records.group_by("key", "source_id").agg(several=_differs("own_key"))
    keys = pl.concat([shared, marked.filter("several")["key"]])
    records = records.filter(pl.col("key").is_in(keys.implode()))
    if records.is_empty():
        return pl.DataFrame()
    calls = (
        records.unique(["source_id", "own_key"], keep="first", maintain_order=True)
        # What one record leaves out does not set it apart from another that says it.
        .with_columns(
            pl.col(name).fill_null(pl.col(name).min().over("key", "start_us"))
            for name in _TRAITS[1:]
        )
        # Calls that one file holds apart stay apart, however alike they are.
        .with_columns(number=pl.int_range(pl.len()).over("source_id", "key", *_TRAITS))
    )
    digests = [_digest(traits, _CALL_DIGEST_BYTES) for traits in calls[*_TRAITS, "number"].rows()]
    return requests.take(
        calls["row"].to_numpy(), "source_id", old_id=pl.col("request_id"), new_id=logged
    ).with_columns(pl.col("new_id") + local_ids.MARK + pl.Series(digests))


def _digest(value: object, size_bytes: int) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=size_bytes).hexdigest()


def _renamed(facts: FactTable, column: str, new_ids: pl.DataFrame) -> FactTable:
    logged = local_ids.without_repeat_mark(pl.col(column))
    if new_ids.is_empty():
        return facts.changed(lambda part: part.with_columns(logged))
    renames = new_ids.lazy().rename({"old_id": column})
    return facts.changed(
        lambda part: (
            part.join(renames, on=["source_id", column], how="left", maintain_order="left")
            .with_columns(pl.coalesce("new_id", logged).alias(column))
            .drop("new_id")
        )
    )


def with_tenants_told_apart(requests: FactTable) -> FactTable:
    """The requests, with a session and contexts of its own for each tenant that uses one id."""
    is_labelled = pl.col("tenant").is_not_null() & pl.col("session_id").is_not_null()
    pairs = requests.filter(is_labelled, pl.col("session_id", "tenant").hash()).unique()
    shared = pairs["session_id"].filter(pairs["session_id"].is_duplicated())
    if shared.is_empty():
        return requests
    is_shared = is_labelled & pl.col("session_id").hash().is_in(shared.implode())
    named = requests.filter(is_shared, "session_id", "tenant").unique()
    tags = named.with_columns(
        tag=pl.Series([local_ids.MARK + _digest(t, _TENANT_DIGEST_BYTES) for t in named["tenant"]])
    )
    # Calls without a tenant go with the first by name.
    unlabelled = tags.sort("tenant").unique("session_id", keep="first").with_columns(tenant=None)
    lookup = pl.concat([tags, unlabelled], how="vertical_relaxed").lazy()
    pair = ["session_id", "tenant"]
    return requests.changed(
        lambda part: (
            part.join(lookup, on=pair, how="left", nulls_equal=True, maintain_order="left")
            .with_columns(pl.col("session_id", "context_id") + pl.col("tag").fill_null(""))
            .drop("tag")
        )
    )


def without_tenant(ids: pl.Expr) -> pl.Expr:
    """Ids of sessions or contexts as they were before ``with_tenants_told_apart``."""
    return ids.str.replace(f"{local_ids.MARK}[0-9a-f]{{{2 * _TENANT_DIGEST_BYTES}}}$", "")
