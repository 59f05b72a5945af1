"""Spares an inference that has been run, as a policy's noisy copies or a draw would repeat it."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from agenttrace.core import Array
from agenttrace_predictors import Predictor


class RecentAnswers:
    """Only the ``most`` latest are kept, since a large workload's inputs take much memory."""

    def __init__(self, most: int = 1) -> None:
        # Each is a question, its inputs and its outputs.
        self.kept: deque[tuple[object, Mapping[str, Any], Mapping[str, Array]]] = deque(maxlen=most)

    def in_front_of(self, predictor: Predictor) -> Predictor:
        return cast(Predictor, _Recalling(predictor, self))


class _Recalling:
    def __init__(self, predictor: Predictor, recent: RecentAnswers) -> None:
        self._predictor, self._kept = predictor, recent.kept

    def __getattr__(self, name: str) -> Any:
        return getattr(self._predictor, name)

    def predict_batch(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None, **options: Any
    ) -> dict[str, Array]:
        question = self._predictor, list(inputs), outputs, options
        known = (
            answers
            for asked, given, answers in self._kept
            if asked == question and all(_are_equal(inputs[name], given[name]) for name in inputs)
        )
        if (answers := next(known, None)) is None:
            answers = self._predictor.predict_batch(inputs, outputs, **options)
            self._kept.append((question, dict(inputs), answers))
        return {name: values.copy() for name, values in answers.items()}


def _are_equal(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f")
