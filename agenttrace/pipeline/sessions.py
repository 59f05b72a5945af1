"""Which sessions train the predictors, and which are scored."""

import functools
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from agenttrace.base.errors import InputError
from agenttrace.store.layout import TABLES, current_file
from agenttrace.store.reading import Store
from agenttrace.training.split import Split, split
from agenttrace.workload.snapshot import Workload


@dataclass(frozen=True)
class StoreState:
    """Equal for as long as no ingest has changed the store."""

    path: Path
    sizes_and_times: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, store: Store) -> "StoreState":
        files = (current_file(store.path, f"{table}.parquet").stat() for table in TABLES)
        return cls(store.path, tuple((file.st_size, file.st_mtime_ns) for file in files))


@dataclass(frozen=True)
class Holdout:
    share: float
    seed: int
    method: str | None


@dataclass(frozen=True)
class Sessions:
    """A recipe, small enough to send to a worker and to key a step with."""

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
    workload = Workload.from_store(Store(sessions.store.path))
    if holdout := sessions.holdout:
        return split(workload, holdout.share, holdout.seed, holdout.method)
    if sessions.test_store:
        test = Workload.from_store(Store(sessions.test_store.path))
        return Split(workload, _unseen(test, workload), "source")
    return Split(workload.filter(pl.lit(False)), workload, "none")


forget_loaded = _load.cache_clear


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
