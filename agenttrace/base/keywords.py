"""Options that are declared once, as ``Annotated[TYPE, Option(...)]`` fields of a ``TypedDict``.

A function's keywords and docstring, its command's flags and its pipeline table all derive from it.
"""

import inspect
import math
import textwrap
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from agenttrace.base.errors import InputError, unknown_name
from agenttrace.base.options import listed, listed_specs

Names = str | Sequence[str] | None
_HEADING = "Parameters\n----------"
_SOURCE = "source : Store, str or path\n    A store, or logs."
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """``metavar`` stands for the value in the help; a switch has none."""

    metavar: str
    help: str
    default: Any = None
    # The range of a number. It must be whole if both ends are written as ints.
    within: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    # It takes a list, or text with commas.
    several: bool = False
    # Its flag may be repeated, though the value is passed on as it was given.
    repeats: bool = False
    # A switch whose default depends on the input also has a --no- form.
    has_opposite: bool = False
    # What messages call a choice, where the option's name would read badly.
    noun: str = ""

    @property
    def text(self) -> str:
        return self.help + (f" Default: {self.default}." if self.default is not None else "")

    def checked(self, name: str, value: Any) -> Any:
        """The value or its default: a list for an option that takes several."""
        value = self.default if value is None else value
        if self.choices and value not in (*self.choices, None):
            raise unknown_name(self.noun or name.replace("_", " "), str(value), self.choices)
        if self.within is None:
            return listed_specs(value) if self.several else value
        values = listed(value) or listed(self.default)
        if self.several:
            return listed([_number(name, each, *self.within) for each in values])
        one = value if values[1:] else next(iter(values), None)
        return None if one is None else _number(name, one, *self.within)


def _number(name: str, value: Any, lowest: float, highest: float) -> float:
    is_whole = isinstance(lowest, int) and isinstance(highest, int)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not lowest <= number <= highest or (is_whole and not number.is_integer()):
        kind = "a whole number" if is_whole else "a number"
        raise InputError(
            f"{name} must be {kind} from {lowest:.12g} to {highest:.12g}, not {value!r}"
        )
    return int(number) if is_whole else number


def stand_ins(*names: str) -> list[type]:
    """Classes that only have to be named in a signature, for those that are slow to import."""
    return [type(name, (), {}) for name in names]


def declared(options: Any) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in options.__annotations__.items()}


def checked(options: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for every field of the ``TypedDict``."""
    known = declared(options)
    for name in given.keys() - known.keys():
        raise TypeError(str(unknown_name("keyword argument", name, known)))
    return {name: option.checked(name, given.get(name)) for name, option in known.items()}


def with_keywords(function: Function) -> Function:
    """Spells out a study's ``**options: Unpack[...]`` in its signature and docstring, where a
    notebook's help and completion look for them."""
    signature = inspect.signature(function)
    *parameters, rest = signature.parameters.values()
    (options,) = typing.get_args(rest.annotation)
    own = inspect.getdoc(function) or ""
    # A function that takes only a source besides need not describe it.
    entries = [own if _HEADING in own else f"{own}\n\n{_HEADING}\n{_SOURCE}"]
    for name, option in declared(options).items():
        hint = options.__annotations__[name].__origin__
        parameters.append(
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default, annotation=hint)
        )
        kind = option.metavar.lower() or "bool"
        entries.append(f"{name} : {kind}, optional\n{textwrap.indent(option.text, '    ')}")
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = "\n".join(entries)
    return function
