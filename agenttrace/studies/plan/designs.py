"""The designs that a plan chooses among."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agenttrace.base.errors import InputError, warn
from agenttrace.base.options import parse_spec
from agenttrace.engines.plugin_flags import PARTS
from agenttrace.engines.registry import ENGINES
from agenttrace.engines.support import ORACLE, PATCH, Support
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.experiment.cluster.scenario import REGISTRIES, Design
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.experiment.options import STOCK, Experiment


def candidates(experiment: Experiment) -> tuple[list[Design], list[Design]]:
    """One design for each router, with the first policy, and one for each policy. Where none is
    named they are those that the engine offers, and with models the policies that predict."""
    parts, engine = parts_of(experiment), ENGINES[experiment.engine or "vllm"]
    base, *others = combined_designs(parts | {"router": [], "policy": []})
    if others or any(map(callable, parts["router"])):
        raise InputError("plan chooses among routers and policies by name: give one of the rest")
    if not experiment.prefetch:
        # As a system's, a tuned file's prefetch rule is used only where there is a tier.
        base = replace(base, named=base.named - {"prefetch"})
    queue = parse_spec("queue", base.queue, REGISTRIES["queue"])
    is_tuned = experiment.engine and not (experiment.queue or base.system)
    if is_tuned and engine.mark("queue", queue) in (PATCH, ORACLE):
        warn(f"{engine.name} has no {queue.label} queue, so the plan does without")
        base = replace(base, queue=STOCK["queue"])

    def choices(part: str) -> list[Design]:
        offers, specs = engine.offers[part], parts[part]
        # The plug-in's eviction runs only with its queue.
        names = [n for n in offers if not offers[n].is_plugin or queue.entry.name == PARTS["queue"]]
        usual = [getattr(base, part)] if base.system else [offers[n].label(n) for n in names]
        if part == "policy" and experiment.models is not None and not base.system:
            usual += [name for name, policy in POLICIES.items() if policy.predictors]
        if experiment.engine and part == "policy":
            specs = [_as_offered(spec, offers) for spec in specs]
        found = combined_designs({part: specs if getattr(experiment, part) else [*specs, *usual]})
        return [replace(one, is_optional=one.is_optional or not specs) for one in found]

    policies = [
        replace(base, policy=one.policy, own_policy=one.own_policy, is_optional=one.is_optional)
        for one in choices("policy")
    ]
    # An infinite cache has no size to find.
    policies = [one for one in policies if one.policy != "infinite"] or policies
    routers = [
        replace(policies[0], router=r.router, is_optional=r.is_optional) for r in choices("router")
    ]
    return routers, policies


def _as_offered(policy: Any, offers: Mapping[str, Support]) -> Any:
    """A policy that the engine has is meant in the engine's form."""
    offer = offers.get(str(policy).partition(":")[0])
    return offer.label(policy) if offer else policy
