"""A hash of agenttrace's code. In a checkout the code changes while the version does not."""

import functools
import hashlib
from pathlib import Path

import agenttrace_predictors


@functools.cache
def code_digest() -> str:
    """Leaves out C files, which a wheel lacks, so that a wheel matches its checkout."""
    digest = hashlib.sha256()
    for package in (Path(__file__).parents[1], Path(agenttrace_predictors.__file__).parent):
        for path in sorted(package.rglob("*")):
            if path.suffix in (".py", ".sql", ".html"):
                digest.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()
