"""``fit`` and ``evaluate``."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agenttrace.base.errors import InputError, UnsupportedError, unknown_name
from agenttrace.base.options import listed
from agenttrace.base.progress import announce
from agenttrace.base.wording import counted
from agenttrace.training import tracking
from agenttrace.training.bundle_writer import fingerprint, require_replaceable, write_bundle
from agenttrace.training.bundles import Models, open_models, warn_of_overlap
from agenttrace.training.evaluation import Evaluation, score
from agenttrace.training.hashed import with_hashed_words, with_safe_arguments
from agenttrace.training.registry import TRAINERS
from agenttrace.training.split import Split, split, unsplit
from agenttrace.training.trainer import Trained
from agenttrace.workload.caveats import data_caveats
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import PathLike, Source, load_workload
from agenttrace_predictors import Predictor
from agenttrace_predictors.arguments import SHORTENING, SHORTENING_SETTING

DEFAULT_OUT = "models/latest"
DEFAULT_HOLDOUT = 0.2
_MAX_SEED = 2**31 - 1


def fit(
    source: Source,
    *,
    predictor: str | Sequence[str] | None = None,
    out: PathLike = DEFAULT_OUT,
    holdout: float = DEFAULT_HOLDOUT,
    split_by: str | None = None,
    seed: int = 0,
    hash_vocabulary: bool = False,
    mlflow: bool = False,
    tracking_uri: str | None = None,
    register: str | None = None,
) -> Evaluation:
    """Train predictors, score them on held-out sessions, and write them as a bundle.

    Parameters
    ----------
    source : path, list of paths or Store
        The logs, or a store of them.
    predictor : str or list of str, optional
        Fit only these. By default, fit all that the logs support, and say why not for the rest.
    out : path, default "models/latest"
        The bundle's folder. If training fails, it stays as it was.
    holdout : float, default 0.2
        The share of sessions that the models never see; with 0 nothing is scored.
    split_by : {"time", "session", "tenant"}, optional
        What to hold out. By default the latest sessions if they share a clock, else a draw.
    seed : int, default 0
        For the split and for training.
    hash_vocabulary : bool, default False
        Keep the words of the logs out of the files.
    mlflow : bool, default False
        Record the run in MLflow. The next two imply it.
    tracking_uri : str, optional
        The MLflow server or database; by default ``MLFLOW_TRACKING_URI``, or else ./mlflow.db.
    register : str, optional
        Make the bundle a version of the MLflow model of this name.
    """
    names = predictor_names(predictor)
    if not 0 <= seed <= _MAX_SEED:
        raise InputError(f"the seed must be from 0 to {_MAX_SEED:,}, not {seed}")
    folder = Path(out).expanduser()
    require_replaceable(folder)
    workload = load_workload(source)
    data = split(workload, holdout, seed, split_by) if holdout else unsplit(workload)
    is_tracked = mlflow or tracking_uri is not None or register is not None
    experiment_id = tracking.open_experiment(tracking_uri, register) if is_tracked else None
    evaluation = fit_split(data, names, folder, seed, hash_vocabulary=hash_vocabulary)
    if experiment_id is None:
        return evaluation
    model_uri = tracking.log_fit(evaluation, experiment_id, tracking_uri, register)
    return replace(evaluation, model_uri=model_uri)


def predictor_names(predictor: str | Sequence[str] | None) -> list[str]:
    names = list(dict.fromkeys(listed(predictor)))
    for name in names:
        if name not in TRAINERS:
            raise unknown_name("predictor", name, TRAINERS)
    return names


def fit_split(
    data: Split, names: Sequence[str], folder: Path, seed: int, *, hash_vocabulary: bool = False
) -> Evaluation:
    """A predictor that is named must fit. With none named, at least one must."""
    workload = with_safe_arguments(data.train)
    added_settings: dict[str, object] = {SHORTENING_SETTING: SHORTENING}
    if hash_vocabulary:
        salt = hashlib.sha256(f"{seed}:{fingerprint(workload)}".encode()).hexdigest()[:16]
        workload, added_settings["hash_salt"] = with_hashed_words(workload, salt), salt
    trained: dict[str, Trained] = {}
    not_fitted: dict[str, str] = {}
    for number, name in enumerate(names or TRAINERS, 1):
        announce(f"Fitting {name} ({number} of {len(names or TRAINERS)})")
        try:
            result = TRAINERS[name].train(workload, seed)
            trained[name] = replace(result, settings={**result.settings, **added_settings})
        except UnsupportedError as reason:
            not_fitted[name] = str(reason)
    if not trained or (names and not_fitted):
        raise UnsupportedError(f"cannot fit {_reasons(not_fitted)}")

    evaluation = _score_held_out(trained, data, folder)
    evaluation.unsupported.update(not_fitted)
    require_replaceable(folder)
    write_bundle(trained, data, evaluation, seed)
    return evaluation


def _score_held_out(trained: Mapping[str, Trained], data: Split, folder: Path) -> Evaluation:
    caveats = _caveat_notes({name: result.caveats for name, result in trained.items()})
    if data.held_out.requests.is_empty():
        fitted = f"Fitted {', '.join(trained)} on every session, so nothing was scored."
        return Evaluation(folder, {}, {}, [*data_caveats(data.train.store), fitted, *caveats])
    exported = {
        name: Predictor(result.model, result.settings, threads=0, methods=result.methods)
        for name, result in trained.items()
    }
    notes = _notes(data.held_out, "held-out session", f" (split by {data.method})")
    return score(exported, data.held_out, folder, [*notes, *caveats])


def evaluate(models: Models, source: Source, *, tracking_uri: str | None = None) -> Evaluation:
    """Score a bundle's ONNX files on logs, beside simple baselines and the figures at fit.

    Parameters
    ----------
    models : path, str or Bundle
        A bundle, its folder, or a ``models:/`` URI.
    source : path, list of paths or Store
        The logs to score it on.
    tracking_uri : str, optional
        The MLflow registry that holds a ``models:/`` URI.
    """
    bundle = open_models(models, tracking_uri)
    workload = load_workload(source)
    warn_of_overlap(bundle, workload)
    entries = bundle.manifest["predictors"]
    caveats = _caveat_notes({name: entry.get("caveats", ()) for name, entry in entries.items()})
    evaluation = score(
        {name: bundle[name] for name in bundle.names},
        workload,
        bundle.path,
        [*_notes(workload, "session"), *caveats],
        {name: entry["metrics"] for name, entry in entries.items() if entry.get("metrics")},
    )
    if not evaluation.metrics:
        raise UnsupportedError(f"cannot score {_reasons(evaluation.unsupported)}")
    return evaluation


def _reasons(by_predictor: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {reason}" for name, reason in by_predictor.items())


def _notes(workload: Workload, noun: str, detail: str = "") -> list[str]:
    return [
        *data_caveats(workload.store),
        f"Scored on {counted(workload.sessions.height, noun)}{detail}.",
    ]


def _caveat_notes(caveats: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{name}: {caveat}." for name, own in caveats.items() for caveat in own]
