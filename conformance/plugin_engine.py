"""vLLM's scheduler with the plug-in, stepped by hand on a virtual clock."""

import hashlib
from collections import deque

from vllm.sampling_params import SamplingParams
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

from host_copies import HostCopies
from vllm_scheduler import Layers, create_scheduler

KINDS = {
    "full": Layers(16),
    "window": Layers(16, windowed_groups=1, window_tokens=48),
    "mamba": Layers(32, recurrent_groups=2),
}
TARGETS = {"slo_ttft_s": 0.5, "slo_tpot_s": 0.02}


class Engine:
    """vLLM's loop. With asynchronous scheduling, a step is scheduled while the one before runs."""

    def __init__(self, layers, tokens, host_tokens=0, plugin=TARGETS, **batching):
        self.scheduler = create_scheduler(
            tokens, host_tokens, layers, 256, 12, 0, plugin, **batching
        )
        self.scheduler.clock = lambda: self.now_s
        self.now_s, self.requests, self.hit_tokens = 0.0, {}, {}
        self._size, self._ahead = layers.block_size, batching.get("async_scheduling", False)
        self._copies, self._steps = HostCopies(1e-4), deque()

    def submit(self, prompt, output_tokens=1, session_id=None):
        def new_hashes(request):
            hashes, size = [b"", *request.block_hashes[-1:]], self._size
            known = len(hashes)
            for end in range((len(request.block_hashes) + 1) * size, request.num_tokens + 1, size):
                block = repr(request.all_token_ids[end - size : end]).encode()
                hashes.append(hashlib.sha1(hashes[-1] + block).digest())
            return hashes[known:]

        reply, key = (
            SamplingParams(max_tokens=output_tokens, ignore_eos=True),
            str(len(self.requests)),
        )
        self.requests[key] = request = Request(key, [*prompt], reply, None, block_hasher=new_hashes)
        request.session_id = session_id
        self.scheduler.add_request(request)
        return request

    def step(self):
        batch = self.scheduler.schedule()
        for new in batch.scheduled_new_reqs:
            self.hit_tokens.setdefault(new.req_id, new.num_computed_tokens)
        sampled = [
            [0] * (not self.requests[key].is_prefill_chunk) for key in batch.num_scheduled_tokens
        ]
        self._steps.append((batch, sampled))
        while len(self._steps) > self._ahead:
            self._end_step()

    def _end_step(self):
        batch, sampled = self._steps.popleft()
        output = ModelRunnerOutput(req_ids=[*batch.num_scheduled_tokens], sampled_token_ids=sampled)
        if self.scheduler.connector:
            self._copies.start(batch.kv_connector_metadata, self.now_s)
        # As on a kernel that pads its batch, a fourth request doubles a step's fixed cost.
        self.now_s += 0.005 * (1 + (len(sampled) > 3)) + 3e-4 * batch.total_num_scheduled_tokens
        if self.scheduler.connector:
            output.kv_connector_output = self._copies.report(self.now_s)
        self.scheduler.update_from_output(batch, output)

    def drain(self):
        for _ in range(20_000):
            if not self.scheduler.requests:
                break
            self.step()
        for _ in range(3):
            self.step()
        assert not self.scheduler.requests

    def serve(self, *arguments):
        """Returns the tokens that it hit."""
        request = self.submit(*arguments)
        self.drain()
        return self.hit_tokens[request.request_id]


def text(first, tokens):
    return list(range(first, first + tokens))
