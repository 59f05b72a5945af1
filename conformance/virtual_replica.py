"""One vLLM replica on a virtual clock, which a step's cost advances.

A driver repeats three things. At the earliest of its own events and the replicas' ``step_end_s``,
it calls ``end_step`` on the replicas that are due; then it submits what arrives at that moment;
then it calls ``begin_step`` on every replica.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from vllm.sampling_params import SamplingParams
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

from agenttrace.hardware.cost import Cost
from host_copies import HostCopies
from vllm_scheduler import Layers, create_scheduler

TOOL_CALL_TOKEN = 7


@dataclass
class Call:
    """A request, and what became of it.

    Each of ``prefix_ids`` covers ``tokens_per_id`` of the prompt, and stands for the whole prefix
    that ends there. The rest of the prompt, and the reply, are like no other request's.
    """

    number: int
    prefix_ids: Sequence[int]
    tokens_per_id: int
    input_tokens: int
    output_tokens: int
    calls_tool: bool = True

    arrival_s: float = math.nan
    first_token_s: float = math.nan
    finish_s: float = math.nan
    hit_tokens: int | None = None
    preemptions: int = 0

    def block_hash(self, end_tokens: int) -> bytes:
        place = end_tokens // self.tokens_per_id - 1
        if end_tokens <= self.input_tokens and place < len(self.prefix_ids):
            return b"%d" % self.prefix_ids[place]
        return b"%d:%d" % (self.number, end_tokens)


class VirtualReplica:
    """Steps take the time that ``cost`` gives them. ``plugin`` has the plug-in's options."""

    def __init__(
        self,
        capacity_tokens: int,
        cost: Cost,
        layers: Layers = Layers(),  # noqa: B008
        *,
        host_tokens: int = 0,
        host_tokens_per_s: float = math.inf,
        step_tokens: int = 8192,
        max_running: int = 256,
        long_prefill_tokens: int = 0,
        plugin: dict | None = None,
    ) -> None:
        self.scheduler = create_scheduler(
            capacity_tokens,
            host_tokens,
            layers,
            step_tokens,
            max_running,
            long_prefill_tokens,
            plugin,
        )
        self._now_s, self._plugin = 0.0, getattr(self.scheduler, "plugin", None)
        if plugin is not None:
            self.scheduler.clock = lambda: self._now_s
            marks = frozenset([TOOL_CALL_TOKEN])
            self._plugin.replica = replace(self._plugin.replica, tool_call_ids=marks)
        self.step_end_s = math.inf
        self._cost, self._block_size = cost, layers.block_size
        self._copies = HostCopies(layers.block_size / host_tokens_per_s)
        self._calls: dict[str, Call] = {}

    @property
    def oldest_arrival_s(self) -> float:
        return min((call.arrival_s for call in self._calls.values()), default=math.inf)

    def submit(self, call: Call, now_s: float) -> None:
        size, self._now_s = self._block_size, now_s

        def new_hashes(request: Request) -> list[bytes]:
            first_end = (len(request.block_hashes) + 1) * size
            return [call.block_hash(end) for end in range(first_end, request.num_tokens + 1, size)]

        self._calls[str(call.number)] = call
        reply = SamplingParams(max_tokens=call.output_tokens, ignore_eos=True)
        prompt = np.zeros(call.input_tokens, np.int32)
        self.scheduler.add_request(
            Request(str(call.number), prompt, reply, None, block_hasher=new_hashes)
        )
        if self.step_end_s < math.inf:
            self._cut(now_s)

    def begin_step(self, now_s: float) -> None:
        """Does nothing while a step is under way, or if there is no work."""
        if self.step_end_s < math.inf or not self.scheduler.get_num_unfinished_requests():
            return
        self._now_s = now_s
        self._batch = batch = self.scheduler.schedule()
        for new in batch.scheduled_new_reqs:
            if self._calls[new.req_id].hit_tokens is None:
                self._calls[new.req_id].hit_tokens = new.num_computed_tokens
        cost, contexts, prefill_tokens, prefill_s = self._cost, [], 0, 0.0
        steps = [1] if batch.preempted_req_ids else []
        for key, tokens in batch.num_scheduled_tokens.items():
            request = self.scheduler.requests[key]
            end = request.num_computed_tokens
            if tokens == 1 and end == request.num_tokens and request.num_output_tokens:
                contexts.append(end)
                steps.append(self._steps_alike(request))
            else:
                prefill_tokens += tokens
                prefill_s += cost.prefill_work_s(end - tokens, end)
                prefill_s += cost.prefix_token_s * (end - tokens)
                steps.append(1)
        if self._plugin and self._plugin.prefilling:
            stream, tokens = self._plugin.quiet_until or (None, 1)
            steps.append(max(1, tokens - (stream.num_output_tokens if stream else 0)))
        if self._plugin:
            steps.append(self._plugin.turn_steps + 1)
        count, longest = len(contexts), max(contexts, default=0)
        later = np.array([0, bool(count)])
        read, read_next = cost.read_tokens(count, sum(contexts) + count * later, longest + later)
        self._start_s, self._growth_s = now_s, cost.kv_read_s * (read_next - read)
        self._first_s = float(cost.step_time_s(count, read, prefill_tokens, prefill_s))
        self._take(min(steps, default=1))
        if batch.kv_connector_metadata:
            self._copies.start(batch.kv_connector_metadata, now_s)
        if self._copies.next_end_s < math.inf:
            self._cut(max(now_s, self._copies.next_end_s))

    def end_step(self) -> list[Call]:
        """Returns the calls that finished."""
        now_s = self._now_s = self.step_end_s
        self.step_end_s = math.inf
        # The plug-in times and counts each of the steps that vLLM is fed at once.
        for end_s in map(self._end_s, range(1, self._steps if self._plugin else 0)):
            self._plugin.step_ended(end_s)
            self._plugin.scheduled(self._batch.num_scheduled_tokens, (), end_s)
        requests = [self.scheduler.requests[key] for key in self._batch.num_scheduled_tokens]
        sampled = []
        for request in requests:
            has_caught_up = request.num_computed_tokens == request.num_tokens
            token = TOOL_CALL_TOKEN * self._calls[request.request_id].calls_tool
            sampled.append([token] * self._steps * has_caught_up)
            request.num_computed_tokens += self._steps - 1
            if has_caught_up and not request.num_output_tokens:
                self._calls[request.request_id].first_token_s = now_s
        keys = [request.request_id for request in requests]
        output = ModelRunnerOutput(req_ids=keys, sampled_token_ids=sampled)
        if self.scheduler.connector:
            output.kv_connector_output = self._copies.report(now_s)
        self.scheduler.update_from_output(self._batch, output)
        finished = []
        for request in filter(Request.is_finished, requests):
            finished.append(call := self._calls.pop(request.request_id))
            call.finish_s, call.preemptions = now_s, request.num_preemptions
        return finished

    def _steps_alike(self, request: Request) -> int:
        """Decode steps are fed to vLLM several at once, up to the next at which it has work to do:
        one that fills a block, needs a new one, or ends the reply."""
        until_full = max(1, -request.num_computed_tokens % self._block_size)
        return min(until_full, request.max_tokens - request.num_output_tokens)

    def _cut(self, at_s: float) -> None:
        """Stops after the step that reaches ``at_s``, or right then if it only waits for a load."""
        if self._batch.num_scheduled_tokens:
            ends = (n for n in range(1, self._steps) if self._end_s(n) >= at_s)
            self._take(next(ends, self._steps))
        else:
            self.step_end_s = at_s

    def _take(self, steps: int) -> None:
        self._steps, self.step_end_s = steps, self._end_s(steps)

    def _end_s(self, steps: int) -> float:
        return self._start_s + steps * (self._first_s + self._growth_s * (steps - 1) / 2)
