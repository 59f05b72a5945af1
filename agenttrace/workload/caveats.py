"""What every result must say about the data that it rests on."""

from dataclasses import replace

import polars as pl

from agenttrace.base.errors import warn
from agenttrace.store.reading import Snapshot
from agenttrace.store.synthetic import synthetic_notes
from agenttrace.workload.snapshot import Workload

# Prompts that end in a partial block leave well under a hundredth of their tokens without an id.
_LEAST_COVERED_SHARE = 0.95
_MOST_UNCOUNTED_SHARE = 0.5
_HAS_IDS = pl.col("prefix_source") == "hashes"


def _covered_share(requests: pl.LazyFrame) -> float:
    # A block more than is listed, since a short prompt may be mostly its partial last block.
    reach = pl.min_horizontal("input_tokens", (pl.col("blocks") + 1) * pl.col("block_size"))
    share = requests.filter(_HAS_IDS).select(reach.sum() / pl.col("input_tokens").sum())
    return float(share.fill_nan(1).collect(engine="in-memory").item())


def with_whole_prompts(workload: Workload) -> Workload:
    """Some traces count tokens with one tokenizer and cut blocks with another, so their ids seem to
    leave out a part of every prompt. Their blocks are stretched to hold all the tokens."""
    covered, requests = _covered_share(workload.requests.lazy()), workload.requests
    if covered >= _LEAST_COVERED_SHARE or not (requests["prefix_source"] == "hashes").all():
        return workload
    size = round(int(requests["input_tokens"].sum()) / max(int(requests["blocks"].sum()), 1))
    note = f"Block ids cover {covered:.0%} of the tokens, so each block is taken to hold {size}."
    tokens = pl.col("blocks").cast(pl.Int64) * size
    requests = requests.with_columns(input_tokens=tokens, block_size=pl.lit(size, pl.Int64))
    return replace(workload, requests=requests, notes=(*workload.notes, note))


def _caveats(store: Snapshot, sessions: pl.LazyFrame, requests: pl.LazyFrame) -> list[str]:
    """Gaps in the data are warnings too."""
    unknown = pl.col("input_tokens", "output_tokens").is_null().mean()
    shares = requests.select(unknown).collect(engine="in-memory").row(0)
    gaps = [
        f"{share:.0%} of requests have no {kind} count, so figures that rest on {kind} tokens "
        "describe only part of the traffic."
        for kind, share in zip(("input", "output"), shares, strict=True)
        if (share or 0) > _MOST_UNCOUNTED_SHARE
    ]
    if (covered := _covered_share(requests)) < _LEAST_COVERED_SHARE:
        gaps.append(f"Block ids cover only {covered:.0%} of the tokens. The rest count as new.")
    for gap in gaps:
        warn(gap)
    selections = [f"Only requests with: {text}." for text in store.selections]
    return [*synthetic_notes(sessions), *selections, *gaps]


def data_caveats(store: Snapshot) -> list[str]:
    return _caveats(store, store.scan("sessions"), store.scan("requests"))


def workload_caveats(workload: Workload) -> list[str]:
    """Those of its store, and what has been done to it."""
    tables = workload.sessions.lazy(), workload.requests.lazy()
    return [*_caveats(workload.store, *tables), *workload.notes]
