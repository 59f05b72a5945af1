"""vLLM's scheduler, with the policy's plan and evictions. vLLM still does all the bookkeeping."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.request import RequestStatus

from agenttrace_predictors.plugin import internals, metrics
from agenttrace_predictors.plugin.contexts import Claims
from agenttrace_predictors.plugin.memories import Memories
from agenttrace_predictors.plugin.models import Models
from agenttrace_predictors.plugin.policy import Policy, Replica, Request
from agenttrace_predictors.plugin.tier import TierPolicy

Answer = TypeVar("Answer")
# Such as Qwen's <tool_call>, Mistral's [TOOL_CALLS] and gpt-oss's <|call|>.
_TOOL_CALL_TOKEN = re.compile(r"tool.?call|\|call\|", re.IGNORECASE)
# The prompt of one that waits is taken to be cached in whole blocks, and may be a few short.
_MARGIN_BLOCKS = 2
_READY = (RequestStatus.WAITING, RequestStatus.PREEMPTED, RequestStatus.RUNNING)


def _unserved(scheduler: Any) -> str | None:
    """The first feature in use that the policy cannot work with."""
    config, batching = scheduler.vllm_config, scheduler.scheduler_config
    has_our_tier = isinstance(internals.host_policy(scheduler), TierPolicy)
    features = {
        "priority scheduling": batching.policy != "fcfs",
        "--no-enable-chunked-prefill": not batching.enable_chunked_prefill,
        "--no-enable-prefix-caching": not config.cache_config.enable_prefix_caching,
        "--cache-aware-admission-window": scheduler.cache_aware_window,
        "a limit on KV loads": batching.max_num_inflight_kv_loads
        or getattr(batching, "max_async_kv_loads_per_step", 0),
        "pipeline parallelism": config.parallel_config.pipeline_parallel_size > 1,
        "a model that does not generate": config.model_config.runner_type != "generate",
        "a KV connector other than OffloadingConnector with its eviction_policy left unset": (
            scheduler.connector is not None and not has_our_tier
        ),
    }
    return next(filter(features.get, features), None)


def _is_unready(request: Request) -> bool:
    return request.status not in _READY


def _tool_call_ids(model_config: Any) -> frozenset[int]:
    if model_config.skip_tokenizer_init:
        return frozenset()
    added = cached_tokenizer_from_config(model_config).get_added_vocab()
    return frozenset(number for text, number in added.items() if _TOOL_CALL_TOKEN.search(text))


class Paced(internals.Hooks):
    """Goes before either of vLLM's schedulers among a class's bases. ``plugin`` is None once it
    has given up, and then every method is vLLM's own."""

    clock = staticmethod(time.monotonic)

    def __init__(self: Any, *, vllm_config: Any, **arguments: Any) -> None:
        transfer = vllm_config.kv_transfer_config
        has_tier = transfer and transfer.kv_connector == "OffloadingConnector"
        if has_tier and "eviction_policy" not in transfer.kv_connector_extra_config:
            transfer.kv_connector_extra_config.update(
                eviction_policy=TierPolicy.__name__, cache_policy_module_path=TierPolicy.__module__
            )
        super().__init__(vllm_config=vllm_config, **arguments)  # type: ignore[call-arg]
        self.limits, self.plugin = {}, None
        try:
            if feature := _unserved(self):
                raise ValueError(f"it cannot work with {feature}")
            self.plugin = self._started()
            metrics.ACTIVE.set(1)
        except Exception as error:
            metrics.give_up(error)

    def _started(self: Any) -> Policy:
        models = Models(self.vllm_config.additional_config.get("agenttrace", {}))
        blocks, tier = internals.Blocks(self), internals.host_policy(self)
        gpu, host = Claims(blocks.free_ids), None
        if isinstance(tier, TierPolicy):
            host = Claims(tier.free_keys)
            tier.suffixes, tier.victims = blocks.suffixes, partial(self._victims, host)
        blocks.evict_by(partial(self._gpu_victims, blocks, gpu))
        replica = Replica(
            step_tokens=self.max_num_scheduled_tokens,
            chunk_tokens=self.scheduler_config.long_prefill_token_threshold,
            decode_tokens=1 + self.num_spec_tokens,
            max_running=self.scheduler_config.max_num_seqs,
            tool_call_ids=_tool_call_ids(self.vllm_config.model_config),
        )
        sizes = self.hash_block_size, blocks.states_tokens, blocks.state_room_tokens
        return Policy(replica, Memories(gpu, host, blocks.free_tokens, *sizes), models)

    def _ask(self, question: Callable[[Policy], Answer]) -> Answer | None:
        """An error in the policy must not stop the engine."""
        if self.plugin is None:
            return None
        try:
            return question(self.plugin)
        except Exception as error:
            self.plugin, self.limits = None, {}
            metrics.give_up(error)
            return None

    def _victims(self, claims: Claims[Any], count: int) -> list[Any]:
        return self._ask(lambda _: claims.victims(count, self.clock())) or []

    def _gpu_victims(self, blocks: internals.Blocks, claims: Claims[int], count: int) -> list[int]:
        spare = self._ask(lambda _: blocks.spare_copies(count)) or []
        return [*dict.fromkeys(spare + self._victims(claims, count - len(spare)))]

    def add_request(self: Any, request: Request) -> None:
        is_new = request.request_id not in self.requests
        super().add_request(request)  # type: ignore[misc]
        if is_new:
            self._ask(lambda policy: policy.arrive(request, self.clock()))

    def on_finish(self, request: Request) -> None:
        self._ask(lambda policy: policy.finish(request, self.clock()))

    def schedule(self: Any, throttle_prefills: bool = False) -> Any:
        """vLLM is shown only the waiting requests that the plan admits, in the plan's order."""
        offered = self._ask(self._offered)
        held = []
        if offered is not None and self.waiting:
            held = [each for each in self.waiting if each not in offered]
            self.waiting.remove_requests([*self.waiting])
            for request in offered:
                self.waiting.add_request(request)
        batch = super().schedule(throttle_prefills)  # type: ignore[misc]
        # On a throttled step, vLLM takes no prefill at all.
        if offered and not throttle_prefills:
            self._ask(self._note_refusals)
        for request in held:
            self.waiting.add_request(request)
        self.limits, preempted = {}, batch.preempted_req_ids or ()
        self._ask(lambda p: p.scheduled(batch.num_scheduled_tokens, preempted, self.clock()))
        return batch

    def _offered(self: Any, policy: Policy) -> list[Request] | None:
        now_s = self.clock()
        policy.take_turns(_is_unready, now_s)
        self.limits = dict.fromkeys(policy.resting, 0)
        if not policy.prefilling:
            return None
        planned = policy.plan(_is_unready, now_s)
        self.limits |= dict.fromkeys(policy.prefilling, 0) | planned
        waiting = {each.request_id: each for each in self.waiting}
        for key in planned.keys() & waiting.keys():
            self.limits[key] += _MARGIN_BLOCKS * self.block_size
        # vLLM must see one that waits for its grammar, to find that it is ready. More input for a
        # stream is not planned either.
        others = [r for key, r in waiting.items() if _is_unready(r) or key not in self.limits]
        return [*(waiting[key] for key in planned if key in waiting), *others]

    def _note_refusals(self: Any, policy: Policy) -> None:
        for request in self.waiting:
            if self.limits.get(request.request_id) and request.request_id in policy.prefilling:
                blocks_others = request not in self.deferred_waiting
                policy.refused(request.request_id, blocks_others, self.clock())

    def update_from_output(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._ask(lambda policy: policy.step_ended(self.clock()))
        return super().update_from_output(*args, **kwargs)  # type: ignore[misc]

    def reset_prefix_cache(
        self: Any, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> Any:
        running = [each.request_id for each in self.running] if reset_running_requests else []
        is_reset = super().reset_prefix_cache(reset_running_requests, reset_connector)  # type: ignore[misc]
        self._ask(lambda policy: policy.reset(running, is_reset, is_reset and reset_connector))
        return is_reset
