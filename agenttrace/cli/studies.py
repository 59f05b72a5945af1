"""The commands of the studies. Their flags derive from their options."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import agenttrace
from agenttrace.analysis.options import AnalysisOptions, BillingOptions
from agenttrace.base.errors import InputError
from agenttrace.base.options import listed
from agenttrace.cli.flags import with_flags
from agenttrace.cli.shared import HtmlOption, JsonOption, SourceArgument, page_title, show, tell
from agenttrace.experiment.options import CapacityOptions
from agenttrace.hardware.options import PrecisionOptions
from agenttrace.studies.options import (
    AdviseOptions,
    CalibrateOptions,
    CompareOptions,
    PlanOptions,
    ReplayOptions,
    SimulateOptions,
    TuneOptions,
)

_WhatIfs = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAMES",
        help="The changes to try, such as compact:threshold=80k,share-kv; a+b applies both. "
        "Default: all that `agenttrace list what-ifs` shows and that need no setting.",
    ),
]


@with_flags(AnalysisOptions)
def analyze(
    source: SourceArgument,
    *,
    html: HtmlOption = None,
    out: Annotated[
        Path | None, typer.Option(help="Save the one table of --only as .csv, .json or .parquet.")
    ] = None,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Characterize reuse, tools, sessions, load and cost."""
    from agenttrace.base.table_files import check_table_path

    only = listed(given["only"])
    if out:
        check_table_path(out)
        if len(only) != 1:
            raise InputError("--out saves one table: name it with --only, as in --only reuse")
    analysis = agenttrace.analyze(source, **given)
    if out:
        analysis[only[0]]  # says why, if the logs cannot give it
        tell(f"Saved: {analysis.save(out)}")
    show(analysis, as_json, html, page_title("Workload report", source))


@with_flags(BillingOptions)
def session(
    source: SourceArgument,
    session_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A session_id. Default: the dearest.")
    ] = None,
    *,
    html: HtmlOption = None,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Show one session's cost and misses. With --html, draw its contexts, tools and waits."""
    show(
        agenttrace.session(source, session_id, **given),
        as_json,
        html,
        page_title("Session", source),
    )


@with_flags(CompareOptions)
def compare(
    source: SourceArgument,
    what_if: _WhatIfs = None,
    *,
    html: HtmlOption = None,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Show what a change to the agent, such as earlier compaction, would save."""
    comparison = agenttrace.compare(source, what_if, **given)
    show(comparison, as_json, html, page_title("What-ifs", source))


@with_flags(PrecisionOptions)
def catalog(
    kind: Annotated[str | None, typer.Argument(help="Only this kind, such as policies.")] = None,
    *,
    model: Annotated[
        str | None, typer.Option(help="With served-models: size this preset or config.json.")
    ] = None,
    as_json: JsonOption = False,
    **dtypes: Any,
) -> None:
    """List the log formats, models, GPUs, policies and routers, with their parameters."""
    from agenttrace.hardware.models import optional_model
    from agenttrace.studies.catalog import ModelSizes

    if model is not None and kind != "served-models":
        raise InputError("--model goes with `agenttrace list served-models`")
    served = optional_model(model, **dtypes)
    show(agenttrace.catalog(kind) if served is None else ModelSizes(served.sizes()), as_json)


@with_flags(CalibrateOptions)
def calibrate(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="Your server's URL, or a store, logs or a table."),
    ],
    *,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Measure your own server's latencies, and write a file for --calibration.

    To a URL it sends a short load of random words. The options say what that server runs.
    """
    out = given["out"] = given["out"] or "calibration.json"
    show(agenttrace.calibrate(source, **given), as_json)
    tell(f"Wrote {out}. Give it to a study as --calibration, with the same --model and --gpu.")


def _command(name: str, options: Any, summary: str) -> Callable[..., None]:
    @with_flags(options)
    def command(
        source: SourceArgument,
        *,
        html: HtmlOption = None,
        as_json: JsonOption = False,
        **given: Any,
    ) -> None:
        from agenttrace.base.sections import not_run_notes

        result = getattr(agenttrace, name)(source, **given)
        for note in not_run_notes(result.unsupported) if as_json else ():
            tell(note)
        show(result, as_json, html)

    command.__name__, command.__doc__ = name, summary
    return command


replay = _command(
    "replay", ReplayOptions, "Score eviction policies on one cache, against the optimum (Belady)."
)
simulate = _command(
    "simulate",
    SimulateOptions,
    "Serve the logs on a simulated cluster, and report latencies and cache misses.\n\n"
    "Options in the plural take comma-separated lists, and every combination is run. A design is "
    "a router, a policy, a queue, an admission rule and a prefetch rule. If you name none of "
    "these, six routers are compared.",
)
capacity = _command(
    "capacity",
    CapacityOptions,
    "Find how many requests an hour a cluster carries within the SLO, and what limits it.\n\n"
    "It takes simulate's options, and sets the load itself. Every combination gets a row.",
)
advise = _command(
    "advise",
    AdviseOptions,
    "Find the best settings for the GPUs that you have, and what each change gains.\n\n"
    "The options describe what you run now, as in: --model qwen3-coder-30b --gpu h200 --replicas 2",
)
tune = _command(
    "tune",
    TuneOptions,
    "Search a router's, queue's or policy's parameters, and score them on held-out sessions.\n\n"
    "NAME:key=value fixes a parameter, and NAME:key=low..high bounds it. With several loads, sizes "
    "or seeds, the objective is their mean. A policy alone is tuned on one cache.",
)
plan = _command(
    "plan",
    PlanOptions,
    "Find the GPUs that --people need, and their cost against the API bill.\n\n"
    "Most plans need only these: --people 40 --logged-people 8 --model NAME --gpu NAME\n\n"
    "Given a --concurrency, --rate or --speedup instead, it finds the fewest replicas or the least "
    "memory. It chooses among the routers and policies named, or else among the engine's. "
    "--replicas is how many you run now.",
)
