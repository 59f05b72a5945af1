"""Replaces the bundle in a folder in one step, and keeps the one before it beside the folder."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agenttrace.base.atomic import flush_to_disk
from agenttrace.base.errors import InputError
from agenttrace.base.locks import locked
from agenttrace.training.bundles import open_models
from agenttrace_predictors.bundle import COMMITTED, MANIFEST, BundleError, read_manifest

_STAGING = ".staging"


def require_replaceable(folder: Path) -> None:
    """The folder must hold nothing but a bundle, and the settings that were tuned with it."""
    if folder.is_file():
        raise InputError(f"{folder}: a bundle is a folder, and this is a file")
    if file := next(filter(Path.is_file, folder.parents), None):
        raise InputError(f"{folder}: it cannot be made, since {file} is a file")
    own = _file_names(folder)
    tuned = (path.name for path in folder.glob("*.toml") if own)
    others = {path.name for path in folder.glob("*")} - {*own, *tuned, _STAGING, ".DS_Store"}
    if others and COMMITTED not in others:
        raise InputError(
            f"{folder}: the folder holds {min(others)}, which is not part of a bundle. "
            "Choose a new or empty folder."
        )


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Waits for other writers, and finishes the work of one that was killed."""
    require_replaceable(folder)
    with locked(_history(folder) / ".lock"):
        _move_into_place(folder)
        yield


def install(folder: Path, files: Mapping[str, bytes]) -> None:
    """Call it as the ``sole_writer``. The folder always loads, as one bundle or the other."""
    if present := _files(folder):
        number = max((int(copy.name) for copy in _copies(folder)), default=0) + 1
        _write_at_once(_history(folder) / str(number), present)
    _write_at_once(folder / COMMITTED, files)
    _move_into_place(folder)
    for copy in set(_copies(folder)) - {_previous(folder)}:
        shutil.rmtree(copy)


def restore(models: str | os.PathLike[str]) -> None:
    """Put back the bundle that the last fit replaced. Doing it again undoes that.

    Parameters
    ----------
    models : path
        The bundle's folder.
    """
    folder = Path(models).expanduser()
    if not _copies(folder):
        raise InputError(f"{folder}: there is no earlier bundle to restore")
    with sole_writer(folder):
        if (previous := _previous(folder)) is None:
            raise InputError(f"{folder}: the bundle before this one was the same")
        install(folder, _files(open_models(previous).path))


def _history(folder: Path) -> Path:
    return folder.resolve().with_name(f".{folder.resolve().name}.previous")


def _copies(folder: Path) -> list[Path]:
    return sorted(_history(folder).glob("[0-9]*"), key=lambda copy: -int(copy.name))


def _previous(folder: Path) -> Path | None:
    """The latest copy that differs: a writer may have been killed just after it made one."""
    return next((copy for copy in _copies(folder) if _files(copy) != _files(folder)), None)


def open_manifest(folder: Path) -> dict[str, Any]:
    """Empty where the folder holds no bundle."""
    try:
        return read_manifest(folder)
    except BundleError:
        return {}


def _file_names(folder: Path) -> list[str]:
    names = [Path(name).name for name in open_manifest(folder).get("files", ())]
    return [*names, MANIFEST] if names else []


def _files(folder: Path) -> dict[str, bytes]:
    paths = (folder / name for name in _file_names(folder))
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def _write_at_once(target: Path, files: Mapping[str, bytes]) -> None:
    staging = target.with_name(_STAGING)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    for name, content in files.items():
        (staging / name).write_bytes(content)
        flush_to_disk(staging / name)
    flush_to_disk(staging)
    staging.rename(target)
    flush_to_disk(target.parent)


def _move_into_place(folder: Path) -> None:
    committed = folder / COMMITTED
    if (committed / MANIFEST).exists():
        names = _file_names(folder)
        with contextlib.suppress(FileNotFoundError):
            for name in set(json.loads((folder / MANIFEST).read_bytes())["files"]) - set(names):
                (folder / Path(name).name).unlink(missing_ok=True)
        # The manifest comes last, since a server may load the bundle when it changes.
        for name in filter(lambda name: (committed / name).exists(), names):
            (committed / name).replace(folder / name)
        flush_to_disk(folder)
    shutil.rmtree(committed, ignore_errors=True)
