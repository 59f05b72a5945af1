"""The files with which a bundle is served from another language: the tables of the rules in
docs/serving.md, and synthetic test vectors."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from agenttrace.training.vector_events import Event, synthetic_events
from agenttrace_predictors import Bundle, Predictor, Tracker, arguments, command_words, commands
from agenttrace_predictors.inputs import INPUTS, KNOWN_AT
from agenttrace_predictors.paths import DIGEST, MARK

RULES, VECTORS = "serving-rules.json", "test-vectors.json"

_WORD_LISTS = (
    *("known_words", "keywords", "launchers", "task_runners", "script_runners", "printers"),
    *("counters", "shells", "public_paths", "file_endings"),
)
# The requests whose every input and output is given. Of the others, only shortened arguments are.
_CHECKED_REQUESTS = (0, 1, 10, 14, 21, 25, 31, 46, 47)
_WAITED_S = 1.5
_ROWS = 8


def kit_files(entries: Mapping[str, Any], files: Mapping[str, bytes]) -> dict[str, bytes]:
    """From the manifest's entry for each predictor, and the graphs by their files' names."""
    predictors, graphs, specs = {}, {}, {}
    for name, entry in entries.items():
        methods = {method: files[each["file"]] for method, each in entry["methods"].items()}
        predictors[name] = own = Predictor(files[entry["file"]], entry["settings"], methods=methods)
        for method, each in {"": entry, **entry["methods"]}.items():
            graphs[each["file"]], specs[each["file"]] = own.methods.get(method, own), each["inputs"]
    events = [*_with_answers(Bundle(Path(), {"predictors": {}}, predictors), graphs)]
    vectors = {
        "about": "Synthetic test vectors. agenttrace's docs/serving.md says how to read them.",
        "events": events,
        "rows": [row for file in graphs for row in _rows(file, graphs[file], specs[file])],
    }
    rules = {
        "inputs": {name: each._asdict() for name, each in INPUTS.items()},
        "patterns": arguments.PATTERNS | commands.PATTERNS,
        "words": {name: sorted(getattr(command_words, name.upper())) for name in _WORD_LISTS},
    }
    return {RULES: json.dumps(rules, indent=1).encode(), VECTORS: _as_json(vectors).encode()}


def _moment(graph: Predictor) -> str | None:
    """The first at which a tracker has all of the graph's inputs, if it ever does."""
    names = set(graph.input_names)
    if "waited_s" in names:
        return "call" if names <= {"waited_s", *KNOWN_AT["call"]} else None
    return next((moment for moment in ("arrival", "reply") if names <= {*KNOWN_AT[moment]}), None)


def _with_answers(bundle: Bundle, graphs: Mapping[str, Predictor]) -> Iterator[Event]:
    tracker, requests, calls = Tracker(bundle), {}, {}

    def expected(moment: str, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = {
            file: graph.predict(**{name: inputs[name] for name in graph.input_names})
            for file, graph in graphs.items()
            if _moment(graph) == moment
        }
        return {"inputs": inputs, "outputs": outputs}

    for event in synthetic_events():
        told = dict(event)
        kind, request, call = (told.pop(key, None) for key in ("event", "request", "call"))
        is_checked = request in _CHECKED_REQUESTS
        if kind == "request":
            requests[request] = tracker.request(**told)
            if is_checked:
                event |= expected("arrival", requests[request].inputs())
                # The library, not the graph, applies a declaration for a predictor of 0.2.0.
                if not (told["declared_end"] or told["declared_wait_s"]):
                    event["hints"] = asdict(requests[request].hints())
        elif kind == "reply":
            requests[request].reply(**told)
            event |= expected("reply", requests[request].inputs()) if is_checked else {}
        elif kind == "tool_call":
            calls[call] = requests[request].tool_call(**told)
            inputs = calls[call].inputs() | {"waited_s": _WAITED_S}
            event["inputs"] = {name: inputs[name] for name in ("arguments", "command")}
            event |= expected("call", inputs) if is_checked else {}
        else:
            calls[call].finish(**told)
        yield event


def _rows(file: str, graph: Predictor, specs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Drawn inputs for a graph that no tracker feeds, from fractions to the lengths of prompts."""
    random = np.random.default_rng(0)
    for _ in range(0 if _moment(graph) else _ROWS):
        inputs = {
            name: random.choice(["", "Bash", "main", "tool"], spec["shape"][1:])
            if spec["type"] == "string"
            else np.round(10 ** random.uniform(-1, 5.5, spec["shape"][1:]))
            for name, spec in specs.items()
        }
        inputs = {name: values.tolist() for name, values in inputs.items()}
        yield {"inputs": inputs, "outputs": {file: graph.predict(**inputs)}}


def _as_json(vectors: Mapping[str, Any]) -> str:
    """Unknown is null. Digests are numbered, since their key differs in every process."""
    # By way of text, a float32 is written with only the digits that it has.
    text = json.dumps(vectors, default=lambda output: np.array(output, str).astype(float).tolist())
    plain, numbers = json.loads(text, parse_constant=lambda _: None), dict[str, int]()
    return re.sub(
        DIGEST,
        lambda found: f"{MARK}{numbers.setdefault(found[0], len(numbers)):016x}",
        json.dumps(plain, separators=(",", ":")),
    )
