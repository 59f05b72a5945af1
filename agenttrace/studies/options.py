"""What each study takes beyond its experiment."""

from typing import TYPE_CHECKING, Any

from agenttrace.analysis.options import PriceOptions
from agenttrace.base.keywords import option
from agenttrace.experiment.options import (
    CacheOptions,
    CapacityOptions,
    Experiment,
    File,
    LoadedExperiment,
    LoadOptions,
    Size,
    seeds,
)
from agenttrace.hardware.options import PrecisionOptions
from agenttrace.workload.options import Retiming

if TYPE_CHECKING:
    from agenttrace.workload.snapshot import Workload
    from agenttrace.workload.source import Source
    from agenttrace_predictors import Bundle


def _as_in_experiments(name: str) -> Any:
    return option(**vars(Experiment.declared()[name]))


class CalibrateOptions(PrecisionOptions):
    model: str | None = _as_in_experiments("model")
    gpu: str | None = _as_in_experiments("gpu")
    engine: str | None = _as_in_experiments("engine")
    tensor_parallel: int | None = _as_in_experiments("tensor_parallel")
    data_parallel: int | None = _as_in_experiments("data_parallel")
    expert_parallel: int | None = _as_in_experiments("expert_parallel")
    step_tokens: int = _as_in_experiments("step_tokens")
    out: File = option(
        "FILE", "Write the calibration here. The command writes calibration.json by default."
    )
    served_name: str | None = option("NAME", "The model to ask a server for, if it has several.")
    longest_prompt: int = option(
        "TOKENS",
        "The longest prompt to send, if the server has room for it.",
        100_000,
        (1000, 2_000_000),
    )
    time_limit_s: float = option(
        "SECONDS", "After this long, stop the load and fit what was measured.", 540.0, (1, 86_400.0)
    )


class CompareOptions(PriceOptions, Retiming):
    capacity: Size | None = option(
        "TOKENS", "Count as prefill what an LRU cache of this size misses."
    )
    retention: bool = option(
        "", "Score TTLs, keep-alive reads and compaction thresholds in dollars instead.", False
    )
    models: "Bundle | File" = option(
        "DIR", "With --retention, also score the keep-alive reads that these predictors choose."
    )


class ReplayOptions(Retiming, CacheOptions):
    policy: list[Any] = option(
        "NAMES", "Eviction policies, such as lru,ttl:seconds=60, or all.", several=True
    )
    in_flight: bool = option(
        "", "Keep each prompt until its request ends, as an engine must.", True, has_opposite=True
    )
    orders: int = option(
        "COUNT",
        "Replay this many orders of the sessions, to get confidence intervals.",
        1,
        (1, 10**9),
    )
    warm_up: float | str | None = option(
        "SPAN", "Leave the start unscored: a share or a time, such as 0.2, 20%, 90s, 10min or 1h."
    )
    shared_prefix: Size | None = option(
        "TOKENS", "Make all prompts to a model agree on their first tokens, such as 12k."
    )
    noise: list[float | str] = option(
        "KINDS",
        "Add rows with spoilt predictions: shuffled, inverted, or a share such as 0.3.",
        several=True,
    )
    per_request: File = option("FILE", "Write each request's hit, as Parquet.")
    evictions: File = option(
        "FILE", "Write each eviction and the next use of its blocks, as Parquet."
    )
    lru_curve: File = option("FILE", "Write LRU's hits at every size, as a table.")


class SimulateOptions(LoadedExperiment):
    per_request: File = option("FILE", "Write each request's row to this Parquet file.")


class TuneOptions(CapacityOptions, LoadedExperiment):
    seed: list[int] = seeds("Seeds to run. Default: 0, and for requests_per_hour 0,1,2.", None)
    objective: str | None = option(
        "COLUMN",
        "What to optimize, such as requests_per_hour. "
        "Default: goodput_per_s, and on one cache hit_rate.",
    )
    trials: int = option("COUNT", "Settings to try.", 60, (2, 10**6))
    holdout: float = option("SHARE", "The share of sessions kept for scoring.", 0.2, (0, 1.0))
    test_logs: "Source | Workload | None" = option(
        "SOURCE", "Tune on all of the logs, and score on the other sessions of these."
    )
    against: list[str] = option("NAMES", "Rivals to score too, or all.", several=True)
    out: File = option("FILE", "Write the best design here, for --config.")


class AdviseOptions(CapacityOptions):
    seed: list[int] = seeds("Seeds to run. Default: 0,1,2, or 0 alone where runs are slow.", None)
    gpu_usd_per_hour: float | None = option(
        "PRICE", "The price of one GPU. Default: a usual rent for its kind.", None, (0.001, 1e6)
    )
    memory_usd_per_gb_month: float = option(
        "PRICE", "The price of host memory for KV.", 2.0, (0, 1e6)
    )
    max_host_gib_per_gpu: int = option(
        "GIB", "The most host memory that a KV tier may take, for each GPU.", 224, (0, 10**6)
    )
    draft_acceptance: float = option(
        "SHARE",
        "The share of draft tokens accepted when speculative decoding is tried. 0 does not try it.",
        0.7,
        (0, 1.0),
    )


class PlanOptions(PriceOptions, CapacityOptions, LoadOptions):
    people: int | None = option(
        "COUNT", "Size and price a fleet for this many people.", None, (1, 10**7)
    )
    traffic: float | None = option(
        "NUMBER", "Size and price a fleet for this many times the logged load.", None, (0.001, 1e6)
    )
    spare: int = option(
        "COUNT", "Spare replicas to add to a fleet for --people or --traffic.", 1, (0, 1024)
    )
    model: Any = option(
        "NAMES",
        "Served models, by name or config.json. Several need --people or --traffic.",
        several=True,
    )
    gpu: Any = option(
        "NAMES",
        "Kinds of GPU, by name or TOML file. Several need --people or --traffic.",
        several=True,
    )
    gpu_usd_per_hour: Any = option(
        "PRICES", "The price of one GPU, or a price for each --gpu. Default: a usual rent for each."
    )
    memory_usd_per_gb_month: float = option(
        **vars(AdviseOptions.declared()["memory_usd_per_gb_month"])
    )
    hit_rate: float | None = option(
        "SHARE",
        "The share of input tokens that must hit. Alone, it sizes one cache.",
        None,
        (0.001, 1.0),
    )
    minimize: str | None = option(
        "WHAT",
        "What to have least of: replicas or memory.",
        choices=("replicas", "memory"),
        noun="thing to minimize",
    )
    gpus: int | None = option("COUNT", "Find the best use of this many GPUs.", None, (1, 4096))
    # A plan for a number of GPUs sweeps these two.
    host_capacity: Any = option(
        "SIZES", "Host memory of each replica, or 0. Several need --gpus.", several=True
    )
    tensor_parallel: Any = option(
        "COUNTS", "GPUs of each replica. Several need --gpus.", None, (1, 1024), several=True
    )
