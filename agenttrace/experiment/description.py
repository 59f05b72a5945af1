"""The clusters, loads and scenarios that an experiment describes.

Each function refuses bad options before any log is read.
"""

import itertools
from collections.abc import Mapping, Sequence

import msgspec

from agenttrace.base.errors import InputError
from agenttrace.base.options import capacity_tokens, listed
from agenttrace.experiment.cluster.cluster import Cluster, build_cluster
from agenttrace.experiment.cluster.cluster_file import (
    ClusterPlan,
    GroupPlan,
    read_cluster_file,
    standard_tiers,
    uniform_plan,
)
from agenttrace.experiment.cluster.group import deployment_of
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import CacheScenario, Scenario, Slo
from agenttrace.experiment.options import (
    DEFAULT_REPLICAS,
    EXCLUSIVE,
    SLO_SHARE,
    CacheOptions,
    CapacityOptions,
    Experiment,
    LoadOptions,
)
from agenttrace.hardware.calibration import calibrate
from agenttrace.hardware.models import optional_model


def loads_of(experiment: LoadOptions) -> list[Load]:
    slots, rates, speedups = experiment.concurrency, experiment.rate, experiment.speedup
    if sum(map(bool, (slots, rates, speedups))) > 1:
        raise InputError("give one of concurrency, rate and speedup: each sets the load alone")
    asked = getattr(experiment, "steady", None)
    if asked and not (slots or rates):
        raise InputError("a steady load needs a concurrency or a rate")
    steady = asked is not False
    return [
        *(Load(concurrency=count, steady=steady) for count in slots),
        *(Load(sessions_per_s=value, steady=steady) for value in rates),
        *(Load(speedup=value) for value in speedups),
    ] or [Load()]


def model_mapping(experiment: Experiment) -> dict[str, str]:
    """From ``SERVED`` for every logged model, or ``LOGGED=SERVED`` with * as a wildcard."""
    if isinstance(experiment.as_model, Mapping):
        return dict(experiment.as_model)
    pairs = (str(item).rpartition("=") for item in listed(experiment.as_model))
    return {logged.strip() or "*": served.strip() for logged, _, served in pairs}


def clusters_of(experiment: Experiment) -> list[Cluster]:
    names = vars(experiment).keys() & set(GroupPlan.__struct_fields__) - {"capacity"}
    settings = {name: getattr(experiment, name) for name in names}
    settings["model"] = experiment.model or model_mapping(experiment).get("*")
    plans, calibration = _plans(experiment), None
    if experiment.calibration is not None:
        # The measurements are taken to be of the first group.
        group = plans[0].replicas[0].with_defaults(settings)
        calibration = calibrate(
            experiment.calibration, deployment_of(group), group.step_tokens, group.runtime
        )
    return [
        build_cluster(plan, calibration=calibration, capacity=size, **settings)
        for plan in plans
        for size in [*experiment.capacity] or (None,)
    ]


def _plans(experiment: Experiment) -> list[ClusterPlan]:
    file, counts, prefills = (
        experiment.cluster_file,
        experiment.replicas,
        experiment.prefill_replicas,
    )
    sizes = experiment.host_capacity, experiment.ssd_capacity, experiment.shared_capacity
    if file is None:
        shapes = itertools.product(counts or [DEFAULT_REPLICAS], prefills or [0])
        return [
            ClusterPlan(uniform_plan(*each).replicas, standard_tiers(*sizes)) for each in shapes
        ]
    if counts or prefills:
        raise InputError(f"{file} lists the replicas, so their number cannot be given as well")
    plan = read_cluster_file(file)
    return [msgspec.structs.replace(plan, tiers=(*plan.tiers, *standard_tiers(*sizes)))]


def slo_of(experiment: Experiment) -> Slo:
    targets = experiment.slo_ttft_s, experiment.slo_tpot_s
    if not isinstance(experiment, CapacityOptions):
        return Slo(*targets)
    return Slo(*targets, experiment.slo_share or SLO_SHARE, experiment.slo_p99_ttft_s)


def scenarios_of(experiment: Experiment) -> list[Scenario]:
    """One for each cluster, load and noise, with the stock design and the first seed."""
    if experiment.noise and experiment.models is None:
        raise InputError("noise spoils the predictions of models, and none were given")
    loads = loads_of(experiment) if isinstance(experiment, LoadOptions) else [Load()]
    slo, scale, seed = slo_of(experiment), experiment.deadline_scale, (experiment.seed or [0])[0]
    axes = itertools.product(clusters_of(experiment), loads, experiment.noise or [0.0])
    return [Scenario(cluster, load, slo, scale, noise, seed) for cluster, load, noise in axes]


def kv_bytes_per_token(options: CacheOptions) -> int | None:
    """For one cache, whose model may have no name."""
    model = optional_model(options.model, options.weight_dtype, options.kv_dtype)
    return None if model is None else model.kv_bytes_per_token


def cache_scenarios_of(
    options: CacheOptions, slots: Sequence[int | None], usual_capacities: Sequence[int] = ()
) -> list[CacheScenario]:
    host, token_bytes = options.host_capacity, kv_bytes_per_token(options)
    host_tokens = 0 if host is None else capacity_tokens(host, token_bytes)
    sizes = listed([capacity_tokens(size, token_bytes) for size in options.capacity])
    return [
        CacheScenario(size, concurrency, host_tokens, options.host_mode or EXCLUSIVE)
        for concurrency in slots or [None]
        for size in sizes or usual_capacities
    ]
