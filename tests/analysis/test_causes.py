import pytest

import agenttrace
from agenttrace.store.facts import Request, ToolCall
from support.stores import store_of

pytestmark = pytest.mark.filterwarnings("ignore::agenttrace.AgenttraceWarning")
HOUR = {"cache_write_tokens": 50_000, "cache_write_1h_tokens": 50_000}


def misses(gap_s, first=None, tool="Read", ttl_s=None, **second):
    """Of a prompt of 50,000 tokens and the next, which by default finds none of it cached."""
    common = {"session_id": "s", "model": "m", "clock": "utc", "prefix_source": "inferred"}
    common |= {"input_tokens": 50_000, "cached_tokens": 0}
    start_us = 1_767_225_600 * 10**6
    facts = [
        Request(request_id="a", start_us=start_us, **common | (first or {})),
        Request(request_id="b", start_us=start_us + gap_s * 10**6, **common | second),
        ToolCall(request_id="a", call_id="c", tool=tool),
    ]
    return agenttrace.analyses.cache_misses(store_of(facts), ttl_s=ttl_s)


@pytest.mark.parametrize(
    ("cause", "gap_s", "fields"),
    [
        ("expiry", 301, {}),
        ("edit or eviction", 300, {}),
        ("edit or eviction", 3600, {"first": HOUR}),
        ("expiry", 3601, {"first": HOUR, "cached_tokens": 30_000}),
        ("expiry", 600, {"first": HOUR, "ttl_s": 300}),
        ("edit or eviction", 7200, {"first": {"cache_ttl_s": 86_400.0}}),
        # Most of the prompt was still there, so the lifetime is longer than the one assumed.
        ("edit or eviction", 600, {"cached_tokens": 30_000}),
        ("edit or eviction", 5, {"input_tokens": 45_000}),
        ("compaction", 5, {"input_tokens": 20_000}),
        ("compaction", 5, {"compacted": True, "cache_miss_reason": "messages_changed"}),
        ("messages changed", 5, {"cache_miss_reason": "messages_changed"}),
        ("system prompt changed", 600, {"cache_miss_reason": "system_changed"}),
        ("tools changed", 5, {"cache_miss_reason": "tools_changed"}),
        ("tools changed", 5, {"tool": "ToolSearch"}),
        ("expiry", 600, {"cache_miss_reason": "unavailable"}),
        ("model switch", 600, {"model": "n"}),
    ],
)
def test_the_cause(cause, gap_s, fields):
    assert misses(gap_s, **fields)["cause"].to_list() == [cause]


def test_a_loss_within_the_providers_step_is_no_miss():
    assert misses(5, cached_tokens=50_000 - 1024).is_empty()
    assert misses(5, cached_tokens=50_000 - 1025)["lost_tokens"].to_list() == [1025]


def test_a_miss_costs_its_write_less_a_read():
    model = {"model": "claude-opus-4-7"}
    assert misses(5, model, **model, **HOUR)["lost_usd"].item() == pytest.approx(0.05 * (10 - 0.5))
    assert misses(5)["lost_usd"].item() is None


PROVIDERS_CAUSES = {
    "previous_message_not_found": "expiry",
    "model_changed": "model switch",
    "tools_changed": "tools changed",
    "system_changed": "system prompt changed",
    "messages_changed": "messages changed",
}


@pytest.mark.parametrize(("logs", "counts"), [("train", (75, 62, 13)), ("test", (19, 2, 15))])
def test_the_agreement_with_the_provider_that_the_docs_give(real_store, logs, counts):
    table = agenttrace.analyses.cache_misses(real_store(f"teams/{logs}"))
    told = table.filter(table["cache_miss_reason"].is_in(list(PROVIDERS_CAUSES)))
    inferred, reason = told["inferred_cause"], told["cache_miss_reason"].replace(PROVIDERS_CAUSES)
    assert (told.height, sum(inferred == reason), sum(inferred == "edit or eviction")) == counts
