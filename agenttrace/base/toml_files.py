"""Reads the TOML files that users write: pipelines, clusters, tuned settings and datasets."""

import tomllib
from pathlib import Path
from typing import Any

from agenttrace.base.errors import located


def read_toml(path: Path) -> dict[str, Any]:
    """Raises ``InputError`` with the file's name, and the line where there is one."""
    with located(path):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
