"""Tells one state of agenttrace's code from another, which its version cannot in a checkout."""

import functools
import hashlib
from pathlib import Path

import agenttrace_predictors


@functools.cache
def code_digest() -> str:
    """The same for a wheel and for the checkout that it was built from, so it leaves out C."""
    digest = hashlib.sha256()
    for package in (Path(__file__).parents[1], Path(agenttrace_predictors.__file__).parent):
        for path in sorted(package.rglob("*")):
            if path.suffix in (".py", ".sql", ".html"):
                digest.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()
