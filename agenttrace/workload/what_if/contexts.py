"""What-ifs that edit what a context sends."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.store.prefixes import next_rows, previous_rows
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.splice import Copied, Fresh, common_blocks, resized, spliced, with_prompts

# A prompt that lost more than this share was rewritten by the agent itself.
_REWRITE_SHRINKAGE = 0.1


@dataclass(slots=True)
class _Edit:
    """A thread's prompts have ``fill`` blocks of the new text ``text`` in place of their blocks
    ``head`` to ``cut``."""

    head: int = 0
    cut: int = 0
    fill: int = 0
    text: int = 0
    calls: int = 0
    # Tool results still whole: the call that brought each, and its first and last-plus-one block.
    results: list[tuple[int, int, int]] = field(default_factory=list)


class Editor:
    """Carries each thread's edit from one request to the next, using the past alone."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.blocks: list[int] = workload.prompts.blocks.tolist()
        self.previous = previous_rows(workload.thread)
        self._recorded: list[int] = []

    def __iter__(self) -> Iterator[tuple[int, int, _Edit]]:
        """Each row, its thread's previous row or -1, and the edit, for the caller to change."""
        workload, previous, blocks = self._workload, self.previous, self._workload.prompts.blocks
        is_new = (previous < 0) | (blocks < (1 - _REWRITE_SHRINKAGE) * blocks[previous])
        edits: dict[int, _Edit] = {}
        columns = (workload.thread, previous, blocks, is_new, common_blocks(workload, previous))
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for row, (thread, before, length, starts_anew, common) in enumerate(rows):
            if starts_anew or length < (edit := edits[thread]).cut:
                edit = edits[thread] = _Edit(text=row)
            elif common < edit.cut:
                edit.text = row  # what the new text stands for has changed
            edit.calls += 1
            yield row, before, edit
            self._recorded += edit.head, edit.text, edit.fill, edit.cut

    def edited(self, **columns: pl.Expr) -> Workload:
        head, text, fill, cut = np.fromiter(self._recorded, np.int64).reshape(-1, 4).T
        pieces = (Copied(0, head), Fresh(text, fill), Copied(cut, self._workload.prompts.blocks))
        return resized(self._workload, pieces, **columns)


def _history_tokens(workload: Workload) -> Array:
    """Each request's prompt and reply: what its next prompt starts with."""
    tokens = pl.col("input_tokens").fill_null(0) + pl.col("output_tokens").fill_null(0)
    return workload.requests.select(tokens).to_series().to_numpy()


def drop_results(workload: Workload, *, keep: int, every: int, stub: int, over: int) -> Workload:
    size = workload.block_size()
    has_result = (workload.requests["trigger"] == "tool").fill_null(False).to_list()
    if not any(has_result):
        raise UnsupportedError("the logs do not say which requests bring a tool result")
    history_blocks = (-(-_history_tokens(workload) // size)).tolist()
    stub_blocks = -(-stub // size)
    editor = Editor(workload)
    for row, before, edit in editor:
        end = editor.blocks[row]
        edit.results = [result for result in edit.results if result[2] <= end]
        start = history_blocks[before]
        if has_result[row] and edit.calls > 1 and end - start > max(stub_blocks, over // size):
            edit.results.append((edit.calls, start, end))
        if edit.calls % every:
            continue
        while edit.results and edit.results[0][0] <= edit.calls - keep:
            _, start, edit_end = edit.results.pop(0)
            if not edit.cut:
                edit.head = edit.cut = start
            # What lies between dropped results moves into the new text, and only ever grows there.
            edit.fill += max(start - edit.cut, 0) + stub_blocks
            edit.cut = edit_end
        if edit.cut and edit.results and (next_start := edit.results[0][1]) > edit.cut:
            # So that the next sweep changes nothing before the result that it drops.
            edit.fill, edit.cut = edit.fill + next_start - edit.cut, next_start
    return editor.edited()


def shorter_prefix(workload: Workload, *, tokens: int) -> Workload:
    cut = tokens // workload.block_size()
    blocks = workload.prompts.blocks
    threads = pl.DataFrame({"thread": workload.thread, "blocks": blocks})
    # A context that was ever this short has no such prefix.
    shortest = threads.select(pl.col("blocks").cum_min().over("thread")).to_series().to_numpy()
    return resized(workload, [Copied(np.where(shortest > cut, cut, 0), blocks)])


def speculative_prefill(workload: Workload) -> Workload:
    """Every reply takes space, whether or not its context comes back, so no policy learns which
    will. The next prompt only tells which blocks the reply was."""
    size = workload.block_size()
    blocks, rows = workload.prompts.blocks, np.arange(workload.requests.height)
    following = next_rows(workload.thread)
    wanted = np.maximum(_history_tokens(workload) // size, blocks)
    is_continued = (following >= 0) & (common_blocks(workload, following) >= blocks)
    source = np.where(is_continued, following, rows)
    copied = np.minimum(wanted, blocks[source])
    pieces = (Copied(0, copied, source), Fresh(rows, wanted - copied))
    return with_prompts(workload, spliced(workload, pieces))
