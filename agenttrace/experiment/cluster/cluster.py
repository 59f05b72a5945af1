"""A cluster with every figure settled and checked, and its arrays for the core."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agenttrace.base.errors import InputError
from agenttrace.base.options import capacity_tokens
from agenttrace.base.wording import byte_size
from agenttrace.core import Arguments, Array, int32s, int64s
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, GroupPlan, Size
from agenttrace.experiment.options import DEFAULT_GPU, DEFAULT_MODEL, MAX_REPLICAS
from agenttrace.hardware.calibration import Calibration
from agenttrace.hardware.cost import Cost, estimate_cost
from agenttrace.hardware.specs import Gpu, ServedModel, find_gpu, find_model

ROLES = ("both", "prefill", "decode")
_MAX_TIERS = 4
# vLLM's default share of GPU memory for weights and KV.
_USABLE_MEMORY_SHARE = 0.9
# The default tensor parallelism is the least at which weights take no more of that than this.
_MAX_WEIGHTS_SHARE = 2 / 3
_LINK_BYTES_PER_S_PER_GPU = 25e9


def spare_kv_tokens(model: ServedModel, gpu: Gpu, gpus: int) -> int:
    """What fits beside the weights; negative if they do not fit themselves."""
    spare_bytes = gpus * gpu.memory_bytes * _USABLE_MEMORY_SHARE - model.weight_bytes
    copies = max(1, gpus / model.kv_heads)
    return math.floor(spare_bytes / (model.kv_bytes_per_token * copies))


def _least_parallelism(model: ServedModel, gpu: Gpu) -> int:
    needed = model.weight_bytes / (gpu.memory_bytes * _USABLE_MEMORY_SHARE * _MAX_WEIGHTS_SHARE)
    return int(2 ** max(0, math.ceil(math.log2(needed))))


@dataclass(frozen=True)
class Group:
    plan: GroupPlan
    model: ServedModel
    gpu: Gpu
    gpus: int
    capacity_tokens: int
    cost: Cost

    def link_bytes_per_s(self, gb_per_s: float | None = None) -> float:
        return self.gpus * _LINK_BYTES_PER_S_PER_GPU if gb_per_s is None else gb_per_s * 1e9

    @property
    def activation_s(self) -> float:
        loading_s = self.model.weight_bytes / self.link_bytes_per_s()
        return loading_s if self.plan.activation_s is None else self.plan.activation_s


@dataclass(frozen=True)
class Cluster:
    plan: ClusterPlan
    groups: tuple[Group, ...]
    calibration: Calibration | None = None

    @property
    def replicas(self) -> int:
        return sum(group.plan.count for group in self.groups)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(group.model.name for group in self.groups))

    @property
    def is_split(self) -> bool:
        return any(group.plan.role != "both" for group in self.groups)

    @property
    def moves_kv(self) -> bool:
        """Whether a replica can hit what it never served."""
        return self.is_split or any(tier.shared for tier in self.plan.tiers)

    def by_replica(self, value: Callable[[Group], float]) -> Array:
        counts = [group.plan.count for group in self.groups]
        return np.repeat(np.array([value(group) for group in self.groups], np.float64), counts)

    def holding(self, tokens_held: Callable[[int], int]) -> "Cluster":
        """With each GPU cache's capacity in tokens of another size."""
        groups = (replace(g, capacity_tokens=tokens_held(g.capacity_tokens)) for g in self.groups)
        return replace(self, groups=tuple(groups))

    def tier_tokens(self, name: str) -> int:
        """The size of a tier for the first model, or 0 where there is no such tier."""
        token_bytes = self.groups[0].model.kv_bytes_per_token
        return sum(
            capacity_tokens(t.capacity, token_bytes) for t in self.plan.tiers if t.name == name
        )

    def gpu_blocks(self, block_size: int) -> Array:
        blocks = int64s(self.by_replica(lambda group: group.capacity_tokens // block_size))
        return _at_least_one(blocks, "a replica's capacity", block_size)

    def tier_blocks(self, block_size: int) -> Array:
        """Tiers x replicas."""

        def blocks(name: str, size: Size) -> Array:
            tokens = self.by_replica(
                lambda group: capacity_tokens(size, group.model.kv_bytes_per_token)
            )
            return _at_least_one(int64s(tokens) // block_size, f"the {name} tier", block_size)

        tiers = [blocks(tier.name, tier.capacity) for tier in self.plan.tiers]
        return int64s(tiers).reshape(-1, self.replicas)

    def _link_rates(self, gb_per_s: float | None) -> Array:
        return self.by_replica(lambda group: group.link_bytes_per_s(gb_per_s))

    def arguments(self, block_size: int) -> Arguments:
        each, tiers, transfer = self.by_replica, self.plan.tiers, self.plan.transfer
        return {
            "cluster_block_size": block_size,
            "cluster_lockstep": self.plan.lockstep,
            "replica_blocks": self.gpu_blocks(block_size),
            "replica_role": int32s(each(lambda g: ROLES.index(g.plan.role))),
            "replica_model": int32s(each(lambda g: self.models.index(g.model.name))),
            "replica_step_tokens": int32s(each(lambda g: g.plan.step_tokens)),
            "replica_max_running": int32s(each(lambda g: g.plan.max_running)),
            "replica_step_s": each(lambda g: g.cost.step_s / g.plan.speed),
            "replica_token_s": each(lambda g: g.cost.token_s / g.plan.speed),
            "replica_attention_s": each(lambda g: g.cost.attention_s / g.plan.speed),
            "replica_kv_read_s": each(lambda g: g.cost.kv_read_s / g.plan.speed),
            "replica_kv_bytes_per_token": each(lambda g: g.model.kv_bytes_per_token),
            "replica_network_delay_s": each(lambda g: g.plan.network_delay_s + g.cost.request_s),
            "replica_sleep_after_s": each(
                lambda g: math.inf if g.plan.sleep_after_s is None else g.plan.sleep_after_s
            ),
            "replica_activation_s": each(lambda g: g.activation_s),
            "replica_transfer_bytes_per_s": self._link_rates(transfer.gb_per_s),
            "replica_transfer_latency_s": each(lambda g: transfer.latency_s),
            "tier_is_shared": int32s([tier.shared for tier in tiers]),
            "tier_latency_s": np.array([tier.latency_s for tier in tiers], np.float64),
            "tier_blocks": self.tier_blocks(block_size),
            "tier_bytes_per_s": np.array([self._link_rates(t.gb_per_s) for t in tiers], np.float64),
        }


def _at_least_one(blocks: Array, what: str, block_size: int) -> Array:
    if blocks.min() < 1:
        raise InputError(
            f"{what} is less than one block of {block_size} tokens. Write 2M for two million."
        )
    return blocks


def build_cluster(
    plan: ClusterPlan, *, calibration: Calibration | None = None, **settings: Any
) -> Cluster:
    """``settings`` hold for each group that does not say otherwise. Refuses what cannot work."""

    def settle(group: GroupPlan) -> Group:
        group = group.with_defaults(settings)
        served = find_model(group.model or DEFAULT_MODEL)
        device = find_gpu(group.gpu or DEFAULT_GPU)
        gpus = group.tensor_parallel or _least_parallelism(served, device)
        spare_tokens = spare_kv_tokens(served, device, gpus)
        if spare_tokens < 1:
            raise InputError(
                f"the {byte_size(served.weight_bytes)} of {served.name}'s weights leave no room "
                f"for KV on {gpus} x {device.name}. Raise the tensor parallelism."
            )
        size = group.capacity
        tokens = spare_tokens if size is None else capacity_tokens(size, served.kv_bytes_per_token)
        cost = group.cost or (calibration and calibration.cost)
        return Group(
            group, served, device, gpus, tokens, cost or estimate_cost(served, device, gpus)
        )

    cluster = Cluster(plan, tuple(map(settle, plan.replicas)), calibration)
    _check_layout(cluster)
    return cluster


def _check_layout(cluster: Cluster) -> None:
    if cluster.replicas > MAX_REPLICAS:
        raise InputError(f"a cluster has at most {MAX_REPLICAS} replicas, not {cluster.replicas}")
    for model in cluster.models:
        roles = {group.plan.role for group in cluster.groups if group.model.name == model}
        for has, lacks in (("prefill", "decode"), ("decode", "prefill")):
            if has in roles and lacks not in roles:
                raise InputError(f"{model} has {has} replicas but no {lacks} replicas")
    if cluster.plan.lockstep and not cluster.is_split:
        raise InputError("lockstep is for decode replicas, and the cluster has none")
    tiers = cluster.plan.tiers
    names = ["gpu", *(tier.name for tier in tiers)]
    if len(tiers) > _MAX_TIERS or len(set(names)) < len(names):
        raise InputError(
            f"under the GPU there can be {_MAX_TIERS} tiers, each with a name of its own, not: "
            + ", ".join(names[1:])
        )
    if len(cluster.models) > 1 and any(tier.shared for tier in tiers):
        raise InputError("replicas of different models cannot share a KV tier")
    for tier in tiers:
        capacity_tokens(tier.capacity, cluster.groups[0].model.kv_bytes_per_token)
