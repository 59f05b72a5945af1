"""Ranks designs at about one short run each, where a capacity takes over a dozen full ones.

All entrants meet the same sessions, at the load that the best of them can just carry. Those that
miss the SLO there are out. While the leader has room to spare, the load rises for the rest.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from agenttrace.experiment.evaluator import Row
from agenttrace.studies.capacity.search import Candidate, Sweep, bracket, short_run

# Near the limit, strain grows about as this power of the rate of requests.
_STRAIN_POWER = 6
# Under this, strain is mostly what an idle cluster would have, and says nothing of its room.
_LEAST_STRAIN = 0.3
# Between these, the leader is near enough to its limit for a run to rank the entrants.
_TELLING_STRAINS = (0.75, 1.5)
_LEAST_RISE = 1.03
# An entrant ties with the leader if it has this share of its capacity.
_TIED_SHARE = 0.99


def _promise(run: Row) -> float:
    """The capacity that one run suggests."""
    rate = max(run["requests_per_hour"], 1e-9)
    return float(rate / max(run["strain"], _LEAST_STRAIN) ** (1 / _STRAIN_POWER))


def winner(shares: dict[Candidate, float]) -> Candidate:
    """The first entrant that ties with the leader."""
    return next(entrant for entrant, share in shares.items() if share >= _TIED_SHARE)


class Races:
    """Makes no run twice, however many races a design enters."""

    def __init__(self) -> None:
        self._run = functools.cache(short_run)
        self._rough: dict[Candidate, Sweep] = {}

    def rough(self, candidate: Candidate, near: float) -> Sweep:
        if candidate not in self._rough:
            self._rough[candidate] = bracket(candidate, near, self._run)
        return self._rough[candidate]

    def run(
        self, entrants: Sequence[Candidate], sessions: int, each: Callable[..., Iterable[Any]] = map
    ) -> tuple[dict[Candidate, float], int]:
        """Each entrant's share of the leader's capacity, and the load at which the race ended."""
        shares, ranked_at = dict.fromkeys(entrants, 1.0), 0
        least, most = _TELLING_STRAINS
        while len(entrants) > 1:
            found = each(functools.partial(self._run, sessions=sessions), entrants)
            runs = dict(zip(entrants, found, strict=True))
            promises = {one: _promise(run) for one, run in runs.items()}
            leader = max(promises, key=promises.__getitem__)
            strain = runs[leader]["strain"]
            if strain > most and ranked_at:
                return shares, ranked_at
            shares |= {one: promise / promises[leader] for one, promise in promises.items()}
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
