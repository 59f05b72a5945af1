"""What a provider would charge for a workload that is in no store, by how its cache is kept."""

from dataclasses import replace

import numpy as np
import polars as pl

from agenttrace.analysis.prices import PERIOD_S, PRICE_CLASS, Prices
from agenttrace.core import Array
from agenttrace.workload.snapshot import Workload

SHORT_TTL_S, LONG_TTL_S = 300, 3600


def with_price_periods(logged: Workload) -> Workload:
    """Each request keeps the prices of its logged date, wherever a what-if moves it. A summary call
    has those of the request that it is made for."""
    period = pl.col("start_time").dt.epoch("s") // PERIOD_S
    periods = logged.store.scan("requests").select("request_index", period=period).collect()
    requests = logged.requests.join(periods, on="request_index", maintain_order="left")
    return replace(logged, requests=requests)


class ProviderCache:
    """A prompt stays cached for a TTL after it was last read. Each array has an entry for each
    request, and each rate is in dollars a token, or 0 for a call that has no price."""

    def __init__(self, workload: Workload, prices: Prices) -> None:
        self.workload = workload
        calls = workload.requests.with_columns(pl.col("input_tokens").fill_null(0))
        calls = calls.cast(pl.Schema(PRICE_CLASS)).with_row_index("row")
        listed = prices.of(calls.select(*PRICE_CLASS).unique())
        rates = (
            calls.select("row", "input_tokens", *PRICE_CLASS)
            .join(listed, list(PRICE_CLASS), nulls_equal=True)
            .filter(pl.col("input_tokens").is_between("above_tokens", "up_to_tokens", "right"))
        )
        rates = calls.select("row").join(rates, "row", how="left", maintain_order="left")
        # The models and agents of the calls that have no price.
        self.unpriced = set(calls.filter(rates["read"].is_null())["model", "agent"].unique().rows())
        self.has_prices = rates["read"].count() > 0
        self.read_rate, self._short_rate, self._long_rate, output_rate = (
            rates[name].fill_null(0).to_numpy() / 1e6
            for name in ("read", "write_5m", "write_1h", "output")
        )
        self._output_usd = output_rate * calls["output_tokens"].fill_null(0).to_numpy()

        block_size, time_s = workload.block_size(), workload.time_us / 1e6
        self.tokens = calls["input_tokens"].to_numpy()
        # Blocks beyond the prompt were prefilled ahead of time, and are paid for as well.
        ahead_blocks = np.maximum(workload.prompts.blocks - np.ceil(self.tokens / block_size), 0)
        self._billed_tokens = self.tokens + ahead_blocks * block_size
        self.session = calls["session_index"].to_numpy()
        self.context = calls["context_index"].to_numpy()
        next_us = pl.col("time_us").shift(-1).over("context_index")
        pause_s = ((next_us - pl.col("time_us")) / 1e6).fill_null(np.inf)
        # To the start of the context's next call, if there is one.
        self.pause_s = calls.select(pause_s).to_series().to_numpy()

        # A reuse is a prefix of a `reader`'s prompt, whose end an earlier `holder` used last.
        uses = workload.prompts.previous_uses()
        is_ordered = workload.has_common_clock or workload.concurrency is not None
        is_known = is_ordered | (self.session[uses.prompt()] == self.session[uses.user])
        self.reader, self.holder = uses.prompt()[is_known], uses.user[is_known]
        depth_tokens = uses.end[is_known].astype(np.int64) * block_size
        self.reuse_tokens = np.minimum(depth_tokens, self.tokens[self.reader])
        self.reuse_gap_s = np.round(time_s[self.reader] - time_s[self.holder], 6)
        # Most reuses come within any TTL, so each rule looks only at the others.
        self._late = np.flatnonzero(~(is_soon := self.reuse_gap_s <= SHORT_TTL_S))
        self._always_cached = np.zeros(len(self.tokens), np.int64)
        np.maximum.at(self._always_cached, self.reader[is_soon], self.reuse_tokens[is_soon])

    def write_rate(self, ttl_s: Array | int) -> Array:
        return np.asarray(np.where(ttl_s > SHORT_TTL_S, self._long_rate, self._short_rate))

    def reads_sent(self, ttl_s: Array | int, most_reads: Array | int) -> Array:
        """A keep-alive read is sent just before each expiry, until the context's next call."""
        return np.asarray(np.minimum(most_reads, reads_to_span(self.pause_s, ttl_s)))

    def cached_tokens(self, ttl_s: Array | int, most_reads: Array | int = 0) -> Array:
        """Whatever keeps a block cached keeps all those before it."""
        lifetime_s = ttl_s * (1 + self.reads_sent(ttl_s, most_reads))
        warm = self._late[self.reuse_gap_s[self._late] <= lifetime_s[self.holder[self._late]]]
        cached = self._always_cached.copy()
        np.maximum.at(cached, self.reader[warm], self.reuse_tokens[warm])
        return cached

    def usd(self, ttl_s: Array | int = SHORT_TTL_S, most_reads: Array | int = 0) -> Array:
        """The price of each call, with the keep-alive reads that follow it."""
        cached = self.cached_tokens(ttl_s, most_reads)
        read = cached + self.tokens * self.reads_sent(ttl_s, most_reads)
        written_usd = (self._billed_tokens - cached) * self.write_rate(ttl_s)
        return np.asarray(read * self.read_rate + written_usd + self._output_usd)


def reads_to_span(gap_s: Array, ttl_s: Array | int) -> Array:
    return np.asarray(np.maximum(np.ceil(gap_s / ttl_s) - 1, 0))
