import io

import duckdb
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenttrace.store import row_groups
from agenttrace.store.footers import read_footer, write_footer

SCHEMA = {"name": pl.String, "count": pl.Int64, "seconds": pl.Float64, "exact": pl.Boolean}
ROW = st.tuples(
    st.sampled_from([None, "", "a", "é" * 200]),
    st.sampled_from([None, 0, -1, 2**62]),
    st.sampled_from([None, 0.0, 1.5]),
    st.sampled_from([None, False, True]),
)


@pytest.fixture(scope="module", autouse=True)
def small_groups():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_groups, "ROWS_PER_GROUP", 3)
        yield


def test_a_footer_is_written_as_it_was_read():
    file, again = io.BytesIO(), io.BytesIO()
    pl.DataFrame({f"c{n}": [-n, None, 2**40] for n in range(20)}).write_parquet(file)
    write_footer(again, read_footer(file))
    assert len(again.getvalue()) > 1000
    assert file.getvalue().endswith(again.getvalue())


@settings(max_examples=40)
@given(st.lists(ROW, max_size=10), st.integers(0, 10), st.lists(ROW, max_size=4))
def test_a_changed_table_reads_as_itself_in_polars_and_duckdb(tmp_path_factory, rows, at, others):
    folder, changed = tmp_path_factory.mktemp("tables"), rows[:at] + others + rows[at + 1 :]
    row_groups.write_table([pl.DataFrame(rows, SCHEMA, orient="row")], folder / "old", None)
    table = pl.DataFrame(changed, SCHEMA, orient="row")
    row_groups.write_table([table[:at], table[at:]], folder / "new", folder / "old")
    assert pl.read_parquet(folder / "new").equals(table)
    assert duckdb.read_parquet(str(folder / "new")).fetchall() == changed


def test_only_what_changed_is_encoded(tmp_path, monkeypatch):
    old = pl.DataFrame({"id": list("abcdefg"), "order": [0, 1, 2, 3, 4, 5, 6]})
    new = pl.DataFrame({"id": list("abcdefgh"), "order": [0, 1, 2, 4, 3, 5, 6, 7]})
    row_groups.write_table([old], tmp_path / "old", None)
    seen, encoded = [], row_groups.encoded
    monkeypatch.setattr(
        row_groups, "encoded", lambda rows, **how: seen.append(rows.rows()) or encoded(rows, **how)
    )
    row_groups.write_table([new], tmp_path / "new", tmp_path / "old")
    assert seen == [[(4,), (3,), (5,)], [("g", 6), ("h", 7)], []]
    assert pl.read_parquet(tmp_path / "new").equals(new)
