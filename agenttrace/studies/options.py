"""What each study takes beyond its experiment. ``agenttrace --help`` imports this file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict

from agenttrace.analysis.options import Price
from agenttrace.base.keywords import Option, stand_ins
from agenttrace.experiment.options import (
    Config,
    ExperimentOptions,
    File,
    HostMode,
    Models,
    Names,
    Number,
    Numbers,
    Size,
    UnloadedOptions,
    WhatIfs,
)
from agenttrace.hardware.options import PrecisionOptions

if TYPE_CHECKING:
    from agenttrace.experiment.cache.policies import PolicyChoice
    from agenttrace.workload.snapshot import Workload
    from agenttrace.workload.source import Source
else:
    PolicyChoice, Source, Workload = stand_ins("PolicyChoice", "Source", "Workload")

DEFAULT_SLO_SHARE = 0.9
SEVERAL_SEEDS = "0,1,2"
_SHARE = (0.001, 1.0)
_SloShare = Annotated[float, Option("SHARE", "Of requests, in the SLO.", DEFAULT_SLO_SHARE, _SHARE)]


def _seeds(text: str, default: str | None = None) -> Option:
    return Option("NUMBERS", text, default, (0, 2**32), several=True)


_Slots = Annotated[
    int | None, Option("COUNT", "Re-time sessions onto this many slots.", None, (1, 10**9))
]


class CompareOptions(TypedDict, total=False):
    capacity: Annotated[Size, Option("TOKENS", "Prefill is what an LRU cache of so many misses.")]
    concurrency: _Slots
    price: Price


class ReplayOptions(PrecisionOptions, total=False):
    policy: Annotated[
        Names | PolicyChoice | Sequence[PolicyChoice],
        Option("NAMES", "Such as lru,ttl:seconds=60, or all.", several=True),
    ]
    capacity: Annotated[
        Size | Sequence[int | str],
        Option("SIZES", "In tokens (2M), or bytes of a model. Default: chosen.", several=True),
    ]
    host_capacity: Annotated[Size, Option("SIZE", "Add a host-memory tier under the cache.")]
    host_mode: HostMode
    model: Annotated[str | None, Option("NAME", "The served model, or its config.json.")]
    concurrency: _Slots
    in_flight: Annotated[bool, Option("", "Pin each prompt until its request ends.", False)]
    orders: Annotated[int, Option("COUNT", "Orders of sessions, for intervals.", 1, (1, 10**9))]
    warm_up: Annotated[Number | str, Option("SPAN", "Leave the start unscored: 20% or 10min.")]
    shared_prefix: Annotated[Size, Option("TOKENS", "Make a model's prompts share their start.")]
    what_if: WhatIfs
    config: Config
    models: Models
    noise: Annotated[
        Numbers,
        Option("KINDS", "Add rows with predictions shuffled, inverted, or a share.", several=True),
    ]
    per_request: Annotated[File, Option("FILE", "Write each request's hit, as Parquet.")]
    evictions: Annotated[File, Option("FILE", "Write each victim and its next use, as Parquet.")]
    lru_curve: Annotated[File, Option("FILE", "Write LRU's hits at every size, as a table.")]


class SimulateOptions(ExperimentOptions, total=False):
    per_request: Annotated[File, Option("FILE", "Write each request's row to this Parquet file.")]


class TuneOptions(ExperimentOptions, total=False):
    slo_share: _SloShare
    seed: Annotated[Numbers, _seeds("Default: 0, and for requests_per_hour 0,1,2.")]
    objective: Annotated[
        str | None,
        Option(
            "COLUMN", "Such as requests_per_hour. Default: goodput_per_s; on one cache, hit_rate."
        ),
    ]
    trials: Annotated[int, Option("COUNT", "Settings to try.", 60, (2, 10**6))]
    holdout: Annotated[float, Option("SHARE", "Of the sessions, kept to score.", 0.2, (0, 1.0))]
    test_logs: Annotated[Source | Workload | None, Option("SOURCE", "Score on these instead.")]
    against: Annotated[Names, Option("NAMES", "Rivals to score too, or all.", several=True)]
    out: Annotated[File, Option("FILE", "Write the result here, for config.")]


class CapacityOptions(UnloadedOptions, total=False):
    slo_share: _SloShare
    seed: Annotated[Numbers, _seeds("They give the range.", SEVERAL_SEEDS)]


class AdviseOptions(CapacityOptions, total=False):
    engine: Annotated[str, Option("NAME", "vllm, sglang, dynamo or tensorrt-llm.", "vllm")]
    gpu_usd_per_hour: Annotated[float, Option("PRICE", "Of one GPU.", 3.0, (0.001, 1e6))]
    memory_usd_per_gb_month: Annotated[float, Option("PRICE", "Of a KV tier.", 2.0, (0, 1e6))]


class PlanOptions(ExperimentOptions, total=False):
    seed: Annotated[Numbers, _seeds("The worst counts. Default: 0,1,2; at recorded times, 0.")]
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
