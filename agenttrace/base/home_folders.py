"""Below a home folder, the names of folders tell of a person and of what they work on."""

from pathlib import Path


def title_for(logs: Path) -> str:
    """With the folder above, since a folder of logs is often called just `test` or `logs`."""
    # That package loads numpy, for which --help must not wait.
    from agenttrace_predictors.paths import is_at_home

    path = logs.resolve()
    return "local logs" if is_at_home(str(path)) else "/".join(path.parts[1:][-2:])
