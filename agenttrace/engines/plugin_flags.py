"""What has vLLM load the plug-in. It runs a queue and an eviction policy, which come as a pair."""

import json
import shlex
from pathlib import Path

from agenttrace.base.options import parse_spec
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.scenario import REGISTRIES, Design, Scenario
from agenttrace.experiment.cluster.systems import SYSTEMS
from agenttrace_predictors.plugin.settings import Settings, tuned_values

PARTS = {"queue": SYSTEMS["plugin"].queue, "policy": SYSTEMS["plugin"].policy}
SCHEDULER = "agenttrace_predictors.plugin.entry.scheduler"


def can_serve(cluster: Cluster) -> bool:
    """Its only KV connector is that of a host tier."""
    return not cluster.is_split and all(tier.name == "host" for tier in cluster.plan.tiers)


def runs_plugin(design: Design, cluster: Cluster | None) -> bool:
    is_pair = all(design.parts()[part].partition(":")[0] == name for part, name in PARTS.items())
    return is_pair and cluster is not None and can_serve(cluster)


def plugin_flags(design: Design, bundle: Path | None) -> str:
    """Only what the plug-in would not find itself is given, so that a later tuning takes effect."""
    options: dict[str, object] = {}
    if isinstance(design, Scenario):
        options |= {"slo_ttft_s": design.slo.ttft_s, "slo_tpot_s": design.slo.tpot_s}
    found = Settings().changed(tuned_values(bundle) if bundle else {})
    for part in PARTS:
        values = parse_spec(part, design.parts()[part], REGISTRIES[part]).values
        options |= {name: value for name, value in values.items() if value != getattr(found, name)}
    if bundle:
        options["models"] = str(bundle)
    config = shlex.quote(json.dumps({"agenttrace": options}, separators=(",", ":")))
    return f"--scheduler-cls {SCHEDULER} --additional-config {config}"
