"""Gives a command the flags of the options that its function declares."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import agenttrace
from agenttrace.base.keywords import Function, Option, declared
from agenttrace.store.options import SelectionOptions


def _flag(name: str, option: Option) -> inspect.Parameter:
    """Values stay text, since the Python API checks them for every caller."""
    kind = list[str] if option.several or option.repeats else str if option.metavar else bool
    word = name.replace("_", "-")
    flag = f"--{word}/--no-{word}" if option.has_opposite else f"--{word}"
    about = typer.Option(flag, metavar=option.metavar or None, help=option.text)
    hint = Annotated[kind | None, about]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)


def with_selection(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command that reads a ``source`` the flags that choose part of it."""
    signature = inspect.signature(command)
    if "source" not in signature.parameters or "since" in signature.parameters:
        return command
    options = declared(SelectionOptions)

    @functools.wraps(command)
    def selecting(*, source: Any, **given: Any) -> None:
        filters = {name: value for name in options if (value := given.pop(name)) is not None}
        command(source=agenttrace.open(source).select(**filters) if filters else source, **given)

    flags = [_flag(name, option) for name, option in options.items()]
    return _with_parameters(selecting, [*signature.parameters.values(), *flags])


def _with_parameters(command: Function, parameters: list[inspect.Parameter]) -> Function:
    ordered = sorted(parameters, key=lambda parameter: parameter.kind)
    command.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in ordered}
    return command


def with_flags(options: Any) -> Callable[[Function], Function]:
    """The command takes them as ``**given``. Its help lists them before its keyword-only flags."""

    def decorate(command: Function) -> Function:
        *own, _ = inspect.signature(command).parameters.values()
        flags = [_flag(name, option) for name, option in declared(options).items()]
        return _with_parameters(command, [*flags, *own])

    return decorate
