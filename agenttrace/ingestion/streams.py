"""Byte streams, and the decompressors that make them."""

import io
import re
from collections.abc import Callable, Generator, Iterator
from typing import IO, Any, BinaryIO

CHUNK_BYTES = 128 << 10
# A zstd block of four bytes can hold 128 KiB, so this bounds what one step unpacks at 64 MiB.
_ZSTD_STEP_BYTES = 2048

Opener = Callable[[], BinaryIO]
Chunks = Generator[bytes, None, None]


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._rest = memoryview(chunk)
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        self._chunks.close()
        super().close()


def stream_of(chunks: Chunks) -> BinaryIO:
    return io.BufferedReader(_ChunkReader(chunks), CHUNK_BYTES)


def chunks_of(stream: IO[bytes] | io.BufferedIOBase) -> Iterator[bytes]:
    """``read1`` hands over what it has before it meets a fault; ``read`` would lose that."""
    read = getattr(stream, "read1", stream.read)
    return iter(lambda: read(CHUNK_BYTES), b"")


def _gzip(stream: BinaryIO) -> Iterator[bytes]:
    import gzip

    return chunks_of(gzip.GzipFile(fileobj=stream, mode="rb"))


def _xz(stream: BinaryIO) -> Iterator[bytes]:
    import lzma

    return chunks_of(lzma.LZMAFile(stream))


def _bzip2(stream: BinaryIO) -> Iterator[bytes]:
    import bz2

    return chunks_of(bz2.BZ2File(stream))


def _zstd(stream: BinaryIO) -> Iterator[bytes]:
    """Frame by frame, since the library's own reader takes a cut file for a whole one."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    frame = None
    while packed := stream.read(_ZSTD_STEP_BYTES):
        while packed:
            frame = frame or decompressor.decompressobj()
            yield frame.decompress(packed)
            packed, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError("the file ends in the middle of a frame")


_DECOMPRESSORS = (
    (re.compile(rb"\x1f\x8b\x08"), _gzip),
    (re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _zstd),
    (re.compile(rb"\xfd7zXZ\0"), _xz),
    (re.compile(rb"BZh[1-9]1AY&SY"), _bzip2),
)


def decompressor_for(start: bytes) -> Callable[[BinaryIO], Iterator[bytes]] | None:
    return next((unpack for magic, unpack in _DECOMPRESSORS if magic.match(start)), None)


def unpacking_errors() -> tuple[type[Exception], ...]:
    """What the libraries raise on cut, corrupt, encrypted or unsupported data."""
    import lzma
    import tarfile
    import zipfile
    import zlib

    import zstandard

    libraries = (
        zlib.error,
        lzma.LZMAError,
        zstandard.ZstdError,
        tarfile.TarError,
        zipfile.BadZipFile,
    )
    return (OSError, EOFError, ValueError, RuntimeError, *libraries)
