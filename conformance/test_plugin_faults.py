"""The plug-in on vLLM's own scheduler, under aborts, resets, preemptions and bad bundles."""

import hashlib
import logging
import random
import shutil
from collections import deque
from itertools import pairwise

import pytest
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from agenttrace_predictors.plugin import entry, internals, metrics, pacing
from host_copies import HostCopies
from vllm_scheduler import Layers, create_scheduler

KINDS = {
    "full": Layers(16),
    "window": Layers(16, windowed_groups=1, window_tokens=48),
    "mamba": Layers(32, recurrent_groups=2),
}
TARGETS = {"slo_ttft_s": 0.5, "slo_tpot_s": 0.02}


@pytest.fixture
def warnings():
    """What the plug-in says."""
    said, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: said.append(record.getMessage())
    logger = logging.getLogger("vllm.agenttrace")
    logger.setLevel(logging.WARNING)
    logger.addHandler(handler)
    yield said
    logger.removeHandler(handler)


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


def run_sessions(engine, draw, steps, trouble=lambda: None):
    """Sessions extend, rewrite, fork and repeat their prompts. Returns the requests aborted."""
    system, aborted = text(1, 64), set()
    latest = [engine.submit(system + text(1000 * n, 40)) for n in range(1, 11)]
    for _ in range(steps):
        place = draw.randrange(len(latest))
        if latest[place].is_finished() and draw.random() < 0.4:
            before = list(draw.choice([latest[place]] * 9 + [draw.choice(latest)]).all_token_ids)
            kept = (
                before
                if len(before) < 700 and draw.random() < 0.85
                else before[: draw.randint(1, 200)]
            )
            added = text(draw.randrange(10**6), draw.choice([0, 5, 40, 300]))
            words = draw.choice(
                [None, None, "agenttrace:a;end", "agenttrace:a;wait=3", "agenttrace:;wait=x"]
            )
            latest[place] = engine.submit(kept + added, draw.randint(1, 90), words)
        if draw.random() < 0.01 and not latest[place].is_finished():
            aborted.add(latest[place].request_id)
            engine.scheduler.finish_requests(
                latest[place].request_id, RequestStatus.FINISHED_ABORTED
            )
        trouble()
        engine.step()
    engine.drain()
    return aborted


def check_nothing_is_lost(engine, aborted):
    pool = engine.scheduler.kv_cache_manager.block_pool
    assert pool.get_usage() == 0
    assert len({id(b) for b in pool.free_block_queue.get_all_free_blocks()}) == len(pool.blocks) - 1
    for key, request in engine.requests.items():
        assert key in aborted or request.num_output_tokens == request.max_tokens


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("host_tokens", [0, 6000])
@pytest.mark.parametrize("kind", KINDS)
def test_no_block_leaks_and_no_request_is_lost(
    kind, host_tokens, is_async, bundle, tmp_path, warnings
):
    draw, folder = (
        random.Random(f"{kind}{host_tokens}{is_async}"),
        shutil.copytree(bundle, tmp_path / "m"),
    )
    options = TARGETS | {"models": str(folder)}
    engine = Engine(KINDS[kind], 2400, host_tokens, options, async_scheduling=is_async)
    scheduler, policy = engine.scheduler, engine.scheduler.plugin
    assert isinstance(scheduler, AsyncScheduler) == is_async

    rested = set()

    def trouble():
        rested.update(policy.resting)
        if draw.random() < 0.002 and not scheduler.kv_holding_waiting and not host_tokens:
            scheduler.reset_prefix_cache(reset_running_requests=draw.random() < 0.5)
        if draw.random() < 0.003:
            shutil.copytree(bundle, folder, dirs_exist_ok=True, copy_function=shutil.copy)
            if draw.random() < 0.5:
                (folder / draw.choice(["reuse.onnx", "manifest.json"])).write_text("damaged")
            policy.models.refresh()

    aborted = run_sessions(engine, draw, 1500, trouble)
    assert scheduler.reset_prefix_cache(reset_connector=bool(host_tokens))
    # These replies outgrow the memory.
    for number in range(1, 5):
        engine.submit(text(10**7 * number, 40), 700)
    aborted |= run_sessions(engine, draw, 900)
    check_nothing_is_lost(engine, aborted)
    assert scheduler.plugin is policy, warnings
    assert aborted and rested and not policy.calls and policy.models.reuse
    assert sum(request.num_preemptions for request in engine.requests.values()) > 0

    # A block that no context answered for would never be evicted.
    pool = scheduler.kv_cache_manager.block_pool
    cached = {block.block_id for block in pool.blocks if block.block_hash}
    assert set(policy.memories.gpu.victims(10**6, engine.now_s)) == cached
    if host_tokens:
        tier = scheduler.connector.connector_scheduler.manager._policy
        tier._protected = ()
        assert set(policy.memories.host.victims(10**6, engine.now_s)) == set(tier.chunks)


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


def test_a_request_that_is_aborted_while_late_counts_as_a_miss():
    engine, late = Engine(Layers(16), 2400), metrics.REQUESTS.labels("ttft")
    request, before = engine.submit(text(1, 100)), late._value.get()
    engine.now_s += 120
    engine.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
    assert late._value.get() == before + 1


def test_an_error_of_its_own_is_said_once_and_loses_nothing(monkeypatch, warnings):
    engine, draw = Engine(Layers(16), 2400, 6000), random.Random(0)

    def trouble():
        if engine.now_s > 5:
            monkeypatch.setattr(pacing, "chunks", None)

    check_nothing_is_lost(engine, run_sessions(engine, draw, 1000, trouble))
    assert len(warnings) == 1 and "as stock vLLM does" in warnings[0]


@pytest.mark.parametrize(
    ("plugin", "batching", "cause"),
    [
        ({}, {"policy": "priority"}, "priority"),
        ({"brust": 1}, {}, "brust"),
        ({"backlog": 0}, {}, "backlog"),
    ],
)
def test_what_it_cannot_serve_is_named_and_left_to_stock(plugin, batching, cause, warnings):
    engine = Engine(Layers(16), 2400, plugin=plugin, **batching)
    assert engine.serve(text(1, 100)) == 0 and engine.serve(text(1, 100)) == 96
    assert len(warnings) == 1 and cause in warnings[0]


def test_an_unknown_release_gets_the_stock_scheduler(monkeypatch, warnings):
    monkeypatch.setattr(entry, "version", lambda name: "0.99.1")
    engine = Engine(Layers(16), 2400, 6000)
    assert type(engine.scheduler) is Scheduler
    assert type(internals.host_policy(engine.scheduler)).__module__.startswith("vllm.")
    check_nothing_is_lost(engine, run_sessions(engine, random.Random(0), 500))
    assert len(warnings) == 1 and "0.99.1" in warnings[0]


def test_a_new_bundle_and_its_tuning_are_picked_up_and_a_bad_one_is_not(bundle, tmp_path, warnings):
    options = {"models": str(folder := tmp_path / "models"), "late": 0.7}
    models = Engine(Layers(16), 2400, plugin=options).scheduler.plugin.models
    assert models.reuse is None and len(warnings) == 1
    shutil.copytree(bundle, folder, ignore=shutil.ignore_patterns("*.onnx"))
    models.refresh()
    shutil.copy(bundle / "reuse.onnx", folder)
    models.refresh()
    assert models.reuse and warnings.pop()
    (folder / "plugin.toml").write_text('queue = "slack:burst=0.09:late=0.2"\npolicy = "reuse"')
    models.refresh()
    assert (good := models.reuse) and (models.settings.burst, models.settings.late) == (0.09, 0.7)
    (folder / "plugin.toml").write_text('queue = "slack:burst=nan"')
    models.refresh()
    models.refresh()
    assert models.reuse is good and models.settings.burst == 0.09 and len(warnings) == 2
