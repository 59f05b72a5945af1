"""A design on a cluster, as an engine's own settings."""

import math
from pathlib import Path

from agenttrace.base.wording import byte_size, counted
from agenttrace.engines.placement import placement_note, places_of
from agenttrace.engines.plugin_flags import plugin_flags, runs_plugin
from agenttrace.engines.recipes import checkpoint_of
from agenttrace.engines.replica_commands import Replica
from agenttrace.engines.support import Engine, specs_of
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.scenario import Design


def engine_settings(
    engine: Engine, design: Design, cluster: Cluster | None, bundle: Path | None = None
) -> dict[str, str]:
    """What to start, send or see to, by where it goes. Parts that need a patch are left out.
    ``cluster`` is None for one cache, which has only a policy. ``bundle`` is for the plug-in."""
    specs = specs_of(design, cluster is not None)
    offers = {
        kind: offer.filled(spec.values)
        for kind, spec in specs.items()
        if (offer := engine.support(kind, spec, cluster))
    }
    # Dynamo's workers have no server of their own.
    if cluster is None or (cluster.ranks == 1 and engine.name != "dynamo"):
        offers.pop("router", None)
    flags = tuple(offer.replica for offer in offers.values() if offer.replica)
    settings: dict[str, str] = {}
    notes: dict[str, str] = {}
    if "queue" in offers and offers["queue"].is_plugin and runs_plugin(design, cluster):
        flags += (plugin_flags(design, bundle),)
        notes["plug-in"] = "install agenttrace-predictors beside vLLM 0.34 or 0.35"
    if cluster is None:
        settings["eviction"] = " ".join(flags) or "the engine's default"
    else:
        for group in cluster.groups:
            replica = Replica(group, cluster.host_bytes(group), flags)
            kind = "replica" if replica.role == "both" else f"{replica.role} replica"
            settings[counted(group.plan.count, kind)] = engine.replica_command(replica)
            notes |= _notes(engine, replica)
    if cluster and (router := offers.get("router")):
        settings["router"] = (router.program or engine.router).command(cluster, router.setting)
        settings["placement"] = placement_note(places_of(cluster))
    if hints := [offer.hint for offer in offers.values() if offer.hint]:
        settings["each request"] = "; ".join(hints)
    return settings | notes


def _notes(engine: Engine, replica: Replica) -> dict[str, str]:
    model, notes = replica.deployment.model, {}
    if checkpoint_of(model).name is None:
        dtype = "bf16" if replica.quantizes_on_loading else model.weight_dtype
        notes["weights"] = f"MODEL must be a checkpoint with {dtype} weights"
    if not replica.deployment.divides_heads:
        notes["layout"] = "this will not start: the tensor parallelism must divide the heads"
    if (replica.group.context_limit or 0) > (model.context_tokens or math.inf):
        notes["rope"] = (
            "the context limit is over the model's own, so add its recipe's RoPE scaling"
        )
    if replica.host_bytes:
        notes["host memory"] = f"{byte_size(replica.host_bytes)} in all for each replica"
    if replica.group.speculation and not replica.own_drafts:
        notes["speculative decoding"] = "add the flags of your draft model"
    return notes | engine.notes(replica)
