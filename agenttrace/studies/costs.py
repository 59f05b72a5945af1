"""What a cluster costs to rent."""

from agenttrace.experiment.cluster.cluster import Cluster

HOURS_PER_MONTH = 730
# Round figures for renting by the hour. They are assumptions, and every result states them.
GPU_USD_PER_HOUR = {
    **{"l40s": 1.0, "a100-40gb": 1.3, "a100": 1.6, "h20": 1.5, "h100": 2.5, "h200": 3.0},
    **{"b200": 5.0, "b300": 6.5, "gb200": 7.0, "mi300x": 2.5},
}


def gpu_rents(cluster: Cluster, given_usd_per_hour: float | None) -> dict[str, float | None]:
    """The price of an hour on each of its kinds of GPU. None for one that has no usual rent."""
    names = (group.gpu.name for group in cluster.groups)
    return {name: given_usd_per_hour or GPU_USD_PER_HOUR.get(name) for name in names}


def monthly_usd(
    cluster: Cluster, gpu_usd_per_hour: float | None, memory_usd_per_gb_month: float
) -> float | None:
    """Without ``gpu_usd_per_hour``, each GPU costs its usual rent. None if one has none."""
    usd = cluster.memory_tier_bytes / 1e9 * memory_usd_per_gb_month
    rents = gpu_rents(cluster, gpu_usd_per_hour)
    for group in cluster.groups:
        if (rent := rents[group.gpu.name]) is None:
            return None
        usd += group.plan.count * group.gpus * rent * HOURS_PER_MONTH
    return usd
