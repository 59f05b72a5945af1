"""Times vLLM's FlashAttention 3 at agents' lengths, for the rates in hardware/estimate.py.

    python benchmarks/attention_kernels.py    # needs a Hopper GPU and vLLM, but not agenttrace

Each case is one layer on one GPU, with the heads that tensor parallelism leaves it, random values
and pages of 16 tokens in random order. It decodes contexts of uneven lengths, or continues one
prompt by a chunk. As in vLLM, a step in a CUDA graph splits a context at most 32 ways. A rate is
the work of all cases with that width of head and format of KV, over their time, less what decodes
take with hardly any context.
"""

# Smoke run: on a GPU only

import itertools
import random
from collections import Counter, defaultdict

import torch
from triton.testing import do_bench_cudagraph
from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

PAGE_TOKENS, GRAPH_TOKENS, GRAPH_SPLITS = 16, 512, 32
# Query heads, KV heads and their width: Qwen3-Coder-480B on 8 GPUs and on 4, Qwen3-Coder-30B on 2
# and on 1, Qwen3.5-397B on 8, and gpt-oss-120b on 2.
SHARDS = ((12, 1, 128), (24, 2, 128), (16, 2, 128), (32, 4, 128), (4, 1, 256), (32, 4, 64))
DTYPES = {"fp8": torch.float8_e4m3fn, "bf16": torch.bfloat16}
# A batch is uneven where its decodes times the KV heads are more than the first. Below the second,
# the limit on splits leaves part of the GPU idle, and the batch is left out.
EVEN_HEADS, LEAST_HEADS = 23, 4
POOL_TOKENS = 4_400_000


def steps():
    """The contexts that decode, then a chunk's tokens and those before it."""
    draw = random.Random(0)

    def contexts(count, mean_tokens=100_000):
        return [round(mean_tokens * draw.uniform(0.3, 1.7)) for _ in range(count)]

    yield from ((contexts(count), 0, 0) for count in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32))
    yield from ((contexts(count, 30_000), 0, 0) for count in (4, 16, 64))
    for chunk, before in itertools.product((64, 256, 1024, 2048, 8192), (0, 30_000, 100_000)):
        yield [], chunk, before


def layer_s(cache, query_heads, queries, lengths):
    _, _, kv_heads, width = (keys := cache[..., : cache.shape[-1] // 2]).shape
    values, tokens = cache[..., width:], sum(queries)
    numbers = {"dtype": torch.int32, "device": "cuda"}
    pages = torch.randperm(len(cache), **numbers).split(
        (sizes := [-(-length // PAGE_TOKENS) for length in lengths]) + [len(cache) - sum(sizes)]
    )
    query = torch.randn(tokens, query_heads, width, device="cuda").to(cache.dtype)
    used = torch.tensor(lengths, **numbers)
    shared = {
        "cu_seqlens_q": torch.tensor([0, *itertools.accumulate(queries)], **numbers),
        "max_seqlen_q": max(queries),
        "max_seqlen_k": max(lengths),
        "causal": True,
        "num_splits": GRAPH_SPLITS if tokens <= GRAPH_TOKENS else 0,
    }
    plan = get_scheduler_metadata(
        len(lengths),
        num_heads_q=query_heads,
        num_heads_kv=kv_heads,
        headdim=width,
        cache_seqlens=used,
        qkv_dtype=cache.dtype,
        page_size=PAGE_TOKENS,
        **shared,
    )
    shared |= dict.fromkeys(
        ("q_descale", "k_descale", "v_descale") if cache.itemsize == 1 else (),
        torch.ones(len(lengths), kv_heads, device="cuda"),
    )
    shared |= {"seqused_k": used, "scheduler_metadata": plan, "fa_version": 3}
    table = torch.nn.utils.rnn.pad_sequence(pages[:-1], batch_first=True)
    # A real layer's KV is never in the GPU's cache, so successive calls read other pages.
    tables = itertools.cycle([(table + shift) % len(cache) for shift in range(0, 80_000, 10_000)])

    def attend():
        flash_attn_varlen_func(query, keys, values, block_table=next(tables), **shared)

    return do_bench_cudagraph(attend, rep=3, return_mode="median") / 1000


def main():
    works, times_s = defaultdict(Counter), defaultdict(Counter)
    for (query_heads, kv_heads, width), name in itertools.product(SHARDS, DTYPES):
        shape = POOL_TOKENS // PAGE_TOKENS, PAGE_TOKENS, kv_heads, 2 * width
        cache = torch.randn(shape, dtype=torch.bfloat16, device="cuda").to(DTYPES[name])
        work, took_s = works[width, name], times_s[width, name]
        fixed_s = layer_s(cache, query_heads, [1] * 4, [2000] * 4)
        for contexts, chunk, before in steps():
            if chunk:
                work["prefill"] += 4 * query_heads * width * chunk * (before + chunk / 2)
                took_s["prefill"] += layer_s(cache, query_heads, [chunk], [before + chunk])
            elif (heads := len(contexts) * kv_heads) >= LEAST_HEADS:
                kind = "uneven decodes" if heads > EVEN_HEADS else "even decodes"
                work[kind] += 2 * kv_heads * width * sum(contexts) * cache.itemsize
                took_s[kind] += layer_s(cache, query_heads, [1] * len(contexts), contexts) - fixed_s
    print(torch.cuda.get_device_name(), "in operations or bytes a second:")
    for key, work in sorted(works.items()):
        print(*key, ", ".join(f"{kind} {work[kind] / times_s[key][kind]:.3g}" for kind in work))


if __name__ == "__main__":
    main()
