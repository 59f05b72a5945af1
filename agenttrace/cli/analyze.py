from pathlib import Path
from typing import Annotated

import typer

import agenttrace
from agenttrace.base.errors import InputError
from agenttrace.cli.shared import JsonOption, PriceOption, SourceArgument, page_title, show, tell


def analyze(
    source: SourceArgument,
    only: Annotated[
        list[str] | None, typer.Option(help="Analyses to show whole, such as tool_latency,turns.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="Keep requests from this date (UTC), or second of the logs.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="Keep requests before this one.")] = None,
    logged_model: Annotated[
        list[str] | None, typer.Option(help="Keep these logged models; * matches anything.")
    ] = None,
    agent: Annotated[list[str] | None, typer.Option(help="Keep these agents.")] = None,
    tenant: Annotated[list[str] | None, typer.Option(help="Keep these tenants.")] = None,
    format: Annotated[list[str] | None, typer.Option(help="Keep logs of these formats.")] = None,
    by: Annotated[
        str | None, typer.Option(help="Split every table by model, agent, tenant, format or day.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The served model, for KV sizes. Default: deepseek-v3.")
    ] = None,
    price: PriceOption = None,
    ttl_s: Annotated[
        float | None, typer.Option(help="A longer pause counts as cache expiry. Default: 300.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a page with charts.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Save the one table of --only as .csv, .json or .parquet.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Characterize reuse, tools, sessions, load and cost."""
    from agenttrace.base.options import listed
    from agenttrace.base.table_files import check_table_path

    if out:
        check_table_path(out)
        if len(listed(only)) != 1:
            raise InputError("--out saves one table: name it with --only, as in --only reuse")
    analysis = agenttrace.analyze(
        source,
        only=only,
        since=since,
        until=until,
        logged_model=logged_model,
        agent=agent,
        tenant=tenant,
        format=format,
        by=by,
        model=model,
        price=price,
        ttl_s=ttl_s,
    )
    if out:
        analysis[listed(only)[0]]  # says why, if the logs cannot give it
        tell(f"Saved: {analysis.save(out)}")
    show(analysis, as_json)
    if html:
        title = page_title("Workload report", source)
        tell(f"Report: {agenttrace.write_report(html, analysis, title=title)}")
