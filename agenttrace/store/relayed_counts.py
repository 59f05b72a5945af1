"""Finds prompts whose cached part was counted twice.

Anthropic's usage leaves cached tokens out of its input, so readers add them. Some relays write that
shape with the whole prompt as input. It shows in the next call, which reads the previous prompt
from the cache: it reads what was logged as input, not the sum.
"""

import polars as pl

from agenttrace.store.doubts import findings
from agenttrace.store.facts import CONTEXT_ID
from agenttrace.store.parts import FactTable

# A cache holds whole blocks, so a read falls a little short of the previous prompt.
_LEAST_SHARE_READ = 0.9
# One such call may be chance, so a model must show this many.
_MIN_SIGNS = 3
_READ = pl.col("cached_tokens").fill_null(0)
_UNCACHED = pl.col("input_tokens") - _READ - pl.col("cache_write_tokens").fill_null(0)
_THREAD = pl.col("session_id").hash() ^ pl.col("model").hash(1)


def with_cache_counted_once(requests: FactTable) -> tuple[FactTable, list[pl.DataFrame]]:
    """The requests with such prompts at their true size, and the problems that say so."""
    has_read = (_READ > 0) & pl.col("session_id").is_not_null()
    fitting = requests.select(has_read=has_read, thread=_THREAD, fits=_UNCACHED >= _READ)
    by_thread = fitting.filter("has_read").group_by("thread").agg(pl.col("fits").all(), pl.len())
    suspects = by_thread.filter("fits", pl.col("len") > 1)["thread"]
    if suspects.is_empty():
        return requests, []
    calls = requests.filter(
        has_read & _THREAD.is_in(suspects.implode()) & (pl.col("prefix_source") != "hashes"),
        *("start_us", "model", "output_tokens"),
        thread=_THREAD,
        lane=pl.struct("source_id", "model", CONTEXT_ID).hash(),
        read=_READ,
        logged=_UNCACHED,
    ).sort("start_us", maintain_order=True)
    read, logged, reply = (
        pl.col(n).shift().over("lane") for n in ("read", "logged", "output_tokens")
    )
    is_sign = pl.col("read").is_between(_LEAST_SHARE_READ * logged, logged + reply.fill_null(0))
    threads = (
        calls.with_columns(is_sign=is_sign)
        .filter(pl.col("read") > read)
        .group_by("thread", "model")
        .agg(pl.sum("is_sign"), pl.len())
        .filter(2 * pl.col("is_sign") > pl.col("len"))
        .filter(pl.sum("is_sign").over("model") >= _MIN_SIGNS)["thread"]
    )
    if threads.is_empty():
        return requests, []
    is_relayed = _THREAD.is_in(threads.implode()) & (_UNCACHED > 0)
    # Hashed text was cut into blocks by the wrong size.
    source = pl.when(is_relayed).then(pl.lit("inferred")).otherwise("prefix_source")
    corrected = requests.changed(
        lambda part: part.with_columns(
            input_tokens=pl.when(is_relayed).then(_UNCACHED).otherwise("input_tokens"),
            total_tokens=pl.when(~is_relayed).then("total_tokens"),
            prefix_source=source,
        )
    )
    what = "an input count that already holds the cached tokens, which were therefore not added"
    changed = requests.filter(is_relayed & has_read, "source_id", "request_id")
    return corrected, [findings(changed, what)]
