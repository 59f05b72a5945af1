"""Named combinations of a router, queue, admission rule, prefetch rule and eviction policy."""

from dataclasses import dataclass

from agenttrace.base.options import Parameter
from agenttrace.experiment.options import STOCK


@dataclass(frozen=True)
class System:
    """Each part is a spec. A design for one engine gets the sticky router."""

    name: str
    summary: str
    router: str = STOCK["router"]
    policy: str = STOCK["policy"]
    queue: str = STOCK["queue"]
    admission: str = STOCK["admission"]
    # Used only where the cluster has a tier to fetch from.
    prefetch: str = STOCK["prefetch"]
    # Where its eviction policy cannot run, the rest of it still does, with LRU and a note.
    policy_is_optional: bool = False
    # For a design that needs deadlines, unless the user gives some.
    deadline_scale: float | None = None
    parameters: tuple[Parameter, ...] = ()


SYSTEMS = {
    system.name: system
    for system in (
        System("vllm", "vLLM behind a plain load balancer", "round-robin"),
        System("sglang", "SGLang's gateway and engine", "cache-aware"),
        System("dynamo", "NVIDIA Dynamo's KV router", "dynamo"),
        System("llm-d", "llm-d's inference scheduler", "llm-d"),
        System("lmetric", "routes by a product of two loads", "lmetric"),
        System("smetric", "balances first turns, and keeps later ones", "smetric"),
        System("dualmap", "two hashed candidates", "dualmap", queue="longest-prefix"),
        System("packserve", "packs requests onto few replicas", "packserve"),
        System("lbgr", "a learning router over randomized eviction", "lbgr", "rlt"),
        System("fastserve", "preemptive feedback queues", queue="mlfq"),
        System(
            "autellix", "least attained service", "sticky:min_tokens=2048", queue="least-attained"
        ),
        System("vtc", "fair shares of tokens", queue="vtc"),
        System("justitia", "fair shares of memory over time", queue="justitia"),
        System("continuum", "pins KV across tool calls", queue="continuum"),
        System(
            "cachewise",
            "evicts by tool latency, and serves cached requests first",
            policy="cachewise",
            queue="fewest-new-blocks:max_wait_s=1e6",
            policy_is_optional=True,
        ),
        System("kvflow", "follows the agent graph", policy="kvflow", prefetch="kvflow"),
        System("pbkv", "follows a forecast of agents", policy="pbkv", prefetch="pbkv"),
        System("saga", "schedules whole workflows", "saga", "saga", "afs", deadline_scale=1.5),
        System("mori", "places programs by idleness", admission="mori"),
        System("concur", "congestion control for agents", admission="concur"),
        System("thunderagent", "pauses and resumes programs", admission="thunderagent"),
        System("hexagent", "serves the workflow most at risk", "hexagent", queue="most-stretched"),
        System(
            "hexgen-flow",
            "dispatches over unequal GPUs, by urgency",
            "hexgen-flow",
            queue="urgency",
            deadline_scale=1.5,
        ),
        System("chimera", "chooses among models", "chimera", queue="shortest-workflow"),
        System("maestro", "wakes models on demand", "maestro", queue="shortest-workflow"),
        System("ppd", "prefills appends on the decoder", "ppd"),
        System("conserve", "splits first turns only", "conserve"),
        System(
            "pin",
            "ours, with no model: the baseline that learned must beat",
            "added-delay:stall_weight=0.41",
            queue="pin",
            admission="late-binding:hit_threshold=0.61:aging=0.008",
        ),
        System(
            "plugin", "ours: the vLLM plug-in, behind a stock router", "sticky", "reuse", "slack"
        ),
        System("gateway", "ours: agenttrace-gateway in front of stock engines", "gateway"),
        System(
            "learned",
            "ours: one predicted return time drives eviction, pins, offload, prefetch and order",
            "added-delay",
            "learned",
            "learned",
            "late-binding",
            "learned",
        ),
    )
}
