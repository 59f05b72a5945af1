"""Gives a command the flags of the options that its function declares."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from agenttrace.base.keywords import Function, Option, declared


def _flag(name: str, option: Option) -> inspect.Parameter:
    """Values stay text, since the Python API checks them for every caller."""
    kind = list[str] if option.several else str if option.metavar else bool
    about = typer.Option(
        f"--{name.replace('_', '-')}", metavar=option.metavar or None, help=option.text
    )
    hint = Annotated[kind | None, about]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)


def with_flags(options: Any) -> Callable[[Function], Function]:
    """The command takes them as ``**given``. Its help lists them before its keyword-only flags."""

    def decorate(command: Function) -> Function:
        *own, _ = inspect.signature(command).parameters.values()
        flags = [_flag(name, option) for name, option in declared(options).items()]
        parameters = sorted([*flags, *own], key=lambda parameter: parameter.kind)
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate
