"""Picks one record for each call that several files, or several readings of a file, hold.

Ids are compared by 64-bit hashes, which take a fraction of their memory. Among ten million ids,
the chance that any two collide is three in a million.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.store import twins
from agenttrace.store.doubts import findings
from agenttrace.store.facts import CONTEXT_ID
from agenttrace.store.parts import FactTable
from agenttrace.store.reexports import is_replaced
from agenttrace_predictors.paths import MARK

# Logs that mark no start have it estimated, so the copies of a call differ a little.
_SAME_START_US = 60_000_000
_DISPUTED = "copies that disagree in counts, time or tenant, and count as one"


@dataclass(frozen=True)
class DistinctCalls:
    # Rows of the request facts, in order of source path and position in the file.
    rows: Array
    # For sessions that share a call, directly or through others, the least id of their group.
    session_groups: dict[str, str]
    # What was merged, and where the records disagreed.
    problems: list[pl.DataFrame]


def distinct_calls(facts: FactTable, sources: pl.DataFrame) -> DistinctCalls:
    """Choose one record of each call."""
    keys = facts.select("source_id", key=pl.col("request_id").hash())
    rows = _in_log_order(keys["source_id"].to_numpy(), sources)
    rows = rows[~is_replaced(facts, sources)[rows]]
    gives_way, corrected = _gives_way(facts, keys["key"]), twins.corrected_rows(facts, sources)
    for needless in (twins.secondhand_rows(facts), twins.wrapper_rows(facts), corrected["row"]):
        gives_way[needless] = True
    is_kept = ~gives_way[rows]
    is_repeated = np.zeros(len(rows), bool)
    is_repeated[is_kept] = repeated(keys["key"].to_numpy()[rows[is_kept]])
    groups: dict[str, str] = {}
    problems = []
    if len(newer := corrected.filter("differs")["newer"].unique().sort()):
        problems.append(
            findings(facts.take(newer.to_numpy(), "source_id", "request_id"), _DISPUTED)
        )

    def named(positions: Array) -> pl.DataFrame:
        return facts.take(rows[positions], "source_id", "request_id")

    if is_repeated.any():
        copies = _copies(facts, rows[is_repeated], keys, sources)
        copies = copies.with_columns(position=np.flatnonzero(is_repeated))
        if len(disputed := _newest_of_disputed(copies)):
            problems.append(findings(named(disputed.to_numpy()), _DISPUTED))
        copies, groups = _without_copied_history(facts, copies)
        is_kept &= ~is_repeated
        is_kept[_best(copies).to_numpy()] = True
    if not is_kept.all():
        problems.append(findings(named(np.flatnonzero(~is_kept)), "a further record", "merged"))
    return DistinctCalls(rows[is_kept], groups, problems)


def _gives_way(facts: FactTable, keys: pl.Series) -> Array:
    """Whether each record is of a call that the store has under another id."""
    gives_way = np.zeros(len(keys), bool)
    is_copy = pl.col("copy_of").is_not_null()
    has_alias = pl.col("alias").is_not_null() & (pl.col("alias") != pl.col("request_id"))
    others = facts.filter(is_copy | has_alias, pl.col("copy_of", "alias").hash(), is_copy=is_copy)
    aliases = others.filter(~pl.col("is_copy"))["alias"]
    if len(aliases):
        gives_way |= keys.is_in(aliases.implode()).to_numpy()
    if others["is_copy"].any():
        held = pl.concat([aliases, keys.filter(keys.is_in(others["copy_of"].implode()))])
        has_original = is_copy & pl.col("copy_of").hash().is_in(held.implode())
        gives_way |= facts.select(has_original).to_series().to_numpy()
    return gives_way


def _copies(
    facts: FactTable, rows: Array, keys: pl.DataFrame, sources: pl.DataFrame
) -> pl.DataFrame:
    """The records of calls that have several, with what there is to choose between them by."""
    copies = facts.take(
        rows,
        *("start_us", "output_exact", "output_tokens", "source_id"),
        pl.when(pl.col("tenant").is_not_null()).then(pl.col("tenant").hash()),
        exact_input=pl.when(~pl.col("input_estimated")).then("input_tokens"),
        exact_output=pl.when("output_exact").then("output_tokens"),
        key=pl.col("request_id").hash(),
        context=pl.when(pl.col("session_id").is_not_null()).then(CONTEXT_ID.hash()),
        is_main=pl.col("context_id").eq_missing(pl.col("session_id")),
    )
    low, high = pl.min, pl.max
    in_one_place = low("context").eq_missing(high("context"))
    disputes = copies.group_by("key").agg(
        is_disputed=pl.any_horizontal(
            *(low(name) != high(name) for name in ("exact_input", "exact_output", "tenant")),
            in_one_place & (high("start_us") - low("start_us") > _SAME_START_US),
        ).fill_null(False),
        is_shared=~in_one_place,
    )
    files = sources.select("source_id", "modified_ns").join(
        keys.group_by("source_id").len(), on="source_id"
    )
    return copies.join(disputes, on="key", maintain_order="left").join(
        files, on="source_id", maintain_order="left"
    )


def _newest_of_disputed(copies: pl.DataFrame) -> pl.Series:
    disputed = copies.filter("is_disputed").sort("source_id", maintain_order=True)
    return disputed.unique("key", keep="last", maintain_order=True)["position"]


def _best(copies: pl.DataFrame) -> pl.Series:
    """Where exact records disagree, the newest file's is a correction. Otherwise the fullest is
    best, and among equals the longest log's, so that its prompts all come from one place."""
    is_correction = pl.col("is_disputed") & pl.col("output_exact")
    modified, read = (pl.when(is_correction).then(name) for name in ("modified_ns", "source_id"))
    return copies.sort(
        [pl.col("output_exact"), modified, read, pl.col("output_tokens"), pl.col("len")],
        descending=True,
        nulls_last=True,
        maintain_order=True,
    ).unique("key", keep="first")["position"]


def repeated(keys: Array) -> Array:
    """Whether each key occurs more than once. Sorting takes less memory than a hash table."""
    ascending = np.sort(keys)
    twice = ascending[1:][ascending[1:] == ascending[:-1]]
    if not len(twice):
        return np.zeros(len(keys), bool)
    found: Array = twice[np.searchsorted(twice, keys).clip(max=len(twice) - 1)] == keys
    return found


def _places(keys: Array, among: Array) -> Array:
    """Where each key is, or -1. With both sides sorted, this is quicker than a join."""
    own_order, order = np.argsort(keys), np.append(np.argsort(among), -1)
    ascending = np.append(among[order[:-1]], np.uint64(0))
    at = np.searchsorted(ascending[:-1], keys[own_order])
    places = np.empty(len(keys), np.int32)
    places[own_order] = np.where(ascending[at] == keys[own_order], order[at], -1)
    return places


def _in_log_order(source_id: Array, sources: pl.DataFrame) -> Array:
    """A path's latest reading comes first. Hidden folders keep the order they were read in."""
    hidden = pl.col("path").str.extract(f"^({MARK}|redacted-)[^/]*", 0)
    ranked = (
        sources.sort(
            pl.when(hidden.is_not_null()).then(pl.col("source_id").min().over(hidden)),
            "path",
            "source_id",
            descending=[False, False, True],
        )
        .with_row_index("rank")
        .sort("source_id")
    )
    rank = ranked["rank"].to_numpy()[np.searchsorted(ranked["source_id"].to_numpy(), source_id)]
    return np.argsort(rank, kind="stable").astype(np.uint32)


def _without_copied_history(
    facts: FactTable, copies: pl.DataFrame
) -> tuple[pl.DataFrame, dict[str, str]]:
    """The records that no resumed session, fork or subagent copied, and the groups of sessions.

    A main conversation copies nothing from a subagent, and a copy is stamped no earlier than its
    original. Where the stamps are equal, the original began first, or failing that stopped first.
    """
    shared = copies.filter("is_shared").drop_nulls("context")
    if shared.is_empty():
        return copies, {}
    is_wanted = CONTEXT_ID.hash().is_in(shared["context"].unique().implode())
    spans = (
        facts.filter(is_wanted, "session_id", "start_us", context=CONTEXT_ID.hash())
        .group_by("context")
        .agg(pl.col("session_id").min(), first_us=pl.min("start_us"), last_us=pl.max("start_us"))
    )
    ranked = shared.join(spans, on="context").sort(
        ~pl.col("is_main"), "start_us", "first_us", "last_us", "position", nulls_last=True
    )
    copied = ranked.filter(pl.col("context") != pl.col("context").first().over("key"))
    return copies.join(copied, on="position", how="anti", maintain_order="left"), _groups(ranked)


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
    calls = facts.select(
        *("start_us", "censored_s", "source_id"),
        key=pl.col("request_id").hash(),
        call=pl.col("call_id").hash(),
        has_result=pl.col("elapsed_s").is_not_null(),
    ).with_row_index("row")
    owners = _places(calls["key"].to_numpy(), requests["key"].to_numpy())
    calls = calls.with_columns(request_index=owners, issued="row").filter(owners >= 0)
    if repeated((calls["key"] ^ calls["call"]).to_numpy()).any():
        is_own = pl.col("source_id") == requests["source_id"].gather(calls["request_index"])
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
    # numpy makes use of stretches that are in order already, as nearly all are.
    keys = calls.select("issued", pl.col("start_us").fill_null(-(2**63)), "request_index")
    return calls["row", "request_index"][np.lexsort([key.to_numpy() for key in keys])]
