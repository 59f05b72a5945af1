from pathlib import Path
from typing import Annotated, Any

import typer

import agenttrace
from agenttrace.base.shipped_files import shipped_folder, shipped_pipelines
from agenttrace.cli.flags import with_flags
from agenttrace.cli.shared import JsonOption, show
from agenttrace.pipeline.options import RunOptions


def _pipelines(incomplete: str) -> list[str]:
    """With no match, the shell completes file names."""
    return [name for name in shipped_pipelines() if name.startswith(incomplete)]


@with_flags(RunOptions)
def run(
    pipeline: Annotated[
        str,
        typer.Argument(
            metavar="PIPELINE",
            help=f"A TOML file, or one of: {', '.join(shipped_pipelines())}.",
            autocompletion=_pipelines,
        ),
    ],
    *,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Run a pipeline, reusing the steps that have finished."""
    show(agenttrace.run(pipeline, **given), as_json)


def demo(
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LOGS]", help="Log files or folders. Default: synthetic ones."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where results go. Default: agenttrace-out/demo."),
    ] = None,
    people: Annotated[
        int | None, typer.Option(metavar="COUNT", help="Plan for this many people. Default: 300.")
    ] = None,
    logged_people: Annotated[
        int | None, typer.Option(metavar="COUNT", help="How many people made the logs.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Analyze logs, plan a fleet and write a report, all in one go."""
    given = {"logs": logs, "out": out, "people": people, "logged_people": logged_people}
    show(agenttrace.run(shipped_folder("pipelines") / "demo.toml", **given), as_json)
