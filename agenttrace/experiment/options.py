"""Every option of an experiment: its type, default, range and help.

``agenttrace --help`` imports this file, so it must not import a heavy library.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypedDict

from agenttrace.base.keywords import Names as Names
from agenttrace.base.keywords import Option, stand_ins
from agenttrace.hardware.options import PrecisionOptions

if TYPE_CHECKING:
    from polars import DataFrame

    from agenttrace_predictors import Bundle
else:
    DataFrame, Bundle = stand_ins("DataFrame", "Bundle")

RouterFunction = Callable[..., Any]


class OwnPolicy(Protocol):
    """An EvictionPolicy or a CurvePolicy."""

    @property
    def name(self) -> str | None: ...


File = str | os.PathLike[str] | None
Number = float | None
Numbers = float | str | Sequence[float | str] | None
Size = int | str | None

MAX_REPLICAS = 4096
DEFAULT_REPLICAS = 4
DEFAULT_MODEL = "llama-3-70b"
DEFAULT_GPU = "h100"
STEP_TOKENS = 8192
DRAFT_TOKENS, MAX_DRAFTS = 3, 16
SLO_TTFT_S, SLO_TPOT_S = 5.0, 0.05
# What each part of a design is when nothing names it.
STOCK = {
    "router": "sticky",
    "policy": "lru",
    "queue": "fcfs",
    "admission": "none",
    "prefetch": "none",
}
EXCLUSIVE, WRITE_THROUGH = HOST_MODES = "exclusive", "write-through"
# Any other option of an experiment makes sense only on a cluster.
OF_ONE_CACHE = (
    *("what_if", "models", "capacity", "host_capacity", "host_mode"),
    *("model", "weight_dtype", "kv_dtype"),
    *("concurrency", "seed", "policy", "config"),
)

Config = Annotated[File, Option("FILE", "Add the design that tune wrote to this file.")]
Models = Annotated[Bundle | File, Option("DIR", "A bundle that fit wrote.")]
WhatIfs = Annotated[
    Names, Option("NAMES", "Change the workload: see `agenttrace list what-ifs`.", several=True)
]
HostMode = Annotated[
    str | None,
    Option(
        "MODE",
        "exclusive: host memory takes what the GPU evicts (the default for one cache). "
        "write-through: it takes a copy of every prompt (always, on a cluster).",
        choices=HOST_MODES,
    ),
]


def _part(name: str, what: str) -> Option:
    return Option("NAMES", f"{what}, or all. Default: {STOCK[name]}.", several=True)


class DesignOptions(TypedDict, total=False):
    router: Annotated[
        str | RouterFunction | Sequence[str | RouterFunction] | None, _part("router", "Routers")
    ]
    policy: Annotated[
        Names | OwnPolicy | Sequence[str | OwnPolicy], _part("policy", "Eviction policies")
    ]
    queue: Annotated[Names, _part("queue", "Queue orders")]
    admission: Annotated[Names, _part("admission", "Admission rules")]
    prefetch: Annotated[Names, _part("prefetch", "Prefetch rules")]
    system: Annotated[Names, Option("NAMES", "Presets of all five, or all.", several=True)]
    config: Config
    models: Models
    noise: Annotated[
        Numbers, Option("SHARES", "Spoil this share of predictions.", None, (0, 1.0), several=True)
    ]


class HardwareOptions(PrecisionOptions, total=False):
    """An option with the name of a field of ``GroupPlan`` fills that field."""

    replicas: Annotated[
        Numbers,
        Option("COUNTS", f"Default: {DEFAULT_REPLICAS}.", None, (1, MAX_REPLICAS), several=True),
    ]
    prefill_replicas: Annotated[
        Numbers,
        Option("COUNTS", "How many of them only prefill.", None, (0, MAX_REPLICAS), several=True),
    ]
    capacity: Annotated[
        Size | Sequence[int | str],
        Option("SIZES", "KV of each replica, as 1M or 80GiB. Default: what fits.", several=True),
    ]
    host_capacity: Annotated[Size, Option("SIZE", "Host memory of each replica.")]
    host_mode: HostMode
    ssd_capacity: Annotated[Size, Option("SIZE", "SSD of each replica.")]
    shared_capacity: Annotated[Size, Option("SIZE", "A KV tier that all replicas share.")]
    model: Annotated[
        str | None, Option("NAME", f"A preset or a config.json. Default: {DEFAULT_MODEL}.")
    ]
    gpu: Annotated[str | None, Option("NAME", f"A preset or a TOML file. Default: {DEFAULT_GPU}.")]
    tensor_parallel: Annotated[
        int | None,
        Option("COUNT", "GPUs of a rank. Default: what the model needs.", None, (1, 1024)),
    ]
    data_parallel: Annotated[
        int | None,
        Option("COUNT", "Attention ranks. A replica has tensor x data GPUs.", None, (1, 1024)),
    ]
    expert_parallel: Annotated[
        int | None,
        Option("COUNT", "Groups of a replica's GPUs that hold whole experts.", None, (1, 1024)),
    ]
    context_limit: Annotated[
        Size, Option("TOKENS", "Reject longer prompts: as 128k, or model for the model's own.")
    ]
    speculative_acceptance: Annotated[
        Number, Option("SHARE", "Speculate, with this chance for each draft token.", None, (0, 1.0))
    ]
    speculative_tokens: Annotated[
        int | None,
        Option("COUNT", f"Draft tokens a step. Default: {DRAFT_TOKENS}.", None, (1, MAX_DRAFTS)),
    ]
    step_tokens: Annotated[
        int | None, Option("COUNT", "Tokens in one step of an engine.", STEP_TOKENS, (1, 2**30))
    ]
    long_prefill_tokens: Annotated[
        int | None, Option("COUNT", "The most that one prefill takes of a step.", None, (1, 2**30))
    ]
    cluster_file: Annotated[File, Option("FILE", "Replicas and tiers, in TOML.")]
    calibration: Annotated[
        DataFrame | File, Option("FILE", "Measured latencies to fit the cost model to.")
    ]


class WorkloadOptions(TypedDict, total=False):
    what_if: WhatIfs
    as_model: Annotated[
        Names | Mapping[str, str],
        Option("[LOGGED=]SERVED", "Which model serves which logged one.", repeats=True),
    ]
    max_gap_s: Annotated[Number, Option("SECONDS", "Shorten longer idle gaps.", None, (0, 1e9))]
    subagents: Annotated[
        str,
        Option(
            "MODE",
            "When a parent waits for a subagent: as recorded, never (beside) or always (block).",
            "recorded",
            choices=("recorded", "beside", "block"),
            noun="subagent mode",
        ),
    ]
    annotations: Annotated[
        DataFrame | File, Option("FILE", "Tenants, deadlines and confidences by session_id.")
    ]


class LoadOptions(TypedDict, total=False):
    concurrency: Annotated[
        Numbers, Option("COUNTS", "Run this many sessions at once.", None, (1, 10**9), several=True)
    ]
    rate: Annotated[
        Numbers, Option("NUMBERS", "Sessions that start a second.", None, (1e-6, 1e9), several=True)
    ]
    speedup: Annotated[
        Numbers, Option("NUMBERS", "Speed the recorded times up.", None, (1e-3, 1e6), several=True)
    ]
    steady: Annotated[
        bool | None,
        Option(
            "", "Keep the load up with copies of the sessions, and score that.", has_opposite=True
        ),
    ]
    seed: Annotated[
        Numbers, Option("NUMBERS", "Several give a range.", 0, (0, 2**32), several=True)
    ]


class SloOptions(TypedDict, total=False):
    slo_ttft_s: Annotated[Number, Option("SECONDS", "To first token.", SLO_TTFT_S, (1e-6, 1e9))]
    slo_tpot_s: Annotated[Number, Option("SECONDS", "A later token.", SLO_TPOT_S, (1e-6, 1e9))]
    deadline_scale: Annotated[
        Number, Option("NUMBER", "A session's deadline over its time alone.", None, (1e-3, 1e6))
    ]


class UnloadedOptions(DesignOptions, HardwareOptions, WorkloadOptions, SloOptions, total=False):
    """For a study that sets the load itself."""


class ExperimentOptions(UnloadedOptions, LoadOptions, total=False):
    pass
