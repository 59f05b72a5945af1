import polars as pl
import pytest

import agenttrace
import agenttrace_predictors

CLUSTER = {"router": "sticky", "replicas": 2, "capacity": "150k", "concurrency": 10}
SEEN = []


class Oldest(agenttrace.EvictionPolicy):
    def rank(self, run, now_s):
        return 0

    def on_request(self, request, now_s):
        SEEN.append(request)


def test_a_python_policy_and_flat_curves_hit_as_lru_does(unseen_store):
    flat = agenttrace.CurvePolicy(by="stop", ages_s=[1], curves={}, default=[0, 0])
    table = agenttrace.simulate(
        unseen_store, policy=["lru", Oldest(), flat, "lfu"], **CLUSTER | {"capacity": "400k"}
    ).table
    lru, python, curves, lfu = table["hit_tokens"]
    assert table["policy"].to_list() == ["lru", "Oldest", "curves", "lfu"]
    # They differ from LRU only in their handling of replies, and of blocks left behind.
    assert max(abs(python - lru), abs(curves - lru)) < 0.005 * lru < abs(lfu - lru)


def test_a_python_policy_gets_ids_and_no_reply_of_a_running_request(unseen_store):
    SEEN.clear()
    agenttrace.simulate(
        unseen_store, policy=Oldest, **CLUSTER | {"capacity": "10M", "steady": False}
    )
    logged = dict(unseen_store.requests.select("request_id", pl.col("input_tokens")).rows())
    assert {request.request_id: request.input_tokens for request in SEEN} == logged
    assert {(request.stop, request.output_tokens, request.tool) for request in SEEN} == {
        (None,) * 3
    }


def test_a_python_router_sees_its_context_and_what_is_predicted_on_arrival(
    unseen_store, synthetic_models
):
    routed = {}

    def in_turn(request, replicas):
        routed.setdefault(request.context, []).append(request)
        return len(routed[request.context]) % 2

    cluster = {"replicas": 2, "capacity": "10M", "steady": False, "models": synthetic_models}
    agenttrace.simulate(unseen_store, router=in_turn, **cluster)
    first, second, third, *_ = routed[0]
    assert [each.last_replica for each in (first, second, third)] == [None, 1, 0]
    assert first.idle_s is None and 0 <= second.idle_s < second.now_s - first.now_s
    assert list(third.input("recent_input_tokens")[:2]) == [second.input_tokens, first.input_tokens]
    bundle = agenttrace_predictors.load(synthetic_models)
    for name, model in {
        "tool-intent": bundle["tool-intent"],
        "return-time": bundle["return-time"].methods["before-reply"],
    }.items():
        alone = model.predict(**{each: third.input(each) for each in model.input_names})
        for output, values in third.predict(name).items():
            assert values == pytest.approx(alone[output], rel=1e-3)
    with pytest.raises(agenttrace.InputError, match="needs the request's reply"):
        third.predict("next-agent")
    with pytest.raises(agenttrace.InputError, match="output_tokens"):
        third.input("output_tokens")
