"""Checks a pipeline's table against the function that it feeds, and expands it into a grid.

The keys of a table are that function's keyword arguments, so a new option needs no code here.
"""

import inspect
import itertools
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from agenttrace.base.errors import InputError, unknown_name
from agenttrace.base.options import listed

Options = dict[str, Any]

# Text that is a path only if there is such a file; otherwise it is a preset's name.
_NAME_OR_PATH = ("model", "gpu", "tokenizer", "by")


def _alternatives(annotation: Any) -> list[Any]:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _alternatives(parts[0])
    if origin in (typing.Union, types.UnionType):
        return [kind for part in parts for kind in _alternatives(part)]
    # The function itself checks a choice of words, and suggests the nearest.
    return [str if origin is typing.Literal else annotation]


def _mismatch(value: Any, annotation: Any) -> str | None:
    """Why the value has none of these types. msgspec takes no union with a path or a function in
    it, so it is asked about each alternative."""
    reasons = []
    for kind in _alternatives(annotation):
        if isinstance(value, list) and typing.get_origin(kind) in (Sequence, list):
            return next(filter(None, (_mismatch(v, typing.get_args(kind)[0]) for v in value)), None)
        try:
            msgspec.convert(value, kind)
            return None
        except (msgspec.ValidationError, TypeError) as reason:
            reasons.append(str(reason))
    return reasons[0]


def keyword_types(function: Callable[..., Any], *but: str) -> dict[str, Any]:
    """Its keyword-only arguments, and the keys of a ``**options: Unpack[...]``."""
    found: dict[str, Any] = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            found[name] = parameter.annotation
        elif parameter.kind is parameter.VAR_KEYWORD:
            found |= typing.get_type_hints(typing.get_args(parameter.annotation)[0])
    return {name: annotation for name, annotation in found.items() if name not in but}


@dataclass(frozen=True)
class Table:
    """``axes`` are the keys that hold a list where the function takes a single value."""

    options: Options
    axes: tuple[str, ...] = ()

    def points(self, keys: Iterable[str]) -> list["Table"]:
        """A table for each combination of the values of these keys; the last varies fastest."""
        given = [key for key in keys if key in self.options]
        return [
            Table(self.options | dict(zip(given, values, strict=True)), self.axes)
            for values in itertools.product(*(self._values(key) for key in given))
        ]

    def _values(self, key: str) -> list[Any]:
        return list(self.options[key]) if key in self.axes else listed(self.options[key])

    @property
    def labels(self) -> dict[str, str]:
        """The values of the axes, which tell this point of a grid from the others."""
        values = {key: self.options[key] for key in self.axes}
        return {key: v.name if isinstance(v, Path) else str(v) for key, v in values.items()}


def checked_table(
    table: object, keys: Mapping[str, Any], folder: Path, *, is_grid: bool = False
) -> Table:
    """Checks keys and types, and makes the names of files absolute paths below ``folder``."""
    if not isinstance(table, dict):
        raise InputError(f"expected a table, not {table!r}")
    options, axes = {}, []
    for key, value in table.items():
        if key not in keys:
            raise unknown_name("key", key, keys)
        if value == []:
            raise InputError(f"{key} is an empty list")
        is_axis = is_grid and isinstance(value, list) and bool(_mismatch(value, keys[key]))
        items = value if is_axis else [value]
        for item in items:
            if reason := _mismatch(item, keys[key]):
                raise InputError(f"{key} = {item!r}: {reason}")
        items = [_located(key, item, keys[key], folder) for item in items]
        options[key] = (
            [v for n, v in enumerate(items) if v not in items[:n]] if is_axis else items[0]
        )
        axes += [key] * is_axis
    return Table(options, tuple(axes))


def _located(key: str, value: Any, annotation: Any, folder: Path) -> Any:
    if not isinstance(value, str):
        return value
    path = folder / os.path.expanduser(value)  # noqa: PTH111 (pathlib's raises on an unknown user)
    if os.PathLike[str] in _alternatives(annotation):
        if not path.exists():
            raise InputError(f"{key}: there is no {path}")
        return path
    is_file = path.is_file() or (path / "config.json").is_file()
    return str(path) if key in _NAME_OR_PATH and is_file else value


def input_files(options: Options) -> list[Path]:
    """The files that these options read."""
    paths = (
        Path(value)
        for key, value in options.items()
        if isinstance(value, Path) or (key in _NAME_OR_PATH and isinstance(value, str))
    )
    return [path / "config.json" if path.is_dir() else path for path in paths if path.is_absolute()]


class _Accepted(Exception):
    pass


class Unread(os.PathLike[str]):
    """Stands in for data. agenttrace's functions check their options before they open any."""

    def __fspath__(self) -> str:
        raise _Accepted


def check_values(function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    """Raises what ``function`` would of these options, without running it."""
    try:
        function(Unread(), *arguments, **options)
    except _Accepted:
        return
