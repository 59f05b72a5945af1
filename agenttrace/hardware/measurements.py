"""A user's measured latencies, and what else the engine was doing during each."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from agenttrace.base.errors import InputError
from agenttrace.ingestion.side_tables import SideTable, TableSource

Array = NDArray[np.float64]

_MIN_ROWS = 4
# With more clients than this, a benchmark's mean TTFT is largely its opening burst.
_MAX_UNQUEUED_CLIENTS = 4
_OTHER_HEADERS = {"start_s": "timestamp_s", "total_s": "duration_s"}
# Rows that differ in one of these did not share an engine.
_ENGINE_COLUMNS = ("replica", "deployment", "run")


@dataclass(frozen=True)
class Measurements:
    """Two frames, with a row for each usable latency in the column ``measured_s``.

    Both have the ``decodes`` in progress and their ``context_tokens``; and prefills as their
    ``steps``, their ``new_tokens`` and the ``pairs`` of tokens that they attend over. For a TTFT
    the prefill is the request's own, of ``input_tokens``. For a TPOT it is the others' that
    interrupted the request, for each of its tokens."""

    ttfts: pl.DataFrame
    tpots: pl.DataFrame
    # TTFTs left out because the request waited behind another.
    queued: int
    # Rows that lack a prompt's length or a latency.
    unusable: int
    knows_cached_tokens: bool


def read_measurements(source: TableSource, step_tokens: int) -> Measurements:
    """docs/hardware.md lists the columns.

    Parameters
    ----------
    source
        A table with a row for each request, or for each point of a benchmark.
    step_tokens
        The budget of the measured engine's steps.
    """
    table = SideTable(source, "measured latencies", _OTHER_HEADERS)
    rows = _requests(table, step_tokens)
    for name in ("ttft_s", "tpot_s"):
        usable = rows.filter(pl.col(name) > 0)
        if usable.height < _MIN_ROWS or usable["input_tokens"].n_unique() < 2:
            raise InputError(
                f"{table.place}: a fit needs {_MIN_ROWS} rows with input_tokens and {name}, at two "
                f"prompt lengths or more, and there are {usable.height}"
            )
    rows = _with_load(rows)

    prefill = ("steps", "new_tokens", "pairs")
    timed = rows.filter(pl.col("ttft_s") > 0)
    ttfts = timed.filter(~pl.col("is_queued")).select(
        *prefill,
        "input_tokens",
        decodes="met_decodes",
        context_tokens="met_context_tokens",
        measured_s="ttft_s",
    )
    tpots = rows.filter(pl.col("tpot_s") > 0).select(
        "decodes",
        "context_tokens",
        **{name: f"others_{name}" for name in prefill},
        measured_s="tpot_s",
    )
    if (usable_tpots := tpots.drop_nulls().drop_nans()).height < _MIN_ROWS:
        raise InputError(f"{table.place}: rows with tpot_s also need output_tokens and ttft_s")
    unusable = table.height - rows.filter(pl.max_horizontal("ttft_s", "tpot_s") > 0).height
    has_cached = rows["cached_tokens"].count() > 0
    return Measurements(ttfts, usable_tpots, timed.height - ttfts.height, unusable, has_cached)


def _requests(table: SideTable, step_tokens: int) -> pl.DataFrame:
    counts = ("input_tokens", "cached_tokens", "output_tokens", "batch_size", "concurrency")
    prompt, later_tokens = pl.col("input_tokens"), pl.col("output_tokens") - 1
    cached = pl.min_horizontal(pl.col("cached_tokens").fill_null(0), prompt - 1)
    decoding_s = (pl.col("end_us") - pl.col("start_us")) / 1e6 - pl.col("first_token_s")
    return (
        table.times()
        .with_columns(
            *map(table.numbers, (*counts, "tpot_s", "tpot_ms")),
            engine=pl.struct(*(pl.lit(table.text(name)) for name in _ENGINE_COLUMNS)),
        )
        .filter(prompt > 0)
        .with_columns(
            start_s=(pl.col("start_us") - pl.col("start_us").min()) / 1e6,
            ttft_s=pl.col("first_token_s").cast(pl.Float64),
            tpot_s=pl.coalesce(
                "tpot_s",
                pl.col("tpot_ms") / 1e3,
                pl.when(later_tokens > 0).then(decoding_s / later_tokens),
            ),
            later_tokens=later_tokens,
            own_context=prompt + pl.col("output_tokens").fill_null(0) / 2,
            steps=((prompt - cached) / step_tokens).ceil(),
            new_tokens=prompt - cached,
            pairs=(prompt - cached) * (prompt + cached) / 2,
        )
    )


def _with_load(rows: pl.DataFrame) -> pl.DataFrame:
    # One time for all rows is the date of the measuring, not when each request came.
    has_timeline = rows.drop_nulls(["start_s", "ttft_s", "output_tokens"])["start_s"].n_unique() > 1
    if not has_timeline or rows["batch_size"].count():
        return _with_stated_load(rows)
    timed = pl.concat(map(_with_overlaps, rows.partition_by("engine", maintain_order=True)))
    # Rows that name their clients and never overlap are a benchmark's means, with their dates.
    are_means = (rows["concurrency"] > 1).any() and not (timed["decodes"].fill_nan(0) > 1.01).any()
    return _with_stated_load(rows) if are_means else timed


def _with_stated_load(rows: pl.DataFrame) -> pl.DataFrame:
    """A ``batch_size`` of like requests decode together undisturbed. A ``concurrency`` of clients
    each send again at once, so every other client prefills once during a reply."""
    others = pl.col("concurrency").fill_null(1).clip(1) - 1
    decodes = pl.coalesce("batch_size", others + 1)
    interruptions = pl.when(others > 0).then(others / pl.col("later_tokens").clip(1)).otherwise(0)
    return rows.with_columns(
        (pl.col("steps", "new_tokens", "pairs") * interruptions).name.prefix("others_"),
        decodes=decodes,
        context_tokens=decodes * pl.col("own_context"),
        met_decodes=others,
        met_context_tokens=others * pl.col("own_context"),
        is_queued=others >= _MAX_UNQUEUED_CLIENTS,
    )


def _with_overlaps(rows: pl.DataFrame) -> pl.DataFrame:
    """Works out each request's load from when the others on its engine ran."""
    rows = rows.drop_nulls("ttft_s").sort("start_s", maintain_order=True)
    start_s, later_tokens = rows["start_s"].to_numpy(), rows["later_tokens"].to_numpy()
    first_s = start_s + rows["ttft_s"].to_numpy()
    end_s = first_s + np.nan_to_num(rows["tpot_s"].to_numpy() * later_tokens).clip(0)
    loads = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name, each in (
            ("decodes", np.ones(rows.height)),
            ("context_tokens", rows["own_context"].to_numpy()),
        ):
            held = _Held(first_s, end_s, each)
            loads[name] = held.mean(first_s, end_s)
            loads[f"met_{name}"] = held.mean(start_s, first_s)
        for name in ("steps", "new_tokens", "pairs"):
            # A prefill is counted at the moment of its first token.
            done = _Held(first_s, np.full(rows.height, np.inf), rows[name].to_numpy())
            loads[f"others_{name}"] = (done.at(end_s) - done.at(first_s)) / later_tokens
    # It waited alone if the earlier requests had their first tokens, and no later one overtook it.
    earlier_s = np.maximum.accumulate(np.append(-np.inf, first_s))[:-1]
    later_s = np.minimum.accumulate(np.append(first_s, np.inf)[::-1])[::-1][1:]
    is_queued = (earlier_s > start_s) | (later_s <= first_s)
    return rows.with_columns(**loads, is_queued=is_queued)


class _Held:
    """A total over time, to which each request adds its amount from its start to its end."""

    def __init__(self, start_s: Array, end_s: Array, amounts: Array) -> None:
        moments_s = np.concatenate([[-1.0], start_s, end_s])
        order = np.argsort(moments_s, kind="stable")
        self._moments_s = moments_s[order]
        self._totals = np.concatenate([[0], amounts, -amounts])[order].cumsum()

    def at(self, moments_s: Array) -> Array:
        return self._totals[np.searchsorted(self._moments_s, moments_s, "right") - 1]

    def mean(self, from_s: Array, to_s: Array) -> Array:
        areas = np.append(0, np.cumsum(self._totals[:-1] * np.diff(self._moments_s)))
        until, since = (np.interp(each_s, self._moments_s, areas) for each_s in (to_s, from_s))
        return np.asarray((until - since) / (to_s - from_s))
