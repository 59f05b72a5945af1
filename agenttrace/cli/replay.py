from pathlib import Path
from typing import Annotated

import typer

import agenttrace
from agenttrace.cli.shared import JsonOption, SourceArgument, WhatIfOption, show, tell


def replay(
    source: SourceArgument,
    policy: Annotated[
        list[str] | None,
        typer.Option(help="Such as lru,ttl:seconds=60, or all. See `agenttrace list policies`."),
    ] = None,
    capacity: Annotated[
        list[str] | None,
        typer.Option(help="Sizes in tokens (1M,2M), or bytes with --model. Default: chosen."),
    ] = None,
    host_capacity: Annotated[
        str | None, typer.Option(help="Add a host-memory tier of this size under the cache.")
    ] = None,
    host_mode: Annotated[
        str, typer.Option(help="exclusive: it takes what is evicted. write-through: every prompt.")
    ] = "exclusive",
    model: Annotated[
        str | None, typer.Option(help="The served model, or its config.json, for sizes in bytes.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Re-time sessions onto this many slots.")
    ] = None,
    orders: Annotated[
        int, typer.Option(help="Replay this many session orders, for intervals.")
    ] = 1,
    warm_up: Annotated[
        str | None, typer.Option(help="Leave the start unscored, such as 20% or 10min.")
    ] = None,
    shared_prefix: Annotated[
        str | None, typer.Option(help="Make all prompts to a model share this many first tokens.")
    ] = None,
    what_if: WhatIfOption = None,
    config: Annotated[Path | None, typer.Option(help="Add the policy that tune wrote.")] = None,
    models: Annotated[Path | None, typer.Option(help="A bundle that fit wrote.")] = None,
    noise: Annotated[
        list[str] | None,
        typer.Option(help="Add rows with bad predictions: shuffled, inverted, or a share (0.3)."),
    ] = None,
    per_request: Annotated[
        Path | None, typer.Option(help="Write each request's hit to this Parquet file.")
    ] = None,
    evictions: Annotated[
        Path | None, typer.Option(help="Write each victim and its next use to this Parquet file.")
    ] = None,
    lru_curve: Annotated[
        Path | None, typer.Option(help="Write LRU's hits at every size (.csv, .json, .parquet).")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score eviction policies against Belady on one cache."""
    from agenttrace.base.sections import not_run_notes
    from agenttrace.base.table_files import check_table_path, require_free_names

    if lru_curve is not None:
        check_table_path(lru_curve)
        require_free_names(lru_curve, per_request, evictions)
    scoreboard = agenttrace.replay(
        source,
        policy=policy,
        capacity=capacity,
        host_capacity=host_capacity,
        host_mode=host_mode,
        model=model,
        concurrency=concurrency,
        orders=orders,
        warm_up=warm_up,
        shared_prefix=shared_prefix,
        what_if=what_if,
        config=config,
        models=models,
        noise=noise,
        per_request=per_request,
        evictions=evictions,
    )
    if lru_curve is not None:
        scoreboard.save(lru_curve, "lru_curve")
    if as_json:
        for note in not_run_notes(scoreboard.unsupported):
            tell(note)
    show(scoreboard, as_json)
