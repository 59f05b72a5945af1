"""Scores predictors on a workload, with intervals, and against their figures at fit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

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
from agenttrace.training.trainer import Scores
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor

Metrics = dict[str, int | float]

_RESAMPLES = 200
# Resampling fewer sessions than this would give an interval that means little.
_MIN_SESSIONS = 5
_LEGEND = (
    "From low to high is a 95% interval. Losses and ece are better when lower; accuracy, auc and "
    "skill when higher."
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


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """``metrics[predictor][metric]``, and why each predictor without metrics has none.

    ``model_uri`` is set where the bundle was registered in MLflow.
    """

    models: Path
    metrics: dict[str, Metrics]
    unsupported: dict[str, str]
    _notes: list[str]
    # For each predictor, predicted probabilities and how often the thing then happened.
    _calibration: dict[str, tuple[Array, Array]] = field(default_factory=dict, compare=False)
    _at_fit: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    model_uri: str | None = None

    @property
    def table(self) -> pl.DataFrame:
        """Each headline metric with its 95% interval, its simple baseline, and any drift."""
        rows = [
            (
                *(name, metric, scores[metric], *_interval(scores, metric)),
                *(baseline, scores.get(baseline or ""), scores["samples"]),
                scores.get(f"{metric}_at_fit"),
                _drift(metric, scores, self._at_fit.get(name, {})),
            )
            for name, scores in self.metrics.items()
            for metric, baseline in TRAINERS[name].headlines.items()
            if metric in scores
        ]
        return pl.DataFrame(rows, schema=_COLUMNS, orient="row").fill_nan(None)

    def to_json(self) -> dict[str, Metrics]:
        return dict(json_value(self.metrics))

    def _verdict(self) -> list[str]:
        notes = []
        for row in self.table.drop_nulls("value").iter_rows(named=True):
            name, metric, baseline = row["predictor"], row["metric"], row["baseline_value"]
            if baseline is not None and is_worse(metric, row["value"], baseline):
                notes.append(f"{name} loses to its simple baseline on {metric} on this data.")
            if row["drift"] == "worse":
                notes.append(f"{name} has drifted: its {metric} is clearly worse than at fit.")
        return notes + [f"No {name}: {reason}." for name, reason in self.unsupported.items()]

    def _sections(self) -> list[Section]:
        if not self.metrics:
            return [Section("Predictors", None, self._verdict(), caveats=self._notes)]
        shown = self.table if self._at_fit else self.table.drop("at_fit", "drift")
        notes, drawn = [_LEGEND, *self._verdict()], calibration_charts(self._calibration)
        return [Section("Predictors", shown, notes, charts=drawn, caveats=self._notes)]

    def _summary(self) -> list[Section]:
        first = self.table.unique("predictor", keep="first", maintain_order=True)
        shown = first.select("predictor", "metric", "value", "baseline", "baseline_value")
        return [
            Section(
                "Predictors", shown if self.metrics else None, self._verdict(), caveats=self._notes
            )
        ]


def _interval(scores: Mapping[str, float | None], metric: str) -> tuple[float | None, float | None]:
    return scores.get(f"{metric}_low"), scores.get(f"{metric}_high")


def _drift(metric: str, now: Metrics, at_fit: Mapping[str, float | None]) -> str | None:
    """There is drift where the two intervals do not overlap."""
    (low, high), (fit_low, fit_high) = _interval(now, metric), _interval(at_fit, metric)
    if low is None or high is None or fit_low is None or fit_high is None:
        return None
    if low <= fit_high and fit_low <= high:
        return "none"
    return "worse" if is_worse(metric, (low + high) / 2, (fit_low + fit_high) / 2) else "better"


def with_intervals(scores: Scores, headlines: Iterable[str]) -> Metrics:
    """Calls of one session are alike, so the bootstrap draws whole sessions."""
    distinct, session = np.unique(scores.sessions, return_inverse=True)
    metrics = scores.measure(np.ones(len(session)))
    if len(distinct) >= _MIN_SESSIONS:
        even = np.full(len(distinct), 1 / len(distinct))
        random = np.random.default_rng(0)
        trials = [
            scores.measure(random.multinomial(len(distinct), even).astype(float)[session])
            for _ in range(_RESAMPLES)
        ]
        for name in headlines:
            values = np.array([trial.get(name, np.nan) for trial in trials])
            if np.isfinite(values).any():
                low, high = np.quantile(values[np.isfinite(values)], [0.025, 0.975]).tolist()
                metrics |= {f"{name}_low": low, f"{name}_high": high}
    return {**metrics, "samples": len(session)}


def score(
    predictors: Mapping[str, Predictor],
    workload: Workload,
    models: Path,
    notes: list[str],
    at_fit: Mapping[str, Mapping[str, float | None]] | None = None,
) -> Evaluation:
    """The metrics of each predictor that the workload can score, and the reason for the rest."""
    at_fit = at_fit or {}
    calibration: dict[str, tuple[Array, Array]] = {}
    result = Evaluation(models, {}, {}, notes, calibration, at_fit)
    for name, predictor in predictors.items():
        try:
            if name not in TRAINERS:
                raise UnsupportedError("this version of agenttrace does not know it")
            announce(f"Scoring {name}")
            scores = TRAINERS[name].evaluate(predictor, workload)
        except UnsupportedError as reason:
            result.unsupported[name] = str(reason)
            continue
        headlines, before = TRAINERS[name].headlines, at_fit.get(name, {})
        result.metrics[name] = with_intervals(scores, headlines) | {
            f"{metric}_at_fit": value
            for metric in headlines
            if (value := before.get(metric)) is not None
        }
        if (sessions := len(np.unique(scores.sessions))) < _MIN_SESSIONS:
            notes.append(f"{name} was scored on {counted(sessions, 'session')}, too few to trust.")
        elif scores.calibration:
            calibration[name] = scores.calibration
    return result
