"""Everything that sets one run apart from another on the same workload."""

from dataclasses import dataclass, field

from agenttrace.base.options import Spec, parse_spec
from agenttrace.experiment.cache.policies import Policy, find_policy
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.python_router import RouterFunction, router_name
from agenttrace.experiment.cluster.routers import ROUTERS
from agenttrace.experiment.cluster.rules import Rule
from agenttrace.experiment.cluster.schedulers import ADMISSIONS, PREFETCHES, QUEUES

RULES = {"router": ROUTERS, "queue": QUEUES, "admission": ADMISSIONS, "prefetch": PREFETCHES}
PARTS = ("router", "policy", "queue", "admission", "prefetch")


@dataclass(frozen=True)
class Slo:
    ttft_s: float = 5.0
    tpot_s: float = 0.05


@dataclass(frozen=True)
class Scenario:
    """Each part is ``name`` or ``name:key=value``. ``system`` only labels the row."""

    cluster: Cluster
    load: Load = field(default_factory=Load)
    router: str | RouterFunction = "round-robin"
    policy: str = "lru"
    queue: str = "fcfs"
    admission: str = "none"
    prefetch: str = "none"
    system: str | None = None
    slo: Slo = field(default_factory=Slo)
    # A session's deadline, as a multiple of its time alone on a replica.
    deadline_scale: float | None = None
    noise: float = 0.0
    seed: int = 0

    def eviction(self) -> Spec[Policy]:
        return find_policy(self.policy)

    def rules(self) -> dict[str, Spec[Rule]]:
        """By kind. A router in Python is not among them."""
        texts = {kind: getattr(self, kind) for kind in RULES}
        return {
            kind: parse_spec(kind, text, RULES[kind])
            for kind, text in texts.items()
            if isinstance(text, str)
        }

    def labels(self) -> dict[str, object]:
        """The columns that say which run a row is."""
        router = self.router if isinstance(self.router, str) else router_name(self.router)
        groups = self.cluster.groups
        return {
            "system": self.system,
            **{part: getattr(self, part) for part in PARTS},
            "router": router,
            "replicas": self.cluster.replicas,
            "prefill_replicas": sum(g.plan.count for g in groups if g.plan.role == "prefill"),
            "capacity_tokens": max(group.capacity_tokens for group in groups),
            **vars(self.load),
            "noise": self.noise,
            "seed": self.seed,
        }

    @property
    def is_oracle(self) -> bool:
        return self.eviction().entry.oracle or any(s.entry.oracle for s in self.rules().values())
