"""Which sessions train the predictors, and which are scored."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.store.queries import is_frame
from agenttrace.store.reading import Snapshot, Store, snapshot_of
from agenttrace.training.split import Split, split
from agenttrace.workload.snapshot import Workload


@dataclass(frozen=True)
class StoreState:
    """One version of a store, named so that a worker can open it too."""

    path: Path
    # A store that is deleted and built again counts its generations anew, but not its times.
    modified_ns: int
    # The options of ``Store.select``, as JSON.
    selection: bytes

    @classmethod
    def of(cls, store: Store, filters: Mapping[str, Any]) -> "StoreState":
        if is_frame(filters.get("where")):
            raise InputError("where: a pipeline takes SQL, and no frame")
        whole = snapshot_of(store)
        state = cls(store.path, whole.modified_ns, msgspec.json.encode(filters))
        _snapshots[state] = snapshot_of(whole.select(**filters))
        return state

    def open(self) -> Snapshot:
        filters = msgspec.json.decode(self.selection)
        if self not in _snapshots and StoreState.of(Store(self.path), filters) != self:
            raise InputError(f"an ingest changed {self.path} before a worker read it. Run again.")
        return _snapshots[self]


_snapshots: dict[StoreState, Snapshot] = {}


@dataclass(frozen=True)
class Holdout:
    share: float
    seed: int
    method: str | None


@dataclass(frozen=True)
class Sessions:
    """Says which sessions to load. It is small enough to send to a worker and to key a step."""

    store: StoreState
    # With neither of these, no predictor was trained and every session is scored.
    test_store: StoreState | None = None
    holdout: Holdout | None = None

    @property
    def paths(self) -> list[Path]:
        return [state.path for state in (self.store, self.test_store) if state]

    def split(self) -> Split:
        return _load(self)

    def scored(self) -> Workload:
        return _load(self).held_out


@functools.lru_cache(maxsize=1)
def _load(sessions: Sessions) -> Split:
    workload = Workload.from_store(sessions.store.open())
    if holdout := sessions.holdout:
        return split(workload, holdout.share, holdout.seed, holdout.method)
    if sessions.test_store:
        test = Workload.from_store(sessions.test_store.open())
        return Split(workload, _unseen(test, workload), "source")
    return Split(workload.filter(pl.lit(False)), workload, "none")


def forget_loaded() -> None:
    _load.cache_clear()
    _snapshots.clear()


def _unseen(test: Workload, train: Workload) -> Workload:
    """Without the sessions that are in the training logs too, or share a call with them."""
    shares_call = test.request_ids().is_in(train.request_ids().implode())
    seen = test.sessions.filter(
        pl.col("session_id").is_in(train.sessions["session_id"].implode())
        | pl.col("session_index").is_in(
            test.requests["session_index"].filter(shares_call).implode()
        )
    )
    if seen.height == test.sessions.height:
        raise InputError("every session of test_logs is in logs too, so none is left to score")
    return test.filter(~pl.col("session_index").is_in(seen["session_index"].implode()))
