from pathlib import Path
from typing import Annotated

import typer

import agenttrace
from agenttrace.cli.shared import JsonOption, SourceArgument, show


def export(
    source: SourceArgument,
    out: Annotated[Path, typer.Option(help="The file to write; .gz and .zst are compressed.")],
    format: Annotated[str, typer.Option(help="The trace format.")] = "mooncake",
    concurrency: Annotated[
        int | None, typer.Option(help="Re-time sessions onto this many slots.")
    ] = None,
    session_ids: Annotated[
        bool, typer.Option("--session-ids", help="Number each conversation in session_id.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write the requests as a Mooncake trace, for aiperf or Dynamo to replay."""
    summary = agenttrace.export(
        source, out, format=format, concurrency=concurrency, session_ids=session_ids
    )
    show(summary, as_json)
