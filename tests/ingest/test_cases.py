"""Small made-up logs that are easy to misread. Each case.json says why, and has the right value."""

import json
from pathlib import Path

import pytest

from support.command import run_command

CASES = sorted((Path(__file__).parent / "cases").iterdir())


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_the_right_value(folder, capsys):
    case = json.loads((folder / "case.json").read_text())
    command = [word.replace("{}", str(folder / "input")) for word in case["args"]]
    code, printed, error = run_command(capsys, *command)
    assert code == 0, error
    assert json.loads(printed) == case["expected"]
