"""The commands that put a question to an experiment. Their flags derive from their options."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import agenttrace
from agenttrace.base.keywords import Option, declared
from agenttrace.cli.shared import JsonOption, SourceArgument, show, tell
from agenttrace.studies.options import PlanOptions, ReplayOptions, SimulateOptions, TuneOptions

_Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with the charts.")]


def flag(option: Option) -> Any:
    """Values stay text, since the Python API checks them for every caller."""
    kind = list[str] if option.several else str if option.metavar else bool
    about = typer.Option(metavar=option.metavar or None, help=option.text, show_default=False)
    return Annotated[kind | None, about]


def _command(name: str, options: Any, summary: str) -> Callable[..., None]:
    def command(source: Path, html: Path | None, as_json: bool, **given: Any) -> None:
        from agenttrace.base.sections import not_run_notes

        result = getattr(agenttrace, name)(source, **given)
        for note in not_run_notes(result.unsupported) if as_json else ():
            tell(note)
        show(result, as_json)
        if html is not None:
            tell(f"Report: {agenttrace.write_report(html, result)}")

    hints = {key: flag(option) for key, option in declared(options).items()}
    command.__annotations__ = {
        "source": SourceArgument,
        **hints,
        "html": _Html,
        "as_json": JsonOption,
    }
    defaults = {"source": inspect.Parameter.empty, "as_json": False}
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(
                key, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(key), annotation=hint
            )
            for key, hint in command.__annotations__.items()
        ]
    )
    command.__name__, command.__doc__ = name, summary
    return command


replay = _command("replay", ReplayOptions, "Score eviction policies against Belady on one cache.")
simulate = _command(
    "simulate",
    SimulateOptions,
    "Serve the logs on a simulated cluster, and say why blocks were missed.\n\n"
    "Options in the plural take comma-separated lists, and every combination is run. With no part "
    "of a design named, six routers are compared.",
)
tune = _command(
    "tune",
    TuneOptions,
    "Search a design's parameters, and score them on held-out sessions.\n\n"
    "NAME:key=value fixes a parameter, and NAME:key=low..high bounds it. With several loads, sizes "
    "or seeds, the objective is their mean. A policy alone is tuned on one cache.",
)
plan = _command(
    "plan",
    PlanOptions,
    "Find the fewest replicas or least memory that meets a target, and what to run on it.\n\n"
    "It chooses among the routers and policies named, or all. --replicas is how many you run now.",
)
