import itertools

import numpy as np
import pytest

from support import block_model, policy_models
from support.replaying import hits
from support.stores import random_trace, workload_of

CAPACITIES = (1, 4, 11, 30, 70)


@pytest.mark.parametrize("seed", range(25))
def test_the_core_matches_the_block_model(seed):
    prompts, sessions, times_s = random_trace(seed)
    workload = workload_of(prompts, sessions, times_s)
    for (name, model), capacity in itertools.product(block_model.MODELS.items(), CAPACITIES):
        assert hits(workload, name, capacity) == model(prompts, capacity).run(), (name, capacity)


@pytest.mark.parametrize("seed", range(25))
def test_learned_matches_the_block_model(seed):
    prompts, sessions, times_s = random_trace(seed)
    workload = workload_of(prompts, sessions, times_s)
    edges_s = [1, 3, 8, 30]
    curves = np.random.default_rng(seed).integers(0, 5, (len(prompts), len(edges_s)))
    full_blocks = [max(len(prompt) - (number % 3 == 0), 0) for number, prompt in enumerate(prompts)]
    inputs = {
        "full_blocks": np.array(full_blocks, np.int32),
        "thread": np.array(sessions, np.int32),
        "age_edges_us": np.array(edges_s) * 1_000_000,
        "retention": curves.astype(np.float32),
    }
    for capacity in CAPACITIES:
        model = policy_models.Learned(
            prompts, capacity, sessions, times_s, edges_s, curves, full_blocks
        )
        assert hits(workload, "learned", capacity, inputs=inputs) == model.run(), capacity


def best_possible_hits(prompts, capacity, cached=frozenset()):
    """Tries every set of prefixes that could be kept after every request."""
    if not prompts:
        return 0
    own = block_model.blocks_of(prompts[0])
    kept = frozenset(own[:capacity])
    others = cached - kept
    choices = (
        kept | frozenset(chosen)
        for chosen in itertools.combinations(others, min(len(others), capacity - len(kept)))
    )
    closed = (c for c in choices if all(len(block) == 1 or block[:-1] in c for block in c))
    later = max(best_possible_hits(prompts[1:], capacity, choice) for choice in closed)
    return sum(block in cached for block in own) + later


@pytest.mark.parametrize("seed", range(10))
def test_belady_equals_exhaustive_search(seed):
    draw = np.random.default_rng(seed)
    prompts = [tuple(draw.integers(0, 2, draw.integers(1, 4)).tolist()) for _ in range(9)]
    assert sum(hits(workload_of(prompts), "belady", 4)) == best_possible_hits(prompts, 4)
