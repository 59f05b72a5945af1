"""The docs, a bundle's test vectors, and the example on Node.js that follows them."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import agenttrace
from agenttrace.training import serving_kit
from agenttrace.training.bundle_writer import _graph_entry
from agenttrace.training.graph import Graph
from agenttrace.training.serving_kit import RULES, VECTORS, kit_files

ROOT = Path(__file__).parents[2]
PAGE, EXAMPLE = (ROOT / "docs/serving.md").read_text(), ROOT / "examples/node"
PIECES = r"""cd git npm run make sudo if echo sleep test lint bin/go a.py ./x/ /usr/bin/ é 🙂 5 ٣
    -m -p --x = A b ' " ` \ $ $( ${ } ( ) ; && | & > >> 2>&1 << # [ chars] * . ~ /"""
needs_node = pytest.mark.skipif(
    not (EXAMPLE / "node_modules").exists(), reason="run: npm install --prefix examples/node"
)


def read(folder, name):
    return json.loads((folder / name).read_text())


def on_node(folder):
    return subprocess.run(["node", EXAMPLE / "check.mjs", folder], capture_output=True, text=True)


def checks_passed(folder):
    done = on_node(folder)
    assert done.returncode == 0, done.stderr[:2000]
    return int(done.stdout.split()[0])


def write_kit(folder, entries, graphs):
    manifest = json.dumps({"predictors": entries}).encode()
    for name, content in (
        graphs | kit_files(entries, graphs) | {"manifest.json": manifest}
    ).items():
        (folder / name).write_bytes(content)


def test_every_output_and_rule_is_in_the_docs(loaded):
    for name in loaded.names:
        for predictor in (loaded[name], *loaded[name].methods.values()):
            assert all(f"`{output}`" in PAGE for output in predictor.output_names), name
    rules, spec = read(loaded.path, RULES), PAGE.partition("### Arguments and commands")[2]
    named = set(re.findall(r"(?<!\*)\*(\w+)\*(?!\*)", spec)) - {"italics"}
    assert named == {*rules["patterns"], *rules["words"]}


def test_the_vectors_cover_every_graph_and_fill_every_list(loaded):
    vectors, card = read(loaded.path, VECTORS), (loaded.path / "MODEL_CARD.md").read_text()
    cases = [*vectors["events"], *vectors["rows"]]
    answered = {file for case in cases for file in case.get("outputs", ())}
    assert answered == {path.name for path in loaded.path.glob("*.onnx")}
    for name, spec in read(loaded.path, RULES)["inputs"].items():
        values = [case["inputs"][name] for case in cases if name in case.get("inputs", ())]
        assert any(len(v) == spec["length"] if spec["length"] else v for v in values), name
        assert f"| {name} |" in card


@needs_node
def test_node_passes_the_vectors(synthetic_models):
    assert checks_passed(synthetic_models) > 1000


@needs_node
def test_node_passes_them_with_a_hashed_vocabulary(unseen_store, tmp_path):
    agenttrace.fit(
        unseen_store, predictor="return-time", hash_vocabulary=True, holdout=0, out=tmp_path
    )
    assert checks_passed(tmp_path) > 900
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"hash_salt": "', '"hash_salt": "x'))
    assert "return-time.onnx: survival is" in on_node(tmp_path).stderr


@needs_node
def test_a_command_that_is_read_otherwise_fails_them(synthetic_models, tmp_path):
    folder = shutil.copytree(synthetic_models, tmp_path / "models")
    rules = read(folder, RULES)
    rules["words"]["keywords"].remove("if")
    (folder / RULES).write_text(json.dumps(rules))
    done = on_node(folder)
    assert done.returncode == 1 and 'command is ["if"], not ["grep"]' in done.stderr


@needs_node
def test_a_graph_that_no_tracker_feeds_is_covered_from_its_inputs(tmp_path):
    graph = Graph()
    model = graph.build({"doubled": (graph.op("Mul", graph.input("blocks", 3), 2), [3])})
    entry = _graph_entry("own.onnx", model) | {"methods": {}, "settings": {}}
    write_kit(tmp_path, {"own": entry}, {"own.onnx": model})
    rows = read(tmp_path, VECTORS)["rows"]
    assert rows and checks_passed(tmp_path)
    for row in rows:
        assert row["outputs"]["own.onnx"]["doubled"] == list(2 * np.array(row["inputs"]["blocks"]))


@needs_node
def test_node_shortens_drawn_commands_as_python_does(tmp_path, monkeypatch):
    pieces, draw = PIECES.split(), random.Random(0)
    events = [{"event": "request", "request": -1, "time_s": 0}]
    for call in range(3000):
        line = "".join(draw.choice(pieces) + " " * (draw.random() < 0.8) for _ in range(9))
        told = {"tool": "Bash", "arguments": {"command": line}, "time_s": 0}
        events.append({"event": "tool_call", "request": -1, "call": call, **told})
    monkeypatch.setattr(serving_kit, "synthetic_events", lambda: events)
    write_kit(tmp_path, {}, {})
    assert checks_passed(tmp_path) == 6000
