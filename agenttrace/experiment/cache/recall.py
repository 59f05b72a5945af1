"""Spares an inference that has just been run, as a policy's noisy copies would repeat it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from agenttrace.core import Array
from agenttrace_predictors import Predictor


@dataclass
class LatestAnswer:
    """Only the latest is kept, since a large workload's inputs take much memory."""

    question: tuple[object, ...] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Array] = field(default_factory=dict)

    def in_front_of(self, predictor: Predictor) -> Predictor:
        return cast(Predictor, _Recalling(predictor, self))


class _Recalling:
    def __init__(self, predictor: Predictor, latest: LatestAnswer) -> None:
        self._predictor, self._latest = predictor, latest

    def __getattr__(self, name: str) -> Any:
        return getattr(self._predictor, name)

    def predict_batch(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None, **options: Any
    ) -> dict[str, Array]:
        latest, question = self._latest, (self._predictor, list(inputs), outputs, options)
        if question != latest.question or not all(
            _are_equal(values, latest.inputs[name]) for name, values in inputs.items()
        ):
            latest.outputs = self._predictor.predict_batch(inputs, outputs, **options)
            latest.question, latest.inputs = question, dict(inputs)
        return {name: values.copy() for name, values in latest.outputs.items()}


def _are_equal(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f")
