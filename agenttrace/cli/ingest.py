from pathlib import Path
from typing import Annotated

import typer

import agenttrace
from agenttrace.base.errors import InputError
from agenttrace.cli.shared import ClusterOption, JsonOption, show


def ingest(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Log files, folders or archives.")
    ],
    store: Annotated[Path, typer.Option(help="The store to create or add to.")],
    format: Annotated[
        str | None, typer.Option(help="Read every file as this format. Default: detect.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a damaged record.")] = False,
    block_size: Annotated[
        int | None, typer.Option(help="Tokens a block, where a log sets none. Default: 64.")
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(help="A Hugging Face model or tokenizer.json, for logs of prompt text."),
    ] = None,
    pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="COLUMN=FIELD", help="What a table's column holds. Repeatable."
        ),
    ] = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Keep arguments and paths out of the store.")
    ] = False,
    tenant_from_path: Annotated[
        bool,
        typer.Option("--tenant-from-path", help="Take each log's tenant from its first folder."),
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(help="Processes that read. Default: as many as pay off.")
    ] = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read logs into a Parquet store."""
    summary = agenttrace.ingest(
        paths,
        store,
        format=format,
        strict=strict,
        block_size=block_size,
        tokenizer=tokenizer,
        map=_column_map(pairs or []),
        redact=redact,
        tenant_from_path=tenant_from_path,
        jobs=jobs,
        cluster=cluster,
    )
    show(summary, as_json)


def _column_map(pairs: list[str]) -> dict[str, str]:
    """One option may hold several pairs between commas. A comma may also be in a column's name."""
    fields = {}
    for text in pairs:
        column = ""
        for piece in text.split(","):
            column += piece
            if "=" in column:
                name, _, field = column.rpartition("=")
                fields[name.strip()], column = field.strip(), ""
            else:
                column += ","
        if column.strip(","):
            raise InputError(f"--map takes COLUMN=FIELD, such as ts=timestamp, not {text!r}")
    return fields
