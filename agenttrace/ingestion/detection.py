"""Chooses the reader for a log."""

from agenttrace.ingestion.log_file import LogFile
from agenttrace.ingestion.readers import table
from agenttrace.ingestion.readers.base import Reader
from agenttrace.ingestion.readers.registry import READERS

_GLANCE_BYTES = 16 << 10


def choose_reader(log: LogFile) -> Reader | None:
    with log.open() as stream:
        start = stream.read(_GLANCE_BYTES)
    if not start:
        return None
    if log.options.format:
        return READERS[log.options.format]
    if log.options.column_map and table.has_mapped_columns(log):
        return table.READER
    for reader in READERS.values():
        if reader.at_a_glance and reader.at_a_glance(start):
            return reader
    return next((reader for reader in READERS.values() if reader.recognizes(log)), None)


def why_unknown(log: LogFile) -> str:
    if not log.head.strip():
        return "empty file"
    if log.head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return "a spreadsheet; save it as CSV"
    return table.hint(log) or "not a known log format"
