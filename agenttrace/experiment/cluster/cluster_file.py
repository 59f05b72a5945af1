"""A cluster as a user describes it, in a TOML file or by flags."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from agenttrace.base.errors import InputError, located
from agenttrace.base.toml_files import read_toml
from agenttrace.hardware.cost import Cost, Seconds

MAX_REPLICAS = 4096
Count = Annotated[int, msgspec.Meta(ge=1, le=2**30)]
Rate = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]
# Tokens, as 2_000_000 or "2M", or bytes, as "80GiB".
Size = int | str


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class GroupPlan(_Table, frozen=True):
    """Replicas that are alike. What is None comes from the flags, or else from the hardware."""

    count: Count = 1
    role: Literal["both", "prefill", "decode"] = "both"
    model: str | None = None
    gpu: str | None = None
    tensor_parallel: Count | None = None
    capacity: Size | None = None
    speed: Rate = 1.0
    network_delay_s: Seconds = 0.0
    step_tokens: Count = 8192
    max_running: Count = 1024
    # After this long with no request the weights leave the GPU, and take activation_s to return.
    sleep_after_s: Seconds | None = None
    activation_s: Seconds | None = None
    # How likely the model is to solve a task, for routers that choose among models.
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    cost: Cost | None = None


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


def uniform_plan(replicas: int, prefill_replicas: int = 0) -> ClusterPlan:
    """With ``prefill_replicas``, that many of them only prefill and the rest only decode."""
    if not prefill_replicas:
        return ClusterPlan((GroupPlan(replicas),))
    if prefill_replicas >= replicas:
        raise InputError(
            f"{prefill_replicas} prefill replicas leave none of the {replicas} to decode"
        )
    decoders = GroupPlan(replicas - prefill_replicas, "decode")
    return ClusterPlan((GroupPlan(prefill_replicas, "prefill"), decoders))


def standard_tiers(
    host: Size | None = None, ssd: Size | None = None, shared: Size | None = None
) -> tuple[TierPlan, ...]:
    tiers = (
        None if host is None else TierPlan("host", host),
        None if ssd is None else TierPlan("ssd", ssd, gb_per_s=12.0),
        None if shared is None else TierPlan("shared", shared, True, 25.0, latency_s=0.005),
    )
    return tuple(tier for tier in tiers if tier)
