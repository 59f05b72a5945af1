"""What-ifs that change which model serves a request, or which models share KV."""

from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.store.derive import resolve_calls
from agenttrace.store.facts import Context, Request, SourceFile
from agenttrace.store.parts import FactTable
from agenttrace.store.prefixes import dense_index
from agenttrace.store.timeline import build_timeline
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.splice import Copied, spliced, with_prompts


def _without_model(workload: Workload) -> Workload:
    """The prompts as they would be if every request went to one model.

    The store's forest keeps models apart, so this builds another from the store's facts.
    """
    workload.block_size()
    files = workload.store.fact_files
    sources = FactTable(SourceFile, files(SourceFile)).select(pl.all())
    facts, calls = resolve_calls(
        {kind: FactTable(kind, files(kind)) for kind in (Request, Context)}, sources
    )
    of_one_model = facts[Request].changed(lambda part: part.with_columns(model=pl.lit("")))
    timeline = build_timeline(of_one_model, calls.rows, sources)
    stored = workload.store.whole.scan("requests").select("input_tokens").collect().to_series()
    if not stored.equals(timeline.requests["input_tokens"]):
        raise InputError(
            f"{workload.store.path}: an earlier release counted or ordered its calls otherwise. "
            "Ingest into this store again to rebuild its tables."
        )
    placed = timeline.requests[workload.requests["request_index"]]
    segment, blocks = placed["segment"].to_numpy(), placed["blocks"].to_numpy()
    return with_prompts(workload, (timeline.forest, segment, blocks))


def _distinct_blocks(workload: Workload) -> int:
    prompts = workload.prompts
    return int((prompts.blocks - prompts.previous_uses().deepest()[0]).sum(dtype=np.int64))


def share_kv(workload: Workload, *, residual: float) -> Workload:
    shared = _without_model(workload)
    models_per_block = _distinct_blocks(workload) / max(_distinct_blocks(shared), 1)
    scale = 1 + residual * models_per_block
    notes = [f"With residuals a token takes {scale:.3f} times the room, so a cache holds fewer."]
    return replace(shared, kv_scale=scale, notes=(*workload.notes, *notes * (residual > 0)))


def remap(workload: Workload, *, to: str, model: str, agent: str) -> Workload:
    if not to:
        raise InputError("remap: name the new model, as in remap:agent=Explore:to=small")
    moves = pl.lit(True)
    for column, pattern in (("model", model), ("agent", agent)):
        names = workload.requests[column].fill_null("").unique()
        moves &= pl.col(column).fill_null("").is_in([n for n in names if fnmatchcase(n, pattern)])
    if workload.requests.filter(moves).is_empty():
        raise InputError(f"remap: no request has both model {model!r} and agent {agent!r}")
    moved = _without_model(workload)
    requests = moved.requests.with_columns(model=pl.when(moves).then(pl.lit(to)).otherwise("model"))
    moved = replace(moved, requests=requests)
    scope = dense_index(requests, "model").to_numpy()
    return with_prompts(moved, spliced(moved, [Copied(0, moved.prompts.blocks)], scope))
