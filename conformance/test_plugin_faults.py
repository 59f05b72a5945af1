"""The plug-in on vLLM's own scheduler, under aborts, resets, preemptions and bad bundles."""

import logging
import random
import shutil

import pytest
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from agenttrace_predictors.plugin import entry, internals, metrics, pacing
from plugin_engine import KINDS, TARGETS, Engine, text
from vllm_scheduler import Layers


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
