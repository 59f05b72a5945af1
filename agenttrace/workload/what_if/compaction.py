"""Compaction: as a what-if, and as what makes a workload fit the served model's context."""

from dataclasses import replace

import numpy as np
import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.base.wording import counted
from agenttrace.core import Array
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.splice import Copied, spliced, with_prompts
from agenttrace.workload.what_if.contexts import Editor

SUMMARY_TOKENS, PREFIX_TOKENS = 4000, 15_000
# Agents compact before the context is full, which leaves room for the summary or the reply.
_COMPACTS_AT_SHARE = 0.9
# Of a small context, the summary and the system prompt take no more than these shares.
_MOST_SUMMARY_SHARE, _MOST_PREFIX_SHARE = 0.08, 0.3


def compact(workload: Workload, *, threshold: int, summary: int, prefix: int) -> Workload:
    if threshold <= prefix + summary:
        raise InputError(f"compact: threshold must be over prefix + summary, {prefix + summary:,}")
    tokens = (np.full(workload.requests.height, each) for each in (threshold, summary, prefix))
    return _with_summary_calls(*_compacted(workload, *tokens))


def fitted_to_context(workload: Workload, context_tokens: Array) -> Workload:
    """The workload as its agents would have sent it to models with these contexts, one for each
    request. They compact before the limit, and cut an input that is still too long."""
    threshold = (_COMPACTS_AT_SHARE * context_tokens).astype(np.int64)
    before = workload.requests["input_tokens"].fill_null(0).to_numpy()
    if (before <= threshold).all():
        return workload
    summary = np.minimum(SUMMARY_TOKENS, _MOST_SUMMARY_SHARE * context_tokens).astype(np.int64)
    prefix = np.minimum(PREFIX_TOKENS, _MOST_PREFIX_SHARE * context_tokens).astype(np.int64)
    edited, summarized, summary = _compacted(workload, threshold, summary, prefix)
    is_cut = edited.requests["input_tokens"].fill_null(0).to_numpy() > threshold
    kept_blocks = np.where(is_cut, threshold // workload.block_size(), edited.prompts.blocks)
    placed = spliced(edited, [Copied(0, np.minimum(kept_blocks, edited.prompts.blocks))])
    tokens = pl.col("input_tokens").clip(upper_bound=pl.lit(pl.Series(threshold)))
    edited = with_prompts(edited, placed, input_tokens=tokens)
    changed = np.sum(edited.requests["input_tokens"].fill_null(0).to_numpy() != before)
    note = (
        f"To fit a context of {context_tokens[before > threshold].min():,} tokens, {changed:,} of "
        f"{len(before):,} prompts are shorter than logged, by "
        f"{counted(int(np.sum(summarized >= 0)), 'compaction')} and "
        f"{counted(int(is_cut.sum()), 'cut input')}. Summary calls are served, and not counted as "
        "requests carried."
    )
    fitted = _with_summary_calls(edited, summarized, summary, context_tokens - summary)
    return replace(fitted, notes=(*workload.notes, note))


def _compacted(
    workload: Workload, threshold: Array, summary: Array, prefix: Array
) -> tuple[Workload, Array, Array]:
    """The edited prompts. Also, for each request that follows a compaction, the row whose prompt
    was summarized, or else -1, and the tokens of that summary."""
    size, editor = workload.block_size(), Editor(workload)
    blocks, previous = workload.prompts.blocks, editor.previous
    _, first_rows, threads = np.unique(workload.thread, return_index=True, return_inverse=True)
    heads, fills = np.minimum(prefix // size, blocks[first_rows[threads]]), -(-summary // size)
    cuts = np.minimum(blocks[previous], blocks)
    # An earlier compaction's summary call is not compacted again, nor is the request after it.
    is_fresh = workload.is_summary | workload.is_summary[previous]
    room_blocks = np.where(is_fresh, np.inf, threshold // size - blocks).tolist()
    summarized = np.full(len(blocks), -1)
    for row, before, edit in editor:
        added_blocks = edit.head + edit.fill - edit.cut
        if added_blocks > room_blocks[row] and edit.calls > 1:
            head, fill, cut = heads.item(row), fills.item(row), cuts.item(row)
            if head + fill < cut + added_blocks:
                edit.head, edit.cut, edit.fill, edit.text = head, cut, fill, row
                summarized[row] = before
    compacted = pl.col("compacted") | pl.Series(summarized >= 0)
    return editor.edited(compacted=compacted), summarized, summary


def _with_summary_calls(
    workload: Workload, summarized: Array, summary_tokens: Array, most_tokens: Array | None = None
) -> Workload:
    """A summary call reads its context's last prompt and reply. It is sent when the next request
    was, which then follows it at once."""
    rows = np.flatnonzero(summarized >= 0)
    requests = workload.requests.with_row_index("place")
    read = requests[summarized[rows]]
    tokens = read["input_tokens"] + read["output_tokens"].fill_null(0)
    unknown = ("first_token_s", "cached_tokens", "stop", "calls_tool", "declared_wait_s")
    calls = requests[rows].with_columns(
        *read.select("segment", "blocks"),
        *(pl.lit(None).alias(name) for name in unknown),
        request_index=-1 - pl.col("request_index"),
        input_tokens=tokens if most_tokens is None else np.minimum(tokens, most_tokens[rows]),
        output_tokens=summary_tokens[rows],
        output_exact=True,
        duration_s=0.0,
        compacted=False,
        declared_end=False,
    )
    both = pl.concat([calls.cast(requests.schema), requests]).sort("place", maintain_order=True)
    return replace(workload, requests=both.drop("place"))
