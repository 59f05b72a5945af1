"""``compare``: what-ifs beside the workload as it was."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from agenttrace.analysis.prices import Prices
from agenttrace.base.errors import InputError, UnsupportedError
from agenttrace.base.keywords import Names, with_keywords
from agenttrace.base.options import listed_specs, token_count
from agenttrace.base.results import Finding, Result, Section, json_rows
from agenttrace.experiment.scored_workload import on_busy_slots, unseen
from agenttrace.studies.compare import charts
from agenttrace.studies.compare.provider import ProviderCache, with_price_periods
from agenttrace.studies.compare.retention import score_retention
from agenttrace.studies.options import CompareOptions
from agenttrace.training.bundles import open_models
from agenttrace.workload.caveats import with_whole_prompts, workload_caveats
from agenttrace.workload.compiled import Compiled, compile_workload
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source, load_workload
from agenttrace.workload.what_if.registry import CAVEAT, WHAT_IFS, apply_what_ifs, parse_what_ifs

ORIGINAL = "original"
# The figures that are also given as a change from the original.
CHANGES = {"prefill_tokens": "prefill", "cost_usd": "cost", "session_mean_s": "session"}


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """``table`` has a row for the original and for each what-if, or with ``retention`` for each
    rule. ``unsupported`` says why one of the default what-ifs has none."""

    table: pl.DataFrame
    unsupported: dict[str, str]
    _notes: list[str]
    _found: list[Finding]

    def to_json(self) -> list[dict[str, Any]]:
        return self._with_caveats(json_rows(self.table))

    def _sections(self) -> list[Section]:
        table = self.table
        if "choice" in table.columns:
            drawn = charts.retention_charts(table)
            return [Section("Retention", table, charts=drawn, caveats=self._notes)]
        skipped = [f"Not run: {reason}." for reason in self.unsupported.values()]
        changes = [f"{name}_change" for name in CHANGES.values()]
        shown = table.select("what_if", *changes, "input_tokens", "hit_rate", *CHANGES)
        drawn = charts.what_if_charts(table)
        return [Section("What-ifs", shown, skipped, charts=drawn, caveats=self._notes)]

    def _findings(self) -> list[Finding]:
        return self._found


@with_keywords(CompareOptions)
def compare(source: Source | Workload, what_if: Names = None, **options: Any) -> Comparison:
    """Set the prefill, cost and session time of each what-if beside the original's.

    Parameters
    ----------
    source : Store, str or path
        A store, or logs.
    what_if : str or list of str, optional
        ``a+b`` applies two together. By default, all that need no setting and that the logs allow.
    """
    named = [str(text) for text in listed_specs(what_if)]
    for text in named:
        parse_what_ifs(text)
    given = CompareOptions.of(options)
    if given.retention and (named or given.capacity):
        raise InputError("retention scores its own rules, so it takes no what-if and no capacity")
    if given.models is not None and not given.retention:
        raise InputError("models are for scoring retention, so add --retention")
    prices = Prices(given.price)
    logged = with_price_periods(with_whole_prompts(load_workload(source)))
    if given.retention:
        return _retention(logged, prices, given)
    return _what_ifs(logged, named, prices, given)


def _retention(logged: Workload, prices: Prices, given: CompareOptions) -> Comparison:
    models = None if given.models is None else open_models(given.models)
    workload = unseen(logged, models, []).retime(given.concurrency)
    table, found = score_retention(workload, prices, models)
    notes = [*workload_caveats(workload), *prices.caveats(), str(prices)]
    notes += [f"{finding.figure} {finding.text}" for finding in found]
    if models is None:
        notes.append("To score a model's number of reads too, give --models a bundle from fit.")
    return Comparison(table, {}, notes, found)


def _what_ifs(
    logged: Workload, named: list[str], prices: Prices, given: CompareOptions
) -> Comparison:
    concurrency = given.concurrency
    # Totals are of the log itself, and the hit rate is of the load that `replay` would run.
    as_load = on_busy_slots(concurrency)
    original, load = logged.retime(concurrency), compile_workload(as_load(logged), in_flight=True)
    capacity_tokens = (
        load.default_capacities()[-1] if given.capacity is None else token_count(given.capacity)
    )
    rows = [{"what_if": ORIGINAL, **_figures(original, load, capacity_tokens, prices)}]
    unsupported, notes = {}, [CAVEAT, *workload_caveats(load.workload)]
    for text in named or [name for name in WHAT_IFS if name not in ("remap", "declare-intent")]:
        try:
            changed = apply_what_ifs(logged, text, lambda each: each.retime(concurrency))
        except UnsupportedError as reason:
            if named:
                raise
            unsupported[text] = str(reason)
            continue
        copies = apply_what_ifs(logged, text, as_load) if load.workload.copies else changed
        served = compile_workload(copies, in_flight=True)
        rows.append({"what_if": text, **_figures(changed, served, capacity_tokens, prices)})
        notes += [f"{text}: {note}" for note in changed.notes[1 + len(original.notes) :]]
    # A what-if that moves calls to or from a model without a price has no cost to compare.
    unpriced = [row.pop("unpriced") for row in rows]
    for row, left_out in zip(rows, unpriced, strict=True):
        row["cost_usd"] = row["cost_usd"] if left_out == unpriced[0] else None

    floats = dict.fromkeys(("cost_usd", "session_mean_s"), pl.Float64)
    changes = {
        f"{name}_change": pl.col(figure) / pl.col(figure).first().replace(0, None) - 1
        for figure, name in CHANGES.items()
    }
    table = pl.DataFrame(rows, schema_overrides=floats).with_columns(
        **changes,
        capacity_tokens=pl.lit(capacity_tokens, pl.Int64),
        concurrency=pl.lit(concurrency, pl.Int64),
    )
    timing = "at recorded times" if concurrency is None else f"re-timed to {concurrency} sessions"
    method = (
        f"Prefill is what an LRU cache of {capacity_tokens:,} tokens misses, {timing}. Cost is "
        "with a provider's 5-minute prompt cache; --retention scores other lifetimes. Session time "
        "keeps the recorded model durations."
    )
    notes += [*prices.caveats(), method, str(prices)]
    return Comparison(table, unsupported, notes, charts.findings(table))


def _figures(
    workload: Workload, load: Compiled, capacity_tokens: int, prices: Prices
) -> dict[str, Any]:
    hit_rate = load.hit_rate(load.hit_blocks("lru", {}, max(load.blocks_in(capacity_tokens), 1)))
    provider = ProviderCache(workload, prices)
    input_tokens = int(provider.tokens.sum())
    end_us = pl.col("time_us") + (pl.col("duration_s").fill_null(0) * 1e6).round()
    spans = workload.requests.group_by("session_index").agg(
        us=(end_us.max() - pl.col("time_us").min()).cast(pl.Int64)
    )
    return {
        "input_tokens": input_tokens,
        "hit_rate": hit_rate,
        "prefill_tokens": round(input_tokens * (1 - hit_rate)),
        "cost_usd": float(provider.usd().sum()) if provider.has_prices else None,
        "unpriced": provider.unpriced,
        "session_mean_s": spans.select(pl.col("us").sum() / pl.count("us") / 1e6)
        .fill_nan(None)
        .item(),
    }
