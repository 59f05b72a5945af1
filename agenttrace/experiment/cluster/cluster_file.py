"""A cluster as a user describes it, in a TOML file or by flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from agenttrace.base.errors import InputError, located
from agenttrace.base.toml_files import read_toml
from agenttrace.experiment.options import MAX_DRAFTS, MAX_RUNNING, STEP_TOKENS, Size
from agenttrace.hardware.cost import Cost, Seconds, Share

Count = Annotated[int, msgspec.Meta(ge=1, le=2**30)]
Rate = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class GroupPlan(_Table, frozen=True):
    """Replicas that are alike. What is None comes from the flags, or else from the hardware."""

    count: Count = 1
    role: Literal["both", "prefill", "decode"] = "both"
    engine: Literal["vllm", "sglang", "dynamo", "tensorrt-llm"] = "vllm"
    model: str | None = None
    weight_dtype: str | None = None
    kv_dtype: str | None = None
    gpu: str | None = None
    tensor_parallel: Count | None = None
    data_parallel: Count | None = None
    expert_parallel: Count | None = None
    # Tokens, or "model".
    context_limit: Size | None = None
    speculative_acceptance: Share | None = None
    speculative_tokens: Annotated[int, msgspec.Meta(ge=1, le=MAX_DRAFTS)] | None = None
    capacity: Size | None = None
    host_mode: Literal["write-through", "exclusive"] = "write-through"
    speed: Rate = 1.0
    network_delay_s: Seconds = 0.0
    step_tokens: Count = STEP_TOKENS
    # Of a step, for one prefill, unless it is alone on the replica.
    long_prefill_tokens: Count = 2**30
    max_running: Count = MAX_RUNNING
    # After this long with no request the weights leave the GPU, and take activation_s to return.
    sleep_after_s: Seconds | None = None
    activation_s: Seconds | None = None
    # How likely the model is to solve a task, for routers that choose among models.
    confidence: Share | None = None
    cost: Cost | None = None

    @property
    def runtime(self) -> str:
        """The engine that runs the model. Dynamo's workers are vLLM."""
        return "vllm" if self.engine == "dynamo" else self.engine

    def router_sees_ranks(self, router: str) -> bool:
        """Routers for vLLM and SGLang can name a data-parallel rank, and so can Dynamo's KV router.
        Otherwise the engine chooses one by load."""
        has_kv_router = self.engine == "dynamo" and router.partition(":")[0] in ("dynamo", "ppd")
        return has_kv_router or self.engine in ("vllm", "sglang")

    def with_defaults(self, settings: Mapping[str, Any]) -> "GroupPlan":
        """The settings that are not None, in the fields that this group leaves at their default."""
        unset = GroupPlan()
        fillable = (name for name in settings if getattr(self, name) == getattr(unset, name))
        filled = {name: settings[name] for name in fillable if settings[name] is not None}
        return msgspec.structs.replace(self, **filled)


class TierPlan(_Table, frozen=True):
    name: str
    capacity: Size
    shared: bool = False
    # Of each replica's own link. By default 25 for each of its GPUs.
    gb_per_s: Rate | None = None
    latency_s: Seconds = 0.001


class TransferPlan(_Table, frozen=True):
    """From prefill to decode replicas."""

    gb_per_s: Rate | None = None
    latency_s: Seconds = 0.002


class ClusterPlan(_Table, frozen=True):
    replicas: Annotated[tuple[GroupPlan, ...], msgspec.Meta(min_length=1)]
    tiers: tuple[TierPlan, ...] = ()
    transfer: TransferPlan = TransferPlan()
    # The decode replicas share a step barrier, as under expert parallelism.
    lockstep: bool = False


def read_cluster_file(file: str | os.PathLike[str]) -> ClusterPlan:
    path = Path(file).expanduser()
    document = read_toml(path)
    with located(path):
        return msgspec.convert(document, ClusterPlan)


def uniform_plan(
    replicas: int, prefill_replicas: int = 0, like: GroupPlan | None = None
) -> ClusterPlan:
    """With ``prefill_replicas``, that many of them only prefill and the rest only decode."""
    if prefill_replicas >= replicas:
        raise InputError(
            f"{prefill_replicas} prefill replicas leave none of the {replicas} to decode"
        )
    split = {"prefill": prefill_replicas, "decode": replicas - prefill_replicas}
    counts = split if prefill_replicas else {"both": replicas}
    groups = (msgspec.structs.replace(like or GroupPlan(), role=r, count=counts[r]) for r in counts)
    return ClusterPlan(tuple(groups))


def standard_tiers(
    host: Size | None = None, ssd: Size | None = None, shared: Size | None = None
) -> tuple[TierPlan, ...]:
    tiers = (
        None if host is None else TierPlan("host", host),
        None if ssd is None else TierPlan("ssd", ssd, gb_per_s=12.0),
        None if shared is None else TierPlan("shared", shared, True, 25.0, latency_s=0.005),
    )
    return tuple(tier for tier in tiers if tier)
