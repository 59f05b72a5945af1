"""Finds the files under the paths that a user gave."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from agenttrace.base.errors import InputError
from agenttrace.ingestion.remote import is_remote, remote_files
from agenttrace.store.layout import LOCK, STAGING, is_store

_PACKING_SUFFIXES = (".tar", ".tgz", ".zip", ".gz", ".zst", ".xz", ".bz2")


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Every regular file, once, in sorted order. Stores and git's own folders are left out."""
    found: set[Path] = set()
    for path in paths:
        if is_remote(path):
            found.update(remote_files(path))
            continue
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if is_store(path):
            raise InputError(f"{path}: this is a store, not a folder of logs")
        if not (path.is_dir() or path.is_file()):
            raise InputError(f"{path}: not a regular file. Save a stream to a file first.")
        found.update(_walk(absolute(path)) if path.is_dir() else [absolute(path)])
    return sorted(found, key=str)


def absolute(path: Path) -> Path:
    """A link keeps its own name, which may be a tenant's."""
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    visited: set[Path] = set()
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        here = Path(folder)
        is_ours = is_store(here) or STAGING in subfolders
        if here.name == ".git" or is_ours or here.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(here.resolve())
        subfolders.sort()
        yield from (here / name for name in names if name != LOCK and (here / name).is_file())


def tenant_root(paths: Sequence[Path]) -> Path:
    """The folder whose subfolders are tenants: the one given, or the parent of all those given."""
    first, *others = (path if is_remote(path) else absolute(path) for path in paths)
    for folder in (first, *first.parents):
        if all(type(path) is type(first) and path.is_relative_to(folder) for path in others):
            return folder
    raise InputError("tenants are told by folder only among logs on one disk or in one bucket")


def tenant_of(location: Path, root: Path) -> str:
    """The first folder or archive below the root. A log in the root itself takes its name."""
    below = location.relative_to(root).parts
    name = below[0] if len(below) > 1 else root.name if below else root.parent.name
    while Path(name).suffix in _PACKING_SUFFIXES:
        name = Path(name).stem
    return name
