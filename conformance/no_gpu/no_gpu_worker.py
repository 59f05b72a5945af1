"""A worker with no model, so that `vllm serve` runs all but the forward pass: its APIs, scheduler,
prefix cache and metrics are real. Every sampled token is the same."""

import json
import os
import time

import torch
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, MambaManager
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

_TOKEN = 1000
# Seconds for a step, a prefilled token, a pair of tokens, a decode and a token of its context.
_COST = json.loads(os.getenv("NO_GPU_COST", "[0.002, 0, 0, 0, 0]"))


class Executor(UniProcExecutor):
    """Under this name, vLLM leaves asynchronous scheduling off."""


class Worker(WorkerBase):
    def init_device(self):
        self._prompt_tokens = {}

    def execute_model(self, batch):
        for request_id in batch.finished_req_ids:
            self._prompt_tokens.pop(request_id, None)
        going_on = batch.scheduled_cached_reqs
        computed = dict(zip(going_on.req_ids, going_on.num_computed_tokens, strict=True))
        for new in batch.scheduled_new_reqs:
            self._prompt_tokens[new.req_id] = len(new.prompt_token_ids)
            computed[new.req_id] = new.num_computed_tokens
        sampled, (sleep_s, token_s, pair_s, decode_s, read_s) = {}, _COST
        for request_id, tokens in batch.num_scheduled_tokens.items():
            depth = computed[request_id] + tokens / 2
            sleep_s += (
                tokens * (token_s + pair_s * depth) if tokens > 1 else decode_s + read_s * depth
            )
            has_caught_up = computed[request_id] + tokens >= self._prompt_tokens[request_id]
            sampled[request_id] = [_TOKEN] if has_caught_up else []
            # After a preemption, the reply so far is computed again as prompt.
            self._prompt_tokens[request_id] += has_caught_up
        time.sleep(sleep_s)
        self._output = ModelRunnerOutput(req_ids=[*sampled], sampled_token_ids=[*sampled.values()])
        # None makes vLLM ask for the tokens in a call of their own.
        return None if sampled else self._output

    def sample_tokens(self, grammar_output):
        return self._output

    def get_kv_cache_layer_configs(self):
        specs = self._specs(kv.AttentionSpec)
        layers = {"tokens": FullAttentionManager.layer_config(specs["tokens"])}
        if "state" in specs:
            layers["state"] = MambaManager.layer_config(specs["state"], enable_prefix_caching=True)
        return layers

    def get_kv_cache_spec(self):
        """What vLLM 0.34 asks instead."""
        return self._specs(kv.FullAttentionSpec, mamba_cache_mode="align")

    def _specs(self, attention, **recurrent):
        size, dtype = self.cache_config.block_size, torch.bfloat16
        specs = {"tokens": attention(block_size=size, num_kv_heads=1, head_size=64, dtype=dtype)}
        if os.getenv("NO_GPU_HYBRID"):
            self.cache_config.mamba_block_size = size
            vars(self.cache_config).update(recurrent)
            state = {"shapes": ((2 * size, 64),), "dtypes": (dtype,), **recurrent}
            specs["state"] = kv.MambaSpec(block_size=size, **state)
        return specs

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def determine_available_memory(self):
        return 1 << 30

    def get_supported_tasks(self):
        return ("generate",)

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def load_model(self, **options):
        """There is none."""

    def initialize_from_config(self, config):
        """There is no memory to set up."""

    def reset_encoder_cache(self):
        """There is no encoder."""
