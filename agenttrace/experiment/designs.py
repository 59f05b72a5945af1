"""The designs that options name: every combination of the systems and parts given."""

import itertools
from collections.abc import Mapping
from typing import Any

from agenttrace.base.errors import InputError
from agenttrace.base.options import listed_specs, parse_specs
from agenttrace.experiment.cluster.scenario import PARTS, REGISTRIES, Design
from agenttrace.experiment.cluster.systems import SYSTEMS


def _choices(part: str, values: Any) -> dict[Any, bool]:
    """Each label or function, and whether only ``all`` brought it in."""
    if part == "policy" and not all(isinstance(one, str) for one in listed_specs(values)):
        raise InputError("simulate takes built-in policies by name; your own run in replay")
    registry = SYSTEMS if part == "system" else REGISTRIES[part]
    chosen: dict[Any, bool] = {}
    for item in listed_specs(values):
        is_function = part == "router" and callable(item)
        for label in (
            [item] if is_function else [s.label for s in parse_specs(part, item, registry)]
        ):
            chosen[label] = chosen.get(label, True) and item == "all"
    return chosen


def combined_designs(parts: Mapping[str, Any]) -> list[Design]:
    """A part that is named replaces a system's own."""
    axes = {part: found for part, values in parts.items() if (found := _choices(part, values))}
    designs = []
    for labels in itertools.product(*axes.values()):
        given = dict(zip(axes, labels, strict=True))
        is_optional = any(axes[part][label] for part, label in given.items())
        system = SYSTEMS.get(given.get("system", ""))
        preset = {part: getattr(system, part) for part in PARTS} if system else {}
        designs.append(Design(**preset | given, named=frozenset(given), is_optional=is_optional))
    return designs
