"""Records a fit in MLflow: parameters, metrics, plots and the bundle."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agenttrace.base.errors import InputError
from agenttrace.base.extras import require_extra
from agenttrace.base.progress import announce
from agenttrace.training.evaluation import Evaluation
from agenttrace.training.model_card import CALIBRATION_PLOT
from agenttrace_predictors.bundle import read_manifest
from agenttrace_predictors.registry import SCHEME, connected, tracking_location, without_passwords

EXPERIMENT = "agenttrace"
_BUNDLE = "bundle"
# MLflow keeps the aliases "latest" and "v1", "v2" and so on for itself.
_NAME_AND_ALIAS = re.compile(r"[^/:@]+(@(?!(?i:latest|v\d+)$)[\w-]+)?", re.ASCII)
# This file, beside a bundle's own, lets MLflow load it as a pyfunc.
_ML_MODEL = """flavors:
  python_function:
    loader_module: agenttrace_predictors.pyfunc
"""


@contextmanager
def connected_client(tracking_uri: str | None, consequence: str) -> Iterator[Any]:
    location = tracking_location(tracking_uri)
    try:
        with connected(location) as client:
            yield client
    # MLflow passes on the errors of whichever database, HTTP or storage library it uses.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            without_passwords(f"MLflow at {location}: {reason}. {consequence}")
        ) from None


def open_experiment(tracking_uri: str | None, register: str | None) -> str:
    """Called before training, so that a wrong address or name costs no time."""
    require_extra("mlflow", "mlflow", subject="tracking")
    if register is not None and not (register.strip() and _NAME_AND_ALIAS.fullmatch(register)):
        raise InputError(
            f"cannot register {register!r}: give NAME or NAME@ALIAS, without '/' or ':'"
        )
    if tracking_uri and "://" not in tracking_uri and tracking_uri.endswith((".db", ".sqlite")):
        raise InputError(f"give a SQLite file as a URI: sqlite:///{tracking_uri}")
    announce("Opening MLflow")
    with connected_client(tracking_uri, "Nothing was fitted.") as client:
        found = client.get_experiment_by_name(EXPERIMENT)
        return str(found.experiment_id if found else client.create_experiment(EXPERIMENT))


def has_alias(register: str, tracking_uri: str | None) -> bool:
    """Whether ``NAME@ALIAS`` points to a version yet."""
    name, _, alias = register.partition("@")
    with connected_client(tracking_uri, "Nothing was fitted.") as client:
        from mlflow.exceptions import MlflowException

        try:
            return alias in client.get_registered_model(name).aliases
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False


def log_fit(
    evaluation: Evaluation, experiment_id: str, tracking_uri: str | None, register: str | None
) -> str | None:
    """The ``models:/`` URI of the new version, if one was to be registered."""
    folder = evaluation.models
    with connected_client(tracking_uri, f"The bundle is in {folder}.") as client:
        from mlflow.entities import Metric, Param

        now_ms = round(time.time() * 1000)
        metrics = [
            Metric(f"{name}/{metric}", value, now_ms, 0)
            for name, scores in evaluation.metrics.items()
            for metric, value in scores.items()
            if math.isfinite(value)
        ]
        parameters = [Param(*pair) for pair in _parameters(read_manifest(folder)).items()]
        run = client.create_run(experiment_id).info
        status = "FAILED"
        try:
            client.log_batch(run.run_id, metrics, parameters)
            client.log_artifacts(run.run_id, str(folder), _BUNDLE)
            client.log_text(run.run_id, _ML_MODEL, f"{_BUNDLE}/MLmodel")
            if (folder / CALIBRATION_PLOT).exists():
                client.log_artifact(run.run_id, str(folder / CALIBRATION_PLOT), "plots")
            status = "FINISHED"
        finally:
            client.set_terminated(run.run_id, status)
        announce(f"Logged MLflow run {run.run_id}")
        return _register(client, register, run) if register else None


def _parameters(manifest: dict[str, Any]) -> dict[str, str]:
    predictors = manifest["predictors"]
    settings = {name: entry["settings"] for name, entry in predictors.items()}
    values = {
        "agenttrace_version": manifest["agenttrace_version"],
        "predictors": ",".join(predictors),
        "hash_vocabulary": any("hash_salt" in own for own in settings.values()),
        **{
            name: value
            for name, value in manifest["data"].items()
            if not isinstance(value, list | dict)
        },
        **{f"{name}/method": own["method"] for name, own in settings.items() if "method" in own},
    }
    return {name: str(value) for name, value in values.items()}


def _register(client: Any, register: str, run: Any) -> str:
    from mlflow.exceptions import MlflowException

    name, _, alias = register.partition("@")
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    version = client.create_model_version(name, f"{run.artifact_uri}/{_BUNDLE}", run.run_id)
    if alias:
        client.set_registered_model_alias(name, alias, version.version)
    return f"{SCHEME}{name}/{version.version}"
