"""The routers and policies that a plan chooses among, and how hard each is to deploy."""

from dataclasses import dataclass, replace
from typing import Any

from agenttrace.base.errors import InputError, warn
from agenttrace.base.options import Spec, listed_specs, parse_spec, parse_specs
from agenttrace.experiment.cluster.scenario import REGISTRIES, Design
from agenttrace.experiment.description import Experiment
from agenttrace.experiment.designs import combined_designs
from agenttrace.studies.plan.engines import ENGINES
from agenttrace.studies.plan.support import MARKS, ORACLE, PATCH, STOCK, Engine

# Where no engine is named, the mark of all that is no oracle.
ONLINE = "online"
# Each replica of these is an HTTP server of its own, with an LRU prefix cache.
_BEHIND_THE_GATEWAY = ("vllm", "sglang", "tensorrt-llm")


def specs_of(design: Design, is_cluster: bool = True) -> dict[str, Spec[Any]]:
    """The parts that an engine may offer. One cache has only a policy."""
    kinds = ("router", "policy", "queue") if is_cluster else ("policy",)
    return {kind: parse_spec(kind, design.parts()[kind], REGISTRIES[kind]) for kind in kinds}


def mark_of(
    design: Design, engine: Engine | None, is_split: bool = False, is_cluster: bool = True
) -> str:
    """How hard the design is to deploy: as hard as the hardest of its router, policy and queue."""
    if engine is None:
        return ORACLE if design.is_oracle else ONLINE
    specs = specs_of(design, is_cluster)
    return max((engine.mark(kind, spec, is_split) for kind, spec in specs.items()), key=MARKS.index)


def levels(engine: Engine | None) -> tuple[str, ...]:
    """The marks, easiest first."""
    return MARKS if engine else (ONLINE, ORACLE)


@dataclass(frozen=True)
class Candidates:
    """The routers and policies to try in ``base``. ``named`` were asked for by name, so it is an
    error if one cannot run."""

    base: Design
    routers: list[str]
    policies: list[str]
    named: frozenset[str]

    @classmethod
    def chosen(
        cls, experiment: Experiment, engine: Engine | None, is_cluster: bool
    ) -> "Candidates":
        parts = experiment.parts()
        base, *others = combined_designs(parts | {"router": [], "policy": []})
        if others or any(map(callable, parts["router"])):
            raise InputError(
                "plan chooses among routers and policies by name: give one of the rest"
            )
        if not experiment["prefetch"]:
            # As a system's, a tuned file's prefetch rule is used only where there is a tier.
            base = replace(base, named=base.named - {"prefetch"})
        if engine and not (experiment["queue"] or base.system):
            queue = parse_spec("queue", base.queue, REGISTRIES["queue"])
            if engine.mark("queue", queue) in (PATCH, ORACLE):
                warn(f"{engine.name} has no {queue.label} queue, so the plan does without")
                base = replace(base, queue=Design.queue)
        usual = base.parts() if base.system else {"router": "all", "policy": "all"}
        given = {kind: experiment[kind] or [usual[kind]] for kind in ("router", "policy")}
        given = {
            kind: [*(parts[kind] if experiment["config"] else []), *given[kind]] for kind in given
        }
        if engine:
            given["policy"] = [_as_offered(spec, engine) for spec in listed_specs(given["policy"])]
        labels = {kind: _labels(kind, specs, engine) for kind, specs in given.items()}
        named = (
            spec.label
            for kind, specs in given.items()
            for spec in parse_specs(kind, [s for s in specs if s != "all"], REGISTRIES[kind])
        )
        routers = labels["router"] if is_cluster else [base.parts()["router"]]
        return cls(base, routers, labels["policy"], frozenset(named))

    def design(self, router: str, policy: str) -> Design:
        return replace(self.base, router=router, policy=policy)


def _as_offered(policy: str, engine: Engine) -> str:
    """A policy that the engine has is meant in the engine's form."""
    offer = engine.offers["policy"].get(policy.partition(":")[0])
    return offer.label(policy) if offer else policy


def _labels(kind: str, given: Any, engine: Engine | None) -> list[str]:
    """By default all, the engine's own first. One oracle is enough, and an infinite cache has no
    size."""
    labels: list[str] = []
    for item in listed_specs(given) or ["all"]:
        if item != "all":
            labels += [spec.label for spec in parse_specs(kind, item, REGISTRIES[kind])]
            continue
        offered = {} if engine is None else engine.offers[kind]
        labels += [support.label(name) for name, support in offered.items()]
        labels += ["dynamo"] * (kind == "router")
        labels += [n for n, entry in REGISTRIES[kind].items() if not entry.oracle or n == "belady"]
    return list(dict.fromkeys(labels))


def deployability() -> list[dict[str, Any]]:
    """The mark of each policy, router and queue on each engine, in the form that it offers, and
    of the gateway."""

    def mark(engine: Engine, kind: str, name: str) -> str:
        support = engine.offers[kind].get(name)
        label = name if support is None else support.label(name)
        return engine.mark(kind, parse_spec(kind, label, REGISTRIES[kind]))

    entries = []
    for kind in ("policy", "router", "queue"):
        for name in REGISTRIES[kind]:
            marks = {engine.name: mark(engine, kind, name) for engine in ENGINES.values()}
            groups = {m: [e for e in marks if marks[e] == m] for m in MARKS if m in marks.values()}
            said = [f"{m} on {', '.join(where)}" for m, where in groups.items()]
            summary = f"{kind}: {'; '.join(said if len(groups) > 1 else groups)}"
            entries.append({"name": name, "summary": summary, "kind": kind, "marks": marks})
    marks = {name: STOCK if name in _BEHIND_THE_GATEWAY else PATCH for name in ENGINES}
    summary = f"system: agenttrace-gateway in front of stock {', '.join(_BEHIND_THE_GATEWAY)}"
    return [*entries, {"name": "gateway", "summary": summary, "kind": "system", "marks": marks}]
