"""A pipeline's TOML file, checked before anything runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from agenttrace.analysis.api import named_analyses
from agenttrace.analysis.options import AnalysisOptions
from agenttrace.analysis.prices import Prices
from agenttrace.analysis.scope import Settings
from agenttrace.base.errors import InputError, located, unknown_name
from agenttrace.base.options import Option, Parameter, listed_specs
from agenttrace.base.shipped_files import shipped_folder, shipped_pipelines
from agenttrace.base.toml_files import read_toml
from agenttrace.experiment.cache.policies import find_policies
from agenttrace.experiment.cluster.cluster_file import GroupPlan, read_cluster_file
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.designs import combined_designs, parts_of
from agenttrace.ingestion.api import checked_options
from agenttrace.ingestion.catalogue import find_dataset
from agenttrace.ingestion.options import IngestOptions
from agenttrace.pipeline.tables import Options, Table, checked_table, grid_points, keys_of
from agenttrace.store.options import SelectionOptions
from agenttrace.studies.advise.api import present_deployment
from agenttrace.studies.options import (
    AdviseOptions,
    CompareOptions,
    PlanOptions,
    ReplayOptions,
    SimulateOptions,
)
from agenttrace.studies.plan.offers import choices_of
from agenttrace.studies.replay.api import chosen_for_replay
from agenttrace.training.api import predictor_names
from agenttrace.training.options import TrainingOptions
from agenttrace.workload.what_if.registry import parse_what_ifs

AUTO = "auto"

_TEXT, _TEXTS = Option("TEXT", ""), Option("TEXTS", "", repeats=True)
_WORKLOAD_KEYS = {"logs": _TEXTS, "test_logs": _TEXTS, "dataset": _TEXT, "what_if": _TEXTS}
_WORKLOAD_TABLES = ("synthetic", "ingest", "select")
_STEP_TABLES = ("plan", "advise", "analyze", "compare", "fit", "replay", "simulate", "mlflow")
# The pipeline sets these itself, or they name one file that every point of a grid would write.
_NOT_IN_GRIDS = ("models", "what_if", "per_request", "evictions", "lru_curve", "cluster")
_PLAN_KEYS = keys_of(PlanOptions, "models", "concurrency", "rate", "speedup") | {
    name: AdviseOptions.declared()[name] for name in ("model", "gpu")
}
_MLFLOW_KEYS = {"tracking_uri": _TEXT, "register": _TEXT}
_SYNTHETIC_KEYS = {
    "sessions": Parameter("sessions", 200, "how many to make", 1),
    "seed": Parameter("seed", 0, "of the draw"),
    "people": Parameter("people", 0, "whose working week they are"),
}
# A workload's name is also its folder's.
_WORKLOAD_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True)
class WorkloadPlan:
    name: str
    # What tells it from the other workloads; empty if there are none.
    label: str
    logs: list[Path]
    test_logs: list[Path]
    # The public trace that the logs are part of.
    dataset: str | None
    synthetic: Options | None
    ingest: Options
    select: Options
    what_ifs: list[str]


@dataclass(frozen=True)
class Pipeline:
    path: Path
    text: str
    out: Path | None
    workloads: list[WorkloadPlan]
    analyze: Options
    plan: Options | None
    advise: Options | None
    compare: Options | None
    fit: Options | None
    # One for each point of the grids, so that every option has a value that the function takes.
    replay: list[Table]
    simulate: list[Table]
    mlflow: Options | None


def find_pipeline(name: str | Path) -> Path:
    """A file, or else the shipped pipeline of that name."""
    path = Path(name).expanduser()
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    if str(name) not in shipped_pipelines():
        raise unknown_name("pipeline", str(name), [*shipped_pipelines(), "or a TOML file"])
    return shipped_folder("pipelines") / f"{name}.toml"


def read_pipeline(path: Path) -> Pipeline:
    document = read_toml(path)
    with located(path):
        return _pipeline(path.absolute(), path.read_text(encoding="utf-8-sig"), document)


def _pipeline(path: Path, text: str, document: dict[str, Any]) -> Pipeline:
    folder = path.parent
    known = [*_WORKLOAD_KEYS, *_WORKLOAD_TABLES, "workloads", "out", *_STEP_TABLES]
    for key in document:
        if key not in known:
            raise unknown_name("key", key, known)

    def options(name: str, keys: Mapping[str, Any]) -> Options | None:
        with located(f"[{name}]"):
            return checked_table(document[name], keys, folder) if name in document else None

    out = checked_table({"out": document.get("out", "")}, {"out": _TEXT}, folder)["out"]
    pipeline = Pipeline(
        path,
        text,
        folder / Path(out).expanduser() if out else None,
        _workloads(document, path),
        options("analyze", keys_of(AnalysisOptions)) or {},
        options("plan", _PLAN_KEYS),
        options("advise", keys_of(AdviseOptions, "models")),
        options("compare", keys_of(CompareOptions, "retention", "models")),
        options("fit", keys_of(TrainingOptions)),
        _grids("replay", document, folder),
        _grids("simulate", document, folder),
        options("mlflow", _MLFLOW_KEYS),
    )
    clusters = [
        *filter(None, [pipeline.plan, pipeline.advise]),
        *(one.options for one in pipeline.simulate),
    ]
    if clusters and "model" not in pipeline.analyze:
        # So that the report sizes KV for one served model throughout.
        pipeline.analyze.update(_served_model(clusters[0]) | pipeline.analyze)
    with located("[analyze]"):
        named_analyses(pipeline.analyze.get("only"))
        Settings.from_options(pipeline.analyze)
    if pipeline.plan is not None:
        with located("[plan]"):
            choices_of(PlanOptions.of(pipeline.plan))
    with located("[advise]"):
        present_deployment(AdviseOptions.of(pipeline.advise or {}))
    with located("[compare]"):
        Prices(CompareOptions.of(_without_auto(pipeline.compare or {})).price)
    with located("[fit]"):
        _check_fit(pipeline)
    return pipeline


def _served_model(simulation: Options) -> Options:
    given = {key: simulation.get(key) for key in ("model", "weight_dtype", "kv_dtype")}
    file = simulation.get("cluster_file")
    group = (read_cluster_file(file).replicas[0] if file else GroupPlan()).with_defaults(given)
    return {key: value for key in given if (value := getattr(group, key))}


def _workloads(document: dict[str, Any], path: Path) -> list[WorkloadPlan]:
    """Keys at the top of the file describe its one workload, or hold for all that it names."""
    common = {key: document[key] for key in (*_WORKLOAD_KEYS, *_WORKLOAD_TABLES) if key in document}
    if "workloads" not in document:
        return [_workload(path.stem, "", common, path.parent)]
    named = document["workloads"]
    if not (isinstance(named, dict) and named and all(isinstance(t, dict) for t in named.values())):
        raise InputError("each workload needs a table of its own, as in [workloads.NAME]")
    plans = []
    for name, table in named.items():
        with located(f"[workloads.{name}]"):
            if not _WORKLOAD_NAME.fullmatch(name):
                raise InputError("a name has up to 64 letters, digits, '_', '.' and '-'")
            label = name if len(named) > 1 else ""
            plans.append(_workload(name, label, common | table, path.parent))
    return plans


def _workload(name: str, label: str, table: dict[str, Any], folder: Path) -> WorkloadPlan:
    keys = _WORKLOAD_KEYS | dict.fromkeys(_WORKLOAD_TABLES, _TEXTS)
    plain = {key: value for key, value in table.items() if key not in _WORKLOAD_TABLES}
    given = checked_table(plain, keys, folder)
    with located("[ingest]"):
        reading_keys = keys_of(IngestOptions, "cluster") | {"map": _TEXTS}
        reading = checked_table(table.get("ingest", {}), reading_keys, folder)
        columns = msgspec.convert(reading.get("map", {}), dict[str, str])
        checked_options({key: reading[key] for key in reading.keys() - {"map"}}, columns)
    with located("[select]"):
        select = checked_table(table.get("select", {}), keys_of(SelectionOptions), folder)
    with located("[synthetic]"):
        synthetic = _synthetic(table["synthetic"], folder) if "synthetic" in table else None
    what_ifs = [str(text) for text in listed_specs(given.get("what_if"))]
    for text in what_ifs:
        parse_what_ifs(text)
    dataset = given.get("dataset")
    if dataset is not None:
        find_dataset(dataset)
        # Where `fetch` puts it.
        folder = Path("data", Path(dataset).stem).absolute()
        given.setdefault("logs", ".")
    if synthetic is not None and "logs" in given:
        raise InputError("a workload has logs or is [synthetic], not both")

    def paths(key: str) -> list[Path]:
        with located(key):
            texts = msgspec.convert(given.get(key, []), str | list[str])
        texts = [texts] if isinstance(texts, str) else texts
        if "" in texts:
            raise InputError(f"{key} holds an empty path")
        return [folder / Path(text).expanduser() for text in texts]

    logs, test_logs = paths("logs"), paths("test_logs")
    return WorkloadPlan(name, label, logs, test_logs, dataset, synthetic, reading, select, what_ifs)


def _synthetic(table: object, folder: Path) -> Options:
    given = checked_table(table, _SYNTHETIC_KEYS, folder)
    return {key: option.checked(key, given.get(key)) for key, option in _SYNTHETIC_KEYS.items()}


def _grids(name: str, document: dict[str, Any], folder: Path) -> list[Table]:
    """``[replay]`` is one grid, and each ``[[replay]]`` is another."""
    keys = keys_of(ReplayOptions if name == "replay" else SimulateOptions, *_NOT_IN_GRIDS)
    given = document.get(name, [])
    # Only whether there will be models matters here.
    models = {"models": "fitted"} if "fit" in document else {}
    points = []
    for number, table in enumerate(given if isinstance(given, list) else [given], 1):
        with located(f"[[{name}]] number {number}" if isinstance(given, list) else f"[{name}]"):
            for point in grid_points(table, keys, folder):
                options = _without_auto(point.options) | models
                if name == "replay":
                    chosen_for_replay(ReplayOptions.of(options))
                else:
                    combined_designs(parts_of(experiment := SimulateOptions.of(options)))
                    scenarios_of(experiment)
                if not models:
                    _refuse_predicting_policies(options.get("policy"))
                points.append(point)
    return points


def _without_auto(options: Options) -> Options:
    return {**options, "concurrency": 1} if options.get("concurrency") == AUTO else options


def _refuse_predicting_policies(choices: Any) -> None:
    for spec in find_policies([choice for choice in listed_specs(choices) if choice != "all"]):
        if spec.entry.predictors:
            raise InputError(f"{spec.label} uses predictors, so the pipeline needs a [fit] table")


def _check_fit(pipeline: Pipeline) -> None:
    options = TrainingOptions.of(pipeline.fit or {})
    predictor_names(options.predictor)
    if not 0 < options.holdout < 1:
        raise InputError(f"holdout must be between 0 and 1, not {options.holdout:g}")
    if "register" in (pipeline.mlflow or {}):
        if pipeline.fit is None:
            raise InputError("[mlflow] registers a bundle, so the pipeline needs this table")
        if len(pipeline.workloads) > 1:
            raise InputError("[mlflow] registers one bundle, and each workload would have its own")
