"""Tells generated data from real, so that every result on it can say so."""

import polars as pl

SESSION_PREFIX = "agenttrace-synthetic-"


def synthetic_notes(sessions: pl.DataFrame | pl.LazyFrame) -> list[str]:
    is_synthetic = pl.col("session_id").str.starts_with(SESSION_PREFIX)
    if not sessions.lazy().select(is_synthetic.any()).collect(engine="in-memory").item():
        return []
    return [
        "This data is synthetic: it shows how agenttrace works, not how a policy or model does."
    ]
