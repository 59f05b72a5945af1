"""List prices and the costs of misses, against genai-prices asked about one call at a time."""

import datetime
import warnings

import genai_prices
import pytest
from pytest import approx

import agenttrace
from agenttrace.store.facts import Request
from support.stores import store_of

pytestmark = pytest.mark.filterwarnings("ignore::agenttrace.AgenttraceWarning")


def library_usd(call, more_reads=0):
    """None for an unknown model. Further reads take the place of writes, as far as those go."""
    writes, writes_1h = call["cache_write_tokens"] or 0, call["cache_write_1h_tokens"] or 0
    needed = max(writes - more_reads, 0)
    usage = genai_prices.Usage(
        input_tokens=call["input_tokens"],
        output_tokens=call["output_tokens"],
        cache_read_tokens=call["cached_tokens"] + more_reads,
        cache_write_tokens=needed,
        cache_write_1h_tokens=writes_1h * needed // max(writes, 1),
    )
    terms = {name: call[name] for name in ("speed", "service_tier") if call[name]}
    try:
        price = genai_prices.calc_price(
            usage, call["model"], genai_request_timestamp=call["start_time"], price_context=terms
        )
    except LookupError:
        return None
    return float(price.total_price)


def call(number, model, when="2026-12-15T12:00", tokens=100_000, **fields):
    start = datetime.datetime.fromisoformat(when).replace(tzinfo=datetime.UTC)
    counts = {"input_tokens": tokens, "cached_tokens": 0, "output_tokens": 0}
    return Request(
        request_id=f"r{number}",
        session_id=f"s{number}",
        model=model,
        clock="utc",
        start_us=int(start.timestamp()) * 10**6,
        **counts | fields,
    )


def test_dates_lengths_hours_and_tiers_are_the_librarys():
    counts = {"cached_tokens": 60_000, "output_tokens": 900, "cache_write_tokens": 30_000}
    calls = [
        ("claude-opus-4-6", "2026-03-12T23:59", 200_000, {"cache_write_1h_tokens": 20_000}),
        ("claude-opus-4-6", "2026-03-12T23:59", 200_001, {"cache_write_1h_tokens": 20_000}),
        ("claude-opus-4-6", "2026-03-13T00:00", 200_001, {"cache_write_1h_tokens": 20_000}),
        ("claude-opus-4-8", "2026-07-01T09:00", 100_000, {"speed": "fast"}),
        ("gpt-5.6-sol", "2026-11-01T09:00", 300_000, {"service_tier": "priority"}),
        ("gpt-5.6-sol", "2026-11-01T09:00", 100_000, {"service_tier": "flex"}),
        ("deepseek-chat", "2025-06-01T16:29", 100_000, {}),
        ("deepseek-chat", "2025-06-01T16:30", 100_000, {}),
    ]
    store = store_of([call(n, *each[:3], **counts, **each[3]) for n, each in enumerate(calls)])
    expected = [library_usd(row) for row in store.requests.iter_rows(named=True)]
    assert len(set(expected)) == len(calls)
    assert agenttrace.bill(store)["usd"].to_list() == approx(expected)


@pytest.mark.parametrize(
    ("model", "fields", "price", "usd"),
    [
        # A tenth of a million tokens, which list at $5 a million.
        ("anthropic/claude-opus-4-7", {}, None, 0.5),
        ("claude-opus-4-7", {"speed": "fast"}, None, 3),
        ("claude-opus-4-7", {"service_tier": "batch"}, None, 0.25),
        ("claude-opus-4-7", {"service_tier": "batch", "when": "2026-05-01T12:00"}, None, 0.25),
        ("claude-opus-4-8", {"speed": "fast"}, "input=4", 0.8),
        ("claude-opus-4-7", {"output_tokens": 100_000}, "input=4", 0.4 + 2.5),
        # This model's reads list at a fortieth of its input.
        ("claude-fable-5-1", {"cached_tokens": 100_000}, "input=4", 0.01),
        ("ours", {"cached_tokens": 100_000}, "input=4:output=8", 0.04),
    ],
)
def test_by_hand(model, fields, price, usd):
    assert agenttrace.bill(store_of([call(0, model, **fields)]), price)["usd"].item() == approx(usd)


def test_an_unknown_model_has_no_price_and_is_named():
    store = store_of([call(0, "claude-opus-4-7"), call(1, "ours")])
    with pytest.warns(agenttrace.AgenttraceWarning, match="has no price: ours"):
        assert agenttrace.bill(store)["usd"].to_list() == [0.5, None]
    analysis = agenttrace.analyze(store, only="prompt_cache_cost", by="model")
    paid = analysis["prompt_cache_cost"].filter(cache="as reported")
    assert paid.select("total_usd", "unpriced_requests").rows() == [(0.5, 0), (None, 1)]
    assert "has no price: ours" in repr(analysis)


def test_a_selection_is_billed_alone_and_without_warnings():
    store = store_of([call(0, "claude-opus-4-7", tenant="a"), call(1, "ours", tenant="b")])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert agenttrace.bill(store.select(tenant="a"))["usd"].to_list() == [0.5]


@pytest.fixture(scope="module")
def teams(real_store):
    """The store, and each call that has counts with the library's price."""
    store = real_store("teams/train")
    calls = store.requests.drop_nulls("input_tokens").iter_rows(named=True)
    return store, [(each, library_usd(each)) for each in calls]


def test_the_bill_of_real_logs_call_by_call(teams):
    store, calls = teams
    ours = dict(agenttrace.bill(store).select("request_id", "usd").rows())
    assert len(calls) == 17_847
    assert [ours[each["request_id"]] for each, _ in calls] == approx([usd for _, usd in calls])
    paid = agenttrace.analyses.prompt_cache_cost(store).filter(cache="as reported")
    assert paid["total_usd"].item() == approx(sum(usd or 0 for _, usd in calls))


def test_real_misses_cost_the_bill_less_that_of_a_cache_that_never_misses(teams):
    store, calls = teams
    previous_tokens, saved_usd, small_losses_usd = {}, 0, 0
    for each, usd in calls:
        expected = min(previous_tokens.get(each["context_id"], 0), each["input_tokens"])
        previous_tokens[each["context_id"]] = each["input_tokens"]
        lost = expected - each["cached_tokens"]
        if usd and lost > min(1024, expected / 2):
            saved_usd += usd - library_usd(each, lost)
        elif usd and lost > 0:
            small_losses_usd += usd - library_usd(each, lost)
    # What providers lose by caching in steps is no miss.
    assert 0 < small_losses_usd < 0.04 * saved_usd
    analysis = agenttrace.analyze(store, only="cache_misses,cache_breaks")
    for table in analysis.tables.values():
        assert table["lost_usd"].sum() == approx(saved_usd, rel=1e-4)
