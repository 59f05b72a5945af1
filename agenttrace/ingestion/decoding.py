"""Presents any log as UTF-8 text: other encodings are converted, and Parquet becomes JSON lines."""

import codecs
import io
from typing import BinaryIO

from agenttrace.ingestion import limits, parquet
from agenttrace.ingestion.containers import Entry
from agenttrace.ingestion.streams import Chunks, chunks_of, stream_of

# UTF-32's marks begin with UTF-16's, so they come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SNIFF_BYTES = 16
PARQUET_MARK = b"PAR1"


def open_text(entry: Entry) -> BinaryIO:
    stream = entry.open()
    start = stream.read(_SNIFF_BYTES)
    if start.startswith(PARQUET_MARK):
        stream.close()
        return stream_of(_parquet_as_json_lines(entry))
    if encoding := _wide_encoding(start):
        stream.close()
        return stream_of(_transcoded(entry, encoding))
    if stream.seekable():
        stream.seek(0)
    else:
        stream.close()
        stream = entry.open()
    if start.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    return stream


def read_whole(stream: BinaryIO, limit_bytes: int) -> bytes | bytearray | None:
    """The rest of the stream, held once and not twice; None if that is over the limit."""
    if stream.seekable():
        position, size_bytes = stream.tell(), stream.seek(0, io.SEEK_END)
        stream.seek(position)
        return stream.read(size_bytes - position) if size_bytes <= limit_bytes else None
    data = bytearray()
    for chunk in chunks_of(stream):
        data += chunk
        if len(data) > limit_bytes:
            return None
    return data


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = start[::2], start[1::2]
    if len(start) == _SNIFF_BYTES and all(even) and not any(odd):
        return "utf-16-le"
    if len(start) == _SNIFF_BYTES and all(odd) and not any(even):
        return "utf-16-be"
    return None


def _transcoded(entry: Entry, encoding: str) -> Chunks:
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    with entry.open() as stream:
        for chunk in chunks_of(stream):
            yield decoder.decode(chunk).encode()
    yield decoder.decode(b"", final=True).encode()


def _parquet_as_json_lines(entry: Entry) -> Chunks:
    with entry.open() as stream:
        content = entry.on_disk or read_whole(stream, limits.MAX_DOCUMENT_BYTES)
    if content is None:
        entry.faults.add(f"packed Parquet is limited to {limits.in_mib(limits.MAX_DOCUMENT_BYTES)}")
        return
    try:
        yield from parquet.json_lines(bytes(content) if isinstance(content, bytearray) else content)
    except parquet.DamagedParquetError as error:
        entry.faults.add(f"not readable as Parquet: {error}")
