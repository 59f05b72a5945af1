import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from agenttrace.workload.history import RequestHistory, ToolCallHistory
from agenttrace_predictors import Tracker
from support.tracking import track

MOMENTS = {
    "arrival": {"tool-intent": None, "output-length": None, "return-time": "before-reply"},
    "reply": {"return-time": None, "next-agent": None},
    "call": {"tool-latency": "boosted"},
}


def test_event_by_event_gives_the_batch_predictions(loaded, unseen):
    longest = unseen.sessions.sort("requests")["session_index"][-3:]
    workload = unseen.filter(pl.col("session_index").is_in(longest.implode()))
    assert workload.sessions["contexts"].max() > 1
    assert workload.sessions["requests"].max() > 80
    batch = {}
    for moment, names in MOMENTS.items():
        history = (ToolCallHistory if moment == "call" else RequestHistory)(workload)
        for name, method in names.items():
            predictor = loaded[name].methods[method] if method else loaded[name]
            batch[moment, name] = predictor.predict_batch(history.inputs(predictor.input_names))
    shared_tokens = RequestHistory(workload).inputs(["shared_tokens"])["shared_tokens"]
    seen = 0
    for moment, row, tracked in track(loaded, workload, shared_tokens):
        seen += 1
        for name in MOMENTS[moment]:
            answer = (
                tracked.predict(method="boosted") if moment == "call" else tracked.predict(name)
            )
            for output, values in batch[moment, name].items():
                assert np.allclose(answer[output], values[row], 1e-3, 1e-5), (name, output, row)
    assert seen == 2 * workload.requests.height + workload.tool_calls.height


def test_old_requests_are_let_go(loaded):
    class Name(str):
        pass

    tracker, names = Tracker(loaded), []
    for turn in range(1500):
        name = Name("Bash")
        names.append(weakref.ref(name))
        request = tracker.request(turn, context=f"agent {turn}" if turn >= 200 else "main")
        request.tool_call(turn + 0.1, name).finish(turn + 0.2)
    gc.collect()
    assert sum(name() is not None for name in names) == 1024


def test_threads_share_a_bundle(loaded):
    def session(tokens):
        request = Tracker(loaded).request(0, trigger="user", input_tokens=tokens)
        call = request.tool_call(1, "Bash", {"command": ["pytest -q", "git status"][tokens % 2]})
        return [*request.predict("output-length")["quantiles_tokens"], *call.predict()["cdf"]]

    sizes = range(12_000, 90_000, 999)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(session, sizes)) == list(map(session, sizes))


def test_misuse_is_named(loaded):
    with pytest.raises(TypeError, match="takes 'input_token'"):
        Tracker(loaded).request(0, input_token=5)
    with pytest.raises(TypeError, match=r"what load\(\) returns, not str"):
        Tracker("models/latest")
    with pytest.raises(ValueError, match="not 'human'"):
        Tracker(loaded).request(0, trigger="human")
    with pytest.raises(ValueError, match="finite number of seconds, not nan"):
        Tracker(loaded).request(float("nan"))
    request = Tracker(loaded).request(0)
    with pytest.raises(ValueError, match=r"call reply\(\) first"):
        request.predict("next-agent")
    with pytest.raises(ValueError, match="no method 'kmeans'"):
        request.tool_call(1, "Read").predict(method="kmeans")


def test_hints_do_not_change_with_the_reply(loaded):
    request = Tracker(loaded).request(0, trigger="user", input_tokens=12_300)
    before = request.hints()
    assert before.output_tokens == round(request.predict("output-length")["quantiles_tokens"][9])
    assert request.hints(horizon_s=1).return_chance < before.return_chance <= 1
    request.reply(9, stop="end_turn", output_tokens=5000)
    assert request.hints() == before
