"""Half of a cluster under half of a heavy load, which is quicker to simulate than the whole."""

from dataclasses import replace

from msgspec import structs

from agenttrace.studies.capacity.runs import Candidate, Sweep, is_nearly_heavy


def half_of(candidate: Candidate, sessions: int) -> Candidate | None:
    """Half of each kind of replica, if the load is large enough to halve, and that is the same
    design and leaves its router a choice."""
    evaluator, scenario = candidate
    if sessions <= 1 or not is_nearly_heavy(evaluator, sessions):
        return None
    cluster = scenario.cluster
    is_uneven = any(group.plan.count % 2 for group in cluster.groups)
    if is_uneven or cluster.replicas == 2 or any(tier.shared for tier in cluster.plan.tiers):
        return None
    plans = tuple(structs.replace(g.plan, count=g.plan.count // 2) for g in cluster.groups)
    groups = tuple(replace(g, plan=plan) for g, plan in zip(cluster.groups, plans, strict=True))
    half = replace(cluster, plan=structs.replace(cluster.plan, replicas=plans), groups=groups)
    return evaluator, replace(scenario, cluster=half)


def doubled(sweep: Sweep) -> Sweep:
    """Twice the replicas carry about twice the load."""
    loads = ("concurrent_sessions", "requests_per_hour")
    runs = [run | {name: 2 * run[name] for name in loads} for run in sweep.runs]
    return replace(sweep, runs=runs, sessions=2 * sweep.sessions)
