"""Turns the options of ``simulate`` into scenarios, and refuses bad ones before any log is read."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from agenttrace.base.errors import InputError, UnsupportedError
from agenttrace.base.options import listed, listed_specs, parse_specs
from agenttrace.experiment.cache.policies import POLICIES, listed_policies
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import PARTS, RULES, Scenario
from agenttrace.experiment.cluster.simulator import Simulator, UnsupportedPartError
from agenttrace.experiment.cluster.systems import SYSTEMS, System

DEFAULT_ROUTERS = ("round-robin", "least-loaded", "sticky", "cache-aware", "dynamo", "lmetric")
_PLAIN = System("", "what a part is when nothing names it")


def numbers(
    name: str, values: Any, lowest: float, highest: float, *, whole: bool = False
) -> list[Any]:
    """One number, several, or a comma-separated string."""

    def parsed(value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not lowest <= number <= highest or (whole and not number.is_integer()):
            kind = "a whole number" if whole else "a number"
            raise InputError(
                f"{name} must be {kind} from {lowest:.12g} to {highest:.12g}, not {value!r}"
            )
        return int(number) if whole else number

    return list(dict.fromkeys(map(parsed, listed(values))))


def one_number(name: str, value: Any, lowest: float, highest: float, *, whole: bool = False) -> Any:
    found = numbers(name, value, lowest, highest, whole=whole)
    if len(found) > 1:
        raise InputError(f"{name} takes one number, not {value!r}")
    return found[0] if found else None


def loads(concurrency: Any, rate: Any, speedup: Any) -> list[Load]:
    slots = numbers("concurrency", concurrency, 1, 1e9, whole=True)
    rates, speedups = numbers("rate", rate, 1e-6, 1e9), numbers("speedup", speedup, 1e-3, 1e6)
    if sum(map(bool, (slots, rates, speedups))) > 1:
        raise InputError("give one of concurrency, rate and speedup: each sets the load by itself")
    return [
        *(Load(concurrency=count) for count in slots),
        *(Load(sessions_per_s=value) for value in rates),
        *(Load(speedup=value) for value in speedups),
    ] or [Load()]


def model_mapping(as_model: Any) -> dict[str, str]:
    """``SERVED`` for every logged model, or ``LOGGED=SERVED`` with * as a wildcard."""
    if isinstance(as_model, Mapping):
        return dict(as_model)
    pairs = (str(item).rpartition("=") for item in listed(as_model))
    return {logged.strip() or "*": served.strip() for logged, _, served in pairs}


@dataclass(frozen=True)
class Design:
    """The parts of a scenario. One that came from ``all`` is left out where it cannot run."""

    system: System | None
    given: dict[str, Any]
    is_optional: bool

    def on(self, base: Scenario) -> Scenario:
        system = self.system or _PLAIN
        parts: dict[str, Any] = {part: getattr(system, part) for part in PARTS}
        if not base.cluster.plan.tiers:
            parts["prefetch"] = "none"
        scale = base.deadline_scale or system.deadline_scale
        return replace(base, **parts | self.given, system=system.name or None, deadline_scale=scale)

    @property
    def can_do_without_policy(self) -> bool:
        return bool(self.system and self.system.policy_is_optional and "policy" not in self.given)


def _choices(part: str, values: Any) -> dict[Any, bool]:
    """Each label or function, and whether only ``all`` brought it in."""
    registry: Any = POLICIES if part == "policy" else SYSTEMS if part == "system" else RULES[part]
    chosen: dict[Any, bool] = {}
    if part == "policy" and not all(isinstance(one, str) for one in listed_policies(values)):
        raise InputError("simulate takes built-in policies by name; your own run in replay")
    for item in listed_specs(values):
        is_function = part == "router" and callable(item)
        for label in (
            [item] if is_function else [s.label for s in parse_specs(part, item, registry)]
        ):
            chosen[label] = chosen.get(label, True) and item == "all"
    return chosen


def designs(**options: Any) -> list[Design]:
    """Every combination. A part that is named replaces a system's own."""
    if not any(map(listed, options.values())):
        options["router"] = DEFAULT_ROUTERS
    axes = {part: found for part, v in options.items() if (found := _choices(part, v))}
    combined = []
    for labels in itertools.product(*axes.values()):
        given = dict(zip(axes, labels, strict=True))
        is_optional = any(axes[part][label] for part, label in given.items())
        combined.append(Design(SYSTEMS.get(given.pop("system", "")), given, is_optional))
    return combined


def prepare(
    simulator: Simulator, bases: list[Scenario], chosen: list[Design]
) -> tuple[list[Scenario], dict[str, str]]:
    """The scenarios that can run, and why each part or system that was left out cannot. Their
    inputs are made now, so that none is refused after others have run."""
    scenarios, unsupported = [], {}
    for base, design in itertools.product(bases, chosen):
        scenario = design.on(base)
        refusal = _refusal(simulator, scenario)
        if refusal and refusal.kind == "policy" and design.can_do_without_policy:
            unsupported[f"{scenario.system}'s eviction (LRU stands in)"] = refusal.reason
            scenario = replace(scenario, policy="lru")
            refusal = _refusal(simulator, scenario)
        if refusal is None:
            scenarios.append(scenario)
        elif design.is_optional:
            unsupported[scenario.system or refusal.label] = refusal.reason
        else:
            raise refusal
    if not scenarios:
        raise UnsupportedError(f"nothing can run: {'; '.join(dict.fromkeys(unsupported.values()))}")
    return scenarios, unsupported


def _refusal(simulator: Simulator, scenario: Scenario) -> UnsupportedPartError | None:
    try:
        simulator.arguments(scenario)
    except UnsupportedPartError as refusal:
        return refusal
    return None
