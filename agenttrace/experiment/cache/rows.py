"""Runs policies at capacities, on all cores, and scores them."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from agenttrace.base.cores import awaited, usable_cores
from agenttrace.base.options import Spec
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.lru_curve import InFlightLru, LruCurve
from agenttrace.experiment.cache.policy import Policy
from agenttrace.experiment.options import EXCLUSIVE
from agenttrace.hardware.cost import Cost
from agenttrace.workload.compiled import MAX_OVERFLOW_SHARE, Compiled


@dataclass(frozen=True)
class Contestant:
    spec: Spec[Policy]
    arguments: Arguments


@dataclass(frozen=True)
class Setting:
    """What all rows of one replay share."""

    compiled: Compiled
    first_scored: int = 0
    host_tokens: int = 0
    keeps_request_hits: bool = False
    keeps_evictions: bool = False
    host_mode: str = EXCLUSIVE
    cost: Cost | None = None

    @property
    def host_blocks(self) -> int:
        return self.compiled.blocks_in(self.host_tokens)

    def scored_tokens(self, hit_blocks: Array) -> Array:
        return self.compiled.hit_tokens(hit_blocks)[self.first_scored :]

    @cached_property
    def input_tokens(self) -> int:
        return int(self.compiled.input_tokens[self.first_scored :].sum())

    def prefill_saved(self, scored_tokens: Array) -> float | None:
        """The share of the time to prefill every scored prompt whole that these hits save."""
        if self.cost is None:
            return None
        whole_s = self._whole_prefill_s
        return self._prefill_s(self.cost, scored_tokens) / whole_s if whole_s else 0.0

    @staticmethod
    def _prefill_s(cost: Cost, tokens: Array) -> float:
        """The sum of ``cost.prefill_work_s(0, tokens)``, with no array between."""
        squares = np.einsum("i,i", tokens, tokens, dtype=np.float64)
        return float(cost.token_s * tokens.sum() + cost.attention_s * squares / 2)

    @cached_property
    def _whole_prefill_s(self) -> float:
        prompts = self.compiled.input_tokens[self.first_scored :]
        return self._prefill_s(self.cost, prompts) if self.cost else 0.0

    def overflow(self, capacity_tokens: int) -> dict[str, object]:
        """With requests in flight, how often running prompts alone would not fit."""
        if self.compiled.end_us is None:
            return {}
        running_blocks = self.compiled.running_blocks[self.first_scored :]
        share = float(np.mean(running_blocks > self.compiled.blocks_in(capacity_tokens)))
        return {"overflow_share": share, "overloaded": share > MAX_OVERFLOW_SHARE}


@dataclass(frozen=True)
class Outcome:
    spec: Spec[Policy]
    capacity_tokens: int
    # In both tiers together.
    hit_tokens: int
    hit_blocks: int
    hit_rate: float
    prefill_saved: float | None
    host_hit_tokens: int
    seconds: float
    request_hit_blocks: Array | None
    evictions: Array | None


def _run(setting: Setting, contestant: Contestant, tokens: int, stop: threading.Event) -> Outcome:
    def poll() -> None:
        if stop.is_set():
            raise CancelledError

    compiled, host_blocks = setting.compiled, setting.host_blocks
    blocks = compiled.blocks_in(tokens)
    arguments = {**contestant.arguments, "poll": poll}
    log = {"log_evictions": 1} if setting.keeps_evictions else {}
    started = time.thread_time()
    if host_blocks and setting.host_mode == EXCLUSIVE and not contestant.spec.entry.spans_tiers:
        result = compiled.run({**arguments, **log, "host_blocks": host_blocks}, blocks)
        hits = result["hit_blocks"]
        device_hits = hits - result["host_hit_blocks"]
    else:
        result = compiled.run({**arguments, **log}, blocks)
        hits = device_hits = result["hit_blocks"]
        if host_blocks:
            lower_blocks = host_blocks + blocks * (setting.host_mode == EXCLUSIVE)
            lower_hits = compiled.run(arguments, lower_blocks)["hit_blocks"]
            hits = lower_hits if setting.host_mode == EXCLUSIVE else np.maximum(hits, lower_hits)
    seconds = time.thread_time() - started
    scored = setting.scored_tokens(hits)
    hit_tokens = int(scored.sum())
    return Outcome(
        contestant.spec,
        tokens,
        hit_tokens,
        int(hits[setting.first_scored :].sum(dtype="int64")),
        hit_tokens / max(setting.input_tokens, 1),
        setting.prefill_saved(scored),
        hit_tokens - int(setting.scored_tokens(device_hits).sum()) if host_blocks else 0,
        seconds,
        hits if setting.keeps_request_hits else None,
        result.get("evictions"),
    )


def run_rows(
    setting: Setting, contestants: Sequence[Contestant], capacities: Sequence[int]
) -> list[Outcome]:
    """By capacity, then in the contestants' order."""
    stop = threading.Event()
    rows = [(setting, one, tokens, stop) for tokens in capacities for one in contestants]
    with ThreadPoolExecutor(usable_cores()) as pool:
        try:
            # A policy written in Python holds the GIL, so its rows run here, one at a time.
            futures = [
                None if row[1].spec.entry.core_name == "python" else pool.submit(_run, *row)
                for row in rows
            ]
            return [
                _run(*row) if future is None else awaited(future)
                for row, future in zip(rows, futures, strict=True)
            ]
        finally:
            # Only the caller, and no worker, hears Ctrl-C.
            stop.set()
            pool.shutdown(cancel_futures=True)


def score(setting: Setting, outcomes: Sequence[Outcome], curve: LruCurve) -> pl.DataFrame:
    """``outcomes`` must have ``lru`` and ``belady`` at each capacity."""
    hits = {(one.spec.label, one.capacity_tokens): one.hit_tokens for one in outcomes}
    is_instant = setting.compiled.end_us is None
    sizer = curve if is_instant else InFlightLru(setting.compiled, setting.first_scored)

    def row(outcome: Outcome) -> Mapping[str, object]:
        tokens = outcome.capacity_tokens
        lru, belady = hits["lru", tokens], hits["belady", tokens]
        blocks = setting.compiled.blocks_in(tokens) + setting.host_blocks
        is_like_lru = not is_instant and outcome.hit_tokens == lru
        tiers = {
            "host_capacity_tokens": setting.host_tokens,
            "host_mode": setting.host_mode,
            "host_hit_tokens": outcome.host_hit_tokens,
        }
        return {
            "policy": outcome.spec.label,
            "capacity_tokens": tokens,
            "input_tokens": curve.input_tokens,
            "hit_tokens": outcome.hit_tokens,
            "hit_blocks": outcome.hit_blocks,
            **(tiers if setting.host_tokens else {}),
            "hit_rate": outcome.hit_rate,
            "prefill_saved": outcome.prefill_saved,
            "gap_closed": (outcome.hit_tokens - lru) / (belady - lru) if belady != lru else None,
            "lru_memory": 1.0 if is_like_lru else sizer.memory_multiple(blocks, outcome.hit_tokens),
            **setting.overflow(tokens),
            "oracle": outcome.spec.entry.oracle,
            "seconds": outcome.seconds,
        }

    return pl.DataFrame(list(map(row, outcomes)), schema_overrides={"gap_closed": pl.Float64})
