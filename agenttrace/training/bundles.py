"""Opens a model bundle for scoring, and checks that it has not seen the data."""

import hashlib
import os

import agenttrace_predictors
from agenttrace.base.errors import InputError, warn
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle, BundleError

Models = Bundle | str | os.PathLike[str]


def open_models(models: Models, tracking_uri: str | None = None) -> Bundle:
    if isinstance(models, Bundle):
        return models
    try:
        return agenttrace_predictors.load(models, threads=0, tracking_uri=tracking_uri)
    except BundleError as error:
        raise InputError(str(error)) from None


def session_digests(workload: Workload) -> list[str]:
    """Stand-ins for session ids, so that a manifest can list its training data without them."""
    return sorted(
        hashlib.sha256(session_id.encode()).hexdigest()[:12]
        for session_id in workload.sessions["session_id"]
    )


def warn_of_overlap(bundle: Bundle, workload: Workload) -> None:
    trained_on = set(bundle.manifest.get("data", {}).get("training_sessions", ()))
    seen = len(trained_on.intersection(session_digests(workload)))
    if seen:
        warn(
            f"{seen:,} of these {workload.sessions.height:,} sessions were in the models' training "
            "data, so the figures flatter the models"
        )
