"""The search for the best whole deployment on the present GPUs, and for each change alone."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from agenttrace.base.cores import on_all_cores
from agenttrace.base.errors import InputError
from agenttrace.engines.plugin_flags import runs_plugin
from agenttrace.engines.support import ORACLE, PATCH, Engine
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.scenario import PARTS, Design, Scenario
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.studies.advise.changes import KINDS, Change
from agenttrace.studies.advise.race import Races, winner
from agenttrace.studies.capacity.limit import Limit
from agenttrace.studies.capacity.runs import QUICK_LENGTH, Candidate, Sweep, is_nearly_heavy

# In the order in which a round settles them. They keep the GPUs, the agent and the answers.
SEARCHED_KINDS = (
    *("tier mode", "speculation", "layout", "pools", "queue", "routing", "step", "cap"),
    *("batch", "tier"),
)
# The kinds that go back to their present values to make room for a change, tried in this order.
_GIVING_WAY = (
    *((), ("cap",), ("queue",), ("speculation",), ("speculation", "layout")),
    *(("pools", "queue", "routing"), ("pools", "queue", "routing", "speculation", "layout")),
)
# A value with less than this share of its race's best capacity enters no later round.
_PROMISING_SHARE = 0.9

Changes = tuple[Change, ...]


class Deployments:
    """The present deployment, and what changes make of it."""

    def __init__(
        self, evaluator: Evaluator, design: Design, base: Scenario, engine: Engine
    ) -> None:
        self._design, self._engine = design, engine
        # Rebuilt as a change rebuilds it, so that one which changes nothing gives its equal.
        self._base = replace(base, cluster=base.cluster.but())
        self._evaluator = evaluator
        self._with_what_ifs = functools.cache(evaluator.with_what_ifs)
        self._may_patch = engine.mark_of(design, base.cluster) in (PATCH, ORACLE)
        self._may_be_untried = _is_untried(design, base.cluster)

    def applied(self, changes: Iterable[Change]) -> tuple[Cluster, dict[str, Any]]:
        """The cluster that they make, and the options of ``capacity`` that say the same."""
        cluster, options = self._base.cluster, dict[str, Any]()
        for change in sorted(changes, key=lambda change: KINDS.index(change.kind)):
            options |= (own := change.options(cluster))
            cluster = cluster.but(**{name: own[name] for name in own.keys() - {*PARTS, "what_if"}})
        return cluster, options

    def changed(self, changes: Iterable[Change]) -> Candidate:
        """Raises InputError if the cluster, the engine or the logs do not allow them."""
        cluster, options = self.applied(changes)
        design = replace(self._design, **{part: options[part] for part in PARTS & options.keys()})
        if self._engine.mark_of(design, cluster) == PATCH and not self._may_patch:
            raise InputError(f"{self._engine.name} cannot run it with the rest of the deployment")
        if _is_untried(design, cluster) and not self._may_be_untried:
            raise InputError("the plug-in has not been run with speculation or data parallelism")
        own = (
            self._with_what_ifs((options["what_if"],)) if "what_if" in options else self._evaluator
        )
        return own, own.place(design, replace(self._base, cluster=cluster))

    def possible(self, choices: Iterable[Changes]) -> tuple[dict[Candidate, Changes], str]:
        """Each distinct deployment with the first choice that gives it, and the last refusal."""
        found: dict[Candidate, Changes] = {}
        refusal = ""
        for choice in choices:
            try:
                found.setdefault(self.changed(choice), choice)
            except InputError as reason:
                refusal = str(reason).rstrip(".")
        return found, refusal


def _is_untried(design: Design, cluster: Cluster) -> bool:
    """The plug-in has been tested with neither speculation nor data parallelism."""
    has_either = any(group.speculation or group.ranks > 1 for group in cluster.groups)
    return has_either and runs_plugin(design, cluster)


def rivals_alone(
    deployments: Deployments, changes: Sequence[Change]
) -> tuple[list[dict[Candidate, Changes]], dict[str, str]]:
    """For each kind and family, the deployments that its values make of the present one. Also why
    some make none."""
    present, fields, refusals = deployments.changed(()), [], {}
    for key in dict.fromkeys((change.kind, change.family) for change in changes):
        values = [change for change in changes if (change.kind, change.family) == key]
        entrants, refusal = deployments.possible((change,) for change in values)
        if others := {one: choice for one, choice in entrants.items() if one != present}:
            fields.append(others)
        elif not entrants:
            refusals[values[-1].name.partition(" (")[0]] = refusal
    return fields, refusals


def quickly_best(entrants: dict[Candidate, Changes], sessions: int) -> tuple[Changes, Limit]:
    """The winner of a race that starts at this load, with its capacity from a few runs."""
    races = Races()
    shares, sessions = races.run(list(entrants), sessions)
    best = winner(shares)
    # What a router gains depends on how many replicas it has to choose among.
    may_halve = all(change.kind != "routing" for change in entrants[best][-1:])
    return entrants[best], races.quick_limit(best, sessions, may_halve)


def best_changes(
    deployments: Deployments, changes: list[Change], sessions: int
) -> tuple[Changes, Sweep | None]:
    """One kind at a time, its moves race with the other kinds held at their best so far. It starts
    with the largest tier and the first router, since few layouts do well without them. Under a
    heavy load, the races' runs also give the winner's rough limit."""
    values = {kind: [one for one in changes if one.kind == kind] for kind in SEARCHED_KINDS}
    left = {kind: _moves(values[kind], values["layout"]) for kind in SEARCHED_KINDS}
    races, tier, router = Races(each=on_all_cores), values["tier"][-1:], values["routing"][:1]
    starts, _ = deployments.possible([(*tier, *router), (*tier,), ()])
    start, best = next(iter(starts.items()))
    sessions = max(1, round(races.rough(start, sessions).sessions))
    for turn, kind in enumerate(SEARCHED_KINDS * 2):
        if turn == len(SEARCHED_KINDS):
            # A second round settles close calls by longer runs. A heavy load has no time for it.
            if is_nearly_heavy(start[0], sessions):
                break
            races = Races(QUICK_LENGTH, on_all_cores)
        without = tuple(change for change in best if change.kind != kind)
        rivals = {move: _after(move, without, deployments, changes) for move in left[kind]}
        entrants, _ = deployments.possible([without, *filter(None, rivals.values()), best])
        shares, sessions = races.run(list(entrants), sessions)
        best = entrants[winner(shares)]
        left[kind] = [
            move
            for move, choice in rivals.items()
            if choice and shares[deployments.changed(choice)] >= _PROMISING_SHARE
        ]
    # A move may have brought along a value that the present deployment already has.
    for change in best:
        others = tuple(one for one in best if one is not change)
        best = others if deployments.changed(best) in deployments.possible([others])[0] else best
    is_slow = is_nearly_heavy(start[0], sessions)
    rough = races.rough(deployments.changed(best), sessions) if is_slow else None
    return tuple(sorted(best, key=lambda change: KINDS.index(change.kind))), rough


def _moves(values: list[Change], layouts: list[Change]) -> list[Changes]:
    """Each value by itself, and then with each layout if it changes which of those is best."""
    with_layouts = ((layout, one) for layout in layouts for one in values if one.with_each_layout)
    return [*((one,) for one in values), *with_layouts]


def _after(
    move: Changes, others: Changes, deployments: Deployments, every: list[Change]
) -> Changes:
    """The other changes with this move and its helpers, or nothing if it can never run. Where it
    cannot run with them all, some are dropped. A dropped router gives way to the first on offer."""
    helpers = [one for one in every if one.name in move[-1].helpers]
    router = [one for one in every if one.kind == "routing"][:1]
    for gone in _GIVING_WAY:
        kept = [one for one in (*others, *helpers) if one.kind not in gone]
        made = (*kept, *(router if "routing" in gone else ()), *move)
        choice = tuple({one.kind: one for one in made}.values())
        if deployments.possible([choice])[0]:
            return choice
    return ()
