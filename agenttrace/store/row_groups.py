"""Writes a table as one Parquet file, and encodes only what its earlier version lacks.

Parquet encodes each column of each group of rows by itself. The footer lists a fingerprint of each
such piece, and a piece whose values are unchanged is copied as bytes.
"""

import contextlib
import functools
import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from agenttrace.base.disk_errors import writing_to
from agenttrace.core import Array
from agenttrace.store.footers import INTEGER, LIST, MARK, STRUCT, Struct, read_footer, write_footer
from agenttrace.store.parts import encoded, write_parquet

ROWS_PER_GROUP = 1 << 16
_FINGERPRINTS = "agenttrace.fingerprints"
# The numbers that parquet.thrift gives to fields of a file, a row group, a piece and its details.
_ROWS, _GROUPS = 3, 4
_PIECES, _GROUP_BYTES = 1, 2
_OFFSET, _DETAILS = 2, 3
_PLAIN_BYTES, _STORED_BYTES, _DATA_OFFSET, _DICTIONARY_OFFSET = 6, 7, 9, 11

# By fingerprint, the file that has a piece and the piece's details.
Pieces = dict[str, tuple[IO[bytes], Struct]]


def write_table(chunks: Iterable[pl.DataFrame], path: Path, earlier: Path | None) -> None:
    """``earlier`` must be undamaged."""
    chunks = iter(chunks)
    opening = [*islice(chunks, 2)]
    if len(opening) == 1 and opening[0].height < ROWS_PER_GROUP:
        write_parquet(opening[0], path)
        return
    # The list gives each chunk up as it is written, which frees its memory.
    empty, chunks = opening[0].clear(), chain((opening.pop(0) for _ in range(len(opening))), chunks)
    groups: list[Struct] = []
    listed: list[str] = []
    with writing_to(path), path.open("wb") as file, _pieces_of(earlier) as known:
        file.write(MARK)
        for rows in chain.from_iterable(chunk.iter_slices(ROWS_PER_GROUP) for chunk in chunks):
            columns = dict(zip(_fingerprints(rows), rows.columns, strict=True))
            new = {key: rows[name] for key, name in columns.items() if key not in known}
            pieces = known | _new_pieces(new) if new else known
            groups.append(_append_group(file, [pieces[key] for key in columns], rows.height))
            listed += columns
        footer = read_footer(encoded(empty, metadata={_FINGERPRINTS: " ".join(listed)}))
        footer[_ROWS] = INTEGER, sum(group[_ROWS][1] for group in groups)
        write_footer(file, footer | {_GROUPS: (LIST, (STRUCT, groups))})


def _fingerprints(rows: pl.DataFrame) -> Iterator[str]:
    """Each value's hash is weighted by its place, so that order counts."""
    weights = _weights(rows.height)
    for column, nulls in zip(rows.schema.items(), rows.null_count().row(0), strict=True):
        values = nulls < rows.height and int(np.dot(rows[column[0]].hash().to_numpy(), weights))
        facts = (pl.__version__, column, rows.height, nulls, values)
        yield hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()


@functools.lru_cache(1)
def _weights(count: int) -> Array:
    """Odd numbers that look random."""
    weights: Array = np.frombuffer(hashlib.shake_128().digest(8 * count), "<u8") | np.uint64(1)
    return weights


def _pieces(file: IO[bytes], fingerprints: Iterable[str]) -> Pieces:
    groups = read_footer(file)[_GROUPS][1][1]
    found = ((file, piece[_DETAILS][1]) for group in groups for piece in group[_PIECES][1][1])
    return dict(zip(fingerprints, found, strict=True))


def _new_pieces(columns: dict[str, pl.Series]) -> Pieces:
    rows = pl.DataFrame([*columns.values()])
    return _pieces(encoded(rows, row_group_size=ROWS_PER_GROUP), columns)


@contextlib.contextmanager
def _pieces_of(path: Path | None) -> Iterator[Pieces]:
    if path is None or not (listed := pl.read_parquet_metadata(path).get(_FINGERPRINTS)):
        yield {}
        return
    with path.open("rb") as file:
        yield _pieces(file, listed.split())


def _append_group(file: IO[bytes], pieces: list[tuple[IO[bytes], Struct]], rows: int) -> Struct:
    placed = []
    for source, details in pieces:
        offsets = {f: details[f][1] for f in (_DATA_OFFSET, _DICTIONARY_OFFSET) if f in details}
        shift = file.tell() - source.seek(min(offsets.values()))
        file.write(source.read(details[_STORED_BYTES][1]))
        moved = details | {field: (INTEGER, at + shift) for field, at in offsets.items()}
        placed.append({_OFFSET: (INTEGER, 0), _DETAILS: (STRUCT, moved)})
    return {
        _PIECES: (LIST, (STRUCT, placed)),
        _GROUP_BYTES: (INTEGER, sum(details[_PLAIN_BYTES][1] for _, details in pieces)),
        _ROWS: (INTEGER, rows),
    }
