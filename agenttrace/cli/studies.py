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
    typer.Option(help="Such as compact:threshold=80k,share-kv; a+b is both. Default: all."),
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
    """Set what-ifs, such as compaction or shared KV, beside the workload as it was."""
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
    """Describe the readers, predictors and policies, with their parameters."""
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
    """Fit the step costs to your own server, and write a file for --calibration.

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


replay = _command("replay", ReplayOptions, "Score eviction policies against Belady on one cache.")
simulate = _command(
    "simulate",
    SimulateOptions,
    "Serve the logs on a simulated cluster, and say why blocks were missed.\n\n"
    "Options in the plural take comma-separated lists, and every combination is run. With no part "
    "of a design named, six routers are compared.",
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
    "Rank changes to your deployment by the capacity that each gains, with costs and settings.\n\n"
    "The options describe what you run now.",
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
    "Find the GPUs that --people need, and their cost against the API bill.\n\n"
    "For another load, it finds the fewest replicas or the least memory, and chooses among the "
    "routers and policies named, or else the engine's. --replicas is how many you run now.",
)
