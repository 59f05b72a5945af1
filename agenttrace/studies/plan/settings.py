"""A planned design and layout, as an engine's own settings."""

from agenttrace.base.wording import counted
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.studies.plan.designs import specs_of
from agenttrace.studies.plan.points import Point
from agenttrace.studies.plan.support import Engine, Replica, filled


def engine_settings(engine: Engine, point: Point, cluster: Cluster | None) -> dict[str, str]:
    """What to start or send, by where it goes. One cache has no cluster, and only its policy."""
    is_split = point.layout.prefill_replicas > 0
    specs = specs_of(point.design, cluster is not None)
    offers = {kind: engine.support(kind, spec, is_split) for kind, spec in specs.items()}
    found = {kind: offer for kind, offer in offers.items() if offer}
    flags = {kind: filled(offer.setting, specs[kind].values) for kind, offer in found.items()}
    settings = {}
    if cluster is None:
        settings["eviction"] = flags["policy"] or "the engine's default"
    for group in () if cluster is None else cluster.groups:
        role = group.plan.role
        replica = Replica(
            role,
            group.gpus,
            group.deployment.kv_bytes_per_token_per_gpu,
            point.measures["host_capacity_tokens"],
            None if point.layout.capacity is None else group.capacity_tokens,
            flags["policy"],
        )
        kind = "replica" if role == "both" else f"{role} replica"
        settings[counted(group.plan.count, kind)] = engine.replica_command(replica)
    if "router" in found and point.layout.replicas > 1:
        program = found["router"].program
        if is_split:
            own = "" if program else flags["router"]
            settings["router"] = f"{engine.split_router_command} {own}".strip()
        else:
            settings["router"] = f"{program or engine.router_command} {flags['router']}"
    if hints := [filled(o.hint, specs[kind].values) for kind, o in found.items() if o.hint]:
        settings["each request"] = "; ".join(hints)
    return settings
