"""A predictor's inputs as the flat columns that data frame libraries and scikit-learn take."""

from collections.abc import Mapping

import polars as pl

from agenttrace.core import Array
from agenttrace_predictors.inputs import HISTORY_LENGTH, INPUTS, KNOWN_AT, TEXT_FIELDS


def feature_inputs(moment: str) -> list[str]:
    """The inputs that are known at this moment, less the long lists that repeat shorter ones."""
    return [name for name in KNOWN_AT[moment] if not name.startswith("past_")]


def feature_frame(inputs: Mapping[str, Array]) -> pl.DataFrame:
    """A list gives a column for each of its latest values: ``NAME_1``, ``NAME_2`` and so on."""
    columns = []
    for name, values in inputs.items():
        field, length, _ = INPUTS[name]
        places = range(min(length, HISTORY_LENGTH))
        flat = {f"{name}_{n + 1}": values[:, n] for n in places} if length else {name: values}
        columns += [
            pl.Series(label, column.tolist(), pl.String).replace("", None)
            if field in TEXT_FIELDS
            else pl.Series(label, column).fill_nan(None)
            for label, column in flat.items()
        ]
    return pl.DataFrame(columns)
