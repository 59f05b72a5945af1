import numpy as np
import pytest

from agenttrace.store.facts import Request, ToolCall
from agenttrace.training.graph import Graph
from agenttrace.training.tool_latency.calls import BINS, Calls, build
from agenttrace.training.words import Terms
from agenttrace.workload.history import ToolCallHistory
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor
from support.stores import store_of

PYTEST = {"tool": "Bash", "command": "pytest", "arguments": '{"command":"pytest -q"}'}
STATUS = {"tool": "Bash", "command": "git", "arguments": '{"command":"git status"}'}


def test_unfinished_calls_count_as_censored():
    # Of four calls one ends at 1 s and one is lost at 2 s; the other two share the remaining 75%.
    calls = Calls(None, np.arange(4), np.array([1.0, 2, 30, 400]), np.arange(4) != 1)
    at = np.searchsorted(BINS.edges, [0.5, 10, 100, 1000])
    assert calls.survival()[at] == pytest.approx([1, 0.75, 0.375, 0], abs=1e-3)


@pytest.mark.parametrize("waited_s", [0, 3, 25])
def test_an_exponential_wait_has_no_memory(waited_s):
    graph = Graph()
    model = build(graph, graph.input("survival", len(BINS.edges)))
    answer = Predictor(model, {}).predict(survival=np.exp(-BINS.edges / 10), waited_s=waited_s)
    quantiles_s = -10 * np.log(1 - np.arange(1, 20) / 20)
    assert answer["quantiles_s"] == pytest.approx(quantiles_s, rel=0.03)
    assert answer["remaining_quantiles_s"] == pytest.approx(quantiles_s, rel=0.15, abs=0.5)
    assert answer["remaining_s"] == pytest.approx(10, rel=0.1)
    assert answer["remaining_by_bin_s"][:25] == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("method", ["per-tool", "per-command", "clusters", "boosted"])
@pytest.mark.parametrize("waited_s", [20_000, 1e6])
def test_past_the_longest_call_about_as_much_is_left_as_has_passed(loaded, method, waited_s):
    answer = loaded["tool-latency"].methods[method].predict(tool="Bash", waited_s=waited_s)
    assert 0.5 * waited_s < answer["remaining_s"] < 10 * waited_s
    assert (answer["remaining_quantiles_s"] > 0).all()


@pytest.mark.parametrize("method", ["per-command", "clusters", "boosted"])
def test_a_slow_command_is_told_from_a_quick_one(loaded, method):
    # The synthetic medians are 45 s and 0.3 s.
    predictor = loaded["tool-latency"].methods[method]
    for call, median_s in ((PYTEST, 45), (STATUS, 0.3)):
        given = {name: call[name] for name in call if name in predictor.input_names}
        assert median_s / 2 < predictor.predict(**given)["quantiles_s"][9] < median_s * 2


def test_unseen_tools_and_arguments_take_broader_curves(loaded):
    methods = loaded["tool-latency"].methods
    bash = methods["per-tool"].predict(tool="Bash")
    everything = methods["per-tool"].predict(tool="Teleport")
    assert everything["samples"] > 2 * bash["samples"]
    odd = methods["clusters"].predict(tool="Bash", arguments="never seen")
    np.testing.assert_array_equal(odd["cdf"], bash["cdf"])
    np.testing.assert_array_equal(
        methods["clusters"].predict(tool="Teleport")["cdf"], everything["cdf"]
    )


def test_words_and_pairs_are_counted_within_a_row():
    graph = Graph()
    counts = Terms(["go", "go test", "py", "test go", "é"]).add_counts(
        graph, graph.input("arguments")
    )
    texts = np.array(['"go  test"/go.py', "", "test", "go é\0 é"], object)
    assert graph.evaluate(counts, {"arguments": texts})[:, 1:].tolist() == [
        [2, 1, 1, 1, 0],
        [0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0],
        [1, 0, 0, 0, 1],
    ]


def test_history_holds_the_calls_that_had_ended_in_the_order_they_did():
    # One call a request: (start, latency). The second is instant, and must not see itself.
    facts = []
    for number, (start_s, elapsed_s) in enumerate([(0, 5), (1, 0), (4, 1.5), (6, 9)]):
        ids = {"request_id": f"r{number}", "start_us": start_s * 10**6}
        facts.append(Request(**ids, session_id="s", clock="trace"))
        facts.append(ToolCall(**ids, call_id="c", tool=f"t{number}", elapsed_s=elapsed_s))
    inputs = ToolCallHistory(Workload.from_store(store_of(facts))).inputs(["finished_tools"])
    assert [" ".join(row).split() for row in inputs["finished_tools"]] == [
        [],
        [],
        ["t1"],
        ["t2", "t0", "t1"],
    ]


def test_the_recent_method_follows_the_sessions_last_eight_like_calls(loaded):
    # Eight Reads of 100 s count 16 times as much as the tool's curve, which is over by 50 s.
    earlier = [("Bash", 1)] * 3 + [("Read", 100)] * 8 + [("Read", 1)] * 9
    tools, seconds = zip(*earlier, strict=True)
    recent = loaded["tool-latency"].methods["recent"]
    cdf = recent.predict(tool="Read", finished_tools=tools, finished_s=seconds)["cdf"]
    assert cdf[np.searchsorted(BINS.edges, [50, 100])] == pytest.approx([1 / 17, 1], abs=2e-3)


def test_portable_terms_leave_out_folders():
    texts = np.array(['{"command":"go test /home/ann/shop/cart.go"}'] * 3, object)
    terms = Terms.learn(texts, np.arange(3), 50, portable=True).terms
    assert terms == ["command", "go", "go test", "test"]
