"""What it takes to run a policy or router on an engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agenttrace.base.options import Spec, Value
from agenttrace.studies.tune.space import value_text

STOCK, HINT, PATCH, ORACLE = MARKS = ("stock flag", "request hint", "needs a patch", "oracle")
# The roles of a plan's answers, besides the best at each mark.
RECOMMENDED, BASELINE = "recommended", "baseline"


@dataclass(frozen=True)
class Support:
    """How an engine offers one policy or router. In ``setting`` and ``hint``, ``<name>`` stands
    for the value of that parameter. Any other parameter is fixed in the engine: at its value in
    ``built_in``, or else at its default."""

    setting: str = ""
    # What a client must send with each request.
    hint: str = ""
    built_in: Mapping[str, Value] = field(default_factory=dict)
    # A program of its own, in place of the engine's router, for pooled replicas only.
    program: str = ""

    def label(self, spec: str) -> str:
        """The spec, with the engine's own value for each parameter that it leaves open."""
        left_open = {key: value for key, value in self.built_in.items() if f":{key}=" not in spec}
        return spec + "".join(f":{key}={value_text(value)}" for key, value in left_open.items())

    def covers(self, spec: Spec[Any]) -> bool:
        return all(
            f"<{each.name}>" in self.setting + self.hint
            or spec.values[each.name] == self.built_in.get(each.name, each.default)
            for each in spec.entry.parameters
        )


def filled(template: str, values: Mapping[str, Value]) -> str:
    for name, value in values.items():
        template = template.replace(f"<{name}>", value_text(value))
    return template


@dataclass(frozen=True)
class Replica:
    """What an engine is started with."""

    # "both", "prefill" or "decode".
    role: str
    gpus: int
    # Above an equal share where there are more GPUs than KV heads.
    kv_bytes_per_token_per_gpu: int
    host_tokens: int
    # None for all that fits.
    capacity_tokens: int | None
    eviction: str

    @property
    def host_bytes_per_gpu(self) -> int:
        return self.host_tokens * self.kv_bytes_per_token_per_gpu


@dataclass(frozen=True)
class Engine:
    name: str
    policies: Mapping[str, Support]
    # The first is the one that its users are most likely to run.
    routers: Mapping[str, Support]
    replica_command: Callable[[Replica], str]
    router_command: str
    split_router_command: str
    # Routers that also work with split pools, where those are not just its own.
    split_routers: tuple[str, ...] | None = None

    def support(self, kind: str, spec: Spec[Any], is_split: bool = False) -> Support | None:
        found = (self.policies if kind == "policy" else self.routers).get(spec.entry.name)
        if found is None or not found.covers(spec):
            return None
        if kind == "router" and is_split:
            own = [name for name, each in self.routers.items() if not each.program]
            return found if spec.entry.name in (self.split_routers or own) else None
        return found

    def mark(self, kind: str, spec: Spec[Any], is_split: bool = False) -> str:
        """Whatever the engine is not known to offer needs a patch."""
        if spec.entry.oracle:
            return ORACLE
        found = self.support(kind, spec, is_split)
        return PATCH if found is None else HINT if found.hint else STOCK
