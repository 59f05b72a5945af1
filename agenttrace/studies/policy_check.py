"""``check_policy``: the contract that every built-in policy meets, for a user's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from agenttrace.base.errors import InputError, UnsupportedError
from agenttrace.base.options import Spec, token_count
from agenttrace.base.results import Result, Section, json_rows
from agenttrace.core import Array
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policies import PolicyChoice, find_policies, find_policy
from agenttrace.experiment.cache.policy import Policy, policy_arguments
from agenttrace.training.bundles import Models, open_models
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.options import Retiming
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source, load_workload
from agenttrace.workload.synthetic_store import synthetic_store

_SAMPLE_SESSIONS, _SAMPLE_CONCURRENCY = 24, 8
_CUTS = (0.15, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True, repr=False)
class PolicyCheck(Result):
    """``table`` has a row for each check: ``check``, ``passed`` and ``detail``."""

    policy: str
    table: pl.DataFrame

    @property
    def passed(self) -> bool:
        return bool(self.table["passed"].all())

    def __bool__(self) -> bool:
        return self.passed

    def to_json(self) -> list[dict[str, Any]]:
        return json_rows(self.table)

    def _sections(self) -> list[Section]:
        return [Section(f"{self.policy} {'passed' if self.passed else 'FAILED'}", self.table)]


def check_policy(
    policy: PolicyChoice,
    source: Source | Workload | None = None,
    *,
    capacity: int | str | None = None,
    concurrency: int | None = None,
    models: Models | None = None,
) -> PolicyCheck:
    """Check that a policy evicts, keeps to the capacity, never beats Belady, is deterministic, and
    hits the same when the trace is cut short. The result is true if all hold.

    Parameters
    ----------
    policy, concurrency, models
        As in ``replay``.
    source : Store, str or path, optional
        By default a small synthetic workload.
    capacity : int or str, optional
        In tokens; by default the smallest that ``replay`` would choose.
    """
    specs = find_policies(policy)
    if len(specs) != 1:
        raise InputError(f"check_policy takes one policy, not {len(specs)}")
    if source is None:
        source = synthetic_store(sessions=_SAMPLE_SESSIONS)
        concurrency = concurrency or _SAMPLE_CONCURRENCY
    workload = load_workload(source).retime(Retiming(concurrency=concurrency).concurrency)
    bundle = None if models is None else open_models(models)
    compiled = compile_workload(workload)
    tokens = compiled.default_capacities()[0] if capacity is None else token_count(capacity)
    compiled.require_a_block(tokens)
    blocks = compiled.blocks_in(tokens)

    def run(spec: Spec[Policy], part: Workload = workload) -> dict[str, Array]:
        context = PolicyContext(compiled if part is workload else compile_workload(part), bundle)
        return context.compiled.run({**policy_arguments(spec, context), "log_evictions": 1}, blocks)

    try:
        own = run(specs[0])
    except UnsupportedError as reason:
        raise UnsupportedError(f"cannot run {specs[0].label}: {reason}") from None
    hits, peak, evicted = own["hit_blocks"], int(own["peak_blocks"][0]), own["evictions"].size > 0
    total, best = int(hits.sum()), int(run(find_policy("belady"))["hit_blocks"].sum())
    again = _first_difference(run(specs[0])["hit_blocks"], hits)
    moments_us = np.quantile(workload.time_us, _CUTS).astype(np.int64).tolist()
    cut_hits = (run(specs[0], workload.known_at(moment))["hit_blocks"] for moment in moments_us)
    cut = next(filter(None, (_first_difference(earlier, hits) for earlier in cut_hits)), None)
    if cut and again:
        cut = "this cannot be told until the policy is deterministic"
    rows = [
        (
            "evicts",
            evicted,
            "the cache filled" if evicted else "the cache never filled: lower the capacity",
        ),
        ("within capacity", peak <= blocks, f"at most {peak:,} of {blocks:,} blocks"),
        ("not above belady", total <= best, f"{total:,} blocks hit, to Belady's {best:,}"),
        ("deterministic", not again, again or "a second run hit the same"),
        ("no future", not cut, cut or f"earlier hits survive {len(_CUTS)} cuts of the trace"),
    ]
    table = pl.DataFrame(rows, ["check", "passed", "detail"], orient="row")
    return PolicyCheck(specs[0].label, table)


def _first_difference(hits: Array, expected: Array) -> str | None:
    differing = np.flatnonzero(hits != expected[: len(hits)])
    if not len(differing):
        return None
    at = differing[0]
    return f"request {at:,} hit {hits[at]:,} blocks, and {expected[at]:,} in the first run"
