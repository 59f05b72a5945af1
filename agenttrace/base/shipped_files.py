"""Finds the TOML files that come with agenttrace."""

from pathlib import Path


def shipped_folder(name: str) -> Path:
    """``pipelines`` or ``datasets``: the checkout's in an editable install, else the wheel's."""
    package = Path(__file__).parents[1]
    in_wheel = package / "shipped" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


def shipped_pipelines() -> list[str]:
    return sorted(path.stem for path in shipped_folder("pipelines").glob("*.toml"))
