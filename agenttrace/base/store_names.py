"""The names of a store's files, which saving a result must never replace. See store/layout.py."""

from pathlib import Path

MANIFEST = "agenttrace-store.json"
COMMITTED = ".committed"
TABLES = ("sessions", "requests", "tool_calls", "reuses", "segments", "sources", "problems")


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
