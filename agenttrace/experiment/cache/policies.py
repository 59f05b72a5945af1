"""Every eviction policy. Its rule is in core/policies with its source and what we chose.

In `cachewise`, `kvflow`, `pbkv`, `mori` and `unison`, a leaf belongs to the context that used it
last, and one that its context has moved past goes first. For `continuum`, `cachewise` and `mori`,
replay counts idle time from a request's logged end, or from 60 s after its start if that is sooner
or the end is not logged. Both choices are ours. A policy that learns as it runs does so inside each
cache, from the requests that it has been shown.
"""

from typing import Any

from agenttrace.base.errors import InputError
from agenttrace.base.options import Parameter, Spec, listed_specs, parse_spec, parse_specs
from agenttrace.experiment.cache import (
    learned_inputs,
    logged_inputs,
    predicted_inputs,
    reuse_inputs,
)
from agenttrace.experiment.cache.curve_policy import CurvePolicy, curve_policy_entry
from agenttrace.experiment.cache.inputs import block_costs, next_uses, next_uses_and_costs
from agenttrace.experiment.cache.noise import corrupted_share
from agenttrace.experiment.cache.policy import Policy as Policy
from agenttrace.experiment.cache.policy import policy_arguments as policy_arguments
from agenttrace.experiment.cache.python_policy import EvictionPolicy, python_policy_entry
from agenttrace_predictors.hints import RETENTION_THRESHOLD
from agenttrace_predictors.plugin.settings import Settings

PolicyChoice = str | EvictionPolicy | type[EvictionPolicy] | CurvePolicy

_DAY_S = 86_400
_RETIRE = Parameter(
    "retire_s", 300.0, "a leaf unused for this long goes first; 0: never", 0, _DAY_S
)


def _cost_power(power: float) -> Parameter:
    return Parameter("cost_power", power, "0 seeks the most hits, 1 the least prefill time", 0, 1)


_CLASSIC = (
    Policy("lru", "evicts the oldest last use"),
    Policy("fifo", "evicts the oldest-created leaf"),
    Policy("lfu", "evicts the leaf with the fewest hits"),
    Policy(
        "slru",
        "LRU that protects leaves with enough hits",
        parameters=(Parameter("hits", 2, "hits that protect a block", 1, 1000),),
    ),
    Policy("arc", "balances blocks used once against blocks used again"),
    Policy(
        "s3-fifo",
        "a small queue that filters new blocks for a main one",
        parameters=(
            Parameter("small_share", 0.1, "the small queue's share of the cache", 0, 1),
            Parameter("ghost_share", 0.9, "ghosts remembered, in caches", 0, 10),
            Parameter("hits", 2, "hits that move a block to the main queue", 1, 3),
        ),
    ),
    Policy(
        "tlru",
        "LRU that first drops the ends of prompts, to spread misses thinly",
        logged_inputs.block_size,
        parameters=(
            Parameter("threshold_tokens", 8192, "the prefill that a request may need", 0, 10**7),
            Parameter("next_prompt_tokens", 1024, "what a turn is expected to add", 0, 10**7),
            _RETIRE,
        ),
    ),
    Policy("lru-cost", "evicts the leaf idle longest for its prefill cost", block_costs),
    Policy(
        "ttl",
        "LRU that also drops what has been idle for a set time",
        parameters=(Parameter("seconds", 300.0, "how long an idle block lives", 0, 365 * _DAY_S),),
        spans_tiers=True,
    ),
    Policy(
        "lhd",
        "LHD-style: evicts the fewest expected hits a second, learned as it runs",
        parameters=(
            Parameter("refit_requests", 200, "requests between refits", 1, 10**7),
            Parameter("decay", 0.9, "the weight that a refit leaves on the past", 0, 1),
        ),
    ),
    Policy(
        "rlt",
        "evicts a random leaf that has not been used in this phase",
        parameters=(Parameter("seed", 0, "seeds the draws", 0, 2**32),),
    ),
)

_FOR_AGENTS = (
    Policy(
        "continuum",
        "Continuum-style: keeps a turn's blocks for a time set by its tool's latency",
        predicted_inputs.continuum_ttls,
        parameters=(
            Parameter("prefill_tokens_per_s", 10_000.0, "prices a miss", 1, 10**8),
            Parameter("queue_delay_s", 0.0, "the queueing that a miss adds", 0, _DAY_S),
            Parameter("min_samples", 100, "a tool needs more for a curve of its own", 0, 10**6),
        ),
        predictors=("tool-latency",),
    ),
    Policy(
        "cachewise",
        "CacheWise-style: evicts the context whose tool has the longest left to run",
        predicted_inputs.cachewise_curves,
        predictors=("tool-latency",),
        core_file="curve_table",
    ),
    Policy(
        "kvflow",
        "KVFlow-style: evicts the agent that is the most steps from running",
        logged_inputs.kvflow_agents,
        parameters=(Parameter("horizon", 16, "steps beyond which all are alike", 1, 200),),
    ),
    Policy(
        "saga",
        "SAGA-style: weighs idle time, chance of reuse and size",
        logged_inputs.saga_classes,
        parameters=(
            Parameter("idle_weight", 0.3, "the weight of idle time", 0, 1),
            Parameter("reuse_weight", 0.5, "the weight of the chance of no reuse", 0, 1),
            Parameter("size_weight", 0.2, "the weight of size", 0, 1),
            Parameter("max_ttl_s", 300.0, "the longest that a context is protected", 0, _DAY_S),
        ),
    ),
    Policy(
        "pbkv",
        "PBKV-style: evicts retired workflows, then the agent least likely to run soon",
        predicted_inputs.pbkv_scores,
        parameters=(
            Parameter("steps", 3, "how far it looks ahead", 1, 3),
            Parameter("discount", 0.7, "the weight of each step against the one before", 0, 1),
            Parameter("retire_s", 300.0, "the silence that retires a workflow", 0, _DAY_S),
        ),
        predictors=("next-agent",),
    ),
    Policy(
        "mori",
        "MORI-style: evicts the context that spends the most of its time waiting",
        logged_inputs.mori_cycles,
        parameters=(
            Parameter("cycles", 5, "turns that idleness is measured over", 1, 1000),
            Parameter("tick_s", 5.0, "time between measurements", 0.001, _DAY_S),
            _RETIRE,
        ),
    ),
    Policy(
        "unison",
        "Unison-style: evicts the context with long gaps and little chance of another turn",
        logged_inputs.unison_classes,
        parameters=(
            Parameter("alpha", 0.3, "the latest gap's weight in the moving average", 0, 1),
            Parameter("max_turn", 50, "later turns share this one's chance of another", 0, 255),
            _RETIRE,
        ),
    ),
    Policy(
        "sutradhara",
        "Sutradhara-style: evicts responses, tool outputs, queries, then system prompts",
        logged_inputs.sutradhara_kinds,
        parameters=(_RETIRE,),
    ),
    Policy(
        "bailian",
        "Bailian-style: evicts the least likely reuse, by request type and turn",
        logged_inputs.bailian_classes,
        parameters=(
            Parameter("window_s", 3600.0, "how long the past counts", 1, 365 * _DAY_S),
            Parameter("turns", 10, "turn numbers that are told apart", 1, 80),
            Parameter("life_s", 10.0, "how far ahead a reuse counts", 0.001, _DAY_S),
        ),
    ),
    Policy(
        "laru",
        "LARU-style: evicts the latest predicted use among the oldest, fewer after each mistake",
        predicted_inputs.laru_gaps,
        predictors=("return-time",),
    ),
    Policy(
        "reuse",
        "the vLLM plug-in's: evicts stale KV first, then by predicted reuse and cost, or by age",
        reuse_inputs.reuse_claims,
        parameters=(_cost_power(Settings.cost_power),),
    ),
    Policy(
        "learned",
        "evicts by predicted return times and prefill cost, guarded by LRU and ARC",
        learned_inputs.retention_curves,
        parameters=(_cost_power(0.2),),
        predictors=("return-time",),
    ),
    Policy(
        "learned-hints",
        "evicts by a priority and a time to live that a gateway could send with each request",
        learned_inputs.hint_inputs,
        parameters=(
            Parameter("threshold", RETENTION_THRESHOLD, "higher holds fewer prompts", 0.01, 10),
        ),
        predictors=("return-time",),
    ),
)

_ORACLES = (
    Policy("belady", "evicts the farthest next use", next_uses, oracle=True, spans_tiers=True),
    Policy(
        "belady-bypass",
        "Belady that may decline new blocks",
        next_uses,
        oracle=True,
        spans_tiers=True,
    ),
    Policy(
        "belady-cost",
        "evicts the farthest next use for its prefill cost",
        next_uses_and_costs,
        oracle=True,
        core_file="belady",
    ),
    Policy("infinite", "never evicts: the ceiling", next_uses, oracle=True, spans_tiers=True),
)

POLICIES = {policy.name: policy for policy in (*_CLASSIC, *_FOR_AGENTS, *_ORACLES)}


def find_policy(text: str) -> Spec[Policy]:
    """``name`` or ``name:key=value``."""
    return parse_spec("policy", text, POLICIES)


def find_policies(choices: Any) -> list[Spec[Policy]]:
    """Specs, ``all``, and users' own policies, in the order given."""
    found: dict[str, Spec[Policy]] = {}
    for choice in listed_specs(choices):
        if isinstance(choice, str):
            found |= {spec.label: spec for spec in parse_specs("policy", choice, POLICIES)}
            continue
        entry = _own_entry(choice)
        if not isinstance(entry.name, str) or not entry.name:
            raise InputError(f"a policy's name must be text, not {entry.name!r}")
        if entry.name in POLICIES or entry.name in found:
            raise InputError(f"two policies are called {entry.name!r}: give yours another name")
        defaults = {parameter.name: parameter.default for parameter in entry.parameters}
        found[entry.name] = Spec(entry.name, entry, defaults)
    for spec in found.values():
        corrupted_share(str(spec.values.get("noise", "none")))
    return list(found.values())


def _own_entry(choice: object) -> Policy:
    if isinstance(choice, type) and issubclass(choice, EvictionPolicy):
        choice = choice()
    if isinstance(choice, EvictionPolicy):
        return python_policy_entry(choice)
    if isinstance(choice, CurvePolicy):
        return curve_policy_entry(choice)
    raise InputError(f"a policy is a name, an EvictionPolicy or a CurvePolicy, not {choice!r}")
