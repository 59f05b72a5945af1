"""Writes a model bundle. agenttrace_predictors reads it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import onnx

from agenttrace.base.errors import InputError
from agenttrace.base.results import json_value
from agenttrace.base.version import __version__
from agenttrace.training.bundle_folder import install
from agenttrace.training.corruption import usual_sizes
from agenttrace.training.evaluation import Evaluation
from agenttrace.training.fitting import Fitted, fingerprint
from agenttrace.training.model_card import card_files
from agenttrace.training.old_graphs import forgetting_names
from agenttrace.training.overlap import content_digests, training_data
from agenttrace.training.serving_kit import kit_files
from agenttrace.training.trainer import Trained
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle
from agenttrace_predictors.bundle import FORMAT_VERSION, KIND, MANIFEST
from agenttrace_predictors.paths import is_rooted_path


def write_bundle(fitted: Fitted, evaluation: Evaluation, present: Bundle | None = None) -> None:
    """The predictors of the ``present`` bundle that were not fitted again stay in it."""
    data, old = fitted.data, {} if present is None else present.manifest["predictors"]
    trained, words, entries = dict(fitted.trained), dict(fitted.words), {}
    for name, entry in old.items():
        if present is not None and name not in fitted.trained:
            if fitted.options.hash_vocabulary and "hash_salt" not in entry["settings"]:
                raise InputError(
                    f"{name} of the present bundle has its words in plain text, and would stay. "
                    "Fit it too, or choose another folder."
                )
            trained[name], (own,) = _kept(present, name, data.train), training_data(present, [name])
            known = {
                field: [word for word in names if not is_rooted_path(word)]
                for field, names in own.get("known_words", {}).items()
            }
            words |= {field: sorted({*words[field], *known[field]}) for field in known}
            entries[name] = {"metrics": entry["metrics"], "data": own | {"known_words": known}}
        elif evaluation.verdict and not any(
            k.endswith("_low") for k in evaluation.metrics.get(name, ())
        ):
            # Figures without an interval could never show drift.
            entries[name] = {"metrics": entry["metrics"]}
    files = {
        _file_name(name, result, method): model
        for name, result in trained.items()
        for method, model in (result.methods or {"": result.model}).items()
    }
    predictors = {
        name: _entry(name, result, evaluation.metrics.get(name, {})) | entries.get(name, {})
        for name, result in trained.items()
    }
    files |= kit_files(predictors, files)
    files |= card_files(fitted, evaluation, [name for name in old if name not in fitted.trained])
    manifest = {
        "kind": KIND,
        "format_version": FORMAT_VERSION,
        "agenttrace_version": __version__,
        "knows_no_paths": True,
        "files": list(files),
        "predictors": predictors,
        "not_fitted": {k: v for k, v in evaluation.unsupported.items() if k not in trained},
        "data": {
            "split": data.method,
            "seed": fitted.options.seed,
            "training_requests": data.train.requests.height,
            "held_out_requests": data.held_out.requests.height,
            "fingerprint": fingerprint(data.train),
            "training_content": content_digests(data.train),
            "held_out_content": content_digests(data.held_out),
            "usual_sizes": usual_sizes(data.train),
            "known_words": words,
        },
    }
    files[MANIFEST] = json.dumps(json_value(manifest), indent=1).encode()
    install(evaluation.models, files)


def _kept(present: Bundle, name: str, workload: Workload) -> Trained:
    predictor, settings = present[name], present[name].settings
    graphs = {each.model: each.model for each in (predictor, *predictor.methods.values())}
    if not present.manifest.get("knows_no_paths"):
        forget = forgetting_names(workload, settings.get("hash_salt"))
        graphs = {model: forget(model) for model in graphs}
    methods = {method: graphs[each.model] for method, each in predictor.methods.items()}
    caveats = tuple(present.manifest["predictors"][name].get("caveats", ()))
    return Trained(graphs[predictor.model], settings, methods, caveats)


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
