"""Turns a trace's lists of block ids into the compact form of a Request."""

from collections import OrderedDict
from collections.abc import Hashable

import msgspec

import agenttrace._core as _core
from agenttrace.store.facts import Request

# The lanes that have been idle longest are forgotten beyond this much text, counting each as
# a little longer than it is. Their next prompts are then stored whole.
_REMEMBERED_BYTES = 64 << 20
_BYTES_PER_LANE = 500

Text = bytes | memoryview | msgspec.Raw


class BlockIds(msgspec.Struct, gc=False):
    text: Text
    lane: Hashable
    base_row: int
    kept: int
    total: int
    runs: bytes


class BlockIdEncoder:
    """Encodes each prompt against the previous one of its lane, which it usually repeats.

    Use one encoder for a source, and pass every Request of that source through ``attach`` in the
    order in which they are yielded. A lane must not span scopes, models or block sizes.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._latest: OrderedDict[Hashable, tuple[int, Text]] = OrderedDict()
        self._bytes = 0

    def parse(self, json_list: Text, lane: Hashable = None) -> BlockIds:
        """Raises ValueError unless this is a JSON list of whole numbers."""
        base_row, previous = self._latest.get(lane, (self._rows, b""))
        return BlockIds(json_list, lane, base_row, *_core.parse_id_list(json_list, previous))

    def attach(self, request: Request, ids: BlockIds) -> Request:
        request.prefix_back = self._rows - ids.base_row
        request.prefix_kept = ids.kept
        request.prefix_runs = ids.runs
        replaced = self._latest.get(ids.lane)
        self._bytes += len(ids.text) + (-len(replaced[1]) if replaced else _BYTES_PER_LANE)
        self._latest[ids.lane] = (self._rows, ids.text)
        self._latest.move_to_end(ids.lane)
        while self._bytes > _REMEMBERED_BYTES:
            self._bytes -= len(self._latest.popitem(last=False)[1][1]) + _BYTES_PER_LANE
        self._rows += 1
        return request
