"""Decides whether a newly fitted bundle should replace the present one."""

from collections.abc import Iterator, Sequence
from typing import Any

from agenttrace.base.wording import counted
from agenttrace.training.evaluation import MIN_SESSIONS, Evaluation
from agenttrace.training.registry import TRAINERS

# A predictor that fell back to its baseline differs from it only by rounding.
_TIE = 1e-3
# A loss this much higher is refused even where the sessions are too few to make it certain.
_MOST_WORSENING = 0.05


def judge(
    evaluation: Evaluation, sessions: int, fitted: Sequence[str], old: Sequence[str]
) -> dict[str, Any]:
    """``evaluation`` is of the predictors ``fitted``, against those of the ``old`` bundle, on so
    many sessions that neither saw."""
    reasons = [f"the new bundle has no {name}" for name in old if name not in fitted]
    if sessions < MIN_SESSIONS:
        reasons.append(
            f"only {counted(sessions, 'held-out session')} new to both bundles; "
            f"{MIN_SESSIONS} are needed to judge"
        )
    else:
        reasons += [
            f"{name} could not be scored" for name in fitted if name not in evaluation.metrics
        ]
        reasons += _objections(evaluation)
    return {"promoted": not reasons, "reasons": reasons, "sessions": sessions}


def _objections(evaluation: Evaluation) -> Iterator[str]:
    gains = []
    for name, scores in evaluation.metrics.items():
        loss, baseline = TRAINERS[name].loss, TRAINERS[name].headlines[TRAINERS[name].loss]
        value, simple = scores[loss], scores[str(baseline)]
        gains.append(value < simple * (1 - _TIE))
        if value > simple * (1 + _TIE):
            yield f"{name} loses to its simple baseline: {loss} {value:.3g} against {simple:.3g}"
        change = scores.get(f"{loss}_change", 0)
        if change > _MOST_WORSENING or scores.get(f"{loss}_change_low", 0) > _TIE:
            yield f"{name} is worse than the present one: {loss} is {change:.1%} higher"
    if not any(gains):
        yield "no predictor beats its simple baseline"
