"""Finds the logs inside a file: itself, what it decompresses to, or the members of an archive."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO

from agenttrace.base.errors import InputError
from agenttrace.ingestion import limits
from agenttrace.ingestion.remote import is_remote
from agenttrace.ingestion.streams import (
    CHUNK_BYTES,
    Chunks,
    Opener,
    chunks_of,
    decompressor_for,
    stream_of,
    unpacking_errors,
)

_COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")
_TAR_HEADER_BYTES = 512
# A larger member of a tar waits in an unnamed temporary file.
_MEMBER_BYTES_IN_MEMORY = 32 << 20
_SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".ods")


@dataclass(frozen=True)
class Entry:
    """One log. It can be opened until the next entry is asked for."""

    # As messages and the store show it. In an archive, the archive's path and then the member's.
    location: Path
    open: Opener
    # Set where the log is the file on disk, byte for byte.
    on_disk: Path | None = None
    # What went wrong in unpacking. The stream then ends early; this fills in as it is read.
    faults: set[str] = field(default_factory=set)

    @property
    def path(self) -> Path:
        """The location without the suffix of its compression."""
        is_packed = self.location.suffix.lower() in _COMPRESSED_SUFFIXES
        return self.location.with_suffix("") if is_packed else self.location


def printable(name: str) -> str:
    """A file name may hold bytes that are no UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def location_of(path: Path) -> Path:
    """A path as messages and the store show it."""
    return path if is_remote(path) or str(path).isascii() else Path(printable(str(path)))


def entries_of(file: Path, size_bytes: int, original: Path | None = None) -> Iterator[Entry]:
    """The entries are named after ``original``, if the file is a copy of that."""
    entry = Entry(location_of(original or file), lambda: file.open("rb"), file)
    return _Unpacker(entry.location, size_bytes).unpack(entry, 0)


class _Unpacker:
    def __init__(self, file: Path, size_bytes: int) -> None:
        self._file = file
        self._limit_bytes = limits.max_unpacked_bytes(size_bytes)
        self._unpacked_bytes = 0

    def unpack(self, entry: Entry, depth: int) -> Iterator[Entry]:
        with entry.open() as stream:
            start = stream.read(_TAR_HEADER_BYTES)
        inside: Iterable[Entry]
        if decompress := decompressor_for(start):
            opener = self._guarded(partial(_decompressed, entry.open, decompress), entry.faults)
            inside = [replace(entry, open=opener, on_disk=None)]
        elif start[257:263] in (b"ustar\0", b"ustar "):
            inside = self._archive(entry, self._tar_members)
        elif start.startswith(b"PK\3\4") and entry.path.suffix not in _SPREADSHEET_SUFFIXES:
            inside = self._archive(entry, self._zip_members)
        else:
            yield entry
            return
        if depth >= limits.MAX_ARCHIVE_DEPTH:
            raise InputError(
                f"{entry.location}: archives and compression are nested more than "
                f"{limits.MAX_ARCHIVE_DEPTH} deep. Unpack it first."
            )
        for inner in inside:
            yield from self.unpack(inner, depth + 1)

    def _archive(
        self, entry: Entry, members: Callable[[Entry], Iterator[Entry]]
    ) -> Iterator[Entry]:
        """The members, and then the archive as an empty entry if it has faults or no members."""
        is_empty = True
        try:
            for member in members(entry):
                is_empty = False
                yield member
        except unpacking_errors() as error:
            _note(error, entry.faults)
        if is_empty or entry.faults:
            yield replace(entry, open=io.BytesIO, on_disk=None)

    def _tar_members(self, entry: Entry) -> Iterator[Entry]:
        import tarfile

        class CheckedHeader(tarfile.TarInfo):
            """The library takes a cut or corrupt header for the archive's end."""

            @classmethod
            def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
                try:
                    return super().fromtarfile(archive)
                except tarfile.HeaderError as error:
                    if type(error).__name__ == "EOFHeaderError":
                        raise
                    raise tarfile.ReadError(str(error)) from None

        with entry.open() as stream:
            with tarfile.open(fileobj=stream, mode="r|", tarinfo=CheckedHeader) as archive:
                for member in archive:
                    if member.isfile() and (content := archive.extractfile(member)):
                        inner = Entry(_inside(entry.location, member.name), io.BytesIO)
                        chunks = self._guarded(partial(chunks_of, content), inner.faults)
                        with chunks() as data, _spooled(data) as spool:
                            yield replace(inner, open=partial(_view, spool))
            # The checksum of a compressed archive is at its very end.
            for _ in chunks_of(stream):
                pass

    def _zip_members(self, entry: Entry) -> Iterator[Entry]:
        import zipfile

        def content(member: zipfile.ZipInfo) -> Chunks:
            with archive.open(member) as stream:
                yield from chunks_of(stream)

        with (
            entry.open() as stream,
            stream if entry.on_disk else _spooled(stream) as seekable,
            zipfile.ZipFile(seekable) as archive,
        ):
            for member in archive.infolist():
                if not member.filename.endswith("/") and not member.filename.startswith(
                    "__MACOSX/"
                ):
                    faults: set[str] = set()
                    opener = self._guarded(partial(content, member), faults)
                    yield Entry(_inside(entry.location, member.filename), opener, faults=faults)

    def _guarded(self, source: Callable[[], Iterator[bytes]], faults: set[str]) -> Opener:
        """Opens ``source`` so that a fault ends the stream, and its size counts to the limit."""
        counted_bytes = 0

        def chunks() -> Chunks:
            nonlocal counted_bytes
            position = 0
            try:
                for chunk in source():
                    position += len(chunk)
                    self._count(max(position - counted_bytes, 0))
                    counted_bytes = max(counted_bytes, position)
                    yield chunk
            except unpacking_errors() as error:
                _note(error, faults)

        return lambda: stream_of(chunks())

    def _count(self, size_bytes: int) -> None:
        self._unpacked_bytes += size_bytes
        if self._unpacked_bytes > self._limit_bytes:
            raise InputError(
                f"{self._file}: unpacks to more than {limits.in_mib(self._limit_bytes)}, the limit "
                "for a file of its size. If that is right, unpack it first."
            )


def _note(error: Exception, faults: set[str]) -> None:
    import errno

    # Trouble with this machine's disk is no fault of the log's.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        raise error
    faults.add(f"cannot be unpacked to its end: {error}")


def _decompressed(source: Opener, decompress: Callable[[BinaryIO], Iterator[bytes]]) -> Chunks:
    with source() as stream:
        yield from decompress(stream)


def _inside(archive: Path, member: str) -> Path:
    parts = PurePosixPath(printable(member).replace("\0", "")).parts
    return archive.joinpath(*(part for part in parts if part.strip("/") not in ("", "..")))


def _spooled(stream: BinaryIO) -> IO[bytes]:
    spool = tempfile.SpooledTemporaryFile(_MEMBER_BYTES_IN_MEMORY)  # noqa: SIM115
    for chunk in chunks_of(stream):
        spool.write(chunk)
    return spool


def _view(spool: IO[bytes]) -> BinaryIO:
    """A stream with a position of its own, since a reader may have its log open twice."""

    def chunks() -> Chunks:
        position = 0
        while spool.seek(position) >= 0 and (chunk := spool.read(CHUNK_BYTES)):
            position += len(chunk)
            yield chunk

    return stream_of(chunks())
