"""Option values as people write them, for the Python API, the command line and pipelines alike."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Number
from typing import Any, Generic, Protocol, TypeVar

from agenttrace.base.errors import InputError, unknown_name

_TOKEN_COUNT = re.compile(r"(\d[\d_]*\.?\d*|\.\d+)\s*([kKmMgG]?)")
_BYTE_SIZE = re.compile(r"(\d[\d_]*\.?\d*|\.\d+)\s*([KMGT])(i?)B", re.IGNORECASE)
_MULTIPLIERS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9}
MAX_CAPACITY_TOKENS = 10**15
_MAX_COUNT = 10**9


def listed(values: Any) -> list[Any]:
    """One value, several, or a comma-separated string, as a list without repeats."""
    given = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    items: list[object] = []
    for value in given:
        items += [part.strip() for part in value.split(",")] if isinstance(value, str) else [value]
    # A user's own policy or router need not be hashable.
    unique = {item if isinstance(item, str | Number) else (id(item),): item for item in items}
    return [item for item in unique.values() if item is not None]


def require_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or not 1 <= int(value) <= _MAX_COUNT:
        raise InputError(f"{name} must be a whole number from 1 to {_MAX_COUNT}, not {value!r}")


def token_count(value: int | float | str, what: str = "a capacity") -> int:
    """``2M`` is 2,000,000."""
    found = _TOKEN_COUNT.fullmatch(str(value).strip())
    tokens = int(Decimal(found[1]) * _MULTIPLIERS[found[2].upper()]) if found else 0
    if not 0 < tokens <= MAX_CAPACITY_TOKENS:
        raise InputError(
            f"{value!r} is not {what}. Give a number of tokens, such as 500000, 500k or 0.5M."
        )
    return tokens


def capacity_tokens(value: int | float | str, kv_bytes_per_token: int | None) -> int:
    """A number of tokens, or of bytes (``80GiB``, ``1.5TB``) where a token's size is known."""
    found = _BYTE_SIZE.fullmatch(str(value).strip())
    if not found:
        return token_count(value)
    if kv_bytes_per_token is None:
        raise InputError(
            f"{value} is in bytes, so name the model whose KV it holds, as in --model llama-3-70b"
        )
    unit_bytes = (1024 if found[3] else 1000) ** ("KMGT".index(found[2].upper()) + 1)
    tokens = int(Decimal(found[1]) * unit_bytes) // kv_bytes_per_token
    if not 0 < tokens <= MAX_CAPACITY_TOKENS:
        raise InputError(f"{value} is not a capacity, at {kv_bytes_per_token:,} bytes a token")
    return tokens


Value = bool | int | float | str
_SWITCH_WORDS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Parameter:
    """A setting of a policy, router or the like. Its type is its default's: write ``2.0`` for a
    real number. A number lies from ``lowest`` to ``highest``; a word is one of ``choices``."""

    name: str
    default: Value
    description: str
    lowest: float = 0
    highest: float = math.inf
    choices: tuple[str, ...] = ()

    @property
    def _is_time(self) -> bool:
        return self.name == "seconds" or (self.name.endswith("_s") and "_per_" not in self.name)

    @property
    def valid_values(self) -> str:
        if isinstance(self.default, bool):
            return "true or false"
        if isinstance(self.default, str):
            return f"one of {', '.join(self.choices)}" if self.choices else "any text"
        kind = "a whole number" if isinstance(self.default, int) else "a number"
        upper = "up" if self.highest == math.inf else f"to {self.highest:.15g}"
        return f"{kind} from {self.lowest:.15g} {upper}"

    def parse(self, text: str, owner: str) -> Value:
        value = self._valid_value(text)
        if value is None:
            raise InputError(f"{owner}: {self.name} must be {self.valid_values}, not {text!r}")
        return value

    def _valid_value(self, text: str) -> Value | None:
        if isinstance(self.default, bool):
            return _SWITCH_WORDS.get(text.lower())
        if isinstance(self.default, str):
            return text if text in self.choices or not self.choices else None
        # Whoever writes a time as 5m means minutes, not five million seconds.
        multiplier = 1 if self._is_time else _MULTIPLIERS.get(text[-1:].upper(), 1)
        try:
            number = float(text[:-1] if multiplier > 1 else text) * multiplier
        except ValueError:
            return None
        if not (math.isfinite(number) and self.lowest <= number <= self.highest):
            return None
        if isinstance(self.default, int):
            return int(number) if number.is_integer() else None
        return number


class Parameterized(Protocol):
    @property
    def parameters(self) -> tuple[Parameter, ...]: ...


Entry = TypeVar("Entry", bound=Parameterized)


@dataclass(frozen=True)
class Spec(Generic[Entry]):
    """An entry of a registry, with a value for every one of its parameters."""

    # As the user wrote it, less spaces: what results call it.
    label: str
    entry: Entry
    values: Mapping[str, Value]


def parse_spec(kind: str, text: str, registry: Mapping[str, Entry]) -> Spec[Entry]:
    """``name`` or ``name:key=value:key=value``. ``kind`` is what messages call the name."""
    name, *settings = (part.strip() for part in text.split(":"))
    if name not in registry:
        raise unknown_name(kind, name, registry)
    parameters = {parameter.name: parameter for parameter in registry[name].parameters}
    values = {key: parameter.default for key, parameter in parameters.items()}
    written: dict[str, str] = {}
    for setting in settings:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not parameters:
            raise InputError(f"the {kind} {name} takes no parameters, but was given {setting!r}")
        if not equals:
            example = next(iter(parameters.values()))
            raise InputError(
                f"{name}: {setting!r} is not key=value, as in {name}:{example.name}="
                f"{example.default}"
            )
        if key not in parameters:
            raise unknown_name(f"{name} parameter", key, parameters)
        if key in written:
            raise InputError(f"{name}: {key} is given twice")
        values[key], written[key] = parameters[key].parse(value, name), value
    label = name + "".join(f":{key}={value}" for key, value in written.items())
    return Spec(label, registry[name], values)


def listed_specs(values: Any) -> list[Any]:
    """As ``listed``, but a comma may also part the parameters of one name: ``a:x=1,y=2,b`` is
    ``a:x=1:y=2`` and ``b``."""
    given = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return listed(
        re.sub(r",(?=[^,:=]*=)", ":", value) if isinstance(value, str) else value for value in given
    )


def parse_specs(kind: str, values: Any, registry: Mapping[str, Entry]) -> list[Spec[Entry]]:
    """Several specs without repeats. ``all`` stands for every entry, with its defaults."""
    texts = [
        text for item in listed_specs(values) for text in (registry if item == "all" else [item])
    ]
    specs = (parse_spec(kind, str(text), registry) for text in texts)
    return list({spec.label: spec for spec in specs}.values())
