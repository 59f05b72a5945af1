"""The files of a store, and its manifest.

A change is built in STAGING and takes effect when that folder is renamed to COMMITTED. Its files
then move into place one by one. Until they have, a file in COMMITTED overrides its namesake, so a
store is whole at every moment and the next writer finishes the move.
"""

from pathlib import Path

import msgspec
import polars as pl

from agenttrace.base.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "agenttrace-store.json"
STAGING = ".staging"
COMMITTED = ".committed"
LOCK = ".lock"

TABLES = ("sessions", "requests", "tool_calls", "reuses", "segments", "sources", "problems")


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    generation: int = 0
    # The release that built the tables.
    written_by: str = ""
    redacted: bool = False
    # For each table of facts, its files in the order they were written.
    facts: dict[str, list[str]] = {}


class _Version(msgspec.Struct):
    format_version: int


def current_file(store: Path, name: str) -> Path:
    pending = store / COMMITTED / name
    return pending if pending.exists() else store / name


def is_store(path: Path) -> bool:
    return current_file(path, MANIFEST).is_file()


def belongs_to_a_store(file: Path) -> bool:
    """Whether a store keeps a table, its manifest or its facts under this name."""
    file = file.resolve()
    if file.name in (MANIFEST, *(f"{table}.parquet" for table in TABLES)) and is_store(file.parent):
        return True
    return any(folder.name == "facts" and is_store(folder.parent) for folder in file.parents)


def is_whole_parquet(path: Path) -> bool:
    """Whether the file is there and its footer, which is written last, can be read."""
    try:
        pl.scan_parquet(path, glob=False).collect_schema()
    except (OSError, pl.exceptions.PolarsError):
        return False
    return True


def read_manifest(store: Path) -> Manifest:
    if not is_store(store):
        raise InputError(f"{store}: not an agenttrace store (it has no {MANIFEST})")
    path = current_file(store, MANIFEST)
    text = path.read_bytes()
    try:
        version = msgspec.json.decode(text, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{store}: the store has format {version}, and this agenttrace reads up to "
                f"format {FORMAT_VERSION}. Upgrade agenttrace."
            )
        return msgspec.json.decode(text, type=Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: damaged manifest: {error}") from None
