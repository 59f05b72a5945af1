"""Fits the cost model to latencies that the user measured."""

from dataclasses import dataclass

import numpy as np

from agenttrace.base.errors import InputError
from agenttrace.hardware.cost import Cost
from agenttrace.hardware.tables import TableSource, number_column, read_table

_MIN_SAMPLES = 4


@dataclass(frozen=True)
class Calibration:
    cost: Cost
    samples: int
    # The median of |fitted - measured| / measured.
    error: float


def calibrate(measurements: TableSource, step_tokens: int) -> Calibration:
    """Least squares on relative error, with no coefficient below zero.

    A row has ``input_tokens`` and a ``ttft_s``, a ``tpot_s`` or both, measured without queueing.
    It may have ``cached_tokens``, ``output_tokens``, and the ``batch_size`` of like requests that
    were decoded together.
    """
    from sklearn.linear_model import LinearRegression

    table, place = read_table(measurements, "measured latencies")

    def column(name: str, default: float = np.nan) -> np.ndarray:
        return number_column(table, name, place).fill_null(default).to_numpy()

    prompt, batch = column("input_tokens"), column("batch_size", 1)
    cached = np.minimum(column("cached_tokens", 0), prompt - 1)
    new, context = prompt - cached, prompt + column("output_tokens", 0) / 2
    zero, one = np.zeros(table.height), np.ones(table.height)
    # The terms of Cost, in its order.
    prefills = [np.ceil(new / step_tokens), new, new * (cached + prompt) / 2, zero, one]
    decodes = [one, batch, zero, batch * context, zero]
    terms = np.concatenate([np.column_stack(prefills), np.column_stack(decodes)])
    measured_s = np.concatenate([column("ttft_s"), column("tpot_s")])
    is_usable = (measured_s > 0) & (np.tile(prompt, 2) > 0)
    for name, usable in zip(("ttft_s", "tpot_s"), np.split(is_usable, 2), strict=True):
        if usable.sum() < _MIN_SAMPLES or len(np.unique(prompt[usable])) < 2:
            raise InputError(
                f"{place}: a fit needs {_MIN_SAMPLES} rows with input_tokens and {name}, at two "
                f"prompt lengths or more, and there are {usable.sum()}"
            )

    relative = terms[is_usable] / measured_s[is_usable, None]
    scale = relative.max(axis=0)
    fit = LinearRegression(fit_intercept=False, positive=True)
    coefficients = fit.fit(relative / scale, np.ones(len(relative))).coef_ / scale
    error = float(np.median(np.abs(relative @ coefficients - 1)))
    return Calibration(Cost(*map(float, coefficients)), len(relative), error)
