"""``training_table`` and ``explain``: what a predictor learns from, and what it goes by."""

import contextlib

import numpy as np
import polars as pl

from agenttrace.base.errors import InputError, UnsupportedError
from agenttrace.core import Array
from agenttrace.training.api import predictor_names
from agenttrace.training.bundles import Models, open_models, predictor_in, warn_of_overlap
from agenttrace.training.features import feature_frame, feature_inputs
from agenttrace.training.options import DEFAULT_HOLDOUT, TrainingOptions
from agenttrace.training.registry import TRAINERS
from agenttrace.training.split import split_as
from agenttrace.training.trainer import Trainer, at_most
from agenttrace.workload.history import History, ToolCallHistory
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source, load_workload
from agenttrace_predictors import Predictor

# The rows whose values stand in for an input, and on which importances are measured.
_DRAWN_ROWS = 500


def training_table(
    source: Source,
    predictor: str,
    *,
    holdout: float = DEFAULT_HOLDOUT,
    split_by: str | None = None,
    seed: int = 0,
    models: Models | None = None,
) -> pl.DataFrame:
    """Return a row for each labelled request or tool call, split as :func:`fit` splits them.

    The columns are ids, ``split`` (``train`` or ``held_out``), ``label``, ``censored``, and then
    the features: the request's ``tenant``, its ``start_time`` and its ``time`` on the log's clock,
    and every input that is known at the moment of the prediction. A number that is never known has
    the type Null.

    Parameters
    ----------
    source : path, list of paths or Store
        The logs, or a store of them.
    predictor : str
        Whose table to make, such as ``return-time``.
    holdout, split_by, seed
        As for :func:`fit`. A holdout of 1 is for a log that no model has seen: it holds out every
        row, with a label or without.
    models : path, str or Bundle, optional
        Adds each of this bundle's outputs as ``predicted_OUTPUT``, and the ``loss``, to the
        held-out rows.
    """
    trainer, workload = _trainer(predictor), load_workload(source)
    if holdout == 1:
        tables, held_out = [], workload
    else:
        data = split_as(TrainingOptions(holdout=holdout, split_by=split_by, seed=seed), workload)
        tables, held_out = [_table(trainer, data.train, "train")], data.held_out
    if not held_out.requests.is_empty():
        tables.append(_table(trainer, held_out, "held_out"))
    if models is not None:
        if held_out.requests.is_empty():
            raise InputError("models predict the held-out rows: for all rows, give a holdout of 1")
        warn_of_overlap(bundle := open_models(models), held_out)
        tables[-1] = tables[-1].hstack(
            _predictions(trainer, predictor_in(bundle, predictor), held_out)
        )
    table = pl.concat(tables, how="diagonal")
    table = table if holdout == 1 else table.drop_nulls("label")
    # scikit-learn's trees fail on a numeric feature that is never known.
    numbers = table.select(
        pl.selectors.float() - pl.selectors.by_name("label", "loss", require_all=False)
    )
    return table.with_columns(pl.lit(None).alias(each.name) for each in numbers if not each.count())


def _trainer(predictor: str) -> Trainer:
    names = predictor_names(predictor)
    if len(names) != 1:
        raise InputError(f"name one predictor. Choose from: {', '.join(TRAINERS)}")
    return TRAINERS[names[0]]


def _ids(history: History) -> pl.DataFrame:
    workload = history.workload
    ids = workload.requests.select("session_index", request_id=workload.request_ids()).join(
        workload.sessions.select("session_index", "session_id"),
        "session_index",
        maintain_order="left",
    )
    if isinstance(history, ToolCallHistory):
        ids = ids[history.request_row].with_columns(workload.tool_calls["call_id"])
    return ids.drop("session_index")


def _table(trainer: Trainer, workload: Workload, side: str) -> pl.DataFrame:
    history, labels = trainer.history(workload), trainer.labels(workload)
    features = feature_frame(history.inputs(feature_inputs(trainer.moment)))
    return _ids(history).with_columns(split=pl.lit(side)).hstack(labels).hstack(features)


def _predictions(trainer: Trainer, predictor: Predictor, workload: Workload) -> list[pl.Series]:
    history = trainer.history(workload)
    losses = np.full(len(history.sessions), np.nan)
    # A log without labels can still be predicted.
    with contextlib.suppress(UnsupportedError):
        scores = trainer.evaluate(predictor, workload)
        losses[scores.sample.rows] = scores.losses
    answers = {f"predicted_{name}": values for name, values in history.predict(predictor).items()}
    return [*map(pl.Series, answers, answers.values()), pl.Series("loss", losses).fill_nan(None)]


def explain(
    models: Models,
    source: Source,
    predictor: str,
    *,
    request_id: str | None = None,
    call_id: str | None = None,
) -> pl.DataFrame:
    """Return how much each input moves a predictor's answers, or one answer; the strongest first.

    The answer is summed up in one number: the median seconds or tokens, or a chance. Each input in
    turn takes the values of other rows of the logs. Inputs that repeat each other share their
    credit unevenly, so read the result as a guide, not as a cause.

    Without ``request_id``, the columns are ``input`` and ``importance``: its share of all the
    movement in ln(1 + that number). With it, they are ``input``, its ``value``, the ``prediction``,
    and the median prediction ``with_other_values``.

    Parameters
    ----------
    models : path, str or Bundle
        A bundle, its folder, or a ``models:/`` URI.
    source : path, list of paths or Store
        The logs, or a store of them.
    predictor : str
        Which of the bundle's predictors to explain.
    request_id : str, optional
        Give the reasons for this request's prediction.
    call_id : str, optional
        For ``tool-latency``, which of that request's tool calls; by default its first.
    """
    trainer, model = _trainer(predictor), predictor_in(open_models(models), predictor)
    history = trainer.history(load_workload(source))
    if not len(history.sessions):
        raise InputError(f"the logs hold nothing for {predictor} to predict")
    drawn = np.random.default_rng(0).permutation(
        at_most(np.arange(len(history.sessions)), _DRAWN_ROWS, 0)
    )
    rows = (
        np.roll(drawn, 1)
        if request_id is None
        else _row(history, request_id, call_id).repeat(len(drawn))
    )
    own, others = (history.inputs(model.input_names, each) for each in (rows, drawn))

    def answers(inputs: dict[str, Array]) -> Array:
        return trainer.point(model.predict_batch(inputs), model.settings).astype(float)

    usual = answers(own)
    changed = np.array([answers(own | {name: others[name]}) for name in own])
    if request_id is None:
        moved = np.abs(np.log1p(changed) - np.log1p(usual)).mean(axis=1)
        table = pl.DataFrame({"input": list(own), "importance": moved / (moved.sum() or 1)})
        return table.sort("importance", descending=True, maintain_order=True)
    typical = np.median(changed, axis=1)
    reasons = {
        "input": list(own),
        "value": [_as_text(values[0]) for values in own.values()],
        "prediction": usual[0],
        "with_other_values": typical,
    }
    return pl.DataFrame(reasons)[
        np.argsort(-np.abs(np.log1p(typical) - np.log1p(usual[0])), kind="stable")
    ]


def _row(history: History, request_id: str, call_id: str | None) -> Array:
    ids = _ids(history)
    wanted = {"request_id": request_id} | ({} if call_id is None else {"call_id": call_id})
    if not wanted.keys() <= set(ids.columns):
        raise InputError("only tool-latency takes a call_id")
    found = ids.with_row_index().filter(**wanted)["index"].head(1).to_numpy()
    if not len(found):
        what = "tool call" if "call_id" in ids.columns else "request"
        raise InputError(
            f"the logs have no {what} with {', '.join(f'{k} {v!r}' for k, v in wanted.items())}"
        )
    return found


def _as_text(value: Array) -> str:
    """The first few of a list, with a dash for each that is unknown."""
    items = np.atleast_1d(value).tolist()
    shown = [(v or "-") if isinstance(v, str) else "-" if np.isnan(v) else f"{v:g}" for v in items]
    return ", ".join([*shown[:4], "..."] if len(shown) > 4 else shown)
