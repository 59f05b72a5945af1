"""The commands that get logs into a store, and rows out of it."""

from pathlib import Path
from typing import Annotated, Any

import typer

import agenttrace
from agenttrace.base.errors import InputError
from agenttrace.base.wording import printable
from agenttrace.cli.flags import with_flags
from agenttrace.cli.shared import JsonOption, SourceArgument, print_json, print_table, show, tell
from agenttrace.ingestion.options import IngestOptions
from agenttrace.workload.options import ExportOptions

_ROWS_SHOWN = 1000


def fetch(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A public trace. Without one, list them.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder to fill. Default: data/NAME.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Download the same files from this folder.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Download a public trace and check it."""
    import polars as pl

    from agenttrace.ingestion.catalogue import catalogue, find_dataset

    datasets = catalogue() if name is None else {name: find_dataset(name)}
    rows: list[dict[str, Any]] = [
        {"name": key, "files": len(dataset.files), "size_bytes": dataset.size_bytes}
        | {field: getattr(dataset, field) for field in ("licence", "summary", "citation")}
        for key, dataset in datasets.items()
    ]
    if name is not None:
        row = rows[0] | {"path": str(agenttrace.fetch(name, out, mirror=mirror))}
        if as_json:
            print_json(row)
        else:
            print(printable(f"Checked {row['files']:,} file(s) in {row['path']}"))
            print(printable(f"Licence: {row['licence']}\nCite: {row['citation']}"))
    elif as_json:
        print_json(rows)
    else:
        table = pl.DataFrame(rows).select("name", "size_bytes", "licence", "summary")
        size = pl.format("{} MB", (pl.col("size_bytes") / 1e6).round().cast(pl.Int64))
        print_table(
            table.select("name", size.fill_null("unknown").alias("size"), "licence", "summary"),
            table,
        )


@with_flags(IngestOptions)
def ingest(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Log files, folders or archives.")
    ],
    store: Annotated[Path, typer.Option(metavar="FOLDER", help="The store to create or add to.")],
    *,
    pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="COLUMN=FIELD",
            help="Say which field a table's column holds, as in ts=timestamp. Repeatable.",
        ),
    ] = None,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Read logs into a Parquet store."""
    show(agenttrace.ingest(paths, store, map=_column_map(pairs or []), **given), as_json)


def clean(store: Annotated[Path, typer.Argument(help="The store to change in place.")]) -> None:
    """Take paths out of a store, and the tool arguments that older releases kept."""
    agenttrace.clean(store)
    tell(f"Cleaned {store}")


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


@with_flags(ExportOptions)
def export(
    source: SourceArgument,
    out: Annotated[Path, typer.Option(help="The file to write; .gz and .zst are compressed.")],
    *,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Write the requests as a Mooncake trace, for aiperf or Dynamo to replay."""
    show(agenttrace.export(source, out, **given), as_json)


@with_flags()
def sql(
    source: SourceArgument,
    query: Annotated[str, typer.Argument(help="DuckDB SQL over sessions, requests, tool_calls.")],
    out: Annotated[
        Path | None, typer.Option(help="Save the rows to a .csv, .json or .parquet file instead.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Query a store with SQL."""
    import polars as pl

    from agenttrace.base.results import json_rows
    from agenttrace.base.table_files import check_table_path, save_table

    if out:
        check_table_path(out)
    table = agenttrace.sql(source, query)
    if out:
        tell(f"Saved {table.height:,} rows: {save_table(table, out.expanduser())}")
    if as_json:
        print_json(json_rows(table))
    if as_json or out:
        return
    # Unrounded, unlike a report: the user chose these values.
    rows = [
        ["NULL" if v is None else str(v) for v in row] for row in table.head(_ROWS_SHOWN).rows()
    ]
    shown = pl.DataFrame(rows, schema=dict.fromkeys(table.columns, pl.String), orient="row")
    print_table(shown, table)
    if table.height > _ROWS_SHOWN:
        tell(f"The first {_ROWS_SHOWN:,} of {table.height:,} rows; --json prints them all.")
