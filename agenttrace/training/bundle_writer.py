"""Writes a model bundle. agenttrace_predictors reads it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from agenttrace.base.atomic import replacing_folder
from agenttrace.base.errors import InputError, warn
from agenttrace.base.results import json_value
from agenttrace.base.version import __version__
from agenttrace.training.bundles import name_uses
from agenttrace.training.evaluation import Evaluation
from agenttrace.training.kinds import tool_kinds
from agenttrace.training.model_card import card_files
from agenttrace.training.overlap import content_digests, name_digests
from agenttrace.training.split import Split
from agenttrace.training.trainer import Trained
from agenttrace.training.words import vocabulary
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors.bundle import FORMAT_VERSION, KIND, MANIFEST, BundleError, read_manifest


def require_replaceable(folder: Path) -> None:
    """A bundle replaces its whole folder, so the folder must hold nothing but an older one,
    and the settings that were tuned with it."""
    if folder.is_file():
        raise InputError(f"{folder}: a bundle is a folder, and this is a file")
    if file := next(filter(Path.is_file, folder.parents), None):
        raise InputError(f"{folder}: it cannot be made, since {file} is a file")
    old = _manifest_in(folder)
    own_files = {MANIFEST, *old.get("files", ()), *_tuned_files(folder)} if old else set()
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if others := sorted(present - own_files - {".DS_Store"}):
        raise InputError(
            f"{folder}: the folder holds {others[0]}, which is not part of a bundle. "
            "Choose a new or empty folder."
        )


def write_bundle(
    trained: Mapping[str, Trained],
    data: Split,
    evaluation: Evaluation,
    seed: int,
    words: Mapping[str, list[str]],
) -> None:
    files = {
        _file_name(name, result, method): model
        for name, result in trained.items()
        for method, model in (result.methods or {"": result.model}).items()
    }
    files |= card_files(trained, data, evaluation, seed)
    manifest = {
        "kind": KIND,
        "format_version": FORMAT_VERSION,
        "agenttrace_version": __version__,
        "files": list(files),
        "predictors": {
            name: _entry(name, result, evaluation.metrics.get(name, {}))
            for name, result in trained.items()
        },
        "not_fitted": {k: v for k, v in evaluation.unsupported.items() if k not in trained},
        "data": {
            "split": data.method,
            "seed": seed,
            "training_requests": data.train.requests.height,
            "held_out_requests": data.held_out.requests.height,
            "fingerprint": fingerprint(data.train),
            "training_sessions": sorted(name_digests(data.train)),
            "training_content": content_digests(data.train),
            "known_words": words,
        },
    }
    files[MANIFEST] = json.dumps(json_value(manifest), indent=1).encode()
    files |= {n: (evaluation.models / n).read_bytes() for n in _tuned_files(evaluation.models)}
    dropped = [n for n in _manifest_in(evaluation.models).get("predictors", ()) if n not in trained]
    with replacing_folder(evaluation.models) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
    if dropped:
        warn(
            f"{evaluation.models} no longer has {', '.join(dropped)}: a fit replaces the whole "
            "bundle, and this one has only " + ", ".join(trained)
        )


def _tuned_files(folder: Path) -> list[str]:
    """A rule's settings are in seconds and rates, which mean the same after a new fit."""
    return [path.name for path in folder.glob("*.toml")]


def _manifest_in(folder: Path) -> dict[str, Any]:
    try:
        return read_manifest(folder)
    except BundleError:
        return {}


def _file_name(name: str, trained: Trained, method: str) -> str:
    is_default = trained.methods.get(method, trained.model) is trained.model
    return f"{name}.onnx" if is_default else f"{name}.{method}.onnx"


def _entry(name: str, trained: Trained, metrics: Mapping[str, float]) -> dict[str, Any]:
    return {
        **_graph_entry(f"{name}.onnx", trained.model),
        "methods": {
            method: _graph_entry(_file_name(name, trained, method), model)
            for method, model in trained.methods.items()
        },
        "settings": dict(trained.settings),
        "metrics": dict(metrics),
        "caveats": list(trained.caveats),
    }


def _graph_entry(file: str, model: bytes) -> dict[str, Any]:
    graph = onnx.load_from_string(model).graph
    return {
        "file": file,
        "sha256": hashlib.sha256(model).hexdigest(),
        "inputs": {value.name: _tensor(value) for value in graph.input},
        "outputs": {value.name: _tensor(value) for value in graph.output},
    }


def _tensor(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    return {
        "type": onnx.TensorProto.DataType.Name(tensor.elem_type).lower(),
        "shape": [dim.dim_param or dim.dim_value for dim in tensor.shape.dim],
    }


def known_words(workload: Workload) -> dict[str, list[str]]:
    """The names that models fitted on this workload know: the common ones, and tools of a kind."""
    sessions, known = workload.requests.select("request_index", "session_index"), {}
    for field, uses in name_uses(workload).items():
        used = uses.join(sessions, on="request_index")
        known[field] = vocabulary(used["word"], used["session_index"].to_numpy())
    if known["tool"]:
        known["tool"] = sorted({*known["tool"], *tool_kinds(workload)[0]} - {""})
    return known


def fingerprint(workload: Workload) -> str:
    return hashlib.sha256("\n".join(workload.request_ids().sort()).encode()).hexdigest()
