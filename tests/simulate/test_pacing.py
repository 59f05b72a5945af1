"""A cold prompt of 100 tokens starts at 0, and one of 2 tokens comes at 1. A token takes 0.1 s."""

import pytest

from agenttrace.experiment.cluster.scenario import Slo
from support.clusters import Call, blocks, cluster_of, group, served

CALLS = [Call(0, blocks(0, 100)), Call(1, blocks(200, 2), output=3)]


def first_tokens_s(queue="fcfs", **settings):
    cluster = cluster_of(group(step_s=0, token_s=0.1, step_tokens=20, **settings))
    return served("first_token_s", CALLS, cluster, queue=queue, slo=Slo(5, 1))


def test_by_default_the_short_prompt_waits_for_all_of_the_long_one():
    assert first_tokens_s() == pytest.approx([10, 10.2])


def test_a_long_prefill_threshold_lets_it_into_the_next_step():
    """Alone, the long one takes a whole step of 20 tokens. The next has 5 of its and the 2."""
    assert first_tokens_s(long_prefill_tokens=5) == pytest.approx([10.4, 2.7])


def test_the_pin_queue_slices_a_long_prefill():
    """Slices are of 0.75 s, so 8 tokens. The third step also holds the short prompt."""
    assert first_tokens_s("pin:short_s=0.75:pace=0.25") == pytest.approx([10.4, 2.6])
