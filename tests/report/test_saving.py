import csv
import json
from pathlib import Path

import polars as pl
import pytest

import agenttrace
from agenttrace.store.facts import ToolCall
from support.command import run_command
from support.stores import hashed_request, store_of

TOOLS = ["+1", "=SUM(A1)", "@x", "ls", "\x1b[2J"]


@pytest.fixture(scope="module")
def store():
    calls = [ToolCall(request_id="r0", call_id=tool, tool=tool, elapsed_s=1) for tool in TOOLS]
    return store_of([hashed_request(0, "ab"), *calls])


@pytest.fixture(scope="module")
def analysis(store):
    return agenttrace.analyze(store, only="reuse,tool_latency")


def test_json_and_parquet_keep_values_as_they_are(analysis, tmp_path):
    table = analysis["tool_latency"]
    assert pl.read_parquet(analysis.save(tmp_path / "t.parquet", "tool_latency")).equals(table)
    saved = analysis.save(tmp_path / "t.json", "tool_latency")
    assert json.loads(saved.read_text()) == table.to_dicts()


def test_no_csv_cell_is_a_formula(capsys, store, tmp_path):
    query = 'SELECT tool AS "=name", -1 AS number, [tool] AS listed FROM tool_calls LIMIT 4'
    assert run_command(capsys, "sql", store.path, query, "--out", tmp_path / "t.csv")[:2] == (0, "")
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [
        ["'=name", "number", "listed"],
        ["'+1", "-1", '["+1"]'],
        ["'=SUM(A1)", "-1", '["=SUM(A1)"]'],
        ["'@x", "-1", '["@x"]'],
        ["ls", "-1", '["ls"]'],
    ]


def test_the_command_shows_and_saves_one_analysis(capsys, store, tmp_path):
    arguments = ("--only", "tool_latency", "--by", "format", "--out", tmp_path / "t.csv")
    code, out, _ = run_command(capsys, "analyze", store.path, *arguments)
    assert (code, "\x1b" in out, "\\x1b[2J" in out) == (0, False, True)
    assert pl.read_csv(tmp_path / "t.csv").columns[:2] == ["format", "tool"]


def test_a_result_with_one_table_needs_no_name(store, tmp_path):
    board = agenttrace.replay(store, policy="lru", capacity=8)
    assert pl.read_csv(board.save(tmp_path / "t.csv"))["policy"].to_list() == ["lru"]


def test_a_result_prints_every_column_and_no_control_character(analysis):
    assert "slowest_tenth_share" in repr(analysis)
    assert "\x1b" not in repr(analysis)


def test_plot(analysis):
    assert len(analysis.plot().get_axes()) == 2
    assert analysis.plot("reuse")._repr_png_().startswith(b"\x89PNG")


def test_mistakes(analysis, tmp_path):
    with pytest.raises(agenttrace.InputError, match="name the table to save"):
        analysis.save(tmp_path / "t.csv")
    with pytest.raises(agenttrace.InputError, match="must end in"):
        analysis.save(tmp_path / "t.xlsx", "reuse")
    with pytest.raises(agenttrace.InputError, match="Did you mean 'reuse'"):
        analysis.plot("resue")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        ["replay", "--per-request"],
        ["simulate", "--router", "sticky", "--per-request"],
        ["sql", "SELECT 1", "--out"],
    ],
)
def test_a_table_never_replaces_part_of_a_store(capsys, command, tmp_path):
    folder = tmp_path / "store"
    agenttrace.ingest(Path(__file__).parents[1] / "ingest/samples/mooncake", store=folder)
    name, *options = command
    for own in (folder / "requests.parquet", next((folder / "facts").rglob("*.parquet"))):
        before = own.read_bytes()
        status, _, errors = run_command(capsys, name, folder, *options, own)
        assert (status, own.read_bytes()) == (2, before)
        assert "is part of a store" in errors
    assert run_command(capsys, name, folder, *options, folder / "mine.parquet")[0] == 0


@pytest.mark.parametrize("other", ["--per-request", "--lru-curve"])
def test_two_tables_do_not_share_a_file(capsys, store, tmp_path, other):
    file = tmp_path / "t.parquet"
    status, _, errors = run_command(capsys, "replay", store.path, "--evictions", file, other, file)
    assert (status, file.exists()) == (2, False)
    assert "is named for two tables" in errors


def test_a_folder_in_the_way_is_named_as_it_was_given(capsys, store, tmp_path):
    errors = run_command(capsys, "replay", store.path, "--evictions", tmp_path)[2]
    assert f"{tmp_path}: Is a directory" in errors
