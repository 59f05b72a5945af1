"""Scores predictors on a workload, with intervals, and against their figures at fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.base.progress import announce
from agenttrace.base.results import Result, Section, json_value
from agenttrace.base.wording import counted
from agenttrace.core import Array
from agenttrace.training.charts import calibration_charts
from agenttrace.training.metrics import is_worse
from agenttrace.training.registry import TRAINERS
from agenttrace.training.trainer import Scores, Trainer
from agenttrace.workload.caveats import data_caveats
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle, Predictor

Metrics = dict[str, int | float]

_RESAMPLES = 200
# Resampling fewer sessions than this would give an interval that means little.
MIN_SESSIONS = 5
_LEGEND = (
    "From low to high is a 95% interval. Losses and ece are better when lower; accuracy, auc, "
    "skill and belady_share when higher."
)
_COLUMNS = {
    "predictor": pl.String,
    "metric": pl.String,
    **dict.fromkeys(("value", "low", "high"), pl.Float64),
    "baseline": pl.String,
    "baseline_value": pl.Float64,
    "samples": pl.Int64,
    "at_fit": pl.Float64,
    "drift": pl.String,
}
_AGAINST_COLUMNS = dict.fromkeys(("old", "change", "change_low", "change_high"), pl.Float64)
_DRIFTS = {1.0: "worse", 0.0: "none", -1.0: "better"}


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """``metrics[predictor][metric]``, and why each predictor without metrics has none.

    ``model_uri`` is set where the bundle was registered in MLflow, and ``verdict`` by
    ``fit(promote_if_better=True)``: its ``promoted``, ``outcome``, ``reasons`` and ``sessions``.
    """

    models: Path
    metrics: dict[str, Metrics]
    unsupported: dict[str, str]
    _notes: list[str]
    # For each predictor, predicted probabilities and how often the thing then happened.
    _calibration: dict[str, tuple[Array, Array]] = field(default_factory=dict, compare=False)
    model_uri: str | None = None
    verdict: dict[str, Any] | None = None

    @property
    def table(self) -> pl.DataFrame:
        """Each headline metric with its 95% interval, its simple baseline, and any drift."""
        rows = [
            (
                *(name, metric, scores[metric], *_interval(scores, metric)),
                *(baseline, scores.get(baseline or ""), scores["samples"]),
                scores.get(f"{metric}_at_fit"),
                _DRIFTS.get(scores.get(f"{metric}_drift", np.nan)),
                *(scores.get(f"{metric}_{column}") for column in _AGAINST_COLUMNS),
            )
            for name, scores in self.metrics.items()
            for metric, baseline in TRAINERS[name].headlines.items()
            if metric in scores
        ]
        table = pl.DataFrame(rows, schema=_COLUMNS | _AGAINST_COLUMNS, orient="row").fill_nan(None)
        return table if table["old"].count() else table.drop(*_AGAINST_COLUMNS)

    @property
    def drifted(self) -> list[str]:
        """The predictors with a metric that is clearly worse than at fit."""
        return self.table.filter(drift="worse")["predictor"].unique(maintain_order=True).to_list()

    def to_json(self) -> dict[str, Any]:
        return dict(json_value(self.metrics)) | ({"verdict": self.verdict} if self.verdict else {})

    def _remarks(self) -> list[str]:
        notes = []
        for row in self.table.drop_nulls("value").iter_rows(named=True):
            name, metric, baseline = row["predictor"], row["metric"], row["baseline_value"]
            if baseline is not None and is_worse(metric, row["value"], baseline):
                notes.append(f"{name} loses to its simple baseline on {metric} on this data.")
            if row["drift"] == "worse":
                notes.append(f"{name} has drifted: its {metric} is clearly worse than at fit.")
        notes += [f"No {name}: {reason}." for name, reason in self.unsupported.items()]
        if self.verdict:
            why_not = "; ".join(self.verdict["reasons"])
            notes.append(f"Not promoted: {why_not}." if why_not else "Promoted the new bundle.")
        return notes

    def _sections(self) -> list[Section]:
        if not self.metrics:
            return [Section("Predictors", None, self._remarks(), caveats=self._notes)]
        shown = self.table if self.table["at_fit"].count() else self.table.drop("at_fit", "drift")
        notes, drawn = [_LEGEND, *self._remarks()], calibration_charts(self._calibration)
        formats = dict.fromkeys(list(_AGAINST_COLUMNS)[1:], "+z.1%")
        return [
            Section("Predictors", shown, notes, charts=drawn, caveats=self._notes, formats=formats)
        ]

    def _summary(self) -> list[Section]:
        first = self.table.unique("predictor", keep="first", maintain_order=True)
        columns = "predictor", "metric", "value", "baseline", "baseline_value"
        shown = first.select(columns) if self.metrics else None
        return [Section("Predictors", shown, self._remarks(), caveats=self._notes)]


def scoring_notes(workload: Workload, noun: str, detail: str = "") -> list[str]:
    scored = f"Scored on {counted(workload.sessions.height, noun)}{detail}."
    return [*data_caveats(workload.store), scored]


def reasons_text(by_predictor: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {reason}" for name, reason in by_predictor.items())


def _interval(scores: Mapping[str, float | None], metric: str) -> tuple[float | None, float | None]:
    return scores.get(f"{metric}_low"), scores.get(f"{metric}_high")


def _drift(metric: str, now: Metrics, at_fit: Mapping[str, float | None]) -> int | None:
    """1 for worse and -1 for better, where the two intervals do not overlap; else 0."""
    (low, high), (fit_low, fit_high) = _interval(now, metric), _interval(at_fit, metric)
    if low is None or high is None or fit_low is None or fit_high is None:
        return None
    if low <= fit_high and fit_low <= high:
        return 0
    return 1 if is_worse(metric, (low + high) / 2, (fit_low + fit_high) / 2) else -1


def with_intervals(
    sessions: Array, measure: Callable[[Array], Metrics], headlines: Iterable[str]
) -> Metrics:
    """Calls of one session are alike, so the bootstrap draws whole sessions."""
    distinct, session = np.unique(sessions, return_inverse=True)
    metrics = measure(np.ones(len(session)))
    if len(distinct) >= MIN_SESSIONS:
        even = np.full(len(distinct), 1 / len(distinct))
        random = np.random.default_rng(0)
        trials = [
            measure(random.multinomial(len(distinct), even).astype(float)[session])
            for _ in range(_RESAMPLES)
        ]
        for name in headlines:
            values = np.array([trial.get(name, np.nan) for trial in trials])
            if np.isfinite(values).any():
                low, high = np.quantile(values[np.isfinite(values)], [0.025, 0.975]).tolist()
                metrics |= {f"{name}_low": low, f"{name}_high": high}
    return {**metrics, "samples": len(session)}


def _against(trainer: Trainer, new: Scores, old: Scores, same_labels: bool) -> Metrics:
    """The old model's headline metrics, and the relative change in the loss on the same draws.

    Losses over different labels are not alike, so there each counts as a share of its baseline's.
    """
    loss, change = trainer.loss, f"{trainer.loss}_change"

    def measure(weights: Array) -> Metrics:
        now, before = (
            metrics[loss] / (1 if same_labels else metrics[str(trainer.headlines[loss])])
            for metrics in (new.measure(weights), old.measure(weights))
        )
        return {change: now / before - 1 if before else np.nan}

    olds = old.measure(np.ones(len(old.losses)))
    found = {f"{metric}_old": olds[metric] for metric in trainer.headlines if metric in olds}
    return found | with_intervals(new.sample.sessions, measure, [change])


def score(
    predictors: Mapping[str, Predictor],
    workload: Workload,
    models: Path,
    notes: list[str],
    at_fit: Mapping[str, Mapping[str, float | None]] | None = None,
    against: Bundle | None = None,
) -> Evaluation:
    """The metrics of each predictor that the workload can score, and the reason for the rest."""
    calibration: dict[str, tuple[Array, Array]] = {}
    result = Evaluation(models, {}, {}, notes, calibration)
    for name, predictor in predictors.items():
        try:
            if name not in TRAINERS:
                raise UnsupportedError("this version of agenttrace does not know it")
            announce(f"Scoring {name}")
            scores = TRAINERS[name].evaluate(predictor, workload)
        except UnsupportedError as reason:
            result.unsupported[name] = str(reason)
            continue
        trainer, before = TRAINERS[name], (at_fit or {}).get(name, {})
        metrics = with_intervals(scores.sample.sessions, scores.measure, trainer.headlines)
        for metric in trainer.headlines:
            added = {"at_fit": before.get(metric), "drift": _drift(metric, metrics, before)}
            metrics |= {f"{metric}_{k}": value for k, value in added.items() if value is not None}
        if against is not None and name in against:
            try:
                old = trainer.evaluate(against[name], workload)
                if not np.array_equal(old.sample.rows, scores.sample.rows):
                    raise UnsupportedError("it predicts other steps")
                labels = [each.settings.get("labels") for each in (predictor, against[name])]
                metrics |= _against(trainer, scores, old, labels[0] == labels[1])
            except UnsupportedError as reason:
                notes.append(f"{name} was not compared with the old one: {reason}.")
        result.metrics[name] = metrics
        if (sessions := len(np.unique(scores.sample.sessions))) < MIN_SESSIONS:
            notes.append(f"{name} was scored on {counted(sessions, 'session')}, too few to trust.")
        elif scores.calibration:
            calibration[name] = scores.calibration
    return result
