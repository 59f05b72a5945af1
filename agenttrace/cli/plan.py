from pathlib import Path
from typing import Annotated

import typer

import agenttrace
from agenttrace.cli import cluster_options as shared
from agenttrace.cli.cluster_options import Several, given_options, option
from agenttrace.cli.shared import JsonOption, SourceArgument, show, tell


def plan(
    context: typer.Context,
    source: SourceArgument,
    slo_share: Annotated[
        float | None, option("SHARE", "Of requests that must meet the SLO. Default: 0.9.")
    ] = None,
    hit_rate: Annotated[
        float | None, option("SHARE", "Of input tokens that must hit. Alone, it sizes one cache.")
    ] = None,
    minimize: Annotated[str | None, option("WHAT", "replicas or memory.")] = None,
    gpus: Annotated[int | None, option("COUNT", "Find the best layout of this many.")] = None,
    engine: Annotated[str | None, option("NAME", "vllm, sglang, dynamo or tensorrt-llm.")] = None,
    router: Annotated[Several, option("NAMES", "Choose among these. Default: all.")] = None,
    policy: Annotated[Several, option("NAMES", "Choose among these. Default: all.")] = None,
    config: shared.Config = None,
    models: shared.Models = None,
    replicas: Annotated[int | None, option("COUNT", "How many you run now.")] = None,
    host_capacity: Annotated[
        Several, option("SIZES", "Host memory of each replica, or 0. Several need --gpus.")
    ] = None,
    model: shared.Model = None,
    gpu: shared.Gpu = None,
    tensor_parallel: Annotated[
        Several, option("COUNTS", "GPUs of each replica. Several need --gpus.")
    ] = None,
    calibration: shared.Calibration = None,
    concurrency: Annotated[int | None, option("COUNT", "Run this many sessions at a time.")] = None,
    rate: Annotated[float | None, option("NUMBER", "Start this many sessions a second.")] = None,
    speedup: Annotated[float | None, option("NUMBER", "Compress the recorded schedule.")] = None,
    max_gap_s: shared.MaxGap = None,
    slo_ttft_s: shared.SloTtft = None,
    slo_tpot_s: shared.SloTpot = None,
    html: Annotated[Path | None, option("FILE", "Write a page with the frontier's chart.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the fewest replicas or least memory that meets a target, and what to run on it."""
    options = given_options(context)
    options.pop("html", None)
    result = agenttrace.plan(source, **options)
    show(result, as_json)
    if html is not None:
        tell(f"Report: {agenttrace.write_report(html, result)}")
