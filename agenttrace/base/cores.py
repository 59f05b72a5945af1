"""How many processor cores this process may use."""

from loky import cpu_count


def usable_cores() -> int:
    """Respects the affinity mask and a container's CPU limit, which ``os.cpu_count`` ignores."""
    return int(cpu_count())
