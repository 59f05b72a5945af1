"""A log file as readers see it: records out, problems in."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

import agenttrace._core as _core
from agenttrace.base.errors import InputError
from agenttrace.ingestion import json_repair, limits
from agenttrace.ingestion.containers import Entry, chunks_of
from agenttrace.ingestion.options import ReadOptions
from agenttrace.store.facts import Problem, ProblemKind

T = TypeVar("T")
Line = bytes | memoryview

_HEAD_BYTES = 1 << 20
_READ_BYTES = 256 << 10
UNKNOWN_TYPE = "a record holds part of a model call, but its type or role is unknown"
_MAX_DETAIL_CHARS = 300
_COLON = re.compile(rb"\s*:")
# How a file starts whose records are indented, or are the items of one array.
_SPREAD_START = re.compile(
    rb'(?:\s|%b)*+(?:\[\s*\{|\{[ \t\r]*\n\s*")' % json_repair.COMMENT_LINE.encode()
)


class LogFile:
    """``path`` only names the log, which may be compressed or inside an archive: use ``open``."""

    def __init__(self, entry: Entry, options: ReadOptions) -> None:
        self._entry = entry
        self.path = entry.path
        self.location = entry.location
        # The log as UTF-8 from its start. It may be opened again, but cannot seek.
        self.open = entry.open
        self.on_disk, self.is_parquet = entry.on_disk, entry.is_parquet
        self.max_line_bytes = limits.MAX_LINE_BYTES
        self.options = options
        self._damage: list[Problem] = []
        self._counted: defaultdict[tuple[ProblemKind, str], int] = defaultdict(int)

    def preview(self) -> "LogFile":
        """The same log for a look ahead: what is damaged or skipped in it is not reported."""
        return LogFile(self._entry, replace(self.options, strict=False))

    @functools.cached_property
    def head(self) -> bytes:
        """The start of the file, to tell its format by."""
        with self.open() as stream:
            return stream.read(_HEAD_BYTES)

    def head_has_keys(self, *keys: str) -> bool:
        """Whether each is a JSON key in the head. Keys quoted inside strings do not count."""
        return has_keys(self.head, *keys)

    def damaged(self, line: int | None, detail: str, count: int = 1) -> None:
        """Count records that are being left out, or fail if the reading is strict.

        ``line`` is where the first is, if that is known. One fault may cost ``count`` records.
        """
        detail = detail[:_MAX_DETAIL_CHARS]
        if self.options.strict:
            raise InputError(f"{place(self.location, line)}: {detail}")
        if len(self._damage) > limits.MAX_LISTED_DAMAGE:
            self._damage[-1].count += count
        else:
            detail = detail if len(self._damage) < limits.MAX_LISTED_DAMAGE else "further records"
            self._damage.append(Problem(kind="damaged", detail=detail, line=line, count=count))

    @contextlib.contextmanager
    def guard(self, line: int | None, record: str = "") -> Iterator[None]:
        """Counts the named record as damaged if the block raises ValueError."""
        try:
            yield
        except (ValueError, RecursionError) as error:
            self.damaged(line, f"{record}: {error}" if record else str(error))

    def skipped(self, record_type: str) -> None:
        """Count a sound record of a type that says nothing about model or tool calls."""
        self._counted["skipped_type", record_type] += 1

    def unknown_type(self, line: int | None, record_type: str, *, holds: object) -> None:
        """Skip a record of a type that the reader does not use. It is damaged if it ``holds`` what
        only a part of a call has, such as token counts."""
        if holds:
            self.damaged(line, UNKNOWN_TYPE)
        else:
            self.skipped(record_type)

    def note(self, kind: ProblemKind, detail: str, count: int = 1) -> None:
        """Count something that costs no record, such as a doubt about some calls.

        For a doubt, ``detail`` is what each of the calls has, as a noun phrase.
        """
        if count:
            self._counted[kind, detail] += count

    def problems(self) -> list[Problem]:
        """Call once, when the log has been read."""
        for fault in sorted(self._entry.faults):
            self.damaged(None, fault)
        return self._damage + [
            Problem(kind=kind, detail=detail[:_MAX_DETAIL_CHARS], count=count)
            for (kind, detail), count in self._counted.items()
        ]

    def _line_batches(self) -> Iterator[Sequence[Any]]:
        """The lines, mostly as views of a larger read. None stands for one over the limit."""
        # The pieces of a line that began in earlier reads. Past the limit they are only counted.
        begun: list[Line] = []
        begun_bytes = 0
        with self.open() as stream:
            while chunk := stream.read(_READ_BYTES):
                if lines := _core.split_lines(chunk):
                    is_too_long = begun_bytes + len(lines[0]) >= self.max_line_bytes
                    first = None if is_too_long else b"".join([*begun, lines[0]])
                    begun, begun_bytes = [], 0
                    yield [first, *lines[1:]]
                rest = memoryview(chunk)[chunk.rfind(b"\n") + 1 :]
                begun_bytes += len(rest)
                if begun_bytes < self.max_line_bytes:
                    begun.append(rest)
        if begun_bytes:
            last = b"".join(begun) if begun_bytes < self.max_line_bytes else None
            begun.clear()
            yield [last]

    def json_lines(
        self, kind: type[T], shorten: Callable[[Line], Line] | None = None
    ) -> Iterator[tuple[int, T]]:
        """Each sound record with its line number. Whole records on a damaged line are kept.

        ``shorten`` may take what the decoder would only skip out of a long line.
        A ``Raw`` field keeps its neighbouring lines in memory: copy one that is to be held long.
        """
        decoder = msgspec.json.Decoder(kind, strict=False)
        done = last_sound = 0
        for lines in self._line_batches():
            first, done = done + 1, done + len(lines)
            try:
                # Faster than a line at a time, since the decoder stays in the processor's cache.
                records = list(map(decoder.decode, map(shorten, lines) if shorten else lines))
            except (ValueError, RecursionError, TypeError):
                pass
            else:
                last_sound = done
                yield from enumerate(records, first)
                continue
            for number, line in enumerate(lines, first):
                if line is None:
                    self.damaged(number, f"the line is over {limits.in_mib(self.max_line_bytes)}")
                    continue
                try:
                    records = [decoder.decode(shorten(line) if shorten else line)]
                except (ValueError, RecursionError) as error:
                    if not last_sound and _SPREAD_START.match(self.head):
                        text = json_repair.as_text(self.read() or b"")
                        yield from json_repair.spread_records(text, decoder, self.damaged)
                        return
                    records = self._salvage(bytes(line), number, decoder, error)
                last_sound = number if records else last_sound
                yield from ((number, record) for record in records)
                if self.gives_up(number, last_sound):
                    return

    def gives_up(self, line: int, last_sound_line: int) -> bool:
        """Whether so many lines have passed without a record that the rest is to be left out."""
        is_hopeless = line - last_sound_line >= limits.MAX_LINES_WITHOUT_A_RECORD
        if is_hopeless:
            with self.open() as stream:
                ends = sum(chunk.count(b"\n") or chunk.count(b"\r") for chunk in chunks_of(stream))
            lost = max(ends - line, 0)
            detail = f"no record since line {last_sound_line:,}; the rest is left out"
            self.damaged(line, f"{detail} ({lost:,} lines)", lost)
        return is_hopeless

    def read(self) -> bytes | bytearray | None:
        """The whole file, or None if it is over the limit."""
        limit_bytes = limits.MAX_DOCUMENT_BYTES
        if self.on_disk and self.on_disk.stat().st_size <= limit_bytes:
            return self.on_disk.read_bytes()
        data = bytearray()
        with self.open() as stream:
            for chunk in chunks_of(stream):
                data += chunk
                if self.on_disk or len(data) > limit_bytes:
                    self.damaged(
                        None, f"a JSON document is limited to {limits.in_mib(limit_bytes)}"
                    )
                    return None
        return data

    def json_values(self) -> Iterator[tuple[int | None, Any]]:
        """Each JSON line, or the one document. An array stands for its elements."""
        found: Iterable[tuple[int | None, Any]] = self.json_lines(object)
        if self.head.lstrip().partition(b"\n")[0].strip() in (b"{", b"[", b"[{"):
            # Probably one document. Reading by line copes with that too, but several times slower.
            with contextlib.suppress(ValueError, RecursionError):
                found = [(None, msgspec.json.decode(self.read() or b"[]"))]
        for line, value in found:
            for element in value if isinstance(value, list) else [value]:
                yield line, element

    def json_records(self, kind: type[T]) -> Iterator[tuple[int | None, T]]:
        for number, (line, value) in enumerate(self.json_values(), 1):
            if (record := self.converted(line, value, kind, f"record {number}")) is not None:
                yield line, record

    def converted(self, line: int | None, value: Any, kind: type[T], name: str) -> T | None:
        """The value as a ``kind``, or None once the record called ``name`` counts as damaged."""
        try:
            return msgspec.convert(value, kind, strict=False)
        except (msgspec.ValidationError, RecursionError) as error:
            self.damaged(line, f"{name}: {error}")
            return None

    def _salvage(
        self, line: bytes, number: int, decoder: msgspec.json.Decoder[T], error: Exception
    ) -> list[T]:
        records: list[T] = []
        faults = [error]
        if len(line) <= limits.MAX_REPAIR_BYTES:
            records, faults = json_repair.records_in_line(json_repair.as_text(line), decoder)
        if faults:
            self.damaged(number, json_repair.describe(faults[0]))
        return records


def _has_key(text: bytes, key: str) -> bool:
    # `rfind` rules out an absent key about twice as fast as a pattern or `find` does.
    quoted, end = f'"{key}"'.encode(), len(text)
    while (at := text.rfind(quoted, 0, end)) >= 0:
        if _COLON.match(text, at + len(quoted)):
            return True
        end = at + 1
    return False


def has_keys(text: bytes, *keys: str) -> bool:
    return all(_has_key(text, key) for key in keys)


def place(path: Path | str, line: int | None) -> str:
    return f"{path}:{line}" if line else str(path)
