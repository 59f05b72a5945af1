"""Opens a model bundle for scoring, and checks that it has not seen the data."""

import os

import polars as pl

import agenttrace_predictors
from agenttrace.base.errors import InputError, UnsupportedError, warn
from agenttrace.training.overlap import trained_on
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle, BundleError, Predictor
from agenttrace_predictors.unknown_words import KnownWords

Models = Bundle | str | os.PathLike[str]


def open_models(models: Models, tracking_uri: str | None = None) -> Bundle:
    if isinstance(models, Bundle):
        return models
    if not isinstance(models, str | os.PathLike):
        raise InputError(
            f"models must be a bundle or its folder, not a {type(models).__name__}. "
            "For predictions of your own, pass agenttrace.own_predictions(...)."
        )
    try:
        return agenttrace_predictors.load(models, threads=0, tracking_uri=tracking_uri)
    except BundleError as error:
        raise InputError(str(error)) from None


def predictor_in(bundle: Bundle, name: str) -> Predictor:
    try:
        return bundle[name]
    except BundleError as error:
        raise UnsupportedError(str(error)) from None


def name_uses(workload: Workload) -> dict[str, pl.DataFrame]:
    """For each field that holds names, its uses as ``word`` and ``request_index``."""
    tables = {"agent": workload.requests, "model": workload.requests, "tool": workload.tool_calls}
    return {
        field: table.select("request_index", word=pl.col(field).cast(pl.String)).drop_nulls()
        for field, table in tables.items()
    }


def warn_of_overlap(bundle: Bundle, workload: Workload) -> None:
    """Warns where the models have seen these logs, or have seen nothing like them."""
    words = KnownWords(bundle.manifest)
    for field, uses in name_uses(workload).items():
        if complaint := words.complaint(field, dict(uses["word"].value_counts(sort=True).rows())):
            # A pipeline saves its warnings, and a whole path may name its owner.
            warn(f"{bundle.path.name}: {complaint}")
    if seen := len(trained_on(bundle, workload)):
        warn(
            f"{seen:,} of these {workload.sessions.height:,} sessions were in the models' training "
            "data, so the figures flatter the models"
        )
