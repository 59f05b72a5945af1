"""In these logs a block is a token, which costs $0.10 to read and $1.25 or $2 to write."""

import json

import polars as pl
import pytest
from pytest import approx

import agenttrace
from agenttrace.store.facts import Context
from agenttrace.training.return_time import AGE_EDGES_S
from support.command import run_command
from support.stores import hashed_request, random_trace, store_of

PRICE = "input=1M:output=0"
ORACLE = "oracle: each pause known"


def costs(store, **options):
    table = agenttrace.compare(store, retention=True, price=PRICE, **options).table
    return dict(table.select("what_if", "cost_usd").rows())


def pausing(*gaps_s):
    """A session for each gap, which sends the same ten tokens before and after it."""
    return store_of(
        hashed_request(
            2 * n + back, range(10 * n, 10 * n + 10), time_s=back * gap_s, session_id=str(n)
        )
        for n, gap_s in enumerate(gaps_s)
        for back in (0, 1)
    )


def test_one_pause_by_hand():
    assert costs(pausing(700)) == approx(
        {
            "5-minute TTL": 12.5 + 12.5,
            # A read at 300 s does not reach 700 s. The last call is followed by reads too.
            "5-minute TTL, 1 keep-alive read": 12.5 + 1 + 12.5 + 1,
            "5-minute TTL, 2 keep-alive reads": 12.5 + 2 + 1 + 2,
            "1-hour TTL": 20 + 1,
            "1-hour TTL, 1 keep-alive read": 20 + 1 + 1,
            "1-hour TTL, 2 keep-alive reads": 20 + 1 + 2,
            ORACLE: 12.5 + 2 + 1,
        }
    )


def test_the_oracle_chooses_for_each_context():
    # Nothing to do; an hour's TTL beats 11 reads; no read is worth its price.
    assert costs(pausing(300, 3500, 90_000))[ORACLE] == approx(13.5 + 21 + 25)


def test_a_finished_subagent_is_not_kept_alive():
    facts = [
        hashed_request(0, "ab", session_id="s", calls_tool=True),
        hashed_request(1, "cdef", session_id="s", context_id="sub", calls_tool=False),
        Context(session_id="s", context_id="sub", parent_request_id="r0"),
    ]
    assert costs(store_of(facts))["5-minute TTL, 1 keep-alive read"] == approx(7.5 + 0.2)


def test_a_read_keeps_a_prefix_that_another_session_used_since():
    facts = [
        hashed_request(0, "abcd", time_s=0, session_id="s"),
        hashed_request(1, "ab", time_s=1, session_id="t"),
        hashed_request(2, "xy", time_s=2, session_id="t"),
        hashed_request(3, "abcd", time_s=500, session_id="s"),
    ]
    calls, reads = 5 + 0.2 + 2.5 + 0.4, 0.4 + 0.2 + 0.4
    assert costs(store_of(facts))["5-minute TTL, 1 keep-alive read"] == approx(calls + reads)


@pytest.mark.parametrize("seed", range(3))
def test_ttls_cost_what_analyze_says_and_no_rule_beats_the_oracle(seed):
    prompts, sessions, times_s = random_trace(seed)
    store = store_of(
        hashed_request(n, prompt, time_s=200 * time_s, session_id=f"s{session}")
        for n, (prompt, session, time_s) in enumerate(zip(prompts, sessions, times_s, strict=True))
    )
    found = costs(store)
    table = agenttrace.analyses.prompt_cache_cost(store, price=PRICE)
    for name in ("5-minute TTL", "1-hour TTL"):
        assert found[name] == approx(table.filter(cache=name)["input_usd"].item())
    assert found.pop(ORACLE) < min(found.values())


@pytest.mark.parametrize(
    ("expects_return", "verdict"),
    [
        ("yn" * 4, "beats the best fixed rule: $62.00"),
        ("nn" * 4, "does not beat the best fixed rule: $84.00 (1-hour TTL, predicted reads)"),
        # All of the gain is in one session.
        ("yn" + "yy" * 3, "$68.00 (5-minute TTL, predicted reads) against $70.00, which may be"),
    ],
)
def test_the_verdict_on_a_model(expects_return, verdict):
    curves = {"y": (AGE_EDGES_S < 700).astype(float).tolist(), "n": [1.0] * len(AGE_EDGES_S)}
    frame = pl.DataFrame(
        {"request_id": f"r{n}", "survival": curves[guess]} for n, guess in enumerate(expects_return)
    )
    models = agenttrace.own_predictions(frame)
    result = agenttrace.compare(pausing(*[700] * 4), retention=True, price=PRICE, models=models)
    assert verdict in repr(result)


def test_thresholds_for_compaction(synthetic_store, capsys, tmp_path):
    page = tmp_path / "page.html"
    code, out, _ = run_command(
        capsys, "compare", synthetic_store.path, "--retention", "--json", "--html", page
    )
    assert code == 0
    table = pl.DataFrame(json.loads(out))
    fixed = table.filter(choice="retention", kind="fixed")["cost_usd"].min()
    as_logged, *thresholds, oracle = table.filter(choice="compaction")["cost_usd"]
    assert as_logged == fixed
    assert oracle <= min(thresholds) < as_logged
    assert "whatever that does to the answers" in page.read_text()


def test_sessions_that_the_model_has_seen_are_not_scored(synthetic_store, synthetic_models):
    result = agenttrace.compare(synthetic_store, retention=True, models=synthetic_models)
    assert "Left out: 32 of 40 sessions" in repr(result)


@pytest.mark.filterwarnings("ignore::agenttrace.AgenttraceWarning")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retention": True}, "no call has a price"),
        ({"retention": True, "what_if": "compact"}, "takes no what-if"),
        ({"models": "folder"}, "add --retention"),
    ],
)
def test_what_cannot_be_scored_is_explained(options, message):
    with pytest.raises(agenttrace.InputError, match=message):
        agenttrace.compare(pausing(700), **options)
