import json

import pytest

import agenttrace
from support.command import run_command
from support.stores import hashed_request, store_of


def test_by_hand():
    facts = [
        hashed_request(0, "abcd", model="big", agent="main", session_id="x", output_tokens=1),
        hashed_request(1, "abcdef", model="big", agent="scout", session_id="x", output_tokens=1),
    ]
    prices = ["input=1M:output=2M:write_5m=1", "small:input=0.1M:output=0.2M:write_5m=1"]
    what_ifs = "shorter-prefix:tokens=2,remap:agent=scout:to=small"
    table = agenttrace.compare(store_of(facts), what_ifs, capacity=100, price=prices).table
    assert table["prefill_tokens"].to_list() == [6, 4, 10]
    assert table["prefill_change"].to_list() == pytest.approx([0, -1 / 3, 2 / 3])
    assert table["cost_usd"].to_list() == pytest.approx([6.4 + 4, 4.2 + 4, 4.6 + 2.2])


def test_moving_calls_to_a_model_without_a_price_saves_nothing():
    facts = [hashed_request(n, "abcd", model="big", agent=name) for n, name in enumerate("ab")]
    price = "big:input=1M:output=0:write_5m=1"
    with pytest.warns(agenttrace.AgenttraceWarning, match="has no price: small"):
        result = agenttrace.compare(store_of(facts), "remap:agent=b:to=small", price=price)
    assert result.table["cost_usd"].to_list() == [pytest.approx(4.4), None]


def test_a_summary_call_has_the_price_of_its_date():
    # This model's price fell from $10 to $2 a million input tokens in June 2025.
    common = {"session_id": "s", "model": "o3", "clock": "utc", "output_tokens": 0}
    facts = [
        hashed_request(n, range(size), time_s=1_746_057_600 + 999 * n, **common)
        for n, size in enumerate((100, 200))
    ]
    table = agenttrace.compare(store_of(facts), "compact:threshold=150:summary=0:prefix=0").table
    assert table["cost_usd"][1] == pytest.approx(10e-6 * table["input_tokens"][1])
    assert table["input_tokens"][1] == 100 + 100 + 100


def test_copies_of_a_session_share_no_kv_under_share_kv():
    facts = [hashed_request(n, "abcd", session_id="s", model=name) for n, name in enumerate("xy")]
    result = agenttrace.compare(
        store_of(facts), "share-kv", capacity=1000, concurrency=2, price="input=1:output=1"
    )
    assert result.table["hit_rate"].to_list() == [0, 0.5]


def test_the_original_is_what_replay_and_analyze_find(synthetic_store):
    row = agenttrace.compare(synthetic_store, "compact", capacity="200k").table.row(0, named=True)
    replayed = agenttrace.replay(synthetic_store, policy="lru", capacity="200k").table
    assert row["hit_rate"] == replayed["hit_rate"].item()
    costs = agenttrace.analyses.prompt_cache_cost(synthetic_store).filter(cache="5-minute TTL")
    assert row["cost_usd"] == pytest.approx(costs["total_usd"].item())


def test_the_command_runs_every_what_if(capsys, synthetic_store, tmp_path):
    page = tmp_path / "page.html"
    code, out, _ = run_command(capsys, "compare", synthetic_store.path, "--json", "--html", page)
    assert (code, len(json.loads(out))) == (0, 10)
    assert "cannot judge the quality of answers" in page.read_text()
    assert "<svg" in page.read_text()


def test_replay_takes_a_what_if(capsys, synthetic_store):
    what_if = "compact:threshold=40k+share-kv:residual=0.25"
    compared = agenttrace.compare(synthetic_store, what_if, capacity="100k", concurrency=8).table
    options = ("--what-if", what_if, "--capacity", "100k", "--concurrency", 8, "--policy", "lru")
    code, out, _ = run_command(capsys, "replay", synthetic_store.path, *options, "--json")
    (row,) = json.loads(out)
    assert (code, row["hit_rate"]) == (0, compared["hit_rate"][1])
    assert row["capacity_tokens"] == 100_000
    assert row["input_tokens"] < compared["input_tokens"][0]


@pytest.mark.parametrize(
    ("what_if", "column", "change"),
    [
        ("compact:threshold=40k", "input_tokens", -1),
        ("speculative-prefill", "hit_tokens", 1),
        ("early-tools", "session_mean_s", -1),
        ("share-kv:residual=0.5", "capacity_tokens", -1),
    ],
)
def test_simulate_takes_a_what_if(synthetic_store, what_if, column, change):
    before, after = (
        agenttrace.simulate(synthetic_store, router="round-robin", replicas=1, what_if=each)
        for each in (None, what_if)
    )
    assert (after.table[column].item() - before.table[column].item()) * change > 0
    assert "cannot judge the quality of answers" in repr(after)
