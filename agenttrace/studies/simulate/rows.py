"""How to read the rows of a simulation's table."""

from typing import Any

import polars as pl

from agenttrace.experiment.cluster.causes import CAUSES

LOADS = ("concurrency", "sessions_per_s", "speedup")
SETTINGS = ("replicas", "prefill_replicas", "capacity_tokens", *LOADS, "noise")
MERGED_CAUSES = "routing or eviction"


def like_first(runs: pl.DataFrame, but: str | None = None) -> pl.DataFrame:
    """The runs on the first cluster and load."""
    return runs.filter(pl.col(n).eq_missing(pl.col(n).first()) for n in SETTINGS if n != but)


def cause_shares(row: dict[str, Any]) -> dict[str, float]:
    shares = {cause: row[f"{cause}_share"] for cause in CAUSES}
    if shares["routing"] is None:
        shares[MERGED_CAUSES] = shares.pop("eviction")
    return {cause: share for cause, share in shares.items() if share is not None}
