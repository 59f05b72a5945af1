"""What the plug-in decides, apart from how vLLM is told."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from agenttrace_predictors.plugin import metrics, pacing, retention, turns
from agenttrace_predictors.plugin.costs import Step, StepCosts
from agenttrace_predictors.plugin.history import Turn, declared
from agenttrace_predictors.plugin.memories import Memories, Stay
from agenttrace_predictors.plugin.models import Models

# vLLM's Request, of which only public attributes are read.
Request = Any
# A request that vLLM did not take when it was offered is offered again after this long.
_RETRY_S = 0.25
# One that does not fit is looked at again after this long, or when a request comes or ends.
_FULL_S = 1.0


@dataclass(frozen=True)
class Replica:
    step_tokens: int
    # The cap on a prefill's chunk while other requests are there, or 0.
    chunk_tokens: int
    decode_tokens: int
    max_running: int
    tool_call_ids: frozenset[int]


@dataclass(eq=False)
class Call:
    request: Request
    stay: Stay
    arrival_s: float
    cached_tokens: int
    first_token_s: float = math.inf
    retry_s: float = 0.0


class Policy:
    def __init__(self, replica: Replica, memories: Memories, models: Models) -> None:
        self.replica, self.memories, self.models = replica, memories, models
        self.costs, self.sizes = StepCosts(), turns.BatchSizes()
        self.calls: dict[str, Call] = {}
        # Those with a prompt to compute. The rest are streams.
        self.prefilling: dict[str, Call] = {}
        # No prefill can start before this stream has this many tokens, unless something happens.
        self.quiet_until: tuple[Request, int] | None = None
        self._blocked_until_s = 0.0
        # The streams that are left out of steps for now, and since when.
        self.resting: dict[str, float] = {}
        # How many streams were chosen to run, and for how many more steps that choice holds.
        self._turn_streams = self.turn_steps = 0
        # The steps under way: when each was scheduled, its size, and whose first token it gives.
        self._steps: deque[tuple[float, Step, list[Call]]] = deque()
        self._step_ended_s = 0.0

    def arrive(self, request: Request, now_s: float) -> None:
        stay = self.memories.arrive(request.block_hashes[:], request.num_prompt_tokens)
        call = Call(request, stay, now_s, stay.cached_tokens)
        self.calls[request.request_id] = self.prefilling[request.request_id] = call
        self.wake()

    def wake(self) -> None:
        self.quiet_until, self._blocked_until_s = None, 0.0

    def finish(self, request: Request, now_s: float) -> None:
        self.prefilling.pop(request.request_id, None)
        self.resting.pop(request.request_id, None)
        self._predict(call := self.calls.pop(request.request_id), now_s)
        has_run = bool(request.num_computed_tokens or request.num_preemptions)
        self.memories.leave(call.stay, request.block_hashes, request.num_prompt_tokens, has_run)
        self._count(call, now_s)
        self.wake()

    def _predict(self, call: Call, now_s: float) -> None:
        request, context, settings = call.request, call.stay.context, self.models.settings
        marks = self.replica.tool_call_ids
        turn = Turn(
            call.arrival_s,
            now_s - call.arrival_s,
            request.num_prompt_tokens,
            request.num_output_tokens,
            not marks.isdisjoint(request.output_token_ids) if marks else None,
        )
        has_ended, wait_s = declared(request.session_id)
        rates, slope = retention.unpredicted_rates(np.array([has_ended])), 0.0
        if reuse := self.models.reuse:
            inputs: Any = context.history.inputs(turn)
            answer = reuse.predict(**inputs, declared_end=has_ended, declared_wait_s=wait_s)
            rates, slope = answer["retention"][None], self.costs.attention_s / self.costs.token_s
        worth = retention.worth_of(rates, np.array([turn.input_tokens]), slope, settings.cost_power)
        context.history, context.idle_since_s = context.history.after(turn), now_s
        context.worth = worth[0].tolist()
        if self.memories.host is None and (reuse or context.history.count > 1):
            context.pinned_until_s = (
                now_s + retention.pin_lengths_s(rates, settings.pin_rate).item()
            )

    def _count(self, call: Call, now_s: float) -> None:
        settings, later_tokens = self.models.settings, call.request.num_output_tokens - 1
        is_late = min(call.first_token_s, now_s) - call.arrival_s > settings.slo_ttft_s
        is_slow = 0 < later_tokens * settings.slo_tpot_s < now_s - call.first_token_s
        metrics.REQUESTS.labels("ttft" if is_late else "tpot" if is_slow else "none").inc()
        metrics.BUNDLE_LOADS.set(self.models.loads)
        metrics.TOKEN_SECONDS.set(self.costs.token_s)

    def take_turns(self, unready: Callable[[Request], bool], now_s: float) -> None:
        """Chooses again who rests, at the end of a turn or once a stream has come or gone."""
        streams = len(self.calls) - len(self.prefilling)
        if self.turn_steps > 0 and streams - len(self.resting) == self._turn_streams:
            return
        if (size := self.sizes.best(streams)) < streams or self.resting:
            settings, leads_s = self.models.settings, self._leads_s(unready, now_s)
            max_rest_s = settings.max_rest * settings.slo_ttft_s
            self.resting = turns.resting(leads_s, self.resting, size, max_rest_s, now_s)
            self.quiet_until = None
        self._turn_streams, self.turn_steps = streams - len(self.resting), turns.TURN_STEPS

    def _leads_s(self, unready: Callable[[Request], bool], now_s: float) -> dict[str, float]:
        tpot_s = self.models.settings.slo_tpot_s
        return {
            key: tpot_s * (_generated(call.request) - 1) - (now_s - call.first_token_s)
            for key, call in self.calls.items()
            if key not in self.prefilling and not unready(call.request)
        }

    def plan(self, unready: Callable[[Request], bool], now_s: float) -> dict[str, int]:
        """The tokens that each prefill may take in the next step. The others get none."""
        stream, tokens = self.quiet_until or (None, 0)
        if stream and _generated(stream) < tokens and not unready(stream):
            return {}
        settings, now_s = self.models.settings, self._next_start_s(now_s)
        if now_s < self._blocked_until_s and not any(
            call.request.num_computed_tokens for call in self.prefilling.values()
        ):
            return {}
        ready = [
            c for c in self.prefilling.values() if c.retry_s <= now_s and not unready(c.request)
        ]
        prefills = [self._prefill(call, now_s) for call in ready]
        leads_s = self._leads_s(unready, now_s)
        slack_s = pacing.slack_s(leads_s.values(), sum(each.work_s for each in prefills), settings)
        admitted = [call for call in self.calls.values() if call.request.num_computed_tokens]

        def admit(prefill: pacing.Prefill) -> bool:
            call = self.calls[prefill.key]
            if now_s < self._blocked_until_s or len(admitted) >= self.replica.max_running:
                return False
            if admitted and not self._fits(call, prefill, admitted, now_s):
                self._blocked_until_s = now_s + _FULL_S
                return False
            admitted.append(call)
            return True

        budget = self.replica.step_tokens - self.replica.decode_tokens * len(leads_s)
        most_tokens = (len(self.calls) > 1 and self.replica.chunk_tokens) or budget
        planned = pacing.chunks(prefills, slack_s, budget, most_tokens, admit, settings)
        short_s, self.quiet_until = settings.burst * settings.slo_ttft_s - slack_s, None
        if short_s > 0 and not planned and len(ready) == len(self.prefilling):
            # A token adds less than the TPOT target to a stream's lead.
            slowest = next(self.calls[key].request for key in leads_s if leads_s[key] == slack_s)
            self.quiet_until = slowest, _generated(slowest) + int(1 + short_s / settings.slo_tpot_s)
        return planned

    def _prefill(self, call: Call, now_s: float) -> pacing.Prefill:
        request = call.request
        end, is_resumed = request.num_tokens, request.num_output_tokens > 0
        start = min(request.num_computed_tokens or call.cached_tokens, end - 1)
        work_s, waited_s = self.costs.work_s(start, end), now_s - call.arrival_s
        is_admitted = request.num_computed_tokens > 0
        return pacing.Prefill(
            request.request_id, end - start, work_s, waited_s, is_admitted, is_resumed
        )

    def _fits(
        self, call: Call, prefill: pacing.Prefill, admitted: list[Call], now_s: float
    ) -> bool:
        """vLLM sets nothing aside for the prefills that it has admitted, and knows of no pins. A
        pin only keeps requests out, so vLLM's metrics count its blocks as free."""
        memories, settings = self.memories, self.models.settings
        running = [each for each in admitted if each.request.num_computed_tokens]
        owed = sum(max(0, c.request.num_tokens - c.request.num_computed_tokens) for c in running)
        kept = {each.stay.context for each in (*admitted, call)}
        if memories.host is None and not prefill.is_urgent(settings):
            kept.update(c.stay.context for c in self.prefilling.values() if c.stay.is_warm)
            if not call.stay.is_warm and prefill.waited_s < settings.pin_wait * settings.slo_ttft_s:
                kept.update(each for each in memories.gpu.depths if each.pinned_until_s > now_s)
        return memories.have_room(kept, {each.stay.context for each in running}, owed)

    def refused(self, key: str, blocks_others: bool, now_s: float) -> None:
        if blocks_others:
            self._blocked_until_s = now_s + _RETRY_S
        else:
            self.calls[key].retry_s = now_s + _RETRY_S

    def _next_start_s(self, now_s: float) -> float:
        """vLLM may schedule a step while the one before it runs."""
        end_s = self._step_ended_s
        for scheduled_s, step, _ in self._steps:
            end_s = max(end_s, scheduled_s) + self.costs.predicted_s(step)
        return max(now_s, end_s)

    def scheduled(self, tokens: dict[str, int], preempted: Iterable[str], now_s: float) -> None:
        """Requests already count these ``tokens`` as computed."""
        self._preempted(preempted)
        self.turn_steps -= 1
        chunks = [(self.prefilling[key], tokens[key]) for key in self.prefilling.keys() & tokens]
        if not chunks:
            self._steps.append((now_s, (1, len(tokens), 0, 0), []))
            return
        depths = sum(
            count * (call.request.num_computed_tokens - count / 2) for call, count in chunks
        )
        step = 1, len(tokens) - len(chunks), sum(count for _, count in chunks), depths
        started: list[Call] = []
        self._steps.append((now_s, step, started))
        for call, _ in chunks:
            request = call.request
            self.memories.computed(call.stay.context, request.num_computed_tokens)
            if request.num_computed_tokens >= request.num_tokens:
                del self.prefilling[request.request_id]
                if call.first_token_s == math.inf:
                    call.first_token_s = self._next_start_s(now_s)
                    started.append(call)

    def step_ended(self, now_s: float) -> None:
        scheduled_s, step, started = self._steps.popleft()
        took_s, self._step_ended_s = now_s - max(scheduled_s, self._step_ended_s), now_s
        if step[2] and took_s > 0:
            self.costs.observe(step, took_s)
        elif step[1] and took_s > 0:
            self.sizes.observe(int(step[1]), took_s)
        for call in started:
            call.first_token_s = now_s

    def reset(self, preempted: Iterable[str], gpu: bool, host: bool) -> None:
        self._preempted(preempted)
        self.memories.reset([call.stay.context for call in self.calls.values()], gpu, host)

    def _preempted(self, keys: Iterable[str]) -> None:
        for key in keys:
            if call := self.calls.get(key):
                self.prefilling[key], call.cached_tokens = call, 0
                self.resting.pop(key, None)
                self.wake()


def _generated(request: Request) -> int:
    """With the tokens of a step that is under way."""
    return int(request.num_output_tokens + request.num_output_placeholders)
