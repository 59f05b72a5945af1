"""What each study takes beyond its experiment. ``agenttrace --help`` imports this file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from agenttrace.base.keywords import Option
from agenttrace.experiment.options import ExperimentOptions, File, Names, Number, Numbers, Size

if TYPE_CHECKING:
    from agenttrace.workload.snapshot import Workload
    from agenttrace.workload.source import Source
else:
    Source, Workload = (type(name, (), {}) for name in ("Source", "Workload"))

DEFAULT_SLO_SHARE = 0.9
_SHARE = (0.001, 1.0)


class SimulateOptions(ExperimentOptions, total=False):
    per_request: Annotated[File, Option("FILE", "Write each request's row to this Parquet file.")]


class TuneOptions(ExperimentOptions, total=False):
    objective: Annotated[
        str | None, Option("COLUMN", "Default: goodput_per_s; for a policy alone, hit_rate.")
    ]
    trials: Annotated[int, Option("COUNT", "Settings to try.", 60, (2, 10**6))]
    holdout: Annotated[float, Option("SHARE", "Of the sessions, kept to score.", 0.2, (0, 1.0))]
    test_logs: Annotated[Source | Workload | None, Option("SOURCE", "Score on these instead.")]
    against: Annotated[Names, Option("NAMES", "Rivals to score too, or all.", several=True)]
    out: Annotated[File, Option("FILE", "Write the result here, for config.")]


class PlanOptions(ExperimentOptions, total=False):
    slo_share: Annotated[
        Number,
        Option("SHARE", f"Of requests, in the SLO. Default: {DEFAULT_SLO_SHARE}.", None, _SHARE),
    ]
    hit_rate: Annotated[
        Number, Option("SHARE", "Of input tokens, hit. Alone, it sizes one cache.", None, _SHARE)
    ]
    minimize: Annotated[
        str | None,
        Option(
            "WHAT", "replicas or memory.", choices=("replicas", "memory"), noun="thing to minimize"
        ),
    ]
    gpus: Annotated[int | None, Option("COUNT", "Find the best use of these.", None, (1, 4096))]
    engine: Annotated[str | None, Option("NAME", "vllm, sglang, dynamo or tensorrt-llm.")]
    # A plan for a number of GPUs sweeps these two.
    host_capacity: Annotated[  # type: ignore[misc]
        Size | Sequence[int | str],
        Option("SIZES", "Host memory of each replica, or 0. Several need gpus.", several=True),
    ]
    tensor_parallel: Annotated[  # type: ignore[misc]
        Numbers,
        Option("COUNTS", "GPUs of each replica. Several need gpus.", None, (1, 1024), several=True),
    ]
