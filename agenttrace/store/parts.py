"""Facts on disk: each kind is a list of Parquet parts, small enough to hold one at a time.

A source's rows stay adjacent and in the order they were read, which ``prefix_back`` relies on.
"""

import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from agenttrace.base.disk_errors import writing_to
from agenttrace.base.memory_cap import memory_cap_bytes
from agenttrace.core import Array
from agenttrace.store.facts import (
    FACT_TABLES,
    Fact,
    Request,
    fact_defaults,
    fact_frame,
    fact_schema,
)
from agenttrace.store.redaction import Privacy

ROWS_PER_PART = 100_000
BYTES_PER_PART = 32 << 20
# Up to this many parts of full size are read once and kept in memory, and fewer under a cap on it.
_PARTS_KEPT, _PARTS_KEPT_UNDER_A_CAP = 10, 3

# For each table of facts, the names of its parts in order.
PartNames = dict[str, list[str]]
Item = TypeVar("Item")


def write_part(folder: Path, kind: type[Fact], facts: pl.DataFrame) -> str:
    """Names are random, so that a task that is run twice cannot overwrite anything."""
    name = f"facts/{FACT_TABLES[kind]}-{uuid.uuid4().hex[:16]}.parquet"
    # Most logs fill few of the fields, and a column that is left out is read as its default.
    defaults = fact_defaults(kind)
    unused = [c.name for c in facts if c.name in defaults and _is_all(c, defaults[c.name])]
    with writing_to(folder / name) as path:
        facts.drop(unused).write_parquet(path, compression_level=1, statistics=False)
    return name


def _is_all(column: pl.Series, value: object) -> bool:
    if value is None or column.has_nulls():
        return value is None and column.null_count() == len(column)
    return column.first() == value and (column == value).all()


class PartWriter:
    def __init__(self, folder: Path, privacy: Privacy) -> None:
        self._folder = folder
        self._privacy = privacy
        self._names: PartNames = {}
        self._facts: dict[type[Fact], list[Fact]] = {kind: [] for kind in FACT_TABLES}
        self._source_ids: dict[type[Fact], list[int]] = {kind: [] for kind in FACT_TABLES}
        self._run_bytes = 0

    def add(self, fact: Fact, source_id: int) -> None:
        kind = type(fact)
        waiting = self._facts[kind]
        waiting.append(fact)
        self._source_ids[kind].append(source_id)
        if type(fact) is Request and fact.prefix_runs:
            self._run_bytes += len(fact.prefix_runs)
            if self._run_bytes >= BYTES_PER_PART:
                self._flush(kind)
        if len(waiting) >= ROWS_PER_PART:
            self._flush(kind)

    def add_frame(self, kind: type[Fact], facts: pl.DataFrame, source_id: int) -> None:
        """Add many facts at once. Fields without a column take their defaults."""
        self._flush(kind)
        facts = facts.with_columns(source_id=pl.lit(source_id, pl.Int64))
        self._write(kind, _collected(completed(kind, facts.lazy())))

    def finish(self) -> PartNames:
        for kind in FACT_TABLES:
            self._flush(kind)
        return self._names

    def _flush(self, kind: type[Fact]) -> None:
        if self._facts[kind]:
            self._write(kind, fact_frame(kind, self._facts[kind], self._source_ids[kind]))
            self._facts[kind], self._source_ids[kind] = [], []
        if kind is Request:
            self._run_bytes = 0

    def _write(self, kind: type[Fact], facts: pl.DataFrame) -> None:
        facts = self._privacy.with_keyed_digests(kind, self._privacy.without_names(kind, facts))
        name = write_part(self._folder, kind, facts)
        self._names.setdefault(FACT_TABLES[kind], []).append(name)


def completed(kind: type[Fact], facts: pl.LazyFrame, wanted: Container[str] = ()) -> pl.LazyFrame:
    """With every field, or the ``wanted`` ones. One that is absent gets its default."""
    present, defaults = facts.collect_schema(), fact_defaults(kind)
    fields = {n: dtype for n, dtype in fact_schema(kind).items() if n in wanted or not wanted}
    changes = [
        pl.col(name).cast(dtype)
        if name in present
        else pl.lit(defaults.get(name), dtype).alias(name)
        for name, dtype in fields.items()
        if present.get(name) != dtype
    ]
    return facts.with_columns(changes).select(pl.selectors.by_name(fields))


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _collected(facts: pl.LazyFrame) -> pl.DataFrame:
    """The streaming engine would cut each column into pieces, and spell out the constant ones."""
    return facts.collect(engine="in-memory")


def count_rows(path: Path) -> int:
    rows: int = _collected(_scan(path).select(pl.len())).item()
    return rows


def fullness(path: Path) -> float:
    """A part's size as a share of the largest that is written."""
    return max(count_rows(path) / ROWS_PER_PART, path.stat().st_size / BYTES_PER_PART)


def packed(items: Iterable[Item], size: Callable[[Item], float], limit: float) -> list[list[Item]]:
    """Neighbours in groups within the limit. An item that is over it is a group by itself."""
    groups: list[list[Item]] = []
    room = -1.0
    for item in items:
        if (own := size(item)) > room:
            groups.append([])
            room = limit
        groups[-1].append(item)
        room -= own
    return groups


def scan_part(kind: type[Fact], path: Path) -> pl.LazyFrame:
    return completed(kind, _scan(path))


class FactTable:
    """All facts of one kind, in memory, or where they are many, read a part at a time."""

    def __init__(self, kind: type[Fact], paths: Sequence[Path]) -> None:
        self._kind = kind
        self._paths = paths

    @cached_property
    def _parts(self) -> list[tuple[pl.LazyFrame, int]]:
        parts = [_scan(path) for path in self._paths]
        most_kept = _PARTS_KEPT_UNDER_A_CAP if memory_cap_bytes() else _PARTS_KEPT
        if len(parts) > most_kept and sum(map(fullness, self._paths)) > most_kept:
            return [(scan_part(self._kind, path), count_rows(path)) for path in self._paths]
        # A column that no part has is added last, as a constant, which takes no memory.
        present = {"source_id", *(name for part in parts for name in part.collect_schema())}
        parts = [completed(self._kind, part, present) for part in parts]
        stored = _collected(pl.concat(parts)) if parts else pl.DataFrame(schema=[*present])
        whole = _collected(completed(self._kind, stored.rechunk().lazy()))
        return [(whole.lazy(), whole.height)]

    def changed(self, change: Callable[[pl.LazyFrame], pl.LazyFrame]) -> "FactTable":
        """The same facts with other values. ``change`` must keep the rows and their order."""
        table = FactTable(self._kind, self._paths)
        table._parts = [(change(part), height) for part, height in self._parts]
        if len(table._parts) == 1:
            table._parts = [(_collected(part).lazy(), height) for part, height in table._parts]
        return table

    @property
    def height(self) -> int:
        return sum(height for _, height in self._parts)

    def each_part(self, *columns: pl.Expr | str, **named: pl.Expr) -> Iterator[pl.DataFrame]:
        for part, _ in self._parts:
            yield _collected(part.select(*columns, **named))

    def has(self, condition: pl.Expr) -> bool:
        return any(part.item() for part in self.each_part(condition.any()))

    def select(self, *columns: pl.Expr | str, **named: pl.Expr) -> pl.DataFrame:
        """The expressions must work row by row, here and in ``take``."""
        return pl.concat(self.each_part(*columns, **named))

    def filter(self, keep: pl.Expr, *columns: pl.Expr | str, **named: pl.Expr) -> pl.DataFrame:
        kept = (part.filter(keep).select(*columns, **named) for part, _ in self._parts)
        return pl.concat(map(_collected, kept))

    def locate(self, keep: pl.Expr, *columns: pl.Expr | str, **named: pl.Expr) -> pl.DataFrame:
        """As ``filter``, with each fact's ``row``."""
        found = self.filter(keep, *columns, **named)
        is_kept = self.select(keep).to_series() if found.height else pl.Series(dtype=pl.Boolean)
        return found.with_columns(row=is_kept.arg_true())

    def take(self, rows: Array, *columns: pl.Expr | str, **named: pl.Expr) -> pl.DataFrame:
        """The given rows, in the order given."""
        if len(self._parts) == 1 or not len(rows):
            return next(self.each_part(*columns, **named))[rows]
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        pieces, offset = [], 0
        for part, height in self._parts:
            first, last = np.searchsorted(
                ascending, np.array([offset, offset + height], rows.dtype)
            )
            if first < last:
                whole = _collected(part.select(*columns, **named))
                pieces.append(whole[ascending[first:last] - offset])
            offset += height
        place = np.empty(len(rows), np.uint32)
        place[order] = np.arange(len(rows), dtype=np.uint32)
        taken = pl.concat(pieces)
        del pieces, order, ascending
        # A column at a time, so that there are never two copies of all of them.
        return pl.DataFrame([taken.drop_in_place(name).gather(place) for name in taken.columns])
