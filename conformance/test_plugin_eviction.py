"""What the plug-in keeps and evicts, on vLLM's own scheduler."""

import pytest

from plugin_engine import KINDS, TARGETS, Engine, text
from vllm_scheduler import Layers


@pytest.mark.parametrize("host_tokens", [0, 1600])
@pytest.mark.parametrize("ending", ["rewritten", "declared"])
def test_dead_kv_goes_before_an_older_context_that_lru_would_evict(ending, host_tokens):
    """There is room for three of these contexts, on the GPU or in the tier."""

    def hit_tokens(plugin):
        engine, old = (
            Engine(Layers(16), 700 if host_tokens else 1600, host_tokens, plugin),
            text(1, 512),
        )
        engine.serve(old)
        engine.now_s += 500
        engine.serve(text(1000, 512), 1, "agenttrace:a;end" if ending == "declared" else None)
        engine.serve(text(1000, 32) * (ending == "rewritten") + text(2000, 480))
        engine.serve(text(3000, 512))
        return engine.serve([*old, 9])

    assert hit_tokens(TARGETS) == 512
    assert hit_tokens(None) < 200


@pytest.mark.parametrize("kind", ["window", "mamba"])
@pytest.mark.parametrize(("kept_tokens", "hit_tokens"), [(700, 512), (400, 0)])
def test_a_hybrid_keeps_the_state_before_its_latest_and_no_earlier_one(
    kind, kept_tokens, hit_tokens
):
    """Prompts end at 256, 512 and 768. Memory then fills, with dead KV to spare."""
    engine = Engine(KINDS[kind], 3200)
    for tokens in 257, 513, 769:
        engine.serve(text(1, tokens))
    for number in range(1, 12):
        engine.serve(text(10**4 * number, 300), 1, "agenttrace:a;end")
    assert engine.serve(text(1, kept_tokens) + text(5000, 50)) == hit_tokens


@pytest.mark.parametrize("kind", ["window", "mamba"])
def test_the_second_copy_of_what_a_hybrid_computes_again_goes_before_an_older_context(kind):
    """There is room for two of these contexts, but not for three."""
    engine, old = Engine(KINDS[kind], 3200), text(10**5, 1025)
    engine.serve(old)
    engine.serve(text(1, 1025))
    assert engine.serve(text(1, 900) + text(5000, 125)) == 0
    engine.serve(text(10**4, 300))
    assert engine.serve([*old, 9]) == 1024


@pytest.mark.parametrize("kind", ["window", "mamba"])
def test_the_state_at_which_contexts_branch_stays_while_they_go_on(kind):
    engine, parent = Engine(KINDS[kind], 4000), text(1, 1025)
    engine.serve(parent)
    for tokens in 100, 200, 300:
        engine.serve(parent + text(5000, tokens))
        engine.serve(parent + text(6000, tokens))
    for number in range(1, 12):
        engine.serve(text(10**4 * number, 300), 1, "agenttrace:a;end")
    assert engine.serve(parent + text(7000, 100)) == 1024


def test_short_prompts_after_one_system_prompt_share_no_history():
    engine, counts = Engine(Layers(16), 20_000), []
    # With two contexts there, a newcomer cannot be taken for a rewrite of either.
    for first in 10**4, 10**5:
        engine.submit(text(1, 500) + text(first, 200))
    engine.drain()
    for number in range(1, 6):
        request = engine.submit(text(1, 500) + text(1000 * number, 20))
        counts.append(engine.scheduler.plugin.calls[request.request_id].stay.context.history.count)
        engine.drain()
    assert counts == [0] * 5


def test_a_hybrid_that_lost_its_state_is_cold_and_its_blocks_go_first_while_it_waits():
    engine = Engine(KINDS["mamba"], 2400)
    memories, pool = engine.scheduler.plugin.memories, engine.scheduler.kv_cache_manager.block_pool
    engine.serve(text(1, 1025))
    pool.evict_blocks(set(memories.gpu.victims(3, engine.now_s)))
    engine.submit(text(1, 1100))
    assert engine.scheduler.plugin.calls["1"].cached_tokens == 0
    assert len(memories.gpu.victims(100, engine.now_s)) == 1024 // 32 - 1


def test_a_context_that_was_evicted_whole_keeps_its_history():
    engine = Engine(Layers(16), 1200)
    for prompt in text(1, 500), text(1, 600), text(5000, 1199):
        engine.serve(prompt)
    engine.submit(text(1, 700)), engine.submit(text(9000, 700))
    stays = [call.stay for call in engine.scheduler.plugin.calls.values()]
    assert [each.context.history.count for each in stays] == [2, 0]
    assert stays[0].cached_tokens == 0
