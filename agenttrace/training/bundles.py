"""Opens a model bundle for scoring, and checks that it has not seen the data."""

import hashlib
import os

import agenttrace_predictors
from agenttrace.base.errors import InputError, warn
from agenttrace.store.layout import read_manifest
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle, BundleError
from agenttrace_predictors.arguments import shortening_of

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


def _warn_of_older_shortening(bundle: Bundle, workload: Workload) -> None:
    """What a store has not kept cannot be shown to a bundle that was trained on it."""
    stored = read_manifest(workload.store.path).argument_shortening
    is_older = any(shortening_of(bundle[name].settings) < stored for name in bundle)
    if is_older and workload.tool_calls["arguments"].count():
        warn(
            "the models were fitted on more of each tool call's arguments than is now kept of "
            "logs, so they may do worse here than behind a tracker. Fit them again."
        )


def warn_of_overlap(bundle: Bundle, workload: Workload) -> None:
    _warn_of_older_shortening(bundle, workload)
    trained_on = set(bundle.manifest.get("data", {}).get("training_sessions", ()))
    seen = len(trained_on.intersection(session_digests(workload)))
    if seen:
        warn(
            f"{seen:,} of these {workload.sessions.height:,} sessions were in the models' training "
            "data, so the figures flatter the models"
        )
