"""The file that ``tune`` writes, and ``replay``, ``simulate`` and ``plan`` take as ``config``."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agenttrace.base.atomic import replacing_file
from agenttrace.base.errors import InputError, located, unknown_name, warn
from agenttrace.base.options import parse_spec
from agenttrace.base.toml_files import read_toml
from agenttrace.experiment.cache.policies import POLICIES, listed_policies


def write_config(file: str | os.PathLike[str], specs: Mapping[str, str], comment: str) -> Path:
    path = Path(file).expanduser()
    lines = [f"# {comment}", *(f"{part} = {json.dumps(spec)}" for part, spec in specs.items())]
    with replacing_file(path) as draft:
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def with_config(file: str | os.PathLike[str] | None, **choices: Any) -> dict[str, Any]:
    """``choices`` has the parts that a command takes. Each gains the file's spec, listed first."""
    if file is None:
        return choices
    path = Path(file).expanduser()
    specs = _read(path)
    if not specs.keys() & choices.keys():
        raise InputError(f"{path} sets no {' or '.join(choices)}, so there is nothing to use here")
    if unused := [part for part in specs if part not in choices]:
        warn(f"{path}: only simulate uses its {' and '.join(unused)}")
    return {
        part: [specs[part], *listed_policies(given)] if part in specs else given
        for part, given in choices.items()
    }


def _read(path: Path) -> dict[str, str]:
    # Not at the top, so that replay loads the simulator only for a config.
    from agenttrace.experiment.cluster.scenario import RULES

    registries: dict[str, Any] = {"policy": POLICIES, **RULES}
    specs = read_toml(path)
    with located(path):
        for part, spec in specs.items():
            if part not in registries:
                raise unknown_name("key", part, registries)
            if not isinstance(spec, str):
                raise InputError(f'{part} must be text, such as "name:key=value"')
            parse_spec(part, spec, registries[part])
    return specs
