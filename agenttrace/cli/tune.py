from pathlib import Path
from typing import Annotated

import typer

import agenttrace
from agenttrace.cli import cluster_options as shared
from agenttrace.cli.cluster_options import Several, given_options, option
from agenttrace.cli.shared import JsonOption, SourceArgument, show


def tune(
    context: typer.Context,
    source: SourceArgument,
    router: Annotated[str | None, option("NAME", "Such as learned or dynamo.")] = None,
    policy: Annotated[str | None, option("NAME", "An eviction policy, such as saga.")] = None,
    queue: Annotated[str | None, option("NAME", "A queue order.")] = None,
    admission: Annotated[str | None, option("NAME", "An admission rule.")] = None,
    prefetch: Annotated[str | None, option("NAME", "A prefetch rule.")] = None,
    objective: Annotated[
        str | None, option("COLUMN", "Default: goodput_per_s; for a policy alone, hit_rate.")
    ] = None,
    trials: Annotated[int | None, option("COUNT", "Default: 60.")] = None,
    seed: Annotated[int | None, option("NUMBER", "For the split and the search.")] = None,
    holdout: Annotated[
        float | None, option("SHARE", "Of the sessions, kept for scoring. Default: 0.2.")
    ] = None,
    test_logs: Annotated[Path | None, option("SOURCE", "Score on these logs instead.")] = None,
    against: Annotated[Several, option("NAMES", "Rivals to score too, or all.")] = None,
    out: Annotated[Path | None, option("FILE", "Write the result, for --config.")] = None,
    models: shared.Models = None,
    replicas: Annotated[Several, option("COUNTS", "Tune on a cluster of this many.")] = None,
    prefill_replicas: Annotated[Several, option("COUNTS", "How many only prefill.")] = None,
    capacity: Annotated[Several, option("SIZES", "KV of the cache, or of each replica.")] = None,
    host_capacity: Annotated[str | None, option("SIZE", "Host memory under it.")] = None,
    model: shared.Model = None,
    gpu: shared.Gpu = None,
    tensor_parallel: Annotated[int | None, option("COUNT", "GPUs of each replica.")] = None,
    cluster_file: Annotated[Path | None, option("FILE", "Replicas and tiers, in TOML.")] = None,
    calibration: shared.Calibration = None,
    concurrency: Annotated[Several, option("COUNTS", "Run this many sessions at a time.")] = None,
    rate: Annotated[Several, option("NUMBERS", "Start this many sessions a second.")] = None,
    speedup: Annotated[Several, option("NUMBERS", "Compress the recorded schedule.")] = None,
    max_gap_s: shared.MaxGap = None,
    slo_ttft_s: shared.SloTtft = None,
    slo_tpot_s: shared.SloTpot = None,
    as_json: JsonOption = False,
) -> None:
    """Search a router's or policy's parameters, and score them on held-out sessions.

    NAME:key=value fixes a parameter, and NAME:key=low..high bounds it. With several loads or
    sizes, the objective is their mean.
    """
    show(agenttrace.tune(source, **given_options(context)), as_json)
