"""Finds the best design at each level of deployability, without sizing every pair of parts."""

from dataclasses import replace

from agenttrace.base.errors import UnsupportedError
from agenttrace.engines.support import MARKS, ORACLE, PATCH
from agenttrace.experiment.cluster.scenario import Design, Scenario
from agenttrace.experiment.cluster.simulator import UnsupportedPartError
from agenttrace.experiment.evaluator import for_each
from agenttrace.experiment.options import STOCK
from agenttrace.studies.capacity.runs import measure
from agenttrace.studies.plan.questions import Question
from agenttrace.studies.plan.result import BASELINE, RECOMMENDED
from agenttrace.studies.plan.sizing import NEAR_BEST, ONLINE, Point, Sizing

_EASIEST_FIRST = (ONLINE, *MARKS)
_NONE_UNPATCHED = "none of these designs runs unpatched. See `agenttrace list deployability`."
# A design's strain in one run, its mark, and the design.
_Run = tuple[float, str, Design]


def answers_by_role(
    sizing: Sizing, question: Question, routers: list[Design], policies: list[Design]
) -> dict[str, Point]:
    """The recommended one comes first. A design that is harder to deploy has a row only if it does
    better than all the easier ones."""
    points: list[Point] = []
    kept: dict[str, Point] = {}
    for design in (
        _finalists(sizing, question, routers, policies) if question.is_cluster else policies
    ):
        try:
            points.append(question.answer(sizing, design))
        except UnsupportedPartError as refusal:
            if not design.is_optional:
                raise
            sizing.evaluator.unsupported[refusal.label] = refusal.reason
    for point in sorted(points, key=lambda each: _EASIEST_FIRST.index(each.row["mark"])):
        if all(_is_better(point, other) for other in kept.values()):
            kept[point.row["mark"]] = point
    deployable = [mark for mark in kept if mark not in (PATCH, ORACLE)]
    if not deployable:
        raise UnsupportedError(_NONE_UNPATCHED)
    answers = {RECOMMENDED: kept.pop(deployable[-1]), **kept}
    router = "round-robin" if question.is_cluster else policies[0].router
    plain = replace(policies[0], router=router, policy="lru")
    if all(plain.parts() != point.scenario.parts() for point in answers.values()):
        answers[BASELINE] = question.answer(sizing, plain)
    return answers


def _is_better(one: Point, other: Point) -> bool:
    """By meeting the target on less, or else by carrying clearly more."""
    if one.meets_target != other.meets_target:
        return one.meets_target
    if one.meets_target and one.size != other.size:
        return one.size < other.size
    return one.headroom > NEAR_BEST * other.headroom


def _finalists(
    sizing: Sizing, question: Question, routers: list[Design], policies: list[Design]
) -> list[Design]:
    """The best at each mark. One that cannot run on the first design's hardware is passed on
    untried."""
    if not routers[1:] and not policies[1:]:
        return routers
    lead = question.answer(sizing, usual_router(routers))
    runs, untried = _contest(sizing, lead, routers, policies)
    by_mark = {mark: design for _, mark, design in sorted(runs, key=lambda run: -run[0])}
    return [*by_mark.values(), *untried]


def best_deployable(
    sizing: Sizing, base: Scenario, routers: list[Design], policies: list[Design]
) -> Design:
    """On this hardware, the design that is least strained among those that run unpatched."""
    first = sizing.evaluator.place(usual_router(routers), base)
    runs = [(0.0, sizing.mark(first), routers[0])]
    if routers[1:] or policies[1:]:
        runs, untried = _contest(sizing, sizing.point(first), routers, policies)
        # This says why each cannot run, or refuses one that was named.
        sizing.evaluator.runnable([usual_router(routers), *untried], [base])
    _, mark, design = _best(runs)
    if mark in (PATCH, ORACLE):
        raise UnsupportedError(_NONE_UNPATCHED)
    return design


def usual_router(routers: list[Design]) -> Design:
    """One that keeps each session on its replica, or else the first."""
    by_name = {one.router: one for one in routers}
    return by_name.get(STOCK["router"]) or by_name.get("consistent-hash") or routers[0]


def _best(runs: list[_Run]) -> _Run:
    return min(runs, key=lambda run: (run[1] in (PATCH, ORACLE), run[0]))


def _contest(
    sizing: Sizing, lead: Point, routers: list[Design], policies: list[Design]
) -> tuple[list[_Run], list[Design]]:
    """One run each at the lead's limit: every router, and then every policy with the best router.
    Also returns the designs that cannot run there."""
    evaluator, untried = sizing.evaluator, []
    base, sessions = lead.scenario, round(lead.row["concurrent_sessions"] or 1)
    if base.cluster.ranks == 1 and routers[1:]:
        # On one replica all routers are alike.
        base, sessions = replace(base, cluster=base.cluster.but(replicas=2)), 2 * sessions

    def strain(scenario: Scenario) -> float:
        return float(measure((evaluator, scenario), sessions)["strain"])

    def tried(designs: list[Design]) -> list[_Run]:
        placed = {}
        for design in designs:
            try:
                placed[design] = evaluator.place(design, base)
            except UnsupportedPartError:
                untried.append(design)
        scenarios = list(placed.values())
        strains = for_each("Comparing designs", strain, scenarios, scenarios)
        return list(zip(strains, map(sizing.mark, scenarios), placed, strict=True))

    runs = tried(routers)
    router = _best(runs)[2].router
    return runs + tried([replace(one, router=router) for one in policies[1:]]), untried
