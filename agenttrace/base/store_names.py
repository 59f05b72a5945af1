"""The names of a store's files, which saving a result must never replace. See store/layout.py."""

from pathlib import Path

MANIFEST = "agenttrace-store.json"
COMMITTED = ".committed"
TABLES = ("sessions", "requests", "tool_calls", "reuses", "segments", "sources", "problems")


def is_store(path: Path) -> bool:
    # In this order, since a writer moves the manifest from the first place to the second.
    return (path / COMMITTED / MANIFEST).is_file() or (path / MANIFEST).is_file()


def belongs_to_a_store(file: Path) -> bool:
    """Whether a store keeps a table, its manifest or its facts under this name."""
    file = file.resolve()
    if file.name in (MANIFEST, *(f"{table}.parquet" for table in TABLES)) and is_store(file.parent):
        return True
    return any(folder.name == "facts" and is_store(folder.parent) for folder in file.parents)
