"""A predictor's inputs as the flat columns that data frame libraries and scikit-learn take."""

from collections.abc import Mapping

import polars as pl

from agenttrace.core import Array
from agenttrace_predictors.inputs import KNOWN_AT


def feature_inputs(moment: str) -> list[str]:
    """All that is known at this moment. Our own models do without the tenant and the time."""
    return ["tenant", "start_time", "time", *KNOWN_AT[moment]]


def feature_frame(inputs: Mapping[str, Array]) -> pl.DataFrame:
    """A list gives a column for each of its values, the latest first: ``NAME_1``, ``NAME_2``..."""
    columns = []
    for name, values in inputs.items():
        places = enumerate(values.T, 1)
        flat = {f"{name}_{n}": each for n, each in places} if values.ndim > 1 else {name: values}
        columns += [
            pl.Series(label, column.tolist(), pl.String).replace("", None)
            if column.dtype == object
            else pl.Series(label, column, nan_to_null=True)
            for label, column in flat.items()
        ]
    return pl.DataFrame(columns)
