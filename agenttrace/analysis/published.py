"""Figures that others have published, to stand beside ours. Each describes one data set."""

from collections.abc import Callable

import polars as pl

from agenttrace.base.wording import duration

WEKA = "Weka's kv-cache-tester README, for 739 Claude Code sessions"
ALIBABA = 'Wang et al., "KVCache Cache in the Wild", arXiv:2506.02634'

WEKA_HIT_RATES = {"p25": 0.92, "p50": 0.96, "p75": 0.97}
WEKA_DURATIONS_S = {"p25": 23 * 60, "p50": 62 * 60, "p75": 141 * 60}
# Each a share of reuses, and the time within which they come.
ALIBABA_REUSE_TIMES = {"chat": (0.8, 600), "API": (0.8, 10)}
ALIBABA_SKEW = (0.1, 0.77)


def _reuse(table: pl.DataFrame) -> str:
    return (
        f"Here {table['ceiling_share'].item():.1%}. Published: 62% for Alibaba Cloud's chat "
        f"traffic and 54% for its API ({ALIBABA})."
    )


def _session_reuse(table: pl.DataFrame) -> str:
    rates = dict(table.select("statistic", "hit_rate").rows())
    return (
        f"Here the median is {rates['p50']:.1%} and the mean {rates['mean']:.1%}. Published: "
        f"{WEKA_HIT_RATES['p50']:.0%} and 93% ({WEKA})."
    )


def _reuse_time(table: pl.DataFrame) -> str:
    shares = dict(table.rows())
    return (
        f"Here {shares[10]:.0%} within 10 s and {shares[600]:.0%} within 10 min. Published: 80% "
        f"within 10 s for Alibaba Cloud's API and within 10 min for its chat traffic ({ALIBABA})."
    )


def _reuse_skew(table: pl.DataFrame) -> str | None:
    top_share, theirs = ALIBABA_SKEW
    ours = table.filter(top_share=top_share)["blocks_reuse_share"].item()
    if ours is None:
        return None
    return (
        f"Here a tenth of the blocks give {ours:.0%} of reuse. Published: {theirs:.0%} at Alibaba "
        f"Cloud ({ALIBABA})."
    )


def _session_length(table: pl.DataFrame) -> str | None:
    median_s = table.filter(statistic="p50")["duration_s"].item()
    if not median_s:
        return None
    return (
        f"Here the median session lasts {duration(median_s)}. Published: "
        f"{duration(WEKA_DURATIONS_S['p50'])} ({WEKA})."
    )


_NOTES: dict[str, Callable[[pl.DataFrame], str | None]] = {
    "reuse": _reuse,
    "session_reuse": _session_reuse,
    "reuse_time": _reuse_time,
    "reuse_skew": _reuse_skew,
    "session_length": _session_length,
}


def published_notes(name: str, table: pl.DataFrame) -> list[str]:
    note = _NOTES[name](table) if name in _NOTES else None
    return [note] if note else []
