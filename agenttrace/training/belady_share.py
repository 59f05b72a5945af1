"""Scores the ``reuse`` predictor by the hits that it wins, since a lower loss need not buy any."""

from collections.abc import Callable

import numpy as np
import polars as pl

from agenttrace.core import Arguments, Array, int32s, int64s
from agenttrace.workload.compiled import Compiled, compile_workload
from agenttrace.workload.history import RequestHistory
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor
from agenttrace_predictors.plugin.retention import IDLE_EDGES_S, unpredicted_rates

# Sessions share a cache this many at a time, or half of them if they are fewer.
_CONCURRENCY = 32
_MOST_REQUESTS = 50_000


def claims_of(compiled: Compiled, worth: Array, edges_s: Array = IDLE_EDGES_S) -> Arguments:
    """``worth`` has a column for each bin of idle age: see core/cache/claims.h."""
    return {
        "full_blocks": int32s(compiled.input_tokens // compiled.block_size),
        "age_edges_us": int64s(np.round(edges_s * 1e6)),
        "retention": np.ascontiguousarray(worth, np.float32),
    }


def belady_shares(
    workload: Workload, predictor: Predictor, sessions: Array
) -> Callable[[Array], dict[str, float]]:
    """Of the hits that Belady gains over LRU in one cache of replay's default sizes, the share that
    the plug-in's eviction gains, with the predictor and without. The result takes a weight for each
    of ``sessions``, and gives nothing where Belady gains nothing."""
    firsts = workload.requests["session_index"].head(_MOST_REQUESTS).implode()
    workload = workload.filter(pl.col("session_index").is_in(firsts))
    workload = workload.retime(min(_CONCURRENCY, max(1, workload.sessions.height // 2)))
    compiled = compile_workload(workload, in_flight=True)
    rates = RequestHistory(workload).predict(predictor, ["retention"])["retention"]
    has_ended = workload.requests["declared_end"].fill_null(False).to_numpy()
    policies = [
        ("lru", {}),
        ("belady", compiled.foresight),
        ("reuse", claims_of(compiled, rates)),
        ("reuse", claims_of(compiled, unpredicted_rates(has_ended))),
    ]
    session = workload.requests["session_index"].to_numpy()
    count = max(session.max(), sessions.max()) + 1
    sizes = [compiled.blocks_in(tokens) for tokens in compiled.default_capacities()]
    lru, *others = (
        sum(np.bincount(session, compiled.hit_blocks(*policy, size), count) for size in sizes)
        for policy in policies
    )
    # A session's gain is spread over its samples.
    gains = (np.array(others) - lru)[:, sessions] / np.bincount(sessions)[sessions]

    def measure(weights: Array) -> dict[str, float]:
        belady, predicted, stale_first = (gains @ weights).tolist()
        if belady <= 0:
            return {}
        return {
            "belady_share": predicted / belady,
            "belady_share_stale_first": stale_first / belady,
        }

    return measure
