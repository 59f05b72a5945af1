"""vLLM's own scheduler and KV manager, with no model behind them."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch
from vllm.config import CacheConfig, KVTransferConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.structured_output import StructuredOutputManager

from agenttrace.engines.plugin_flags import SCHEDULER as PLUGIN

_LONGEST_TOKENS = 2_000_000
# The connector counts its room in bytes, and rounds a block up to whole pages. None are allocated.
_BLOCK_BYTES = 2**16


@dataclass(frozen=True)
class Layers:
    """A model's layers in groups whose blocks are of one size, as vLLM arranges them.

    One group has full attention. A recurrent group keeps a sequence's state in one block, so vLLM
    gives such models large blocks.
    """

    block_size: int = 64
    windowed_groups: int = 0
    window_tokens: int = 0
    recurrent_groups: int = 0


@functools.cache
def _model() -> ModelConfig:
    folder = str(Path(__file__).parent / "model")
    return ModelConfig(folder, skip_tokenizer_init=True, max_model_len=_LONGEST_TOKENS)


def _groups_of_0_34(layers: Layers) -> list:
    shape = {
        "block_size": layers.block_size,
        "num_kv_heads": 1,
        "head_size": 1,
        "dtype": torch.float32,
    }
    state = {"shapes": ((1, 1),), "dtypes": (torch.float32,), "mamba_cache_mode": "align"}
    specs = [
        kv.FullAttentionSpec(**shape),
        *[kv.SlidingWindowSpec(**shape, sliding_window=layers.window_tokens)]
        * layers.windowed_groups,
        *[kv.MambaSpec(block_size=layers.block_size, **state)] * layers.recurrent_groups,
    ]
    return [kv.KVCacheGroupSpec([str(n)], spec) for n, spec in enumerate(specs)]


def _groups(layers: Layers) -> list:
    if not hasattr(kv, "KVCacheGroup"):
        return _groups_of_0_34(layers)
    size = layers.block_size
    tokens = kv.AttentionSpec(block_size=size, num_kv_heads=1, head_size=1, dtype=torch.float32)
    state = kv.MambaSpec(block_size=size, shapes=((1, 1),), dtypes=(torch.float32,))
    configs = [managers.FullAttentionManager.layer_config(tokens)]
    for _ in range(layers.windowed_groups):
        window = {"sliding_window": layers.window_tokens}
        configs.append(managers.SlidingWindowManager.layer_config(tokens, **window))
    for _ in range(layers.recurrent_groups):
        configs.append(managers.MambaManager.layer_config(state, enable_prefix_caching=True))
    return [kv.KVCacheGroup.from_layers({str(n): config}) for n, config in enumerate(configs)]


def create_scheduler(
    capacity_tokens: int,
    host_tokens: int,
    layers: Layers,
    step_tokens: int,
    max_running: int,
    long_prefill_tokens: int,
    plugin: dict | None = None,
    **batching_options: object,
) -> Scheduler:
    """Its memories are what those tokens take in the full-attention group. With ``plugin``, which
    are its options, it is made as `--scheduler-cls` would make it."""
    cache = CacheConfig(block_size=layers.block_size, enable_prefix_caching=True)
    batching = SchedulerConfig(
        max_num_seqs=max_running,
        max_num_batched_tokens=step_tokens,
        max_model_len=_LONGEST_TOKENS,
        long_prefill_token_threshold=long_prefill_tokens,
        is_encoder_decoder=False,
        scheduler_cls=None if plugin is None else PLUGIN,
        **{"async_scheduling": False, **batching_options},
    )
    host = {"cpu_bytes_to_use": host_tokens // layers.block_size * _BLOCK_BYTES}
    tier = KVTransferConfig(
        kv_connector="OffloadingConnector", kv_role="kv_both", kv_connector_extra_config=host
    )
    config = VllmConfig(
        model_config=_model(),
        scheduler_config=batching,
        cache_config=cache,
        kv_transfer_config=tier if host_tokens else None,
        additional_config={} if plugin is None else {"agenttrace": plugin},
    )
    cache.mamba_block_size = layers.block_size if layers.recurrent_groups else None
    if layers.recurrent_groups and hasattr(cache, "mamba_cache_mode"):
        cache.mamba_cache_mode = "align"
    # vLLM sets one block aside as a placeholder.
    cache.num_gpu_blocks = capacity_tokens // layers.block_size + 1
    gpu_bytes = cache.num_gpu_blocks * _BLOCK_BYTES
    memory = kv.KVCacheConfig(
        num_blocks=cache.num_gpu_blocks,
        kv_cache_tensors=[kv.KVCacheTensor(gpu_bytes, ["0"], gpu_bytes, _BLOCK_BYTES)],
        kv_cache_groups=_groups(layers),
        prefix_cache_retention_interval=cache.prefix_cache_retention_interval,
    )
    sizes = kv_cache_utils.resolve_kv_cache_block_sizes(memory, config)
    memory.hash_block_size = sizes[1]
    memory.cache_hit_alignment_tokens = kv_cache_utils.resolve_cache_hit_alignment_tokens(
        memory, config, *sizes
    )
    return batching.get_scheduler_cls()(
        vllm_config=config,
        kv_cache_config=memory,
        structured_output_manager=StructuredOutputManager(config),
        block_size=sizes[0],
        hash_block_size=sizes[1],
    )
