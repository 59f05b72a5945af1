"""Writes that either happen whole or leave what was there."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def flush_to_disk(path: Path) -> None:
    """Make a file's contents, or a folder's entries, survive a power cut."""
    if os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}-{uuid.uuid4().hex[:8]}")


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces ``path`` if the block succeeds."""
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # a pipe or a device must be written to, not replaced
        return
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _sibling(path, "new")
    try:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which replaces ``path`` if the block succeeds."""
    path = path.resolve()
    draft, old = _sibling(path, "new"), _sibling(path, "old")
    draft.mkdir(parents=True)
    try:
        yield draft
        for file in draft.rglob("*"):
            flush_to_disk(file)
        if path.exists():
            path.rename(old)
        draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)
