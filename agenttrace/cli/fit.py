from pathlib import Path
from typing import Annotated

import typer

import agenttrace
from agenttrace.cli.shared import JsonOption, SourceArgument, show, tell

TrackingUriOption = Annotated[
    str | None,
    typer.Option(
        metavar="URI",
        help="An MLflow server or database. Default: MLFLOW_TRACKING_URI, or else ./mlflow.db.",
    ),
]


def fit(
    source: SourceArgument,
    predictor: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Fit only this one; repeatable. Default: all that can."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The bundle's folder.")] = Path("models/latest"),
    holdout: Annotated[
        float, typer.Option(help="Share of sessions kept for scoring; 0 trains on all.")
    ] = 0.2,
    split_by: Annotated[
        str | None,
        typer.Option(
            metavar="time|session|tenant",
            help="What to hold out. Default: the latest sessions, where they share a clock.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="For split and training.")] = 0,
    hash_vocabulary: Annotated[
        bool, typer.Option("--hash-vocabulary", help="Keep the logs' words out of the files.")
    ] = False,
    mlflow: Annotated[
        bool, typer.Option("--mlflow", help="Record the run in MLflow; the next two imply it.")
    ] = False,
    tracking_uri: TrackingUriOption = None,
    register: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Register the bundle as a version of this MLflow model."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train predictors and export them as ONNX."""
    evaluation = agenttrace.fit(
        source,
        predictor=predictor,
        out=out,
        holdout=holdout,
        split_by=split_by,
        seed=seed,
        hash_vocabulary=hash_vocabulary,
        mlflow=mlflow,
        tracking_uri=tracking_uri,
        register=register,
    )
    _show(evaluation, as_json)
    tell(f"Models: {evaluation.models}")
    if evaluation.model_uri:
        tell(f"Registered: {evaluation.model_uri}")


def evaluate(
    models: Annotated[
        str, typer.Argument(metavar="MODELS", help="A bundle that fit wrote, or a models:/ URI.")
    ],
    source: SourceArgument,
    tracking_uri: TrackingUriOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a bundle on logs, beside simple baselines and its figures at fit."""
    _show(agenttrace.evaluate(models, source, tracking_uri=tracking_uri), as_json)


def _show(evaluation: "agenttrace.Evaluation", as_json: bool) -> None:
    show(evaluation, as_json)
    for name, reason in evaluation.unsupported.items() if as_json else ():
        tell(f"No {name}: {reason}.")
