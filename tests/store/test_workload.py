import polars as pl
import pytest

from agenttrace.workload import snapshot as workload
from agenttrace.workload.snapshot import Workload


@pytest.mark.parametrize("compact", [False, True])
def test_sparing_memory_changes_no_value(synthetic_store, monkeypatch, compact):
    plain = Workload.from_store(synthetic_store).retime(4)
    monkeypatch.setattr(workload, "_ROWS_WORTH_SPARING", 1)
    spared = Workload.from_store(synthetic_store, compact=compact).retime(4)
    as_text = pl.col(pl.Categorical).cast(pl.String)
    assert spared.requests.with_columns(as_text).equals(plain.requests)
    assert spared.sessions.with_columns(as_text).equals(plain.sessions)
