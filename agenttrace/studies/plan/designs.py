"""The routers and policies that a plan chooses among, and how hard each is to deploy."""

from dataclasses import dataclass
from typing import Any

from agenttrace.base.options import Spec, listed_specs, parse_spec, parse_specs
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.experiment.cluster.routers import ROUTERS
from agenttrace.studies.plan.engines import ENGINES
from agenttrace.studies.plan.support import MARKS, ORACLE, Engine

REGISTRIES: dict[str, Any] = {"router": ROUTERS, "policy": POLICIES}
# Where no engine is named, the mark of all that is no oracle.
ONLINE = "online"


@dataclass(frozen=True)
class Design:
    """One cache has no router."""

    router: str | None
    policy: str

    def specs(self) -> dict[str, Spec[Any]]:
        texts = {kind: text for kind, text in vars(self).items() if text}
        return {kind: parse_spec(kind, text, REGISTRIES[kind]) for kind, text in texts.items()}

    def mark(self, engine: Engine | None, is_split: bool = False) -> str:
        """That of its hardest part."""
        specs = self.specs()
        if engine is None:
            return ORACLE if any(spec.entry.oracle for spec in specs.values()) else ONLINE
        marks = (engine.mark(kind, spec, is_split) for kind, spec in specs.items())
        return max(marks, key=MARKS.index)


def levels(engine: Engine | None) -> tuple[str, ...]:
    """The marks, easiest first."""
    return MARKS if engine else (ONLINE, ORACLE)


@dataclass(frozen=True)
class Candidates:
    """``named`` were asked for by name, so it is an error if one cannot run."""

    routers: list[str | None]
    policies: list[str]
    named: frozenset[str]

    @classmethod
    def chosen(
        cls, engine: Engine | None, has_routers: bool, router: Any, policy: Any
    ) -> "Candidates":
        routers = _labels("router", router, engine) if has_routers else []
        named = (
            spec.label
            for kind, given in (("router", router), ("policy", policy))
            for spec in parse_specs(
                kind, [each for each in listed_specs(given) if each != "all"], REGISTRIES[kind]
            )
        )
        return cls([*routers] or [None], _labels("policy", policy, engine), frozenset(named))


def _labels(kind: str, given: Any, engine: Engine | None) -> list[str]:
    """By default all, the engine's own first. One oracle is enough, and an infinite cache has no
    size."""
    labels: list[str] = []
    for item in listed_specs(given) or ["all"]:
        if item != "all":
            labels += [spec.label for spec in parse_specs(kind, item, REGISTRIES[kind])]
            continue
        offered = {} if engine is None else engine.routers if kind == "router" else engine.policies
        labels += [support.label(name) for name, support in offered.items()]
        labels += ["dynamo"] * (kind == "router")
        labels += [n for n, entry in REGISTRIES[kind].items() if not entry.oracle or n == "belady"]
    return list(dict.fromkeys(labels))


def deployability() -> list[dict[str, Any]]:
    """Each policy's and router's mark on each engine, in the form that the engine offers."""

    def mark(engine: Engine, kind: str, name: str) -> str:
        support = (engine.policies if kind == "policy" else engine.routers).get(name)
        label = name if support is None else support.label(name)
        return engine.mark(kind, parse_spec(kind, label, REGISTRIES[kind]))

    entries = []
    for kind in ("policy", "router"):
        for name in REGISTRIES[kind]:
            marks = {engine.name: mark(engine, kind, name) for engine in ENGINES.values()}
            groups = {m: [e for e in marks if marks[e] == m] for m in MARKS if m in marks.values()}
            said = [f"{m} on {', '.join(where)}" for m, where in groups.items()]
            summary = f"{kind}: {'; '.join(said if len(groups) > 1 else groups)}"
            entries.append({"name": name, "summary": summary, "kind": kind, "marks": marks})
    return entries
