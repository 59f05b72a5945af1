"""What a provider charges, as the user writes it: ``*haiku*:input=1:output=5``."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import polars as pl

from agenttrace.base.errors import warn
from agenttrace.base.options import Parameter, Spec, listed_specs, parse_spec

PriceSpecs = str | Sequence[str] | None


@dataclass(frozen=True)
class _PriceList:
    # The multiples are Anthropic's.
    parameters: tuple[Parameter, ...] = (
        Parameter("input", 3.0, "dollars for a million input tokens"),
        Parameter("output", 15.0, "dollars for a million output tokens"),
        Parameter("read", 0.1, "a cache read, as a multiple of input"),
        Parameter("write_5m", 1.25, "a cache write that lasts 5 minutes, as a multiple of input"),
        Parameter("write_1h", 2.0, "a cache write that lasts an hour, as a multiple of input"),
    )


def _parse(text: str) -> tuple[str, Spec[_PriceList]]:
    """The pattern of model names, which may have colons of its own, and the prices."""
    pattern = text.partition("=")[0].rpartition(":")[0].strip()
    settings = text.strip().removeprefix(pattern).lstrip(" :")
    return pattern or "*", parse_spec("price", f"price:{settings}", {"price": _PriceList()})


class Prices:
    """A model has the prices of the last spec that matches it, or else the defaults."""

    def __init__(self, specs: PriceSpecs) -> None:
        self._rules = [_parse(text) for text in ["input=3", *listed_specs(specs)]]

    def warn_of_unused(self, models: Collection[str | None]) -> None:
        for pattern, _ in self._rules:
            if models and not any(fnmatchcase(name or "", pattern) for name in models):
                warn(f"no model matches the price for {pattern!r}")

    def of(self, models: Iterable[str | None]) -> pl.DataFrame:
        rows = [{"model": name, **self._spec_for(name).values} for name in models]
        columns = dict.fromkeys((price.name for price in _PriceList.parameters), pl.Float64)
        return pl.DataFrame(rows, schema={"model": pl.String, **columns})

    def _spec_for(self, model: str | None) -> Spec[_PriceList]:
        return [spec for pattern, spec in self._rules if fnmatchcase(model or "", pattern)][-1]

    def __str__(self) -> str:
        def described(pattern: str, spec: Spec[_PriceList]) -> str:
            text = (
                "${input:g} for a million input tokens and ${output:g} for output; a cache read is "
                "{read:g} times input, a write {write_5m:g} (5 min) or {write_1h:g} (1 h)"
            ).format_map(spec.values)
            return text if pattern == "*" else f"for {pattern}, {text}"

        rules = dict(self._rules)
        placeholder = " These are placeholders: set your own." if len(self._rules) == 1 else ""
        return f"Prices: {'. Then '.join(described(*rule) for rule in rules.items())}.{placeholder}"
