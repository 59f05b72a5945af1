"""An experiment: a workload's settings, hardware, an SLO and designs.

``description.py`` turns it into scenarios.
"""

import os
from typing import TYPE_CHECKING, Any

from agenttrace.base.keywords import option
from agenttrace.hardware.options import DEFAULT_GPU, DEFAULT_MODEL, PrecisionOptions

if TYPE_CHECKING:
    from polars import DataFrame

    from agenttrace_predictors import Bundle

File = str | os.PathLike[str] | None
# Tokens, as 2_000_000 or "2M", or bytes, as "80GiB".
Size = int | str

MAX_REPLICAS = 4096
DEFAULT_REPLICAS = 4
ENGINE_NAMES = ("vllm", "sglang", "dynamo", "tensorrt-llm")
STEP_TOKENS = 8192
MAX_RUNNING = 1024
DRAFT_TOKENS, MAX_DRAFTS = 3, 16
SLO_TTFT_S, SLO_TPOT_S, SLO_SHARE = 10.0, 0.05, 0.9
# What each part of a design is when nothing names it.
STOCK = {
    "router": "sticky",
    "policy": "lru",
    "queue": "fcfs",
    "admission": "none",
    "prefetch": "none",
}
EXCLUSIVE = "exclusive"
HOST_MODES = EXCLUSIVE, "write-through"
_SECONDS = (1e-6, 1e9)


def seeds(text: str, default: int | str | None) -> Any:
    return option("NUMBERS", text, default, (0, 2**32), several=True)


def _part(name: str, what: str) -> Any:
    return option("NAMES", f"{what}, or all. Default: {STOCK[name]}.", several=True)


def _count(text: str, highest: int, default: int | None = None) -> Any:
    return option("COUNT", text, default, (1, highest))


class CacheOptions(PrecisionOptions):
    """Those that mean something to one cache, as well as to a cluster."""

    # Names, or a user's own EvictionPolicy or CurvePolicy.
    policy: list[Any] = _part("policy", "Eviction policies")
    config: File = option("FILE", "Also run the design in this file, which tune wrote.")
    models: "Bundle | File" = option(
        "DIR", "The folder of predictors that fit wrote, for rules that need them."
    )
    what_if: list[str] = option(
        "NAMES", "Change the workload: see `agenttrace list what-ifs`.", several=True
    )
    model: str | None = option(
        "NAME",
        "The served model: a name from `agenttrace list served-models`, or a config.json. "
        f"A cluster's default: {DEFAULT_MODEL} in FP8.",
    )
    capacity: list[Size] = option(
        "SIZES", "KV of one cache or of each replica, as 1M tokens or 80GiB.", several=True
    )
    host_capacity: Size | None = option("SIZE", "Physical host memory for KV, on each replica.")
    host_mode: str | None = option(
        "MODE",
        "exclusive: host memory takes what the GPU evicts (the default for one cache; on a "
        "cluster it needs SGLang). "
        "write-through: it takes a copy of every prompt (a cluster's default).",
        choices=HOST_MODES,
    )


class Experiment(CacheOptions):
    """An option with the name of a field of ``GroupPlan`` fills that field."""

    # Names, or a user's own functions.
    router: list[Any] = _part("router", "Routers")
    queue: list[str] = _part("queue", "Queue orders")
    admission: list[str] = _part("admission", "Admission rules")
    prefetch: list[str] = _part("prefetch", "Prefetch rules")
    system: list[str] = option(
        "NAMES",
        "Named sets of router, policy, queue, admission and prefetch, or all.",
        several=True,
    )
    noise: list[float] = option(
        "SHARES",
        "Spoil this share of predictions, to see how much a rule relies on them.",
        None,
        (0, 1.0),
        several=True,
    )

    engine: str | None = option(
        "NAME", f"One of {', '.join(ENGINE_NAMES)}. Default: vllm.", choices=ENGINE_NAMES
    )
    replicas: list[int] = option(
        "COUNTS",
        f"How many copies of the model serve. Default: {DEFAULT_REPLICAS}.",
        None,
        (1, MAX_REPLICAS),
        several=True,
    )
    prefill_replicas: list[int] = option(
        "COUNTS", "How many of the replicas only prefill.", None, (0, MAX_REPLICAS), several=True
    )
    ssd_capacity: Size | None = option("SIZE", "SSD for KV, on each replica.")
    shared_capacity: Size | None = option("SIZE", "A KV tier that all replicas share.")
    gpu: str | None = option(
        "NAME", f"A kind of GPU, such as b200, or a TOML file. Default: {DEFAULT_GPU}."
    )
    tensor_parallel: int | None = _count(
        "GPUs of a rank. Default: the least power of two that leaves 40% of a GPU free.",
        1024,
    )
    data_parallel: int | None = _count(
        "Attention ranks. A replica has tensor x data GPUs. Default: 1.", 1024
    )
    expert_parallel: int | None = _count(
        "Groups of GPUs that hold whole experts. Default: 1, but one for each GPU under data "
        "parallelism, or where an expert's slice would be no multiple of 128 wide.",
        1024,
    )
    context_limit: Size | None = option(
        "TOKENS",
        "Reject longer prompts. Give a size such as 128k, or `model` for the model's own limit. "
        "Default: agents compact their prompts to fit.",
    )
    speculative_acceptance: float | None = option(
        "SHARE",
        "Turn on speculative decoding, which accepts each draft token with this chance.",
        None,
        (0, 1.0),
    )
    speculative_tokens: int | None = _count(
        f"Draft tokens a step. Default: {DRAFT_TOKENS}.", MAX_DRAFTS
    )
    step_tokens: int = _count(
        "Tokens in one step of an engine: vLLM's --max-num-batched-tokens.", 2**30, STEP_TOKENS
    )
    long_prefill_tokens: int | None = _count(
        "The most that one prefill takes of a step that it shares, which lets cached requests past "
        "a long cold one: vLLM's --long-prefill-token-threshold.",
        2**30,
    )
    max_running: int | None = _count(
        "The most requests that a replica, or each of its ranks, runs at once: vLLM's "
        f"--max-num-seqs. Default: {MAX_RUNNING:,}.",
        2**30,
    )
    cluster_file: File = option("FILE", "A TOML file that describes each replica and memory tier.")
    calibration: "DataFrame | File" = option(
        "FILE", "A file from calibrate, or measured latencies. Default: estimates."
    )

    as_model: str | list[str] | dict[str, str] | None = option(
        "[LOGGED=]SERVED", "Which model serves which logged one.", repeats=True
    )
    max_gap_s: float | None = option(
        "SECONDS", "Cut every idle gap in a session to at most this long.", None, (0, 1e9)
    )
    subagents: str = option(
        "MODE",
        "When a parent waits for a subagent: as recorded, never (beside) or always (block).",
        "recorded",
        choices=("recorded", "beside", "block"),
        noun="subagent mode",
    )
    annotations: "DataFrame | File" = option(
        "FILE", "A table that gives sessions a tenant, deadline or confidence, by session_id."
    )

    slo_ttft_s: float = option(
        "SECONDS", "Target for the time to the first token.", SLO_TTFT_S, _SECONDS
    )
    slo_tpot_s: float = option(
        "SECONDS", "Target for the time between output tokens.", SLO_TPOT_S, _SECONDS
    )
    deadline_scale: float | None = option(
        "NUMBER",
        "Give each session a deadline of this many times its time alone, with nothing evicted.",
        None,
        (1e-3, 1e6),
    )
    seed: list[int] = seeds("Seeds to run. Several give a range.", 0)

    @property
    def needs_cluster(self) -> bool:
        """Whether an option was set that means nothing to one cache."""
        unset, of_cache = Experiment(), {*CacheOptions.declared(), "seed", "engine"}
        names = (name for name in vars(unset).keys() - of_cache if not name.startswith("slo_"))
        # By their text, since == on a frame of measurements gives a frame.
        return any(repr(getattr(self, name)) != repr(getattr(unset, name)) for name in names)


class LoadOptions(Experiment):
    """For a study that is told the load."""

    concurrency: list[int] = option(
        "COUNTS", "Run this many sessions at once.", None, (1, 10**9), several=True
    )
    rate: list[float] = option(
        "NUMBERS", "Start this many sessions a second.", None, (1e-6, 1e9), several=True
    )
    speedup: list[float] = option(
        "NUMBERS",
        "Run the recorded schedule this many times as fast.",
        None,
        (1e-3, 1e6),
        several=True,
    )


class LoadedExperiment(LoadOptions):
    """For a study that can also run each session just once."""

    steady: bool | None = option(
        "",
        "Keep a concurrency or rate up with copies of sessions. On by default.",
        has_opposite=True,
    )


class CapacityOptions(Experiment):
    """For a study that finds the load itself."""

    slo_share: float | None = option(
        "SHARE",
        f"The share of requests that must meet both targets. Default: {SLO_SHARE}.",
        None,
        (0.001, 1.0),
    )
    slo_p99_ttft_s: float | None = option(
        "SECONDS",
        "Target for the p99 time to the first token. Default: 6 x the target for the first token.",
        None,
        _SECONDS,
    )
    logged_people: int | None = _count("How many people made the logs.", 10**9)
    seed: list[int] = seeds("Seeds to run. The result is their mean.", "0,1,2")
