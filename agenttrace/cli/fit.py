from pathlib import Path
from typing import Annotated, Any

import typer

import agenttrace
from agenttrace.base.errors import InputError
from agenttrace.cli.flags import with_flags
from agenttrace.cli.shared import JsonOption, SourceArgument, show, tell
from agenttrace.training.options import EvaluateOptions, FitOptions

# The exit statuses of commands that ran well.
NOT_GOOD_ENOUGH, NOTHING_NEW = 3, 4


@with_flags(FitOptions)
def fit(source: SourceArgument, *, as_json: JsonOption = False, **given: Any) -> None:
    """Train predictors, and export them as a bundle: a folder of ONNX files.

    With --promote-if-better, it exits with 3 if it refuses the new bundle, and with 4 if the logs
    have nothing new."""
    evaluation = agenttrace.fit(source, **given)
    _show(evaluation, as_json)
    if (verdict := evaluation.verdict) and not verdict["promoted"]:
        raise typer.Exit(NOTHING_NEW if verdict["outcome"] == "nothing new" else NOT_GOOD_ENOUGH)
    tell(f"Models: {evaluation.models}")
    if evaluation.model_uri:
        tell(f"Registered: {evaluation.model_uri}")


@with_flags(EvaluateOptions)
def evaluate(
    models: Annotated[
        str, typer.Argument(metavar="MODELS", help="A bundle that fit wrote, or a models:/ URI.")
    ],
    source: SourceArgument,
    *,
    fail_on_drift: Annotated[
        bool, typer.Option("--fail-on-drift", help="Exit with 3 if a metric is worse than at fit.")
    ] = False,
    as_json: JsonOption = False,
    **given: Any,
) -> None:
    """Score fitted predictors on logs, beside baselines and their scores at fit."""
    evaluation = agenttrace.evaluate(models, source, **given)
    _show(evaluation, as_json)
    if fail_on_drift and not evaluation.table["drift"].count():
        raise InputError("judging drift takes five sessions, both here and held out at fit")
    if fail_on_drift and evaluation.drifted:
        raise typer.Exit(NOT_GOOD_ENOUGH)


def restore(models: Annotated[Path, typer.Argument(help="The bundle's folder.")]) -> None:
    """Put back the predictors that the last fit replaced."""
    agenttrace.restore(models)
    tell(f"Restored {models}")


def _show(evaluation: "agenttrace.Evaluation", as_json: bool) -> None:
    show(evaluation, as_json)
    for name, reason in evaluation.unsupported.items() if as_json else ():
        tell(f"No {name}: {reason}.")
