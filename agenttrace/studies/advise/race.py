"""Ranks designs at about one short run each, where a capacity takes over a dozen full ones.

All entrants meet the same sessions, at the load that the best of them can just carry. While the
leader has room to spare, the load rises for those that may yet win.
Under a heavy load they race on a part of the cluster, which is quicker.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from agenttrace.experiment.evaluator import Row
from agenttrace.studies.advise.halves import doubled, half_of
from agenttrace.studies.capacity.limit import Limit
from agenttrace.studies.capacity.peak import FALLEN_SHARE
from agenttrace.studies.capacity.runs import (
    SHORT_LENGTH,
    Candidate,
    Sweep,
    is_heavy,
    is_nearly_heavy,
    load_of,
    short_run,
)
from agenttrace.studies.capacity.search import bracket, settle

# Near the limit, strain grows as about this power of the rate of requests.
_STRAIN_POWER = 8
# That power is lower where caches are short, and far higher where the GPUs are full.
_EXTREME_POWERS = (4, 60)
# Under this, strain is mostly what an idle cluster would have, and says nothing of its room.
_IDLE_STRAIN = 0.3
# Under these, the leader has too much room for a run to rank the entrants. The second is for the
# strain of a latency, of which even an idle cluster has some.
_ROOMY_SHARE_STRAIN, _ROOMY_LATENCY_STRAIN = 0.4, 0.7
_COLLAPSED_STRAIN = 2.5
_LEAST_RISE = 1.03
# Under a heavy load, runs are slow, so loads that are within this ratio are not told apart.
_CLOSE_RATIO = 1.07
# An entrant ties with the leader if it has this share of its capacity.
_TIED_SHARE = 0.99

# Each entrant's share of the leader's capacity, and the load at which the race ended.
Ranking = tuple[dict[Candidate, float], int]


def promise(run: Row, power: float = _STRAIN_POWER) -> float:
    """The capacity that one run suggests."""
    rate = max(run["requests_per_hour"], 1e-9)
    return float(rate / max(run["strain"], _IDLE_STRAIN) ** (1 / power))


def _judged(run: Row, most_per_hour: float, at_sessions: int) -> Row:
    """A design that carried more under a lighter load has collapsed, though it may keep the SLO."""
    has_fallen = (
        load_of(run) > at_sessions and run["requests_per_hour"] < FALLEN_SHARE * most_per_hour
    )
    return run | {"strain": math.inf} if has_fallen and run["strain"] <= 1 else run


def _has_room(run: Row) -> bool:
    is_share = run["rule"] == "slo_share"
    return bool(run["strain"] < (_ROOMY_SHARE_STRAIN if is_share else _ROOMY_LATENCY_STRAIN))


def _roomiest(runs: dict[Candidate, Row]) -> Candidate | None:
    """The leader if it has room, or else the best of those that show no strain at all."""
    if _has_room(runs[leader := _leader(runs)]):
        return leader
    idle = {one: run for one, run in runs.items() if run["strain"] < _IDLE_STRAIN}
    return _leader(idle) if idle else None


def _may_yet_win(run: Row, leading: Row) -> bool:
    """One that just misses the SLO still may, if it carries more than the leader does."""
    is_faster = run["requests_per_hour"] > leading["requests_per_hour"]
    return bool(run["strain"] <= (_COLLAPSED_STRAIN if is_faster else 1))


def _leader(runs: dict[Candidate, Row], power: float = _STRAIN_POWER) -> Candidate:
    return max(runs, key=lambda one: promise(runs[one], power))


def _contenders(runs: dict[Candidate, Row], leader: Candidate) -> list[Candidate]:
    """Those that would beat the leader if strain grew more or less steeply than usual."""
    rivals = {power: _leader(runs, power) for power in _EXTREME_POWERS}
    return [
        rival
        for power, rival in rivals.items()
        if promise(runs[leader], power) < _TIED_SHARE * promise(runs[rival], power)
    ]


def _with_final(
    shares: dict[Candidate, float], leader: Candidate, final: dict[Candidate, float]
) -> dict[Candidate, float]:
    """The shares after the leader has met others in a final. The rest keep their ratio to it."""
    return {one: final[one] if one in final else shares[one] * final[leader] for one in shares}


def winner(shares: dict[Candidate, float]) -> Candidate:
    """The first entrant that ties with the leader."""
    return next(entrant for entrant, share in shares.items() if share >= _TIED_SHARE)


class Races:
    """Makes no run twice, however many races a design enters."""

    def __init__(
        self, length: float = SHORT_LENGTH, each: Callable[..., Iterable[Any]] = map
    ) -> None:
        """``each`` maps a function over a race's entrants."""
        self._length, self._each = length, each
        self._runs: defaultdict[Candidate, dict[int, Row]] = defaultdict(dict)
        self._rough: dict[Candidate, Sweep] = {}

    def _run(self, candidate: Candidate, sessions: int) -> Row:
        if sessions not in (runs := self._runs[candidate]):
            runs[sessions] = short_run(candidate, sessions, length=self._length)
        return runs[sessions]

    def rough(self, candidate: Candidate, near: float) -> Sweep:
        if candidate not in self._rough:
            self._rough[candidate] = bracket(candidate, near, self._run)
        return self._rough[candidate]

    def quick_limit(self, candidate: Candidate, near: int, may_halve: bool) -> Limit:
        """From a few runs of one seed. Under a heavy load, short runs are long enough."""
        if may_halve and (half := half_of(candidate, near)):
            found = self.quick_limit(half, near // 2, may_halve)
            return Limit(*candidate, doubled(found.rough), [*map(doubled, found.sweeps)])
        rough = self.rough(candidate, near)
        if is_nearly_heavy(candidate[0], rough.sessions):
            sweep = bracket(candidate, near, self._run, _CLOSE_RATIO)
        else:
            sweep = settle(candidate, rough, is_quick=True)
        return Limit(*candidate, rough, [sweep])

    def run(self, entrants: Sequence[Candidate], sessions: int) -> Ranking:
        """Under a heavy load, entrants race on half of their cluster, and their leader then meets
        those that cannot be halved. If the first entrant cannot, all race whole."""
        halves = {one: half for one in entrants if (half := half_of(one, sessions))}
        if entrants[0] not in halves or len(halves) < 2:
            return self._run_whole(entrants, sessions)
        of_halves, half_sessions = self.run(list(halves.values()), sessions // 2)
        shares = {one: of_halves[halves[one]] if one in halves else 0 for one in entrants}
        leader = max(shares, key=shares.__getitem__)
        rest = [one for one in entrants if one not in halves]
        final, sessions = self._run_whole([leader, *rest], 2 * half_sessions)
        return _with_final(shares, leader, final), sessions

    def _run_whole(self, entrants: Sequence[Candidate], sessions: int) -> Ranking:
        """The load closes in between one that leaves some entrant room and one at which all
        collapse."""
        promised, carried = dict.fromkeys(entrants, 1.0), dict.fromkeys(entrants, (0.0, sessions))
        ranked: dict[Candidate, Row] = {}
        roomy = collapsed = 0
        while len(entrants) > 1:
            found = self._each(functools.partial(self._run, sessions=sessions), entrants)
            runs = {
                one: _judged(run, *carried[one]) for one, run in zip(entrants, found, strict=True)
            }
            leader = _leader(runs)
            has_collapsed = runs[leader]["strain"] > _COLLAPSED_STRAIN
            if not (has_collapsed and roomy):
                ranked = runs
                promised |= {one: promise(run) for one, run in runs.items()}
            for one in (one for one in runs if runs[one]["strain"] <= 1):
                carried[one] = max(carried[one], (runs[one]["requests_per_hour"], sessions))
            if has_collapsed:
                collapsed = sessions
            elif roomiest := _roomiest(runs):
                roomy, leader = sessions, roomiest
                entrants = [one for one in runs if _may_yet_win(runs[one], runs[leader])]
            else:
                break
            following = self._next_load(leader, roomy, collapsed)
            least_rise = _CLOSE_RATIO if collapsed and is_heavy(leader[0], roomy) else _LEAST_RISE
            if following <= least_rise * roomy or following == collapsed:
                break
            sessions = following
        # One that collapsed under a later load may have carried the most under an earlier one.
        rates = {one: max(rate, carried[one][0]) for one, rate in promised.items()}
        best = max(rates, key=rates.__getitem__)
        shares = {one: rate / rates[best] for one, rate in rates.items()}
        if ranked and best != _leader(ranked):
            return shares, carried[best][1]
        return self._decided(ranked, shares) if len(entrants) > 1 else (shares, sessions)

    def _next_load(self, leader: Candidate, roomy: int, collapsed: int) -> int:
        """Either of the loads that bound it may be 0, for one that is not yet known."""
        if roomy and collapsed:
            return round(math.sqrt(roomy * collapsed))
        rough = self.rough(leader, roomy or collapsed)
        if roomy:
            # Others may have more room than the leader, though none of them shows any strain.
            heavier = max(round(rough.sessions), math.ceil(_LEAST_RISE**2 * roomy))
            return min(heavier, leader[0].pace.most_sessions)
        kept = (load_of(run) for run in rough.runs if run["strain"] <= 1)
        return max((load for load in kept if load < collapsed), default=1)

    def _decided(self, runs: dict[Candidate, Row], shares: dict[Candidate, float]) -> Ranking:
        """One run cannot rank a faster entrant against one with more room, so both get another."""
        leader = _leader(runs)
        if not (contenders := _contenders(runs, leader)):
            return shares, load_of(runs[leader])
        finalists = [leader, *contenders]
        limits = list(self._each(lambda one: self._limit_near(one, runs[one]), finalists))
        most, sessions = max(limits)
        final = {one: rate / most for one, (rate, _) in zip(finalists, limits, strict=True)}
        return _with_final(shares, leader, final), sessions

    def _limit_near(self, candidate: Candidate, run: Row) -> tuple[float, int]:
        """Its requests an hour and open sessions, from this run and one nearer to its limit.
        Under a heavy load, a known run on the other side of the limit will do."""
        strain = np.clip(run["strain"], _IDLE_STRAIN, _COLLAPSED_STRAIN)
        load = max(1, round(load_of(run) / strain ** (1 / _STRAIN_POWER)))
        if is_heavy(candidate[0], load):
            known = self._runs[candidate].items()
            across = (at for at, other in known if (other["strain"] > 1) != (strain > 1))
            load = min(across, key=lambda at: abs(at - load), default=load)
        pair = sorted([run, self._run(candidate, load)], key=lambda each: each["strain"])
        log_strains = np.log([max(each["strain"], _IDLE_STRAIN) for each in pair])
        if log_strains[0] * log_strains[1] >= 0:
            nearest = pair[int(np.argmin(np.abs(log_strains)))]
            return promise(nearest), load_of(nearest)
        rate, sessions = (
            float(np.interp(0, log_strains, [each[name] for each in pair]))
            for name in ("requests_per_hour", "concurrent_sessions")
        )
        return max(rate, pair[0]["requests_per_hour"]), round(sessions)
