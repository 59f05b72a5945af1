"""Scores the ways to keep a provider's cache warm, and thresholds for compaction, in dollars."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from agenttrace.analysis.prices import Prices
from agenttrace.base.errors import UnsupportedError
from agenttrace.base.sections import Finding
from agenttrace.base.wording import counted, dollars, short_count
from agenttrace.core import Array
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.studies.compare.provider import (
    LONG_TTL_S,
    SHORT_TTL_S,
    ProviderCache,
    reads_to_span,
)
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.what_if.registry import apply_what_ifs
from agenttrace_predictors import Bundle

_TTLS = {"5-minute TTL": SHORT_TTL_S, "1-hour TTL": LONG_TTL_S}
# At a tenth of the input price each, more reads than this cost about as much as any miss.
_MOST_READS = 20
_THRESHOLDS_TOKENS = (30_000, 50_000, 100_000, 200_000, 400_000)
# A saving within so many standard errors of zero may be chance.
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class _Rule:
    """``kind`` is fixed, model or oracle. ``session_usd`` is by ``session_index``."""

    name: str
    kind: str
    session_usd: Array

    @property
    def usd(self) -> float:
        return float(self.session_usd.sum())


def _by_session(cache: ProviderCache, ttl_s: Array | int, most_reads: Array | int) -> Array:
    return np.bincount(cache.session, cache.usd(ttl_s, most_reads))


def _may_return(workload: Workload) -> Array:
    """A client knows that a subagent is done when its reply calls no tool."""
    is_done = pl.col("parent_request_id").is_not_null() & pl.col("calls_tool").eq_missing(False)
    return workload.requests.select(~is_done).to_series().to_numpy()


def _predicted_reads(cache: ProviderCache, ttl_s: int, edges_s: Array, survival: Array) -> Array:
    """The number of reads with the most expected gain. The nth is paid for if the context is still
    away after n TTLs, and saves a miss if it then returns within one more."""
    knots_s, ages_s = np.append(0, edges_s), ttl_s * np.arange(1, _MOST_READS + 2)
    weights = np.array([np.interp(ages_s, knots_s, unit) for unit in np.eye(len(knots_s))])
    away = weights[0] + survival @ weights[1:]
    miss_rate, read_rate = cache.write_rate(ttl_s) - cache.read_rate, cache.read_rate
    gain = -np.diff(away) * miss_rate[:, None] - away[:, :-1] * read_rate[:, None]
    return np.asarray(np.pad(gain.cumsum(axis=1), ((0, 0), (1, 0))).argmax(axis=1))


def _oracle_reads(cache: ProviderCache, ttl_s: Array | int) -> Array:
    """Spans just the pauses in which the reads cost less than the miss that they prevent."""
    reader, holder = cache.reader, cache.holder
    needed = reads_to_span(cache.reuse_gap_s, np.broadcast_to(ttl_s, cache.tokens.shape)[holder])
    lost_tokens = cache.reuse_tokens - cache.cached_tokens(ttl_s)[reader]
    miss_usd = lost_tokens * (cache.write_rate(ttl_s) - cache.read_rate)[reader]
    pays = miss_usd > needed * (cache.tokens * cache.read_rate)[holder]
    is_deepest = np.diff(reader, append=-1) != 0
    reads = np.zeros(len(cache.tokens))
    np.maximum.at(reads, holder[pays & is_deepest], needed[pays & is_deepest])
    return reads


def _oracle(cache: ProviderCache) -> _Rule:
    """Gives each context its cheaper TTL, unless shared prefixes make one for all cheaper."""
    short, long = (
        np.bincount(cache.context, cache.usd(ttl_s, _oracle_reads(cache, ttl_s)))
        for ttl_s in _TTLS.values()
    )
    mixed_s = np.where(long < short, LONG_TTL_S, SHORT_TTL_S)[cache.context]
    choices: list[Array | int] = [mixed_s, *_TTLS.values()]
    costs = (_by_session(cache, ttl_s, _oracle_reads(cache, ttl_s)) for ttl_s in choices)
    return _Rule("oracle: each pause known", "oracle", min(costs, key=np.sum))


def _retention_rules(cache: ProviderCache, models: Bundle | None) -> tuple[list[_Rule], int, int]:
    """Also the TTL and the number of reads of the cheapest fixed rule."""
    rules, tried, may_return = [], [], _may_return(cache.workload)
    for name, ttl_s in _TTLS.items():
        costs = [_by_session(cache, ttl_s, n * may_return) for n in range(_MOST_READS + 1)]
        best = int(np.argmin([cost.sum() for cost in costs]))
        tried.append((costs[best].sum(), ttl_s, best))
        for reads in sorted({0, 1, 2, best}):
            kept = f", {counted(reads, 'keep-alive read')}" if reads else ""
            rules.append(_Rule(name + kept, "fixed", costs[reads]))
    if models is not None:
        curves = PolicyContext(compile_workload(cache.workload), models).still_away()
        for name, ttl_s in _TTLS.items():
            cost = _by_session(cache, ttl_s, _predicted_reads(cache, ttl_s, *curves) * may_return)
            rules.append(_Rule(f"{name}, predicted reads", "model", cost))
    return [*rules, _oracle(cache)], *min(tried)[1:]


def _compaction_rules(
    workload: Workload, prices: Prices, as_logged: _Rule, ttl_s: int, reads: int
) -> list[_Rule]:
    """Each under the retention that cost ``as_logged``. Empty if no prompt is long enough."""
    rules = [_Rule("compact as logged", "fixed", as_logged.session_usd)]
    longest_tokens = workload.requests["input_tokens"].fill_null(0).to_numpy().max()
    for tokens in [each for each in _THRESHOLDS_TOKENS if each < longest_tokens]:
        compacted = apply_what_ifs(workload, f"compact:threshold={tokens}")
        cost = _by_session(ProviderCache(compacted, prices), ttl_s, reads * _may_return(compacted))
        rules.append(_Rule(f"compact at {short_count(tokens)}", "fixed", cost))
    cheapest = np.min([rule.session_usd for rule in rules], axis=0)
    return [*rules, _Rule("oracle: best for each session", "oracle", cheapest)] if rules[1:] else []


def _cheapest(rules: list[_Rule], kind: str) -> _Rule:
    return min((rule for rule in rules if rule.kind == kind), key=lambda rule: rule.usd)


def _rows(choice: str, rules: list[_Rule]) -> pl.DataFrame:
    """The first rule is the baseline, and the last is the oracle."""
    rows = [(choice, rule.name, rule.kind, rule.usd) for rule in rules]
    usd = pl.col("cost_usd")
    return pl.DataFrame(rows, ["choice", "what_if", "kind", "cost_usd"], orient="row").with_columns(
        cost_change=usd / usd.first().replace(0, None) - 1,
        over_oracle_usd=usd - usd.last(),
        oracle_share=(usd.first() - usd) / (usd.first() - usd.last()).replace(0, None),
    )


def _verdict(model: _Rule, fixed: _Rule, sessions: Array) -> Finding:
    saved_usd = (fixed.session_usd - model.session_usd)[sessions]
    error_usd = saved_usd.std(ddof=1) * len(sessions) ** 0.5 if len(sessions) > 1 else np.inf
    costs = f"{dollars(model.usd)} ({model.name}) against {dollars(fixed.usd)}"
    if saved_usd.sum() > _STANDARD_ERRORS * error_usd:
        text = f"is saved by the model, which beats the best fixed rule: {costs}."
        return Finding(f"{saved_usd.sum() / fixed.usd:.1%}", text)
    chance = ", which may be chance" if saved_usd.sum() > 0 else ""
    return Finding("The model", f"does not beat the best fixed rule: {costs}{chance}.")


def score_retention(
    workload: Workload, prices: Prices, models: Bundle | None
) -> tuple[pl.DataFrame, list[Finding]]:
    if workload.requests["time_us"].has_nulls():
        raise UnsupportedError("cannot score retention: some requests have no time")
    cache = ProviderCache(workload, prices)
    if not cache.has_prices:
        raise UnsupportedError(
            "cannot score retention: no call has a price. Give one, as in --price input=3:output=15"
        )
    rules, ttl_s, reads = _retention_rules(cache, models)
    fixed, tables = _cheapest(rules, "fixed"), [_rows("retention", rules)]
    text = (
        f"is the bill with the best fixed rule: {fixed.name}. A 5-minute TTL costs "
        f"{dollars(rules[0].usd)}, and an oracle that knows each pause {dollars(rules[-1].usd)}."
    )
    found = [Finding(dollars(fixed.usd), text)]
    if models is not None:
        found.append(_verdict(_cheapest(rules, "model"), fixed, np.unique(cache.session)))
    if rules := _compaction_rules(workload, prices, fixed, ttl_s, reads):
        tables.append(_rows("compaction", rules))
        best = _cheapest(rules, "fixed")
        text = (
            f"is the bill if agents also {best.name}, whatever that does to the answers. "
            f"The best threshold for each session would make it {dollars(rules[-1].usd)}."
        )
        found.append(Finding(dollars(best.usd), text))
    return pl.concat(tables), found
