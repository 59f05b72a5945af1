"""The few plain sentences that open a report, each computed from an ungrouped table."""

from collections.abc import Iterator, Mapping

import polars as pl

from agenttrace.analysis.scope import Settings
from agenttrace.base.results import Finding
from agenttrace.base.wording import byte_size, counted, duration

Tables = Mapping[str, pl.DataFrame]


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
        yield Finding(
            f"{worst['lost_share']:.0%}",
            f"of the tokens lost to cache breaks go to {worst['cause']}. A provider's cache "
            f"{breaking} on {breaks['request_share'].sum():.1%} of follow-up requests.",
        )


def _cost(tables: Tables) -> Iterator[Finding]:
    if "prompt_cache_cost" in tables:
        costs = dict(tables["prompt_cache_cost"].select("cache", "total_usd").rows())
        best, other = sorted(("5-minute TTL", "1-hour TTL"), key=costs.__getitem__)
        if costs["none"]:
            saved, beaten = (1 - costs[name] / costs["none"] for name in (best, other))
            rival = (
                f"saves {beaten:.1%}" if beaten >= 0 else f"costs {-beaten:.1%} more than no cache"
            )
            text = f"of the bill is saved by a prompt cache with a {best}. A {other} {rival}."
            if saved > 0:
                yield Finding(f"{saved:.1%}", text)
            else:
                yield Finding(
                    "No saving", "from a prompt cache: its writes cost more than it saves."
                )


def _tools(tables: Tables) -> Iterator[Finding]:
    if "tool_latency" in tables and (tools := tables["tool_latency"])["total_s"].sum():
        worst = tools.sort("total_s", descending=True, maintain_order=True).row(0, named=True)
        text = (
            f"of tool time is in {worst['tool']}, and {worst['slowest_tenth_share']:.0%} of that "
            f"in the slowest tenth of its {counted(worst['calls'], 'call')}."
        )
        if "tool_waits" in tables:
            stalled = tables["tool_waits"].filter(kind="stalled")["time_share"].sum()
            if stalled:
                text += f" Calls that stalled for over an hour make {stalled:.0%} of tool time."
        yield Finding(f"{worst['time_share']:.0%}", text)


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
    return [
        *_reuse(tables),
        *_cache_breaks(tables),
        *_cost(tables),
        *_tools(tables),
        *_time(tables),
        *_sizes(tables, settings),
    ]
