import json
from pathlib import Path

import polars as pl

from agenttrace.experiment.cache.policies import POLICIES
from support.command import run_command

MOONCAKE = Path(__file__).parents[1] / "ingest/samples/mooncake"


def test_what_cannot_run_is_named_beside_the_json(capsys, tmp_path):
    curve = tmp_path / "curve.csv"
    arguments = ("--policy", "all", "--capacity", "1M", "--lru-curve", curve, "--json")
    code, out, err = run_command(capsys, "replay", MOONCAKE, *arguments)
    rows = {row["policy"]: row for row in json.loads(out)}
    assert code == 0
    assert all(name in rows or name in err for name in POLICIES)
    assert "Not run: mori, because" in err
    assert pl.read_csv(curve)["hit_tokens"].max() == rows["infinite"]["hit_tokens"]


def test_list_describes_policies_and_their_parameters(capsys):
    _, out, _ = run_command(capsys, "list", "--json")
    listed = json.loads(out)
    assert {"readers", "predictors", "policies"} <= listed.keys()
    ttl = next(entry for entry in listed["policies"] if entry["name"] == "ttl")
    assert [(one["name"], one["default"]) for one in ttl["parameters"]] == [("seconds", 300)]
    _, out, _ = run_command(capsys, "list", "policies")
    assert "ttl:seconds=300" in out
    assert "Readers" not in out
    code, _, err = run_command(capsys, "list", "polices")
    assert (code, "Did you mean 'policies'?" in err) == (2, True)
