"""Changes a store as one transaction. layout.py describes the protocol."""

import contextlib
import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import polars as pl
from polars.io.plugins import register_io_source

from agenttrace.base.atomic import flush_to_disk
from agenttrace.base.disk_errors import writing_to
from agenttrace.base.errors import InputError, warn
from agenttrace.base.locks import locked
from agenttrace.base.progress import announce
from agenttrace.base.version import __version__
from agenttrace.store import layout, parts
from agenttrace.store.checksums import checksum, is_sound
from agenttrace.store.derive import derive_tables
from agenttrace.store.facts import FACT_TABLES, Fact
from agenttrace.store.keys import KEY_IN_STORE, key_file, read_key, save_key
from agenttrace.store.parts import FactTable, PartNames
from agenttrace.store.redaction import Privacy

# Merging rewrites facts, so it waits until a table has this many parts.
_PARTS_BEFORE_MERGING = 8
_TABLE_FILES = [f"{table}.parquet" for table in layout.TABLES]


class Transaction:
    def __init__(self, store: Path, *, durable: bool) -> None:
        self._store = store
        self._durable = durable
        self.staging = store / layout.STAGING
        self._manifest = (
            layout.read_manifest(store) if layout.is_store(store) else layout.Manifest()
        )
        self._manifest.generation += 1
        self._key = read_key(store) if durable else b""
        self._tables: dict[type[Fact], FactTable] = {}
        (self.staging / "facts").mkdir(parents=True)
        for names in self._manifest.facts.values():
            for name in names:
                if not is_sound(store / name, self._manifest.checksums.get(name)):
                    raise InputError(
                        f"{store / name}: missing or damaged, so nothing can be added to this "
                        "store. Restore the file, or ingest the logs into a new store."
                    )

    @property
    def privacy(self) -> Privacy:
        return Privacy(self._key, self._manifest.keeps_paths, self._manifest.redacted)

    @property
    def has_current_tables(self) -> bool:
        """Whether a commit without new facts would change nothing."""
        checksums = self._manifest.checksums
        return self._manifest.written_by == __version__ and all(
            name in checksums and is_sound(self._store / name, checksums[name])
            for name in _TABLE_FILES
        )

    def adopt(self, written: PartNames) -> None:
        """Add parts that a PartWriter has put in ``staging``."""
        for table, names in written.items():
            self._manifest.facts.setdefault(table, []).extend(names)
            self._tables.clear()

    def facts(self, kind: type[Fact]) -> FactTable:
        """All facts of a kind, those of this transaction last."""
        if kind not in self._tables:
            self._tables[kind] = FactTable(kind, [self._path(name) for name in self._names(kind)])
        return self._tables[kind]

    def drop_sources(self, source_ids: list[int]) -> None:
        is_dropped = pl.col("source_id").is_in(source_ids)

        def without(kind: type[Fact], part: pl.LazyFrame) -> pl.DataFrame | None:
            is_affected = part.select(is_dropped.any()).collect().item()
            return part.filter(~is_dropped).collect() if is_affected else None

        if source_ids:
            self._rewrite(without)

    def set_privacy(self, *, redact: bool = False, keep_paths: bool | None = None) -> None:
        """Say what is kept of all facts from now on, and take the rest out of those in the store.
        This is also the migration of a store that an earlier release wrote."""
        manifest, before = self._manifest, self.privacy
        is_keyed = manifest.key_check is not None
        if keep_paths and (redact or manifest.redacted):
            raise InputError("a redacted store keeps no paths")
        if keep_paths and is_keyed and not manifest.keeps_paths:
            raise InputError(f"{self._store} was begun without paths. Keep them in a new store.")
        if manifest.key_check not in (None, before.digest("")):
            warn(
                f"{key_file(self._store)} is missing, or is another store's key. Prompts, projects "
                "and tool calls that are read from now on will not match the earlier ones."
            )
        manifest.key_check = before.digest("")
        manifest.redacted |= redact
        if redact or keep_paths is not None:
            manifest.keeps_paths = bool(keep_paths)
        privacy = self.privacy

        def cleaned(kind: type[Fact], part: pl.LazyFrame) -> pl.DataFrame:
            facts = privacy.cleaned(kind, part.collect())
            return facts if is_keyed else privacy.with_keyed_digests(kind, facts)

        if privacy != before or not is_keyed:
            self._rewrite(cleaned)
            manifest.written_by = ""

    def commit(self) -> None:
        for kind in FACT_TABLES:
            self._merge_small_parts(kind)
        for name, chunks in derive_tables({kind: self.facts(kind) for kind in FACT_TABLES}):
            write_table(chunks, self.staging / f"{name}.parquet")
        self._manifest.written_by = __version__
        # A part never changes, so its checksum is taken once.
        known = self._manifest.checksums
        self._manifest.checksums = {
            name: known[name] if name in known else checksum(self._path(name))
            for names in self._manifest.facts.values()
            for name in names
        } | {name: checksum(self.staging / name) for name in _TABLE_FILES}
        manifest = msgspec.json.format(msgspec.json.encode(self._manifest))
        (self.staging / layout.MANIFEST).write_bytes(manifest)
        flush = flush_to_disk if self._durable else _leave_in_memory
        for path in [*self.staging.rglob("*"), self.staging]:
            flush(path)
        if self._durable:
            save_key(self._store, self._key)
        self.staging.rename(self._store / layout.COMMITTED)
        flush(self._store)
        _move_into_place(self._store, flush)

    def _names(self, kind: type[Fact]) -> list[str]:
        return self._manifest.facts.get(FACT_TABLES[kind], [])

    def _set_names(self, kind: type[Fact], names: list[str]) -> None:
        self._manifest.facts[FACT_TABLES[kind]] = names
        self._tables.pop(kind, None)

    def _path(self, name: str) -> Path:
        return (self.staging if (self.staging / name).exists() else self._store) / name

    def _rewrite(self, change: Callable[[type[Fact], pl.LazyFrame], pl.DataFrame | None]) -> None:
        """Replace each part with what ``change`` makes of it; None leaves it as it is."""
        for kind in FACT_TABLES:
            names = []
            for name in self._names(kind):
                changed = change(kind, parts.scan_part(kind, self._path(name)))
                if changed is None:
                    names.append(name)
                elif changed.height:
                    names.append(parts.write_part(self.staging, kind, changed))
            self._set_names(kind, names)

    def _merge_small_parts(self, kind: type[Fact]) -> None:
        if len(self._names(kind)) < _PARTS_BEFORE_MERGING:
            return
        groups = parts.packed(self._names(kind), lambda name: parts.fullness(self._path(name)), 1)

        def merged(group: list[str]) -> str:
            facts = pl.concat(parts.scan_part(kind, self._path(name)) for name in group)
            return parts.write_part(self.staging, kind, facts.collect())

        self._set_names(kind, [merged(group) if group[1:] else group[0] for group in groups])


def write_table(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    """Each chunk is written as it is made, so a large table is never in memory whole."""
    first = next(others := iter(chunks))
    rows = register_io_source(lambda *_: itertools.chain([first], others), schema=first.schema)
    with writing_to(path):
        rows.sink_parquet(path, compression_level=1)


def _leave_in_memory(path: Path) -> None:
    """A temporary store need not survive a power cut."""


def _move_into_place(store: Path, flush: Callable[[Path], None]) -> None:
    committed = store / layout.COMMITTED
    if not committed.exists():
        return
    (store / "facts").mkdir(exist_ok=True)
    patterns = (KEY_IN_STORE, "**/*.parquet", layout.MANIFEST)
    for path in [path for pattern in patterns for path in committed.glob(pattern)]:
        path.replace(store / path.relative_to(committed))
    manifest = layout.read_manifest(store)
    if manifest.key_check:
        (store / KEY_IN_STORE).unlink(missing_ok=True)
    listed = {name for names in manifest.facts.values() for name in names}
    for path in list((store / "facts").glob("*.parquet")):
        if f"facts/{path.name}" not in listed:
            path.unlink()
    flush(store / "facts")
    flush(store)
    shutil.rmtree(committed)


def _require_store_or_empty(store: Path) -> None:
    if store.is_file():
        raise InputError(f"{store}: a store is a folder, and this is a file")
    # Listed first: another writer may turn the folder into a store at any moment.
    names = {path.name for path in store.iterdir()} if store.exists() else set()
    if layout.is_store(store):
        layout.read_manifest(store)
    elif names - {layout.LOCK, layout.STAGING, ".DS_Store"}:
        raise InputError(f"{store}: the folder holds other files. Choose a new or empty one.")


@contextlib.contextmanager
def transaction(
    store: Path, *, durable: bool = True, redact: bool = False, keep_paths: bool | None = None
) -> Iterator[Transaction]:
    """Wait for other writers, then yield a transaction. Nothing changes unless it commits.

    A store that is not ``durable`` is private to this process: it is neither locked nor flushed.
    """
    _require_store_or_empty(store)
    created = [folder for folder in (store, *store.parents) if not folder.exists()]
    lock = locked(store / layout.LOCK, lambda: announce(f"Waiting for another ingest into {store}"))
    with lock if durable else contextlib.nullcontext():
        _move_into_place(store, flush_to_disk)
        shutil.rmtree(store / layout.STAGING, ignore_errors=True)
        try:
            change = Transaction(store, durable=durable)
            change.set_privacy(redact=redact, keep_paths=keep_paths)
            yield change
        finally:
            shutil.rmtree(store / layout.STAGING, ignore_errors=True)
            if not layout.is_store(store):
                with contextlib.suppress(OSError):
                    (store / layout.LOCK).unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()
