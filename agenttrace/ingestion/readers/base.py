"""What a reader is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from agenttrace.ingestion.log_file import LogFile
from agenttrace.store.facts import Context, Request, ToolCall

Records = Iterator[Request | ToolCall | Context]


@dataclass(frozen=True)
class Reader:
    """``recognizes`` judges by content. ``read`` reports what it leaves out to the LogFile.

    Besides single records, ``read`` may yield frames with the fields of Request as columns.
    ``at_a_glance`` sees only a file's first bytes and is asked before any ``recognizes``, so it
    must accept nothing of another format.
    """

    format: str
    summary: str
    recognizes: Callable[[LogFile], bool]
    read: Callable[[LogFile], Iterator[Request | ToolCall | Context | pl.DataFrame]]
    at_a_glance: Callable[[bytes], bool] | None = None
