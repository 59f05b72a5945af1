"""Which prefills a step takes on. Its twin is agenttrace/core/cluster/queues/slack.c.

A stream's lead is how far it is ahead of its TPOT target. Prefills stall every stream, so they run
in bursts no longer than the least lead, with the least work first.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from agenttrace_predictors.plugin.settings import Settings

# A stream this far behind is given up.
LOST_S = 1.0


class Prefill(NamedTuple):
    key: str
    tokens: int
    work_s: float
    waited_s: float
    is_admitted: bool
    # It was preempted, so its stream has begun.
    is_resumed: bool = False

    def is_urgent(self, settings: Settings) -> bool:
        return self.is_resumed or self.waited_s >= settings.max_wait * settings.slo_ttft_s

    def rank(self, settings: Settings) -> tuple[int, float]:
        if self.is_urgent(settings):
            return 0, -self.waited_s
        is_late = self.waited_s + self.work_s > settings.slo_ttft_s
        late_s = is_late * settings.late * settings.slo_ttft_s
        return 1, self.work_s - settings.aging * self.waited_s + late_s


def slack_s(leads_s: Iterable[float], owed_s: float, settings: Settings) -> float:
    """The least lead. The more prefill is owed, the more streams are left out of it."""
    kept_s = sorted(lead_s for lead_s in leads_s if lead_s >= -LOST_S)
    left_out = (owed_s / (settings.backlog * settings.slo_ttft_s)) ** 2
    return kept_s[int(left_out)] if left_out < len(kept_s) else math.inf


def chunks(
    prefills: Iterable[Prefill],
    slack_s: float,
    budget_tokens: int,
    most_tokens: int,
    admit: Callable[[Prefill], bool],
    settings: Settings,
) -> dict[str, int]:
    """The tokens for each prefill that gets any, in order: at most ``most_tokens``. None is
    admitted past one that ``admit`` refuses, or a long prompt could wait for ever."""
    left_s = slack_s if slack_s >= settings.burst * settings.slo_ttft_s else 0
    planned, may_admit = {}, True
    for prefill in sorted(prefills, key=lambda each: each.rank(settings)):
        is_urgent = prefill.is_urgent(settings)
        if budget_tokens <= 0 or (left_s <= 0 and not is_urgent):
            break
        if not prefill.is_admitted and not (may_admit := may_admit and admit(prefill)):
            continue
        share = 1 if is_urgent else min(1, left_s / prefill.work_s)
        planned[prefill.key] = min(budget_tokens, most_tokens, math.ceil(share * prefill.tokens))
        budget_tokens -= planned[prefill.key]
        left_s -= prefill.work_s
    return planned
