"""What a cluster costs to rent."""

from agenttrace.experiment.cluster.cluster import Cluster

HOURS_PER_MONTH = 730
# Round figures for renting by the hour. They are assumptions, and every result states them.
GPU_USD_PER_HOUR = {
    **{"l40s": 1.0, "a100-40gb": 1.3, "a100": 1.6, "h20": 1.5, "h100": 2.5, "h200": 3.0},
    **{"b200": 5.0, "b300": 6.5, "gb200": 7.0, "mi300x": 2.5},
}


def monthly_usd(cluster: Cluster, gpu_usd_per_hour: float, memory_usd_per_gb_month: float) -> float:
    return (
        cluster.gpus * gpu_usd_per_hour * HOURS_PER_MONTH
        + cluster.memory_tier_bytes / 1e9 * memory_usd_per_gb_month
    )
