"""Each queue's rule, worked by hand on one replica that runs one request at a time."""

import math
from dataclasses import replace

import polars as pl
import pytest

from agenttrace.base.errors import InputError
from support.clusters import Call, blocks, cluster_of, group, run, served

ONE_SLOT = cluster_of(group(max_running=1))
# Holds the slot for the first 10 s.
BLOCKER = Call(0, "abcd", 10)


def order(queue, calls, cluster=ONE_SLOT, **scenario):
    """The calls, numbered by time, in order of admission."""
    ranks = served("admission_rank", calls, cluster, queue=queue, **scenario)
    return sorted(range(len(ranks)), key=ranks.__getitem__)


def deadlines(**by_session):
    return pl.DataFrame(list(by_session.items()), ["session_id", "deadline_s"], orient="row")


MIXED = [BLOCKER, Call(1, "vwxyz"), Call(2, "abcdEFG"), Call(3, "abX")]


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ("fcfs", [0, 1, 2, 3]),
        ("longest-prefix", [0, 2, 3, 1]),
        ("longest-prefix:window=1", [0, 1, 2, 3]),
        ("fewest-new-blocks", [0, 3, 2, 1]),
        # At 10 s only the first has waited over 8.5 s, and at 11 s the second has too.
        ("fewest-new-blocks:max_wait_s=8.5", [0, 1, 2, 3]),
        ("fewest-new-blocks:max_wait_s=9.5", [0, 3, 1, 2]),
    ],
)
def test_orders_by_the_cache(queue, expected):
    assert order(queue, MIXED) == expected


def test_earliest_deadline_counts_from_each_sessions_start():
    annotations = deadlines(s1=50, s2=20, s3=19.5)
    assert order("earliest-deadline", MIXED, annotations=annotations) == [0, 2, 3, 1]
    with pytest.raises(InputError, match="queue earliest-deadline: it needs deadlines"):
        order("earliest-deadline", MIXED)


def test_a_deadline_scale_multiplies_the_time_alone():
    # Alone they take 10, 3 and 1 s; here 10, 12 and 12 s, or with the short one first 10, 13 and 9.
    calls = [BLOCKER, Call(1, "x", 3), Call(2, "y")]
    for queue, share in (("fcfs", 2 / 3), ("earliest-deadline", 1)):
        outcome = run(calls, ONE_SLOT, queue=queue, deadline_scale=10)
        assert outcome.allowed_s.tolist() == [100, 30, 10]
        assert outcome.measures()["deadline_share"] == share


GUESSED = [
    BLOCKER,
    Call(1, "x", 12, predicted=30, remaining=30),
    Call(2, "y", 14, predicted=10, remaining=500),
    Call(3, "z", 13, predicted=20, remaining=20),
]


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ("predicted-shortest", [0, 2, 3, 1]),
        ("shortest-workflow", [0, 3, 1, 2]),
        ("srpt", [0, 1, 3, 2]),
        # Costs of 30 x 16, 500 x 6 and 20 x 11 token-steps, at virtual times 90, 290 and 390.
        ("justitia", [0, 1, 3, 2]),
    ],
)
def test_orders_by_length(queue, expected):
    assert order(queue, GUESSED) == expected


def test_justitia_lets_an_old_large_job_pass_a_late_small_one():
    # Its 3,000 token-steps are used up under fair sharing long before the small one comes.
    calls = [Call(0, "a", 60), Call(1, "y", predicted=10, remaining=500), Call(55, "z")]
    assert order("justitia", calls) == [0, 1, 2]
    assert order("shortest-workflow", calls) == [0, 2, 1]


def test_srpt_displaces_a_longer_job():
    # The first has 5 tokens at 5 s. It resumes at 7 s, and its prefill gives the sixth.
    assert served("finish_s", [BLOCKER, Call(5, "x", 2)], ONE_SLOT, queue="srpt") == [12, 7]


def test_mlfq_joins_by_prefill_and_demotes_by_service():
    patient, chunked = "mlfq:starve_s=1000", cluster_of(group(max_running=1, step_tokens=4))
    # Prefills of 1, 4 and 1 steps join levels 0, 2 and 0.
    calls = [Call(0, "a"), Call(0.1, blocks(0, 16)), Call(0.2, "b")]
    assert order(patient, calls, chunked) == [0, 2, 1]
    assert order("mlfq:starve_s=0.3", calls, chunked) == [0, 1, 2]
    # By 5 s the first has used the quanta of 1 and 2 s, and gives way.
    assert served("finish_s", [BLOCKER, Call(5, "x")], ONE_SLOT, queue=patient) == [11, 6]


# Session s has had 8 s of service when it and a newcomer wait for a long prefill.
SERVED_BEFORE = [
    Call(0, "a", 8, "s"),
    Call(2, "ab", session="s"),
    Call(9, blocks(0, 40)),
    Call(11, "c"),
]
CHUNKED = cluster_of(group(max_running=1, step_tokens=2))


def test_least_attained_favours_the_new_program_until_the_old_one_starves():
    assert order("least-attained:starve_ratio=3", SERVED_BEFORE, CHUNKED) == [0, 2, 3, 1]
    assert order("least-attained:starve_ratio=2", SERVED_BEFORE, CHUNKED) == [0, 2, 1, 3]


def test_most_stretched_serves_the_workflow_that_waiting_has_slowed_most():
    # At 29 s, session s would have taken 31 s for 12 s alone, and the newcomer 20 s for 2 s.
    assert order("most-stretched", SERVED_BEFORE, CHUNKED) == [0, 2, 3, 1]


def test_vtc_takes_tenants_in_turn_and_gives_no_credit_for_absence():
    flood = [Call(n / 10, (n,), tenant="a") for n in range(6)]
    late = [Call(2.5 + n / 10, (10 + n,), tenant="b") for n in range(3)]
    # b is lifted to a's 7, and a then has 9 as its third call ends.
    assert order("vtc", flood + late) == [0, 1, 2, 6, 3, 7, 4, 8, 5]


def test_afs_shares_service_by_urgency():
    calls = [BLOCKER]
    calls += [Call(1 + n / 10, (n,), tenant="ab"[n // 4]) for n in range(8)]
    relaxed, urgent = (
        {f"s{n}": s for n in ns} for ns, s in ((range(1, 5), 1000), (range(5, 9), 400))
    )
    # As each queue shrinks, a's strides are 250, 333, 500 and 1000, and b's 0.4 times those.
    expected = [0, 5, 6, 1, 7, 2, 8, 3, 4]
    assert order("afs", calls, annotations=deadlines(**relaxed, **urgent)) == expected


def test_urgency_gives_each_call_its_share_of_the_deadline():
    # Budgets of 50 s and of a tenth of 100 s.
    calls = [BLOCKER, Call(1, "x", 5), Call(2, "y", 5, remaining=50)]
    annotations = deadlines(s1=50, s2=100)
    assert order("urgency", calls, annotations=annotations) == [0, 2, 1]
    assert order("earliest-deadline", calls, annotations=annotations) == [0, 1, 2]


def contested(gap_s, **first_turn):
    """Session s prefills 20 blocks, until 21 s, and comes back after the gap. A long reply keeps
    the replica busy, and at 22 s a stranger wants room that only those blocks can give."""
    return [
        Call(0, blocks(0, 20), session="s", **first_turn),
        Call(gap_s, blocks(0, 21), session="s"),
        Call(21, "z", 18),
        Call(22, blocks(100, 25)),
    ]


TIGHT = cluster_of(group(capacity=40, token_s=1))


def test_continuum_pins_for_the_log_of_the_reload_time_until_it_has_data():
    # ln 21 is 3.04 s, so the stranger comes in at the step that starts at 25 s.
    def hit_and_stranger(queue, calls):
        rows = run(calls, TIGHT, queue=queue).requests()
        return rows["hit_blocks"][1], rows["admitted_s"][3]

    firm = "continuum:firm_pins=true"
    assert hit_and_stranger(firm, contested(3, calls_tool=True))[0] == 20
    assert hit_and_stranger(firm, contested(9, calls_tool=True)) == (9, 25)
    assert hit_and_stranger(firm, contested(9, calls_tool=False))[1] == 23
    assert hit_and_stranger(f"{firm}:max_ttl_s=0", contested(9, calls_tool=True))[1] == 23


def test_continuum_unpins_when_the_head_does_not_fit():
    # The pin would last until 24.04 s, and another request is running.
    assert served("admitted_s", contested(9, calls_tool=True), TIGHT, queue="continuum")[3] == 23


@pytest.mark.parametrize(("tool", "pin_s"), [("quick", 6), ("slow", 0)])
def test_continuum_takes_the_best_ttl_of_its_tools_gaps(tool, pin_s):
    # A reload costs 20 s. Of quick's gaps, 2, 6 and 100 s, waiting 6 s gains 2/3 x 20 - 6.
    gaps = {"quick": (2, 6, 100), "slow": (50, 50, 50)}
    calls = [
        Call(at_s, (200 + n,), session=f"{name}{n}", tool=name, calls_tool=True)
        for name, gaps_s in gaps.items()
        for n, gap_s in enumerate(gaps_s)
        for at_s in (0, gap_s)
    ]
    calls += [Call(1000, blocks(0, 20), tool=tool, calls_tool=True), Call(1001, "z", 30)]
    calls += [Call(1002, blocks(100, 45))]
    cluster = cluster_of(group(capacity=60, step_tokens=2, step_s=2))
    queue = "continuum:min_samples=2:firm_pins=true"
    admitted_s = served("admitted_s", calls, cluster, queue=queue)[-1]
    assert admitted_s == 1020 + pin_s


def test_continuum_serves_programs_in_order_of_their_arrival():
    calls = [Call(0, "a", session="s"), Call(0.5, "b", 10), Call(2, "c"), Call(3, "d", session="s")]
    assert order("continuum", calls) == [0, 1, 3, 2]


def test_learned_pins_what_is_predicted_to_return_soon():
    # A return between 5 and 10 s is a rate of 1 / 7.5, and a memory of such contexts takes 42 s.
    def hit(queue, returns_s):
        return served("hit_blocks", contested(9, returns_s=returns_s), TIGHT, queue=queue)[1]

    assert hit("learned:price=5.5", 9) == 20
    assert hit("learned:price=5.7", 9) < 20
    assert hit("learned", math.inf) < 20
    assert hit("learned:patience_s=0.01", 9) < 20


def test_pin_keeps_a_context_for_a_fixed_time():
    def hit(pin_s):
        return served("hit_blocks", contested(9), TIGHT, queue=f"pin:pin_s={pin_s}")[1]

    assert hit(9.5) == 20
    assert hit(1) < 20


@pytest.mark.parametrize(
    ("kept", "lost"),
    [
        ("pin:length_power=1:pin_s=5", "pin:length_power=0:pin_s=5"),
        ("learned:length_power=1:price=10.6", "learned:length_power=1:price=10.8"),
    ],
)
def test_a_pin_counts_for_more_where_the_context_is_longer_than_the_mean(kept, lost):
    # After a prompt of one block, 20 blocks are 1.905 times the mean. That makes the pin 9.5 s,
    # and the worth 42 / 7.5 x 1.905 = 10.67.
    later = [replace(call, at_s=call.at_s + 10) for call in contested(9, returns_s=9)]
    assert served("hit_blocks", [Call(0, "y"), *later], TIGHT, queue=kept)[2] == 20
    assert served("hit_blocks", [Call(0, "y"), *later], TIGHT, queue=lost)[2] < 20


def test_learned_serves_the_least_prefill_first_and_ages():
    calls = [BLOCKER, Call(1, blocks(0, 9)), Call(2, blocks(20, 5))]
    assert order("learned", calls, CHUNKED) == [0, 2, 1]
    assert order("learned:aging=3", calls, CHUNKED) == [0, 1, 2]
