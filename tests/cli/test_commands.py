import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import agenttrace
from support.claude_logs import reply, tool_use, write_lines
from support.command import run_command
from support.stores import hashed_request, store_of

MOONCAKE = Path(__file__).parents[1] / "ingest/samples/mooncake"


def test_the_list_of_commands_cuts_no_summary_short(capsys):
    _, out, _ = run_command(capsys, "--help")
    assert "..." not in out.partition("Commands:")[2]
    assert "against the API bill." in " ".join(out.split())


def test_json_is_alone_on_stdout(capsys, tmp_path):
    log = write_lines(tmp_path / "log.jsonl", reply(1, "m1"), "{cut")
    code, out, err = run_command(capsys, "ingest", log, "--store", tmp_path / "s", "--json")
    assert (code, json.loads(out)["damaged_records"]) == (0, 1)
    assert "log.jsonl:2" in err
    query = "SELECT sum(input_tokens) AS n, min(start_time) AS t, 'nan'::DOUBLE AS x FROM requests"
    _, out, _ = run_command(capsys, "sql", tmp_path / "s", query, "--json")
    assert json.loads(out) == [{"n": 640, "t": "2026-01-01T00:00:01", "x": None}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analyze", "nowhere"], "nowhere: no such file or folder"),
        (["analyze", __file__], "no model calls in 1 file"),
        (["sql", MOONCAKE, "SELECT nothing FROM requests"], "SQL: Binder Error"),
        (["replay", MOONCAKE, "--policy", "lrru"], "Did you mean 'lru'?"),
        (["replay", MOONCAKE, "--capacity", "lots"], "'lots' is not a capacity"),
        (["replay", MOONCAKE, "--capacity", "2"], "less than one block"),
        (["replay", MOONCAKE, "--concurrency", "0"], "a whole number from 1"),
        (["evaluate", MOONCAKE, MOONCAKE], "not a model bundle"),
        (["simulate", MOONCAKE, "--per-request", "rows.csv"], "name it *.parquet"),
        (["run", "nowhere.toml"], "nowhere.toml: No such file"),
    ],
)
def test_bad_input_gets_one_message(capsys, arguments, message):
    code, out, err = run_command(capsys, *arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


@pytest.mark.parametrize("errors", [subprocess.STDOUT, subprocess.PIPE])
def test_a_gap_in_the_data_is_said_once_in_each_place(errors):
    store = store_of([hashed_request(number, "ab") for number in range(2)])
    command = [sys.executable, "-m", "agenttrace", "replay", store.path, "--policy", "lru"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, text=True, check=True)
    for text in filter(None, [done.stdout, done.stderr]):
        assert text.count("no output count") == 1


def test_log_text_cannot_drive_the_terminal(capsys, tmp_path):
    log = write_lines(tmp_path / "log.jsonl", reply(1, "m1", tool_use("t", "[red]x\x1b[2J")))
    _, out, _ = run_command(capsys, "sql", log, "SELECT tool FROM tool_calls")
    assert "[red]x\\x1b[2J" in out


@pytest.mark.parametrize("name", ["plan", "advise", "simulate"])
def test_a_long_help_has_every_option_once_and_the_main_ones_first(name, capsys):
    _, out, _ = run_command(capsys, name, "--help")
    flags = re.findall(r"^  --([a-z0-9-]+)", out, re.MULTILINE)
    keywords = inspect.signature(getattr(agenttrace, name)).parameters.keys() - {"source"}
    assert len(flags) == len(set(flags))
    assert {keyword.replace("_", "-") for keyword in keywords} < set(flags)
    main = out.partition("Main options:")[2].partition("\n\n")[0]
    assert "--model " in main
    assert "--step-tokens" not in main
