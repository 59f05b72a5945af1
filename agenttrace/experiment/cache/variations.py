"""Changes to a workload, and to what of it is scored, that replay offers."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.store.prefixes import dense_index
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.splice import Copied, Fresh, spliced, with_prompts

_WARM_UP = re.compile(r"(\d+\.?\d*|\.\d+)\s*(%|s|min|h|)")
_UNIT_S = {"s": 1, "min": 60, "h": 3600}


def first_scored(workload: Workload, warm_up: float | str | None) -> int:
    """The position of the first request after the warm-up."""
    if warm_up is None:
        return 0
    found = _WARM_UP.fullmatch(str(warm_up).strip())
    if not found or (not found[2] and float(found[1]) >= 1):
        raise InputError(
            f"{warm_up!r} is not a warm-up. Give a share of the requests, such as 0.2 or 20%, "
            "or a time, such as 90s, 10min or 1h."
        )
    amount, unit, time_us = float(found[1]), found[2], workload.time_us
    if unit in _UNIT_S:
        position = int(np.searchsorted(time_us - time_us[0], amount * _UNIT_S[unit] * 1e6))
    else:
        position = round(len(time_us) * amount / (100 if unit else 1))
    if position >= len(time_us):
        raise InputError(f"a warm-up of {warm_up} leaves no request to score")
    return position


def in_another_order(workload: Workload, concurrency: int, seed: int) -> Workload:
    """Re-timed with the sessions taking their slots in a random order."""
    session = workload.requests["session_index"].to_numpy()
    place = np.random.default_rng(seed).permutation(session.max() + 1)
    time_us = pl.col("time_us").fill_null(0)
    requests = workload.requests.with_columns(
        time_us=time_us - time_us.first().over("session_index") + pl.Series(place[session])
    )
    return replace(workload, requests=requests.sort("time_us", "log_order")).retime(concurrency)


def with_shared_prefix(workload: Workload, tokens: int) -> Workload:
    """All prompts to one model agree on their first ``tokens``, in whole blocks."""
    depth, blocks = tokens // workload.block_size(), workload.prompts.blocks
    if not depth:
        raise InputError(f"a shared prefix of {tokens:,} tokens is less than one block")
    shared = blocks.clip(max=min(depth, blocks.max()))
    prefix = Fresh(dense_index(workload.requests, "model").to_numpy(), shared)
    return with_prompts(workload, spliced(workload, [prefix, Copied(shared, blocks)]))
