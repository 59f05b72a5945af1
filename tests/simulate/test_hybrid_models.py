"""A model with windowed or recurrent layers resumes only where their state was saved."""

import random

import numpy as np
import pytest

from agenttrace.core import run_routine
from agenttrace.experiment.cluster.cluster_file import TierPlan
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from support.clusters import Call, blocks, cluster_of, group, link, served, simulator_of
from support.stores import random_trace


def outcome(calls, cluster=None, *, state=2.0, window=0.0, **scenario):
    """A sequence's state takes as much as `state` tokens, and its window as `window`."""
    scenario = Scenario(cluster or cluster_of(), **scenario)
    sizes = {"recurrent_tokens": state, "window_tokens": window, "window_ratio": bool(window)}
    replicas = scenario.cluster.replicas
    given = {f"replica_{name}": np.full(replicas, float(size)) for name, size in sizes.items()}
    return run_routine("simulate", {**simulator_of(calls).arguments(scenario), **given})


def in_turn(*prompts):
    return [Call(10 * number, prompt) for number, prompt in enumerate(prompts)]


@pytest.mark.parametrize("model", ["gpt-oss-120b", "qwen3.5-27b"])
def test_a_branch_misses_until_it_has_been_taken_once(model):
    calls = in_turn("abc", "abcde", "abx", "aby")
    assert served("hit_blocks", calls) == [0, 3, 2, 2]
    hybrid = cluster_of(group(model=model, capacity=50_000))
    assert served("hit_blocks", calls, hybrid) == [0, 3, 0, 2]


def test_a_prompt_that_was_cut_back_resumes_from_an_earlier_prompts_end():
    assert outcome(in_turn("ab", "abcde", "abcdx"))["hit_blocks"].tolist() == [0, 2, 2]


@pytest.mark.parametrize(("capacity", "hit"), [(13, 4), (12, 0)])
def test_losing_the_checkpoint_loses_the_whole_prefix(capacity, hit):
    # The first leaves 4 blocks and a checkpoint of 2. The second needs 3, a state and a checkpoint.
    cluster = cluster_of(group(capacity=capacity))
    assert outcome(in_turn("abcd", "xyz", "abcde"), cluster)["hit_blocks"][2] == hit


def test_states_limit_how_many_requests_run_at_once():
    calls = [Call(0, blocks(10 * number, 2)) for number in range(3)]
    cluster = cluster_of(group(capacity=12))
    assert outcome(calls, cluster, state=0)["finish_s"].tolist() == [1, 1, 1]
    assert outcome(calls, cluster)["finish_s"].tolist() == [1, 1, 2]
    assert outcome(calls, cluster, state=6)["fate"].tolist() == [1, 1, 1]


def test_a_host_tier_gives_back_only_what_ends_in_a_checkpoint():
    host = TierPlan("host", 100, False, link(1000), 0)
    cluster = cluster_of(group(capacity=10), tiers=(host,))
    result = outcome(in_turn("abcd", "uvwxyz", "abcde", "uvwx"), cluster)
    assert result["hit_blocks"].tolist() == [0, 0, 4, 0]
    assert result["level_hit_tokens"].tolist() == [0, 4]


@pytest.mark.parametrize(("rewritten", "hit"), [("abcdez", 4), ("abcz", 0)])
def test_the_plugin_keeps_the_checkpoint_before_the_latest_and_no_earlier_one(rewritten, hit):
    # The first three leave 6 blocks and three checkpoints of 2. The fourth is 1 short of its 6.
    calls = in_turn("ab", "abcd", "abcdef", "xy", rewritten)
    assert outcome(calls, cluster_of(group(capacity=17)), policy="reuse")["hit_blocks"][4] == hit


@pytest.mark.parametrize("capacity", [20, 21])
def test_the_checkpoint_at_a_branch_gives_way_to_a_prompt_that_needs_its_room(capacity):
    calls = in_turn("a", "ax", "ab", "abcdefghijklmnop")
    assert outcome(calls, cluster_of(group(capacity=capacity)), policy="reuse")["fate"][3] == 0


def test_a_pin_keeps_the_checkpoint_too():
    calls = [Call(0, "abcd", session="s"), Call(2, "xyz"), Call(6, "abcde", session="s")]
    cluster = cluster_of(group(capacity=12, token_s=0.01))
    assert outcome(calls, cluster)["hit_blocks"][2] == 0
    assert outcome(calls, cluster, queue="pin")["hit_blocks"][2] == 4


@pytest.mark.parametrize("seed", range(3))
def test_every_request_ends_under_any_design(seed):
    draw = random.Random(seed)
    calls = [
        Call(at_s, prompt, draw.randint(1, 9), f"s{session}", agent=draw.choice("xy"))
        for prompt, session, at_s in zip(*random_trace(seed), strict=True)
    ]
    for _ in range(60):
        sizes = {"capacity": draw.choice((25, 40, 90)), "step_tokens": draw.choice((4, 99))}
        roles = draw.choice((["both"], ["both", "both"], ["prefill", "decode"]))
        host = TierPlan("host", draw.choice((20, 200)), False, link(99), 0)
        result = outcome(
            calls,
            cluster_of(*(group(role=role, **sizes) for role in roles), tiers=(host,)),
            state=draw.choice((0, 1.5, 4)),
            window=draw.choice((1, 5)),
            load=Load(draw.randint(1, 12)),
            policy=draw.choice(
                ("lru", "ttl:seconds=9", "arc", "rlt", "s3-fifo", "belady", *["reuse"] * 3)
            ),
            queue=draw.choice(("fcfs", "continuum", "mlfq", "pin", "slack")),
            admission=draw.choice(("none", "mori")),
            prefetch=draw.choice(("none", "kvflow", "pbkv")),
        )
        assert np.isfinite(result["finish_s"]).all()
