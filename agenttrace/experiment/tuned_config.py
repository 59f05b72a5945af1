"""The file that ``tune`` writes, and the other studies take as ``config``.

It names every part of a design. ``searched`` lists those that were tuned: each is added to whatever
else a command is given for that part. The rest hold only where it is given nothing.
``tuned_on`` has digests of the sessions that the search saw, which are left out of any score.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from agenttrace.base.atomic import replacing_file
from agenttrace.base.errors import InputError, located, unknown_name, warn
from agenttrace.base.options import listed_specs, parse_spec
from agenttrace.base.toml_files import read_toml
from agenttrace_predictors import Bundle
from agenttrace_predictors.plugin.settings import TUNED_FILE


def write_config(
    file: str | os.PathLike[str],
    specs: Mapping[str, str],
    searched: Iterable[str],
    comment: str,
    tuned_on: list[str],
) -> Path:
    path = Path(file).expanduser()
    values = {**specs, "searched": list(searched), "tuned_on": tuned_on}
    lines = [f"# {comment}", *(f"{key} = {json.dumps(value)}" for key, value in values.items())]
    with replacing_file(path) as draft:
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def with_config(file: str | os.PathLike[str] | None, **choices: Any) -> dict[str, Any]:
    """``choices`` has the specs given for each part that a command takes."""
    if file is None:
        return choices
    path = Path(file).expanduser()
    specs, searched = _read(path)
    if not choices.keys() & searched:
        raise InputError(f"{path} sets no {' or '.join(choices)}, so there is nothing to use here")
    if unused := [part for part in searched if part not in choices]:
        warn(f"{path}: only a cluster uses its {' and '.join(unused)}")
    for part in choices.keys() & specs.keys():
        given = listed_specs(choices[part])
        if part in searched or not (given or choices.get("system")):
            choices[part] = [specs[part], *given]
    return choices


def tuned_on(file: str | os.PathLike[str] | None) -> list[str]:
    if file is None:
        return []
    with located(path := Path(file).expanduser()):
        return msgspec.convert(read_toml(path).get("tuned_on", []), list[str])


def plugin_folder(models: Bundle | None) -> Path | None:
    """The folder from which the plug-in could load these models, if there is one."""
    if models is not None and "reuse" in models and models.path.is_dir():
        return models.path
    return None


def plugin_file(models: Bundle | None) -> Path | None:
    """The tuned file that the plug-in would read beside these models, if there is one."""
    folder = plugin_folder(models)
    return folder / TUNED_FILE if folder and (folder / TUNED_FILE).exists() else None


def plugin_specs(models: Bundle | None) -> dict[str, str]:
    specs = _read(path)[0] if (path := plugin_file(models)) else {}
    return {part: specs[part] for part in ("queue", "policy") if part in specs}


def _read(path: Path) -> tuple[dict[str, str], list[str]]:
    # Not at the top, so that replay loads the simulator only for a config.
    from agenttrace.experiment.cluster.scenario import REGISTRIES

    specs = read_toml(path)
    specs.pop("tuned_on", None)
    searched = specs.pop("searched", list(specs))
    with located(path):
        for part, spec in specs.items():
            if part not in REGISTRIES:
                raise unknown_name("key", part, REGISTRIES)
            if not isinstance(spec, str):
                raise InputError(f'{part} must be text, such as "name:key=value"')
            parse_spec(part, spec, REGISTRIES[part])
        if not isinstance(searched, list) or any(str(part) not in specs for part in searched):
            raise InputError(f"searched must list some of: {', '.join(specs)}")
    return specs, searched
