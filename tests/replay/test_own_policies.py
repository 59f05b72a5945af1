import random
import threading
from dataclasses import dataclass, field

import pytest

import agenttrace
from agenttrace import CurvePolicy, EvictionPolicy
from support.replaying import hits
from support.stores import random_trace, workload_of


class Newest(EvictionPolicy):
    def rank(self, run, now_s):
        return -run.last_request.position


class Indifferent(EvictionPolicy):
    name = "ties"

    def rank(self, run, now_s):
        return 0


def test_the_lowest_rank_goes_first():
    # c takes b's place, so a stays.
    board = agenttrace.replay(workload_of("abca"), policy=["lru", Newest], capacity=2)
    assert board.table.select("policy", "hit_tokens").rows() == [("lru", 0), ("Newest", 1)]


@pytest.mark.parametrize("seed", range(5))
def test_equal_ranks_go_by_lru(seed):
    workload = workload_of(*random_trace(seed))
    assert hits(workload, Indifferent(), 20) == hits(workload, "lru", 20)


def test_a_policy_that_cannot_be_copied_is_named():
    policy = Newest()
    policy.lock = threading.Lock()
    with pytest.raises(agenttrace.InputError, match="Newest cannot be copied"):
        agenttrace.replay(workload_of("abca"), policy=policy, capacity=2)


def test_a_policy_is_told_of_requests_hits_and_evictions():
    events = []

    class Listening(Indifferent):
        def on_request(self, request, now_s):
            events.append((now_s, request.turn, request.tool))

        def on_hit(self, run, request, now_s):
            events.append(("hit", run.start_tokens, run.end_tokens, run.last_use_s))

        def on_evict(self, run, now_s):
            events.append(("evict", run.start_tokens, run.end_tokens, run.last_request.position))

    hits(workload_of(["abc", "ad"], [0, 0], [0, 8], ["Bash"]), Listening, 3)
    assert events == [(0, 0, "Bash"), (8, 1, None), ("hit", 0, 1, 0), ("evict", 2, 3, 0)]


def test_each_row_starts_from_a_fresh_copy():
    @dataclass
    class Counting(Indifferent):
        seen: list = field(default_factory=list)

        def on_request(self, request, now_s):
            assert len(self.seen) == request.position
            self.seen.append(request)

    policy = Counting()
    assert agenttrace.replay(workload_of("abca"), policy=policy, capacity=[1, 2]).table.height == 2
    assert policy.seen == []


def test_a_policy_gets_the_predictions_that_it_asks_for(synthetic_models):
    class Quickest(EvictionPolicy):
        predictors = ("tool-latency", "return-time")

        def rank(self, run, now_s):
            request = run.last_request
            assert ("tool-latency" in request.predictions) == (request.tool is not None)
            return -request.predictions["return-time"]["survival"].mean()

    assert agenttrace.check_policy(Quickest, models=synthetic_models)
    with pytest.raises(agenttrace.InputError, match="cannot run Quickest: it needs the tool-lat"):
        agenttrace.replay(workload_of("ab"), policy=Quickest)


@pytest.mark.parametrize("answer", [None, "high", float("nan")])
def test_a_rank_that_is_no_number_is_explained(answer):
    class Broken(EvictionPolicy):
        def rank(self, run, now_s):
            return answer

    with pytest.raises(agenttrace.InputError, match=r"Broken\.rank must return a number"):
        agenttrace.replay(workload_of("abca"), policy=Broken, capacity=2)


def test_a_policys_own_exception_reaches_the_user():
    class Failing(EvictionPolicy):
        def rank(self, run, now_s):
            return 1 / 0

    with pytest.raises(ZeroDivisionError):
        agenttrace.replay(workload_of("abca"), policy=Failing, capacity=2)


def test_a_policy_without_a_name_is_refused_and_not_dropped():
    table = CurvePolicy(by="tool", ages_s=[], curves={}, default=[0], name=None)
    with pytest.raises(agenttrace.InputError, match="name must be text, not None"):
        agenttrace.replay(workload_of("ab"), policy=table)


def test_check_policy_names_what_stops_it():
    with pytest.raises(agenttrace.InputError, match="2 tokens is less than one block"):
        agenttrace.check_policy(Newest, capacity=2)
    with pytest.raises(agenttrace.InputError, match="cannot run learned: it needs"):
        agenttrace.check_policy("learned")


def test_a_policy_that_varies_is_not_said_to_see_the_future():
    draws = random.Random(0)

    class Unseeded(EvictionPolicy):
        def rank(self, run, now_s):
            return draws.random()

    table = agenttrace.check_policy(Unseeded, workload_of(*random_trace(0)), capacity=20).table
    assert "until the policy is deterministic" in table.filter(check="no future")["detail"].item()


def test_two_policies_cannot_share_a_name():
    with pytest.raises(agenttrace.InputError, match="two policies are called 'Newest'"):
        agenttrace.replay(workload_of("ab"), policy=[Newest(), Newest()])


@pytest.mark.parametrize(("third_s", "expected"), [(9, 1), (10, 0)])
def test_a_curve_gives_priority_by_label_and_age(third_s, expected):
    table = CurvePolicy(by="tool", ages_s=[10], curves={"Read": [5, 0]}, default=[1, 1])
    workload = workload_of("abca", [0, 1, 2, 0], [0, 1, third_s, 11], ["Read"])
    assert hits(workload, table, 2)[-1] == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ages_s": 60}, "ages_s must be a list of seconds, not 60"),
        ({"ages_s": ["1min"]}, "ages_s must be a list of seconds"),
        ({"curves": [[1, 0]]}, "curves must map each tool to its curve"),
        ({"default": 0}, "the curve 'default' needs 2 numbers"),
        ({"default": [None, 0]}, "the curve 'default' needs 2 numbers"),
        ({"by": "duration_s"}, "unknown label 'duration_s'"),
        ({"ages_s": [5, 5]}, "positive and ascending"),
        ({"curves": {"Read": [1]}}, "the curve 'Read' needs 2 numbers"),
    ],
)
def test_a_bad_table_is_explained(change, message):
    with pytest.raises(agenttrace.InputError, match=message):
        CurvePolicy(**{"by": "tool", "ages_s": [1], "curves": {}, "default": [0, 0]} | change)
