"""Each router's rule, worked by hand. A step takes 1 s and 0.1 s a token."""

from collections import Counter

import pytest

from agenttrace.base.errors import InputError
from agenttrace.experiment.cluster.cluster_file import TierPlan
from agenttrace.experiment.cluster.scenario import Slo
from agenttrace.hardware.cost import Cost
from support.clusters import Call, blocks, cluster_of, group, link, served


def replicas(count=1, **settings):
    return group(count, token_s=0.1, **settings)


PAIR = cluster_of(replicas(2))
SPLIT = cluster_of(replicas(role="prefill"), replicas(2, role="decode"))
# Prefilled on replica 0 by 3 s. At 3.5 s it is decoding, in 21 blocks.
BUSY = Call(0, blocks(0, 20), 50)


def placed(router, calls, cluster=PAIR, **scenario):
    return served("replica", calls, cluster, router=router, **scenario)


def probe(shared, at_s=3.5):
    return Call(at_s, blocks(0, shared) + blocks(100, 20 - shared))


@pytest.mark.parametrize(
    ("router", "enough"),
    [
        # (20 - k) + 21 + (20 - k) against 20 + 20.
        ("dynamo", 11),
        ("dynamo:prefill_weight=6", 4),
        # (20 - k) x 2 against 20 x 1.
        ("lmetric", 11),
        # 3 k / 20 against the 2 x 21 / 200 that its memory costs it.
        ("llm-d", 2),
        ("cache-aware", 7),
        ("gorgo", 1),
        # 20 - k tokens, and what has not faded of the first request's 20, against 20.
        ("lbgr", 1),
        ("lbgr:half_life_s=3.7", 11),
        # (3 - k / 10) x 2 against 3.
        ("added-delay:stall_weight=1:memory_weight=0:decode_weight=0", 16),
    ],
)
def test_the_shared_prefix_that_makes_a_busy_replica_worth_it(router, enough):
    assert placed(router, [BUSY, probe(enough - 1)]) == [0, 1]
    assert placed(router, [BUSY, probe(enough)]) == [0, 0]


def test_round_robin_ignores_the_load_that_least_loaded_follows():
    calls = [BUSY, Call(1, "a"), Call(10, "b")]
    assert placed("round-robin", calls) == [0, 1, 0]
    assert placed("least-loaded", calls) == [0, 1, 1]


SESSIONS = [Call(at_s, "a", session=f"s{at_s % 100}") for at_s in range(400)]


def test_random_is_even_and_follows_its_seed():
    four = cluster_of(replicas(4))
    first, again, other = (placed("random", SESSIONS, four, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert all(70 < Counter(first)[replica] < 130 for replica in range(4))


def test_consistent_hash_moves_sessions_only_to_an_added_replica():
    three, four = (placed("consistent-hash", SESSIONS, cluster_of(replicas(n))) for n in (3, 4))
    assert three == three[:100] * 4
    assert {after for before, after in zip(three, four, strict=True) if before != after} == {3}


def test_p2c_breaks_equal_loads_by_memory():
    calls = [Call(0, blocks(0, 100), 50), Call(1, "a", 50), Call(12, "b")]
    large, small, chosen = placed("p2c", calls)
    assert chosen == small != large
    large, _, chosen = placed("p2c:memory_weight=0", calls)
    assert chosen == large


def comes_back(prompt, *more):
    """Its first turn ends at 1.4 s on replica 0, which is busy again when it returns at 13.4 s."""
    others = [Call(5, "x"), Call(10, "y", 50), *more]
    return [Call(0, "abcd", session="s"), *others, Call(12, prompt, session="s")]


@pytest.mark.parametrize(
    ("router", "prompt", "replica"),
    [
        ("least-loaded", "abcde", 1),
        ("sticky", "other", 0),
        ("sticky:min_tokens=3", "new", 1),
        ("smetric", "abcde", 0),
        # A hit of 2 of its 5 tokens of history means that it was evicted.
        ("smetric", "abXYZ", 1),
        ("saga:steal_after_s=10", "abcde", 0),
        ("saga:load_limit=0.01", "abcde", 1),
    ],
)
def test_a_later_turn_whose_replica_is_busy(router, prompt, replica):
    assert placed(router, comes_back(prompt)) == [0, 1, 0, replica]


def test_smetric_balances_first_turns_and_leaves_an_overloaded_replica():
    assert placed("smetric", [BUSY, probe(20)]) == [0, 1]
    crowded = comes_back("abcde", Call(10.5, "z"), Call(10.6, "w", 50))
    assert placed("smetric", crowded)[-1] == 0
    assert placed("smetric:overload_ratio=1.5", crowded)[-1] == 1


def test_saga_steals_a_waiting_request_for_an_idle_replica():
    one_slot = cluster_of(replicas(2, max_running=1))
    assert placed("saga", comes_back("abcde"), one_slot)[-1] == 1
    assert placed("saga:steal_after_s=1000", comes_back("abcde"), one_slot)[-1] == 0


def test_cache_aware_gives_up_its_match_when_loads_part_and_misses_evictions():
    assert placed("cache-aware:balance_requests=0", [BUSY, probe(20)]) == [0, 1]
    calls = [Call(0, "abcd"), Call(5, "e"), Call(10, "wxyz"), Call(15, "abcd")]
    small = cluster_of(replicas(2, capacity=4))
    assert placed("cache-aware", calls, small) == [0, 1, 0, 0]
    assert placed("llm-d", calls, small) == [0, 1, 0, 1]


def test_dynamo_credits_what_the_host_has():
    tiered = cluster_of(replicas(2, capacity=4), tiers=(TierPlan("host", 100, False, link(100)),))
    calls = [Call(0, "abcd"), Call(5, "e"), Call(10, "wxyz"), Call(15, "abcd")]
    assert placed("dynamo", calls, tiered)[-1] == 0
    assert placed("dynamo:host_credit=0", calls, tiered)[-1] == 1


def test_prefix_hash_spills_above_its_bound():
    # The bound is 1.25 x (total + 1) / 2: 1.25 for the second request and 1.875 for the third.
    calls = [Call(0, "ab" + own, 9) for own in "xyz"]
    first, second, third = placed("prefix-hash:prefix_tokens=2", calls)
    assert first == second != third


def test_buckets_sort_by_prompt_and_output():
    calls = [Call(0, blocks(0, 15)), Call(1, "abc"), Call(2, "abc", 5), Call(3, "abcd")]
    router = "buckets:short_tokens=5:long_tokens=10"
    assert placed(router, calls, cluster_of(replicas(3))) == [2, 0, 1, 0]


def test_dualmap_keeps_a_prefix_on_two_replicas_until_it_is_hot():
    eight, router = cluster_of(replicas(8)), "dualmap:prefix_tokens=2"
    calls = [Call(0, "ab"), *(Call(5 + n / 100, (97, 98, n, n)) for n in range(30))]
    assert len(set(placed(router, calls[:7], eight, slo=Slo(ttft_s=100)))) == 1
    assert len(set(placed(router, calls[:7], eight, slo=Slo(ttft_s=1)))) == 2
    assert len(set(placed(router, calls, eight, slo=Slo(ttft_s=1)))) > 2


@pytest.mark.parametrize(
    ("shared", "ttft_s", "stays"),
    [
        # The cached replica owes 2 s of prefill. With 10 tokens shared the request adds 1 + 4 s,
        # against 1 + 5 s in all on the idle one: it stays only if half the target covers 7 s.
        (10, 14.1, True),
        (10, 13.9, False),
        # With 30 shared, 2 + 3 s is too late as well, but sooner than 6 s.
        (30, 1, True),
    ],
)
def test_dualmap_counts_the_requests_own_prefill(shared, ttft_s, stays):
    calls = [Call(0, blocks(0, 40)), Call(10, blocks(0, 50))]
    calls += [Call(10.1, blocks(0, shared) + blocks(100, 50 - shared))]
    first, second, last = placed("dualmap", calls, slo=Slo(ttft_s=ttft_s))
    assert first == second
    assert (last == first) == stays


def test_packserve_packs_while_the_tpot_and_the_cache_allow():
    # Two decodes take 1.2 s a step, and the prefill of 3 s is spread over 30 tokens.
    calls = [BUSY, Call(3.5, blocks(100, 20), 30)]
    assert placed("packserve:window_s=1e6", calls, slo=Slo(tpot_s=1.31)) == [0, 0]
    assert placed("packserve:window_s=1e6", calls, slo=Slo(tpot_s=1.29)) == [0, 1]
    # Over 20 s, the first prefill still counts as 3 x exp(-3.5 / 20) / 20 = 12.6% of the time.
    assert placed("packserve", calls, slo=Slo(tpot_s=1.49)) == [0, 0]
    assert placed("packserve", calls, slo=Slo(tpot_s=1.48)) == [0, 1]
    # The second is kept off replica 0 by its prefill, and returns to the cache that it left.
    calls = [BUSY, Call(3.5, blocks(100, 20)), Call(10, blocks(100, 21), 30)]
    assert placed("packserve:window_s=1e6", calls, slo=Slo(tpot_s=2)) == [0, 1, 1]


def test_gorgo_weighs_the_queue_against_the_distance():
    far = cluster_of(replicas(), replicas(network_delay_s=0.5))
    calls = [BUSY, probe(0, at_s=1)]
    assert placed("gorgo", calls, far) == [0, 1]
    assert placed("gorgo:queue_weight=0.16", calls, far) == [0, 0]


def test_sal_goes_where_there_is_memory_whatever_the_count():
    calls = [Call(0, blocks(0, 150), 40), *(Call(20 + n, blocks(200 * n, 60), 9) for n in (1, 2))]
    assert placed("sal", calls) == [0, 1, 1]
    assert placed("least-loaded", calls) == [0, 1, 0]


def test_lbgr_learns_that_a_replica_was_slow():
    # The first request takes 3 + 49 x 1.1 = 56.9 s, which leaves 56.9 - 20 x token_s as the bias.
    # The second would cost 20 x token_s elsewhere, so they tie at 1.42 s a token.
    calls = [BUSY, probe(20, at_s=100)]
    assert placed("lbgr:token_s=1.43", calls) == [0, 0]
    assert placed("lbgr:token_s=1.41", calls) == [0, 1]
    assert placed("lbgr:learning_rate=0", calls) == [0, 0]


def test_lbgr_trusts_its_own_record_and_not_the_cache():
    # At 0.1 s nothing is cached yet. The record has 3 tokens, which outweigh a load of 2.6; a
    # record of one token does not.
    calls = [Call(0, "abc"), Call(0.1, "abc")]
    assert placed("lbgr:token_s=1", calls) == [0, 0]
    assert placed("lbgr:token_s=1:tree_tokens=1", calls) == [0, 1]


def test_hexagent_takes_the_pair_that_finishes_first():
    slow_then_fast = replicas(role="decode", speed=0.5), replicas(role="decode")
    cluster = cluster_of(replicas(role="prefill"), *slow_then_fast)
    assert served("decoder", [BUSY], cluster, router="hexagent") == [2]
    assert served("decoder", [BUSY], cluster, router="round-robin") == [1]


def test_hexgen_flow_trades_speed_against_queued_work():
    # The fast replica runs it in 2.05 s rather than 4.1 s, and has 27.5 s of work.
    cluster, calls = cluster_of(replicas(speed=2), replicas()), [BUSY, probe(0)]
    assert placed("hexgen-flow:run_weight=0.94", calls, cluster) == [0, 0]
    assert placed("hexgen-flow:run_weight=0.92", calls, cluster) == [0, 1]


def test_chimera_takes_a_surer_model_within_the_slack_and_keeps_it():
    small = replicas(model="qwen3-8b", confidence=0.5)
    cluster = cluster_of(small, replicas(model="qwen3-32b", confidence=0.9, speed=0.8))
    assert placed("chimera:slack=0.26", [BUSY], cluster) == [1]
    assert placed("chimera:slack=0.24", [BUSY], cluster) == [0]
    assert placed("chimera:confidence_gain=0.41", [BUSY], cluster) == [0]
    calls = [Call(0, "a", session="s"), Call(5, "b", 50), Call(9, "ab", session="s"), Call(11, "c")]
    assert placed("chimera", calls, cluster) == [1, 1, 1, 0]
    with pytest.raises(InputError, match="needs llama-3-70b's confidence"):
        placed("chimera", calls)


def test_maestro_wakes_a_model_only_when_the_awake_one_lacks_room():
    asleep = replicas(sleep_after_s=60, activation_s=10)
    cluster = cluster_of(asleep, replicas(capacity=100, network_delay_s=2))
    for predicted, replica, ttft_s in ((50, 1, 3.1), (150, 0, 11.1)):
        calls = [Call(0, "a", predicted=predicted)]
        assert placed("maestro", calls, cluster) == [replica]
        assert served("ttft_s", calls, cluster, router="maestro") == [pytest.approx(ttft_s)]


TWO_TURNS = [Call(0, "abcd", 2, "s"), Call(1, "wxyz", 2, "t"), Call(20, "abcdef", 2, "s")]


@pytest.mark.parametrize(
    ("router", "prefilled_on", "decoder"),
    [("ppd:append_tokens=3", 1, None), ("ppd:append_tokens=2", 0, 1), ("conserve", 1, None)],
)
def test_where_a_second_turn_is_prefilled(router, prefilled_on, decoder):
    assert placed(router, TWO_TURNS, SPLIT) == [0, 0, prefilled_on]
    assert served("decoder", TWO_TURNS, SPLIT, router=router) == [1, 2, decoder]


def test_br_h_looks_past_a_request_that_is_about_to_end():
    quick = group(role="prefill", cost=Cost(0.01))
    cluster = cluster_of(quick, replicas(2, role="decode"), lockstep=True)
    calls = [Call(0, blocks(0, 60), 6), Call(0.5, blocks(100, 30), 90), Call(1, blocks(200, 20), 9)]
    assert served("decoder", calls, cluster, router="br-h:horizon_steps=0") == [1, 2, 2]
    assert served("decoder", calls, cluster, router="br-h:discount=1") == [1, 2, 1]


def test_a_python_function_routes_and_rejects():
    seen = []

    def warmest(request, replicas):
        seen.append((request, replicas))
        return None if request.input_tokens == 1 else max(replicas, key=lambda r: r.cached_tokens)

    calls = [BUSY, probe(5), Call(4, "a")]
    assert served("fate", calls, PAIR, router=warmest) == ["served", "served", "turned_away"]
    request, (busy, idle) = seen[1]
    assert (request.session_id, request.input_tokens, request.now_s) == ("s1", 20, 3.5)
    assert (busy.number, busy.requests, busy.cached_tokens, busy.kv_usage) == (0, 1, 5, 21 / 200)
    assert (busy.expected_ttft_s, idle.expected_ttft_s, idle.expected_tpot_s) == (2.5, 3, 1.1)
    with pytest.raises(InputError, match="<lambda> returned 7"):
        placed(lambda request, replicas: 7, calls)
    with pytest.raises(ZeroDivisionError):
        placed(lambda request, replicas: 1 // 0, calls)
