"""What a provider charges: its list prices, or the user's, as in ``*haiku*:input=1:output=5``."""

import contextlib
import datetime
import functools
import math
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from types import SimpleNamespace
from typing import Any

import genai_prices
import polars as pl
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice

from agenttrace.base.errors import warn
from agenttrace.base.options import Parameter, listed_specs, parse_spec

PriceSpecs = str | Sequence[str] | None

# Some prices change with the time of day, on the hour or the half hour.
PERIOD_S = 1800
# Calls that agree in these have one price for each length of prompt.
PRICE_CLASS = {
    "model": pl.String,
    "speed": pl.String,
    "service_tier": pl.String,
    "period": pl.Int64,
}
_RATES = ("input", "output", "read", "write_5m", "write_1h")
_KEYS = SimpleNamespace(parameters=tuple(Parameter(name, math.nan, name) for name in _RATES))
# For a model that the list lacks, Anthropic's multiples of the input price.
_USUAL_MULTIPLES = {"read": 0.1, "write_5m": 1.25, "write_1h": 2.0}
_SYNTHETIC_PRICE = "synthetic-*:input=3:output=15"
# Multiples of the standard price, for the dates and models that the list has none for.
_HALF_PRICE_TIERS = ("batch", "flex")
_RETIRED_FAST_MODES = {"claude-opus-4-6": 6.0, "claude-opus-4-7": 6.0}


def _parse(text: str) -> tuple[str, dict[str, float]]:
    """The pattern of model names, which may have colons of its own, and the prices given."""
    pattern = text.partition("=")[0].rpartition(":")[0].strip()
    settings = text.strip().removeprefix(pattern).lstrip(" :")
    values = parse_spec("price", f"price:{settings}", {"price": _KEYS}).values
    return pattern or "*", {k: float(v) for k, v in values.items() if not math.isnan(float(v))}


@functools.cache
def _listing(model: str) -> ModelInfo | None:
    """LiteLLM's names may begin with a provider, and Bedrock's are like no others."""
    for provider in ("litellm", "aws"):
        with contextlib.suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, provider, None)[1]
    return None


def _rates(price: ModelPrice, above_tokens: int) -> dict[str, float]:
    """Dollars for a million tokens of each kind, for a prompt just over so long."""

    def first_of(*keys: str) -> float:
        rate: Any = next((r for key in keys if (r := getattr(price, key)) is not None), math.nan)
        tiers = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= above_tokens]
        return float(tiers[-1] if tiers else getattr(rate, "base", rate))

    return {
        "input": first_of("input_mtok"),
        "output": first_of("output_mtok"),
        "read": first_of("cache_read_mtok", "input_mtok"),
        "write_5m": first_of("cache_write_5m_mtok", "cache_write_mtok", "input_mtok"),
        "write_1h": first_of("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
    }


def _overridden(rates: dict[str, float], given: dict[str, float], scale: float) -> dict[str, float]:
    """``given`` is for a standard call, which this one costs ``scale`` times as much as."""
    listed = {k: rates[k] / rates["input"] for k in _USUAL_MULTIPLES if rates["input"] > 0}
    rates = rates | {name: given[name] * scale for name in ("input", "output") if name in given}
    multiples = _USUAL_MULTIPLES | listed | given
    return rates | {name: multiples[name] * rates["input"] for name in _USUAL_MULTIPLES}


class Prices:
    """A model has its list prices, but for those in the last spec that matches it."""

    def __init__(self, specs: PriceSpecs) -> None:
        self._specs = listed_specs(specs)
        self._rules = [_parse(text) for text in [_SYNTHETIC_PRICE, *self._specs]]
        self._models: set[str] = set()
        self._unpriced: set[str] = set()
        self._unpriced_tiers: set[str] = set()
        # Every what-if asks for the same classes again.
        self._ranges_of = functools.cache(lambda *key: list(self._ranges(*key)))

    def of(self, classes: pl.DataFrame) -> pl.DataFrame:
        """For each ``PRICE_CLASS`` that has a price, a row for each range of prompt lengths."""
        rows = [(*key, *rates) for key in classes.iter_rows() for rates in self._ranges_of(*key)]
        numbers = dict.fromkeys(("above_tokens", "up_to_tokens", *_RATES), pl.Float64)
        return pl.DataFrame(rows, PRICE_CLASS | numbers, orient="row")

    def _ranges(
        self, model: str | None, speed: str | None, tier: str | None, period: int | None
    ) -> Iterator[tuple[float, ...]]:
        name, listing = model or "", _listing(model or "")
        self._models.add(name)
        given = next((rule for glob, rule in self._rules[::-1] if fnmatchcase(name, glob)), {})
        moment = datetime.datetime.now(datetime.UTC).replace(hour=12)
        if period is not None:
            moment = datetime.datetime.fromtimestamp(period * PERIOD_S, datetime.UTC)
        terms = {"speed": speed or "", "service_tier": tier or "", "processing": tier or ""}
        standard = listing.get_prices(moment) if listing else ModelPrice()
        price = listing.get_prices(moment, terms) if listing and (speed or tier) else standard
        # Never below -1, so that an empty prompt has a price too.
        starts = sorted({t.start for r in vars(price).values() for t in getattr(r, "tiers", ())})
        for above, up_to in zip([-1, *starts], [*starts, math.inf], strict=True):
            rates, usual = _rates(price, above), _rates(standard, above)["input"]
            scale = rates["input"] / usual if usual > 0 else 1.0
            if scale == 1:
                scale = self._unlisted_scale(listing.id if listing else name, speed, tier)
                rates = {kind: rate * scale for kind, rate in rates.items()}
            rates = _overridden(rates, given, scale) if given else rates
            if math.isnan(sum(rates.values())):
                self._unpriced.add(name or "calls that name no model")
            else:
                yield above, up_to, *rates.values()

    def _unlisted_scale(self, model: str, speed: str | None, tier: str | None) -> float:
        if speed == "fast" and model in _RETIRED_FAST_MODES:
            return _RETIRED_FAST_MODES[model]
        for term in {speed, tier} & {"fast", "priority", "ultrafast"}:
            self._unpriced_tiers.add(f"{term} on {model}")
        return 0.5 if tier in _HALF_PRICE_TIERS else 1.0

    def caveats(self) -> list[str]:
        """Warns of what the prices that were asked for so far leave out, and returns that."""
        caveats = [
            f"No model matches the price for {pattern!r}."
            for pattern, _ in self._rules[1:]
            if self._models and not any(fnmatchcase(name, pattern) for name in self._models)
        ]
        if names := ", ".join(sorted(self._unpriced)):
            caveats.append(
                f"Costs leave out what has no price: {names}. Give its input and output prices, "
                "as in --price 'NAME:input=3:output=15'."
            )
        if names := ", ".join(sorted(self._unpriced_tiers)):
            caveats.append(f"Priced as standard, for want of a list price on that date: {names}.")
        for caveat in caveats:
            warn(caveat)
        return caveats

    def __str__(self) -> str:
        own = f", but for {', '.join(self._specs)}" if self._specs else ""
        return f"At each call's list price (genai-prices {genai_prices.__version__}){own}."
