from pathlib import Path
from typing import Annotated, Any

import typer

import agenttrace
from agenttrace.base.shipped_files import shipped_folder, shipped_pipelines
from agenttrace.cli.flags import with_flags
from agenttrace.cli.shared import ClusterOption, JsonOption, show
from agenttrace.store.options import SelectionOptions

OutOption = Annotated[
    Path | None, typer.Option(help="Where results go. Default: agenttrace-out/PIPELINE.")
]


def _pipelines(incomplete: str) -> list[str]:
    """With no match, the shell completes file names."""
    return [name for name in shipped_pipelines() if name.startswith(incomplete)]


@with_flags(SelectionOptions)
def run(
    pipeline: Annotated[
        str,
        typer.Argument(
            metavar="PIPELINE",
            help=f"A TOML file, or one of: {', '.join(shipped_pipelines())}.",
            autocompletion=_pipelines,
        ),
    ],
    logs: Annotated[list[Path] | None, typer.Option(help="Read these instead; repeatable.")] = None,
    test_logs: Annotated[
        list[Path] | None, typer.Option(help="Score on these, not on held-out sessions.")
    ] = None,
    out: OutOption = None,
    cluster: ClusterOption = None,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Record the results in MLflow.")] = False,
    tracking_uri: Annotated[
        str | None, typer.Option(metavar="URI", help="Where MLflow is. Default: ./mlflow.db.")
    ] = None,
    as_json: JsonOption = False,
    **selection: Any,
) -> None:
    """Run a pipeline, reusing the steps that have finished."""
    result = agenttrace.run(
        pipeline,
        logs=logs,
        test_logs=test_logs,
        out=out,
        cluster=cluster,
        mlflow=mlflow,
        tracking_uri=tracking_uri,
        **selection,
    )
    show(result, as_json)


def demo(
    logs: Annotated[
        list[Path] | None, typer.Argument(help="Log files or folders. Default: synthetic ones.")
    ] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole chain, on your logs or on a synthetic workload."""
    show(agenttrace.run(shipped_folder("pipelines") / "demo.toml", logs=logs, out=out), as_json)
