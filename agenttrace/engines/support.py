"""What it takes to run a policy, router or queue on an engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agenttrace.base.options import Spec, Value, parse_spec, value_text
from agenttrace.engines.placement import Place, places_of, router_fields
from agenttrace.engines.plugin_flags import runs_plugin
from agenttrace.engines.replica_commands import Replica
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.scenario import REGISTRIES, Design

MARKS = ("stock flag", "request hint", "our plug-in", "needs a patch", "oracle")
STOCK, HINT, PLUGIN, PATCH, ORACLE = MARKS
Start = str | Callable[[list[Place], str], str]


@dataclass(frozen=True)
class Router:
    """How a routing program is started, before pooled replicas and before split ones: by a text
    that names the fields of ``router_fields``, or by a function of the places and the setting."""

    pooled: Start
    # None if it cannot route between prefill and decode replicas.
    split: Start | None = None
    # What has it choose among a replica's ``{ranks}`` data-parallel ranks too. None if it cannot
    # stand before such replicas.
    by_rank: str | None = ""

    def serves(self, cluster: Cluster) -> bool:
        has_ranks = cluster.ranks > cluster.replicas
        return bool(self.split or not cluster.is_split) and not (has_ranks and self.by_rank is None)

    def command(self, cluster: Cluster, setting: str) -> str:
        start, places = (cluster.is_split and self.split) or self.pooled, places_of(cluster)
        if callable(start):
            return start(places, setting)
        ranks = cluster.groups[0].ranks
        by_rank = self.by_rank.format(ranks=ranks) if self.by_rank and ranks > 1 else ""
        return " ".join(filter(None, (start.format(**router_fields(places)), setting, by_rank)))


@dataclass(frozen=True)
class Support:
    """How an engine offers one policy, router or queue. In its texts, ``<name>`` stands for the
    value of that parameter. Any other parameter is fixed in the engine: at its value in
    ``built_in``, or else at its default."""

    # What the router is started with.
    setting: str = ""
    # What a client must send with each request.
    hint: str = ""
    # What each replica is started with.
    replica: str = ""
    built_in: Mapping[str, Value] = field(default_factory=dict)
    # For a parameter that the engine counts in another way, its count from ours.
    conversions: Mapping[str, Callable[[int], int]] = field(default_factory=dict)
    # In place of the engine's own router.
    program: Router | None = None
    # It is a part of our plug-in, which takes all of its parameters.
    is_plugin: bool = False

    def label(self, spec: str) -> str:
        """The spec, with the engine's own value for each parameter that it leaves open."""
        left_open = {key: value for key, value in self.built_in.items() if f":{key}=" not in spec}
        return spec + "".join(f":{key}={value_text(value)}" for key, value in left_open.items())

    def covers(self, spec: Spec[Any]) -> bool:
        return self.is_plugin or all(
            f"<{each.name}>" in self.setting + self.hint + self.replica
            or spec.values[each.name] == self.built_in.get(each.name, each.default)
            for each in spec.entry.parameters
        )

    def filled(self, values: Mapping[str, Value]) -> "Support":
        """With these values in the place of the parameters' names."""

        def fill(text: str) -> str:
            for name, value in values.items():
                shown = self.conversions[name](int(value)) if name in self.conversions else value
                text = text.replace(f"<{name}>", value_text(shown))
            return text

        return replace(
            self, setting=fill(self.setting), hint=fill(self.hint), replica=fill(self.replica)
        )


@dataclass(frozen=True)
class Engine:
    name: str
    # By kind and name. The first router is the one that its users are most likely to run.
    offers: Mapping[str, Mapping[str, Support]]
    router: Router
    replica_command: Callable[[Replica], str]
    notes: Callable[[Replica], dict[str, str]]

    def support(self, kind: str, spec: Spec[Any], cluster: Cluster | None = None) -> Support | None:
        found = self.offers[kind].get(spec.entry.name)
        if found is None or not found.covers(spec):
            return None
        return None if cluster and found.program and not found.program.serves(cluster) else found

    def mark(self, kind: str, spec: Spec[Any], cluster: Cluster | None = None) -> str:
        """Whatever the engine is not known to offer needs a patch."""
        if spec.entry.oracle:
            return ORACLE
        found = self.support(kind, spec, cluster)
        if found is None:
            return PATCH
        return PLUGIN if found.is_plugin else HINT if found.hint else STOCK

    def mark_of(self, design: Design, cluster: Cluster | None) -> str:
        """As hard to deploy as the hardest of its parts."""
        specs = specs_of(design, cluster is not None).items()
        mark = max((self.mark(kind, spec, cluster) for kind, spec in specs), key=MARKS.index)
        return PATCH if mark == PLUGIN and not runs_plugin(design, cluster) else mark


def specs_of(design: Design, is_cluster: bool) -> dict[str, Spec[Any]]:
    """The parts that an engine may offer. One cache has only a policy."""
    kinds = ("router", "policy", "queue") if is_cluster else ("policy",)
    return {kind: parse_spec(kind, design.parts()[kind], REGISTRIES[kind]) for kind in kinds}
