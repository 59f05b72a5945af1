"""The few plain sentences that open a report."""

from collections.abc import Iterator, Mapping

import polars as pl

from agenttrace.analysis.scope import Settings
from agenttrace.base.results import Finding
from agenttrace.base.wording import byte_size, counted, dollars, duration

_MOST_GROUPS = 3
Tables = Mapping[str, pl.DataFrame]


def anchor(name: str, tables: Tables) -> str:
    """Where a table is on a page, which may have that of another workload too."""
    return f"{name}-{tables[name].hash_rows().sum():x}"


def _reuse(tables: Tables) -> Iterator[Finding]:
    if "reuse" in tables:
        row = tables["reuse"].row(0, named=True)
        text = "of input tokens are reusable by a cache that never evicts."
        if row["ceiling_share"] and row["across_sessions_share"] is not None:
            own_share = row["same_context_share"] / row["ceiling_share"]
            text += f" Of those, {own_share:.1%} come from the same conversation."
        if "data_quality" in tables:
            inferred = tables["data_quality"].filter(check="prefix inferred from token counts")
            text += " Prefixes are inferred from token counts." * (inferred["share"].item() > 0.5)
        yield Finding(f"{row['ceiling_share']:.1%}", text)
    if "reuse_time" in tables:
        enough = tables["reuse_time"].filter(pl.col("reused_share") >= 0.9)
        if enough.height:
            within_s, share = enough.row(0)
            text = f"is long enough to keep a prompt for {share:.0%} of all reuse."
            yield Finding(duration(within_s), text)


def _cache_breaks(tables: Tables) -> Iterator[Finding]:
    if "cache_breaks" in tables and (breaks := tables["cache_breaks"])["lost_tokens"].sum():
        worst = breaks.row(0, named=True)
        breaking = "broke" if "provider_cache" in tables else "would break"
        lost, share = "tokens lost to", worst["lost_share"]
        if (usd := breaks["lost_usd"].sum()) and worst["lost_usd"]:
            lost, share = f"{dollars(float(usd))} lost to", worst["lost_usd"] / usd
        yield Finding(
            f"{share:.0%}",
            f"of the {lost} cache breaks go to {worst['cause']}. A provider's cache {breaking} on "
            f"{breaks['request_share'].sum():.1%} of follow-up requests.",
            leads_to=anchor("miss_sessions", tables) if "miss_sessions" in tables else "",
        )


def _cost(tables: Tables) -> Iterator[Finding]:
    if "prompt_cache_cost" in tables:
        costs = dict(tables["prompt_cache_cost"].select("cache", "total_usd").rows())
        short, long, paid = map(costs.get, ("5-minute TTL", "1-hour TTL", "as reported"))
        if not (costs["none"] and short and long):
            return
        if paid:
            text = (
                "of the bill was saved by the provider's prompt cache, against none. A 5-minute "
                f"TTL throughout would cost {_against(short, paid)} than was paid, and a 1-hour "
                f"TTL {_against(long, paid)}."
            )
        else:
            text = (
                "of the bill is saved by a prompt cache with a 5-minute TTL, against none. A "
                f"1-hour TTL would cost {_against(long, short)} than that."
            )
        saved = 1 - (paid or short) / costs["none"]
        if saved > 0:
            yield Finding(f"{saved:.1%}", text)
        else:
            yield Finding("No saving", "from a prompt cache: its writes cost more than it saves.")


def _against(cost: float, other: float) -> str:
    return f"{abs(cost / other - 1):.1%} {'more' if cost >= other else 'less'}"


def _tools(tables: Tables) -> Iterator[Finding]:
    if "tool_latency" not in tables:
        return
    tools = tables["tool_latency"].filter(kind="machine")
    if total_s := tools["total_s"].sum():
        worst = tools.sort("total_s", descending=True, maintain_order=True).row(0, named=True)
        text = (
            f"of the time in tools is in {worst['tool']}, and {worst['slowest_tenth_share']:.0%} "
            f"of that in the slowest tenth of its {counted(worst['calls'], 'call')}. This leaves "
            "out questions, subagents and calls that stalled for over an hour."
        )
        yield Finding(f"{worst['total_s'] / total_s:.0%}", text)


def _side_by_side(tables: Tables, by: str) -> Iterator[Finding]:
    if "side_by_side" in tables:
        rows = tables["side_by_side"].filter(metric="ttft_mean_s").drop_nulls("relative_change")
        for row in rows.head(_MOST_GROUPS).iter_rows(named=True):
            text = f"in mean TTFT for {row[by]}, against {row['control']}"
            if row["verdict"] is None:
                text += ", on too little data to tell it from chance."
            else:
                text += f" (95% interval: {row['low']:+.3g} to {row['high']:+.3g} s)."
                text += " That may be chance." * (row["verdict"] == "unclear")
            yield Finding(f"{row['relative_change']:+.0%}", text)


def _time(tables: Tables) -> Iterator[Finding]:
    if "wall_time" in tables:
        parts = {row["activity"]: row for row in tables["wall_time"].iter_rows(named=True)}
        if "tool" in parts:
            is_known = pl.col("activity") != "after an untimed call"
            away = tables["wall_time"].filter(is_known, pl.col("active_share").is_null())["share"]
            yield Finding(
                f"{parts['tool']['active_share']:.0%}",
                f"of active time is spent on tools and their approval, and "
                f"{parts['model']['active_share']:.0%} in the model. Waiting for a person takes "
                f"{away.sum():.0%} of wall time.",
            )


def _sizes(tables: Tables, settings: Settings) -> Iterator[Finding]:
    if "parked_kv" in tables:
        for row in tables["parked_kv"].filter(waiting_for="tool").iter_rows(named=True):
            yield Finding(
                byte_size(row["mean_bytes"]),
                f"of {settings.served_model} KV sits idle behind each agent that waits on a tool. "
                f"The median wait is {duration(row['p50_s'])}.",
            )
    if "prefill_decode" in tables:
        row = tables["prefill_decode"].row(0, named=True)
        if row["input_per_output"] and row["new_per_output"]:
            yield Finding(
                f"{row['input_per_output']:,.0f} : 1",
                f"is the ratio of input to output tokens, or {row['new_per_output']:,.1f} : 1 with "
                f"a perfect cache, over {counted(row['requests'], 'request')} with exact counts.",
            )


def findings(tables: Tables, settings: Settings) -> list[Finding]:
    if settings.by:
        return list(_side_by_side(tables, settings.by))
    return [
        *_reuse(tables),
        *_cache_breaks(tables),
        *_cost(tables),
        *_tools(tables),
        *_time(tables),
        *_sizes(tables, settings),
    ]
