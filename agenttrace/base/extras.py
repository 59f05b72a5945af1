"""Says how to install an optional dependency."""

import importlib.metadata
import importlib.util
import json
import shlex
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from agenttrace.base.errors import UnsupportedError


def require_extra(extra: str, *modules: str, subject: str = "it") -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise UnsupportedError(
            f"{subject} needs the {extra} extra: run `{_install_command(extra)}`"
        )


def _install_command(extra: str) -> str:
    """Installs by path where it can, since an index may hold another project of a like name."""
    checkout = Path(__file__).parents[2]
    if (checkout / "pyproject.toml").is_file():
        return f"pip install -e {shlex.quote(f'{checkout}[{extra}]')}"
    origin = importlib.metadata.distribution("agenttrace-toolkit").read_text("direct_url.json")
    url = urlsplit(json.loads(origin or "{}").get("url", ""))
    source = url2pathname(url.path) if url.scheme == "file" else "agenttrace-toolkit"
    return f"pip install {shlex.quote(f'{source}[{extra}]')}"
