"""The changes that ``advise`` tries. Each is a few options of the experiment."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from agenttrace.base.errors import InputError
from agenttrace.base.wording import counted
from agenttrace.core import Array
from agenttrace.engines import plugin_flags
from agenttrace.engines.support import Engine
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.group import Group
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.options import EXCLUSIVE, MAX_RUNNING
from agenttrace.hardware.gpus import GIB
from agenttrace.studies.options import AdviseOptions

FLAG, PROXY, AGENT = "a flag", "a proxy", "a change to the agent"
# The order in which a deployment's changes are made, so that a tier is sized for the new layout
# and a router for the new tier. Two changes of one kind are alternatives.
KINDS = (
    *("layout", "pools", "precision", "tier", "tier mode", "shared tier", "routing", "queue"),
    *("step", "cap", "speculation", "batch", "context", "prefix", "size"),
)
RISKY_KINDS = ("precision", "context", "prefix")

_TIER_SHARES = (0.25, 0.5, 1)
_SHARED_GIB_PER_GPU = 128
_PREFILL_SHARES = (0, 0.5, 0.25, 0.75)
_MOST_TENSOR_PARALLEL = 8
# {held} is the tokens that one rank can find cached. The first that an engine offers must be
# able to route to split pools.
_ROUTERS = (
    "cache-aware:tree_tokens={held}",
    "ppd",
    "cache-aware:tree_tokens={held}:match_threshold=0.6:balance_requests=8",
    *("sticky", "consistent-hash", "dynamo", "dynamo:prefill_weight=4", "dynamo:prefill_weight=32"),
    *("llm-d", "llm-d:prefix_weight=10"),
)
_STEP_TOKENS = (8192, 16384, 4096, 32768, 2048, 512)
_LONG_PREFILL_TOKENS = (4096, 1024, 512)
# A prefill pool stalls no replies with long steps, and a cap lets its short prompts past long ones.
# One pool is tried with such steps too, or split pools could win by those alone.
_LONG_STEPS = "steps of 16,384 tokens"
_FOR_PREFILL_POOLS = (_LONG_STEPS, "a cap of 4,096 on long prefills")
_NO_CAP = 2**30
_DRAFT_TOKENS = (1, 2, 3)
_BATCH_LIMITS_TRIED = 3
_MORE_REPLICAS_SHARE = 0.5
# Agents also make small side calls, such as for a title.
_MOST_SHORT_PROMPTS_SHARE = 0.2


@dataclass(frozen=True)
class Change:
    name: str
    kind: str
    asks: str
    # Of the cluster that it is made to. Raises InputError if it does not suit that one.
    options: Callable[[Cluster], Mapping[str, Any]]
    # What to do besides changing the engine's settings.
    advice: str = ""
    # The best of each kind gets a row, and so does the best of each family within it.
    family: str = ""
    # The names of changes that it seldom gains without, and so enters the search with.
    helpers: tuple[str, ...] = ()
    # Set where the best layout with this change may not be the best without it.
    with_each_layout: bool = False


def _fixed(**options: Any) -> Callable[[Cluster], Mapping[str, Any]]:
    return lambda cluster: options


def changes_to(
    present: Scenario,
    engine: Engine,
    experiment: AdviseOptions,
    input_tokens: Array,
    plugin_tuning: Mapping[str, str] | None = None,
) -> list[Change]:
    """Within a kind, the simpler come first, and win a tie."""
    cluster = present.cluster
    more = cluster.replicas + max(1, round(cluster.replicas * _MORE_REPLICAS_SHARE))
    return [
        *_of_memory(cluster, experiment.max_host_gib_per_gpu),
        *_of_layout(cluster, engine),
        *_of_routing(engine),
        *_of_scheduling(present, engine, plugin_tuning or {}),
        *_of_speculation(cluster, experiment.draft_acceptance),
        *_of_batches(present.slo.tpot_s, input_tokens),
        *_with_risk(cluster, input_tokens),
        Change(f"{more} replicas", "size", "more GPUs", _fixed(replicas=more)),
    ]


def _host_gib_per_gpu(cluster: Cluster) -> float:
    return cluster.host_bytes(cluster.groups[0]) / cluster.groups[0].gpus / GIB


def _of_memory(cluster: Cluster, most_gib_per_gpu: int) -> Iterator[Change]:
    def tier(gib: int, new: Cluster) -> Mapping[str, Any]:
        return {"host_capacity": f"{gib * new.groups[0].gpus}GiB"}

    def exclusive(new: Cluster) -> Mapping[str, Any]:
        if not new.tier_tokens("host"):
            raise InputError("it needs a host tier")
        return {"host_mode": EXCLUSIVE}

    present_gib, plan = _host_gib_per_gpu(cluster), cluster.groups[0].plan
    name = f"a {'larger ' if present_gib else ''}KV tier in host memory"
    for gib in (int(share * most_gib_per_gpu) for share in _TIER_SHARES):
        if gib > present_gib + 1:
            asks = f"{gib} GiB of host memory for each GPU"
            yield Change(name, "tier", asks, partial(tier, gib))
    if plan.engine == "sglang" and plan.host_mode != EXCLUSIVE:
        yield Change("an exclusive host tier", "tier mode", FLAG, exclusive)
    if cluster.replicas > 1 and not any(each.shared for each in cluster.plan.tiers):
        yield Change(
            "a KV tier that replicas share",
            "shared tier",
            "a KV store and a fast network",
            _fixed(shared_capacity=f"{_SHARED_GIB_PER_GPU * cluster.gpus}GiB"),
            f"run a KV store, such as Mooncake or LMCache, with {_SHARED_GIB_PER_GPU} GiB for each "
            "GPU and 25 GB/s to each replica",
        )


def _of_layout(cluster: Cluster, engine: Engine) -> Iterator[Change]:
    """Other uses of the same GPUs. No replica spans more machines than it does now, since the
    costs know nothing of the network between them."""
    group = cluster.groups[0]
    if any(each.deployment != group.deployment for each in cluster.groups):
        return
    most_gpus = max(group.gpus, group.gpu.gpus_per_node)
    most_degree = max(group.deployment.tensor_parallel, _MOST_TENSOR_PARALLEL)
    powers = [2**exponent for exponent in range(most_gpus.bit_length())]
    for ranks, degree in itertools.product(powers if group.model.is_mixture else [1], powers):
        gpus = ranks * degree
        # TensorRT-LLM gives each GPU a rank of its own, or none.
        is_offered = engine.name != "tensorrt-llm" or 1 in (ranks, degree)
        if is_offered and gpus <= most_gpus and degree <= most_degree and not cluster.gpus % gpus:
            name = f"tensor parallelism {degree}"
            family = "data-parallel attention" if ranks > 1 else ""
            name = f"{family} ({ranks} ranks of {counted(degree, 'GPU')})" if family else name
            yield Change(name, "layout", FLAG, partial(_laid_out, degree, ranks), family=family)
    for share in _PREFILL_SHARES:
        name = f"split pools (about {share:.0%} for prefill)" if share else "one pool"
        asks, helpers = ("a fast network", _FOR_PREFILL_POOLS) if share else (FLAG, (_LONG_STEPS,))
        yield Change(
            name,
            "pools",
            asks,
            partial(_pooled, share),
            helpers=helpers,
            with_each_layout=share > 0,
        )


def _laid_out(degree: int, ranks: int, cluster: Cluster) -> Mapping[str, Any]:
    """Each GPU keeps its host memory, and each pool its share of the replicas."""
    old, gpus = cluster.groups[0], degree * ranks
    if (degree, ranks) == (old.deployment.tensor_parallel, old.ranks):
        return {}
    replicas, host_kb = cluster.gpus // gpus, cluster.host_bytes(old) / old.gpus * gpus / 1000
    options = {
        "tensor_parallel": degree,
        "data_parallel": ranks,
        "expert_parallel": gpus if (old.plan.expert_parallel or 1) > 1 else None,
        "replicas": replicas,
        "prefill_replicas": _prefills(cluster.prefill_replicas / cluster.replicas, replicas),
        **({"host_capacity": f"{host_kb:.3f}KB"} if host_kb else {}),
    }
    if not _starts(cluster.but(**options).groups[0], old):
        raise InputError("no such layout divides the heads and holds a whole context")
    return options


def _starts(new: Group, old: Group) -> bool:
    is_no_smaller = new.capacity_tokens // new.ranks >= old.capacity_tokens // old.ranks
    return new.deployment.divides_heads and (new.holds_a_context or is_no_smaller)


def _pooled(share: float, cluster: Cluster) -> Mapping[str, Any]:
    return {"prefill_replicas": _prefills(share, cluster.replicas)}


def _prefills(share: float, replicas: int) -> int:
    if share and replicas == 1:
        raise InputError("one replica cannot be split")
    return min(max(round(share * replicas), 1), replicas - 1) if share else 0


def _of_routing(engine: Engine) -> Iterator[Change]:
    def routed(spec: str, new: Cluster) -> Mapping[str, Any]:
        if new.ranks == 1:
            return {}
        group = new.groups[0]
        held_tokens = max(new.tier_tokens("host"), group.capacity_tokens) // group.ranks
        return {"router": spec.format(held=held_tokens)}

    for spec in (*_ROUTERS, "gateway"):
        if (name := spec.partition(":")[0]) in engine.offers["router"]:
            family = "ours" if name == "gateway" else ""
            yield Change(f"the {name} router", "routing", PROXY, partial(routed, spec), "", family)


def _of_scheduling(present: Scenario, engine: Engine, tuned: Mapping[str, str]) -> Iterator[Change]:
    if "longest-prefix" in engine.offers["queue"]:
        yield Change("cached requests first", "queue", FLAG, _fixed(queue="longest-prefix"))
    if plugin_flags.PARTS["queue"] in engine.offers["queue"]:
        asks = "our plug-in (under which requests take longer)"
        parts = _fixed(**{**plugin_flags.PARTS, **tuned})
        yield Change("the vLLM plug-in", "queue", asks, parts, family="ours", with_each_layout=True)
    for tokens in _STEP_TOKENS:
        yield Change(f"steps of {tokens:,} tokens", "step", FLAG, _fixed(step_tokens=tokens))
    if present.cluster.groups[0].plan.runtime == "vllm":
        yield Change("no cap on long prefills", "cap", FLAG, _fixed(long_prefill_tokens=_NO_CAP))
        for tokens in _LONG_PREFILL_TOKENS:
            name = f"a cap of {tokens:,} on long prefills"
            yield Change(name, "cap", FLAG, partial(_capped, tokens))


def _capped(tokens: int, cluster: Cluster) -> Mapping[str, Any]:
    if tokens >= cluster.groups[0].plan.step_tokens:
        raise InputError("the step is no longer than that")
    return {"long_prefill_tokens": tokens}


def _of_batches(tpot_s: float, input_tokens: Array) -> Iterator[Change]:
    """Where one more request slows a step by more than its share, it is better kept waiting. The
    largest such batches that keep the TPOT target are tried."""
    mean_tokens, long_tokens = input_tokens.mean(), np.quantile(input_tokens, 0.95)

    def limited(place: int, cluster: Cluster) -> Mapping[str, Any]:
        group = cluster.groups[-1]
        most_s = tpot_s * (group.speculation.tokens_per_step if group.speculation else 1)
        sizes = group.cost.sizes_before_a_slowdown(mean_tokens, long_tokens, most_s)[::-1]
        # Ranks step together, so a limit on each does not set the size of their batch.
        return {"max_running": sizes[place]} if place < len(sizes) and group.ranks == 1 else {}

    yield Change("no limit on running requests", "batch", FLAG, _fixed(max_running=MAX_RUNNING))
    for place in range(_BATCH_LIMITS_TRIED):
        yield Change("a limit on running requests", "batch", FLAG, partial(limited, place))


def _of_speculation(cluster: Cluster, assumed_acceptance: float) -> Iterator[Change]:
    acceptance = cluster.groups[0].plan.speculative_acceptance or assumed_acceptance
    if acceptance and all(group.model.shape.draft_layers for group in cluster.groups):
        for tokens in _DRAFT_TOKENS:
            yield Change(
                f"speculation ({counted(tokens, 'draft')} a step)",
                "speculation",
                f"{acceptance:.0%} of draft tokens to be kept",
                _fixed(speculative_acceptance=acceptance, speculative_tokens=tokens),
            )


def _with_risk(cluster: Cluster, input_tokens: Array) -> Iterator[Change]:
    if cluster.groups[0].model.kv_dtype != "fp8":
        yield Change("FP8 KV", "precision", FLAG, _fixed(kv_dtype="fp8"))
    yield Change(
        "compaction at 80k tokens",
        "context",
        AGENT,
        _fixed(what_if="compact:threshold=80k"),
        "have the agent replace its history with a summary once a prompt passes 80,000 tokens",
    )
    # Logs do not mark where a system prompt ends. If many whole prompts are shorter than the cut,
    # there is none that long, and the cut would be of the users' own text.
    if np.mean(input_tokens < 5000) <= _MOST_SHORT_PROMPTS_SHARE:
        yield Change(
            "a system prompt 5k tokens shorter",
            "prefix",
            AGENT,
            _fixed(what_if="shorter-prefix:tokens=5k"),
            "cut 5,000 tokens from the system prompt and the tools' descriptions",
        )
