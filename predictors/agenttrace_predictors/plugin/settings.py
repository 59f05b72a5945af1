"""What the plug-in can be told. The defaults were chosen on public training sessions."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

# The file in a bundle's folder to which `agenttrace tune --system plugin` writes.
TUNED_FILE = "plugin.toml"


@dataclass(frozen=True)
class Settings:
    """The fields from ``burst`` to ``pin_wait`` are times, in units of the TTFT target."""

    slo_ttft_s: float = 10.0
    slo_tpot_s: float = 0.05
    burst: float = 0.04
    backlog: float = 1.2
    late: float = 0.5
    max_wait: float = 20.0
    max_rest: float = 1.0
    pin_wait: float = 1.0
    aging: float = 0.01
    pin_rate: float = 0.005
    cost_power: float = 1.0

    def changed(self, values: Mapping[str, Any]) -> "Settings":
        """Raises ValueError for an unknown name, or a value that is not a number of 0 or more."""
        if unknown := values.keys() - {field.name for field in fields(self)}:
            raise ValueError(f"there is no setting called {min(unknown)!r}")
        numbers = {name: float(value) for name, value in values.items()}
        for name, number in numbers.items():
            is_divisor = name in ("slo_ttft_s", "slo_tpot_s", "backlog")
            if not 0 <= number < math.inf or (is_divisor and not number):
                raise ValueError(f"{name} cannot be {number}")
        return replace(self, **numbers)


def tuned_values(folder: Path) -> dict[str, str]:
    """From a bundle's tuned file, if it has one. That has specs, such as ``slack:burst=0.1``."""
    try:
        parts = tomllib.loads((folder / TUNED_FILE).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    pairs = (pair for part in ("queue", "policy") for pair in parts.get(part, "").split(":")[1:])
    return dict(pair.split("=", 1) for pair in pairs)
