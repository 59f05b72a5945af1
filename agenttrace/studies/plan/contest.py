"""Finds the best design at each level of deployability, without sizing every pair of parts."""

from dataclasses import replace

from agenttrace.base.progress import announce
from agenttrace.experiment.cluster.scenario import Design
from agenttrace.studies.plan.designs import Candidates
from agenttrace.studies.plan.points import Point, Points
from agenttrace.studies.plan.questions import Question, nearest
from agenttrace.studies.plan.support import ORACLE

# Designs are compared near the frontier of a good one, and this router needs no models.
_STRONG_ROUTER = "lmetric"
# Among twenty policies, one gains this much by chance.
_NOISE = 0.002


def finalists(
    question: Question, points: Points, candidates: Candidates, levels: tuple[str, ...]
) -> dict[str, Design]:
    """By level. A level that has nothing better than the easier ones is left out."""
    found: dict[str, Design] = {}
    for level in levels:
        announce(f"Comparing designs marked {level!r} or easier to deploy")
        earlier = list(found.values())[-1:]
        lead = _lead(question, candidates, earlier, level)
        if lead is None:
            continue
        challenger = _challenger(points, candidates, lead, question, level)
        answers = [question.answer(design, level) for design in (*earlier, challenger, lead.design)]
        winner = question.best([answer for answer in answers if answer])
        # The winner may be easier to deploy than this level, and then outdoes those in between.
        easier = levels[: levels.index(winner.mark)]
        found = {mark: found[mark] for mark in easier if mark in found}
        found[winner.mark] = winner.design
    return found


def _lead(
    question: Question, candidates: Candidates, earlier: list[Design], level: str
) -> Point | None:
    """The best of the last level's winner, or else the first design that can run, and the same with
    a strong router."""
    every = (candidates.design(r, p) for p in candidates.policies for r in candidates.routers)
    designs = earlier or every
    first = next(filter(None, (question.answer(design, level) for design in designs)), None)
    if first is None or _STRONG_ROUTER not in candidates.routers or level == ORACLE:
        return first
    strong = question.answer(replace(first.design, router=_STRONG_ROUTER), level)
    return question.best([first, strong]) if strong else first


def _challenger(
    points: Points, candidates: Candidates, lead: Point, question: Question, level: str
) -> Design:
    """Every router with the lead's policy, then every policy with the best of those."""
    layouts = question.telling_layouts(lead, level)
    routers = [lead.design.router] if level == ORACLE else candidates.routers
    designs = [lead.design, *(replace(lead.design, router=router) for router in routers)]
    best = nearest(points.measure(dict.fromkeys(designs), layouts, level))
    designs = [best.design, *(replace(best.design, policy=each) for each in candidates.policies)]
    other = nearest(points.measure(dict.fromkeys(designs), [best.layout], level))
    matters = other.margin - best.margin > _NOISE or other.meets_target != best.meets_target
    return other.design if matters else best.design
