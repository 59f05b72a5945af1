"""When the plug-in lets requests run, on vLLM's own scheduler."""

import random
from collections import deque
from itertools import pairwise

import pytest

from plugin_engine import TARGETS, Engine, text
from vllm_scheduler import Layers, create_scheduler


def test_a_stream_keeps_its_pace_beside_a_long_prefill_that_stalls_it_in_stock():
    def tpot_s(plugin):
        engine = Engine(Layers(16), 20_000, plugin=plugin)
        engine.serve(text(10**5, 2000))
        stream = engine.submit(text(1, 32), 41)
        engine.step()
        started_s, _ = engine.now_s, engine.submit(text(100, 9000))
        while not stream.is_finished():
            engine.step()
        return (engine.now_s - started_s) / 40

    assert tpot_s(TARGETS | {"backlog": 100}) < 1.02 * TARGETS["slo_tpot_s"] < tpot_s(None) / 3


@pytest.mark.parametrize("is_async", [False, True])
def test_streams_take_turns_once_a_fourth_has_proved_costly_and_none_rests_for_long(is_async):
    """Three streams take 5.9 ms a step, and four 11.2: 508 tokens a second, or 357. The long one is
    soon so far ahead that only the bound of half a second brings it back."""

    def served(plugin):
        engine = Engine(Layers(16), 20_000, plugin=plugin, async_scheduling=is_async)
        draw, long = random.Random(0), engine.submit(text(1, 4), 10_000)
        for _ in range(1000):
            engine.step()
        shorts, token_times_s = [], {}
        while engine.now_s < 60:
            shorts = [each for each in shorts if not each.is_finished()]
            if len(shorts) < 3 and draw.random() < 0.2:
                shorts.append(engine.submit(text(1, 4), draw.randint(50, 300)))
            engine.step()
            token_times_s.setdefault(long.num_output_tokens, engine.now_s)
        pauses_s = [b - a for a, b in pairwise(token_times_s.values())]
        return sum(each.num_output_tokens for each in engine.requests.values()), max(pauses_s)

    (tokens, longest_pause_s), (stock_tokens, _) = served(TARGETS), served(None)
    assert tokens > 1.25 * stock_tokens
    assert 0.5 < longest_pause_s < 0.5 + 17 * 0.0112


def test_a_long_prompt_waits_no_longer_than_the_bound_behind_endless_short_ones():
    engine = Engine(Layers(16), 20_000, plugin=TARGETS | {"max_wait": 4, "aging": 0})
    long = engine.submit(text(1, 3000))
    while not long.is_finished():
        while len(engine.scheduler.waiting) < 6:
            engine.submit(text(10**4 + 100 * len(engine.requests), 90))
        engine.step()
    # Its own prefill takes a second.
    assert 2 + 0.9 < engine.now_s < 2 + 1.2


def test_speculation_may_pad_the_one_token_that_a_load_leaves():
    engine = Engine(Layers(16), 1200, 8000)
    for prompt in text(1, 513), text(5000, 1100), text(9000, 1100):
        engine.serve(prompt)
    engine.scheduler.num_spec_tokens = 2
    assert engine.serve(text(1, 513)) == 512


def test_a_stream_that_waits_for_more_input_holds_up_no_prefill():
    engine = Engine(Layers(16), 20_000, plugin={})
    paused = engine.submit(text(1, 64), 3)
    paused.resumable, paused.streaming_queue = True, deque()
    for _ in range(5):
        engine.step()
    request = engine.submit(text(1000, 100), 2)
    for _ in range(3):
        engine.step()
    assert request.is_finished() and not paused.is_finished()


def test_prompts_that_never_come_back_are_not_pinned_without_a_bundle():
    """They fill the cache in seconds, and a stream keeps the replica from falling idle."""
    engine = Engine(Layers(16), 4000, plugin={})
    engine.submit(text(1, 16), 1500)
    for number in range(1, 20):
        request = engine.submit(text(10**4 * number, 500))
        for _ in range(40):
            engine.step()
        assert request.is_finished()


def test_a_cap_on_long_prefills_leaves_the_rest_of_the_step_to_others():
    scheduler = create_scheduler(20_000, 0, Layers(16), 256, 12, 64, {})
    engine = Engine(Layers(16), 20_000)
    engine.scheduler = scheduler
    for number in range(1, 5):
        engine.submit(text(10**4 * number, 2000))
    assert [*scheduler.schedule().num_scheduled_tokens.values()] == [64] * 4
