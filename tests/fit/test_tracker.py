import gc
import json
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from agenttrace.workload.history import RequestHistory, ToolCallHistory
from agenttrace_predictors import Tracker, load
from agenttrace_predictors.return_curves import as_declared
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
    with pytest.raises(TypeError, match="argument 'input_token'"):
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


def test_a_restored_tracker_goes_on_as_the_first_would(loaded):
    def turn(tracker, number):
        request = tracker.request(number * 20, trigger="tool", input_tokens=np.int64(900 * number))
        call = request.tool_call(number * 20 + 3, "Bash", {"command": "pytest -q"})
        request.reply(number * 20 + 3, stop="tool_use", output_tokens=50 * number)
        answers = [*call.predict()["cdf"], *request.predict("return-time")["hazard"]]
        call.finish(number * 21 + 4, status="error")
        return [*answers, request.predict("tool-intent")["probability"]]

    first = Tracker(loaded)
    for number in range(1, 6):
        turn(first, number)
    restored = Tracker(loaded, state=json.loads(json.dumps(first.state())))
    assert turn(restored, 6) == turn(first, 6) != turn(Tracker(loaded), 6)
    with pytest.raises(ValueError, match="not a tracker's state"):
        Tracker(loaded, state={"version": 1})


def test_a_state_names_no_home_folder_and_its_context_goes_on(loaded):
    first, model = Tracker(loaded), "/home/ann/runs/final"
    first.request(0, model=model)
    state = json.dumps(first.state())
    as_released = json.loads(state.replace("~/final", model))
    restored = Tracker(loaded, state=as_released)
    restored.request(9, model=model)
    ((_, _, context),) = restored.state()["contexts"]
    assert context["turns"] == 2
    assert "ann" in json.dumps(as_released) and "ann" not in state + json.dumps(restored.state())


def test_a_declared_intent_is_believed(loaded):
    def survival(**declared):
        request = Tracker(loaded).request(0, trigger="tool", input_tokens=9000, **declared)
        request.reply(100, stop="tool_use")
        edges_s = loaded["return-time"].settings["age_edges_s"]
        return dict(zip(edges_s, request.predict("return-time")["survival"], strict=True))

    assert survival()[180] < 0.5
    assert survival(declared_end=False) == survival()
    assert min(survival(declared_end=True).values()) > 0.97
    # The reply took 100 s, so the return is due at 300 s.
    waiting = survival(declared_wait_s=200)
    assert waiting[180] > 0.95 and waiting[512] < 0.05


def test_the_graph_believes_a_declaration_as_the_library_does_for_older_ones(loaded):
    model, edges_s = loaded["return-time"], np.array(loaded["return-time"].settings["age_edges_s"])
    ends, wait_s, reply_s = np.array([[1, 0, 0, 0], [5, 0, 200, 3000], [2, 0, 100, np.nan]])
    silent = model.predict_batch({"reply_s": reply_s})["survival"]
    told = model.predict_batch(
        {"reply_s": reply_s, "declared_end": ends, "declared_wait_s": wait_s}
    )
    twin = as_declared(silent, edges_s, ends=ends > 0, wait_s=wait_s, reply_s=reply_s)
    for output, values in twin.items():
        np.testing.assert_allclose(told[output], values, 1e-2, 1e-5, err_msg=output)


def test_no_return_is_expected_before_a_long_reply_has_ended(loaded):
    request = Tracker(loaded).request(0, trigger="tool", input_tokens=9000)
    by_11_s = []
    for end_s in (2, 20):
        request.reply(end_s, stop="tool_use", output_tokens=100)
        by_11_s.append(1 - request.predict("return-time")["survival"][3])
    assert by_11_s[0] > 2 * by_11_s[1]


def test_mostly_unknown_names_are_warned_of_once(synthetic_models):
    def serve(tool):
        bundle = load(synthetic_models)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(250):
                Tracker(bundle).request(0).tool_call(1, tool)
        return [str(warning.message) for warning in caught]

    # Training never saw Codex's name, but it is of a known kind.
    assert serve("Bash") == serve("exec_command") == []
    (message,) = serve("BASH")
    assert message.startswith(
        "100% of the tool names here are unknown to the models, such as 'BASH'"
    )
