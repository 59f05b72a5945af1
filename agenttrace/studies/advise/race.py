"""Ranks designs at about one short run each, where a capacity takes over a dozen full ones.

All entrants meet the same sessions, at the load that the best of them can just carry. Those that
miss the SLO there are out. While the leader has room to spare, the load rises for the rest.
Under a heavy load they race on a part of the cluster, which is quicker.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from agenttrace.experiment.evaluator import Row
from agenttrace.studies.capacity.search import (
    SHORT_LENGTH,
    Candidate,
    Limit,
    Sweep,
    bracket,
    is_heavy,
    settle,
    short_run,
)

# Near the limit, strain grows about as this power of the rate of requests.
_STRAIN_POWER = 6
# Under this, strain is mostly what an idle cluster would have, and says nothing of its room.
_LEAST_STRAIN = 0.3
# Between these, the leader is near enough to its limit for a run to rank the entrants.
_TELLING_STRAINS = (0.75, 1.5)
_LEAST_RISE = 1.03
# An entrant ties with the leader if it has this share of its capacity.
_TIED_SHARE = 0.99
# A cluster is halved for a race where the warm-up has this share of a full run's requests.
HALVED_FROM_SHARE = 0.5


def promise(run: Row) -> float:
    """The capacity that one run suggests."""
    rate = max(run["requests_per_hour"], 1e-9)
    return float(rate / max(run["strain"], _LEAST_STRAIN) ** (1 / _STRAIN_POWER))


def _half(candidate: Candidate, sessions: int) -> Candidate | None:
    """Half of each kind of replica, if the load is large enough to halve, and that is the same
    design and leaves its router a choice."""
    evaluator, scenario = candidate
    if sessions <= 1 or not is_heavy(evaluator, sessions, HALVED_FROM_SHARE):
        return None
    cluster = scenario.cluster
    is_uneven = any(group.plan.count % 2 for group in cluster.groups)
    if is_uneven or cluster.replicas == 2 or any(tier.shared for tier in cluster.plan.tiers):
        return None
    plans = tuple(structs.replace(g.plan, count=g.plan.count // 2) for g in cluster.groups)
    groups = tuple(replace(g, plan=plan) for g, plan in zip(cluster.groups, plans, strict=True))
    half = replace(cluster, plan=structs.replace(cluster.plan, replicas=plans), groups=groups)
    return evaluator, replace(scenario, cluster=half)


def _doubled(sweep: Sweep) -> Sweep:
    """Twice the replicas carry about twice the load."""
    loads = ("concurrent_sessions", "requests_per_hour")
    runs = [run | {name: 2 * run[name] for name in loads} for run in sweep.runs]
    return Sweep(runs, 2 * sweep.sessions, sweep.is_cut_short, 2 * sweep.peak_per_hour)


def winner(shares: dict[Candidate, float]) -> Candidate:
    """The first entrant that ties with the leader."""
    return next(entrant for entrant, share in shares.items() if share >= _TIED_SHARE)


class Races:
    """Makes no run twice, however many races a design enters."""

    def __init__(self, length: float = SHORT_LENGTH) -> None:
        self._run = functools.cache(functools.partial(short_run, length=length))
        self._rough: dict[Candidate, Sweep] = {}

    def _run_at(self, sessions: int, candidate: Candidate) -> Row:
        """The cache would take a load that is given by name for another."""
        return self._run(candidate, sessions)

    def rough(self, candidate: Candidate, near: float) -> Sweep:
        if candidate not in self._rough:
            self._rough[candidate] = bracket(candidate, near, self._run)
        return self._rough[candidate]

    def quick_limit(self, candidate: Candidate, near: int, may_halve: bool) -> Limit:
        """From a few runs of one seed."""
        if may_halve and (half := _half(candidate, near)):
            found = self.quick_limit(half, near // 2, may_halve)
            return Limit(*candidate, _doubled(found.rough), [*map(_doubled, found.sweeps)])
        rough = self.rough(candidate, near)
        return Limit(*candidate, rough, [settle(candidate, rough, is_quick=True)])

    def run(
        self, entrants: Sequence[Candidate], sessions: int, each: Callable[..., Iterable[Any]] = map
    ) -> tuple[dict[Candidate, float], int]:
        """Each entrant's share of the leader's capacity, and the load at which the race ended."""
        halves = [half for one in entrants if (half := _half(one, sessions))]
        if len(halves) == len(entrants):
            shares, sessions = self.run(halves, sessions // 2, each)
            return dict(zip(entrants, shares.values(), strict=True)), 2 * sessions
        shares, ranked_at = dict.fromkeys(entrants, 1.0), 0
        least, most = _TELLING_STRAINS
        while len(entrants) > 1:
            found = each(functools.partial(self._run_at, sessions), entrants)
            runs = dict(zip(entrants, found, strict=True))
            promises = {one: promise(run) for one, run in runs.items()}
            leader = max(promises, key=promises.__getitem__)
            strain = runs[leader]["strain"]
            if strain > most and ranked_at:
                return shares, ranked_at
            shares |= {one: rate / promises[leader] for one, rate in promises.items()}
            if least <= strain <= most:
                break
            rough = self.rough(leader, sessions)
            if strain > most:
                # Every entrant has collapsed, which ranks none of them.
                kept = (run["concurrent_sessions"] for run in rough.runs if run["strain"] <= 1)
                if (lighter := max(kept, default=1)) >= sessions:
                    break
                sessions = lighter
            elif rough.sessions < _LEAST_RISE * sessions + 1 / 2:
                break
            else:
                entrants = [one for one in entrants if runs[one]["strain"] <= 1]
                ranked_at, sessions = sessions, round(rough.sessions)
        return shares, sessions
