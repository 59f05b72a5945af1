"""One ONNX graph, called with plain values."""

import math
from collections.abc import Mapping, Sequence, Sized
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from agenttrace_predictors.hashing import hash_words, holds_log_words
from agenttrace_predictors.runtime import open_session

# Graphs expand a row into many, so a large batch is run in pieces to bound memory.
_ROWS_PER_RUN = 1024

Value = str | float | Sequence[str | float | None] | NDArray[Any] | np.number[Any] | None
if TYPE_CHECKING:
    import typing_extensions

    Answer = typing_extensions.TypeVar("Answer", default=Any)
else:
    Answer = TypeVar("Answer")


class Predictor(Generic[Answer]):
    """One ONNX graph, which threads may share. An input that is left out, or None, is unknown.

    ``settings`` says how to read the outputs, and ``methods`` has every way it was fitted.
    """

    def __init__(
        self,
        model: bytes,
        settings: Mapping[str, Any],
        threads: int = 1,
        *,
        methods: Mapping[str, bytes] | None = None,
    ) -> None:
        self.settings = settings
        self._model, self._threads, self._method_models = model, threads, methods or {}
        self._session = open_session(model, threads)
        salt = settings.get("hash_salt")
        self._inputs = {spec.name: _Input(spec, salt) for spec in self._session.get_inputs()}
        self._unknown = {name: spec.column(None, 1) for name, spec in self._inputs.items()}
        self.input_names = tuple(self._inputs)
        self.output_names = tuple(spec.name for spec in self._session.get_outputs())

    @cached_property
    def methods(self) -> "Mapping[str, Predictor[Answer]]":
        return {
            name: self if model == self._model else Predictor(model, self.settings, self._threads)
            for name, model in self._method_models.items()
        }

    def predict(self, **inputs: Value) -> Answer:
        """Return the outputs for one request or tool call, by name.

        Parameters
        ----------
        **inputs
            Any of ``input_names``. A list has the latest value first, and any length.
        """
        feed = self._unknown.copy()
        for name, value in inputs.items():
            if name not in feed:
                raise self._no_such_input(name)
            if value is not None:
                feed[name] = self._inputs[name].row(value)
        answers = self._session.run(self.output_names, feed)
        return cast(Answer, {n: v[0] for n, v in zip(self.output_names, answers, strict=True)})

    def predict_batch(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return the outputs for many rows, by name, each with a leading axis of rows.

        Parameters
        ----------
        inputs : mapping
            For any of ``input_names``, a column with a value for each row.
        outputs : sequence of str, optional
            Some of ``output_names``; by default all.
        """
        if unknown := inputs.keys() - self._inputs.keys():
            raise self._no_such_input(min(unknown))
        for name, values in inputs.items():
            # Text has a length too, and would be read as a row for each letter.
            if isinstance(values, str | bytes) or not isinstance(values, Sized):
                raise TypeError(f"{name} takes a column with a value for each row, not {values!r}")
        names = [outputs] if isinstance(outputs, str) else list(outputs or self.output_names)
        if unknown := set(names).difference(self.output_names):
            raise ValueError(
                f"unknown output {min(unknown)!r}; the outputs are {self.output_names}"
            )
        lengths = {len(values) for values in inputs.values()}
        if len(lengths) != 1:
            raise ValueError(f"give columns of one length, not of {sorted(lengths)}")
        (rows,) = lengths
        # ONNX Runtime refuses zero rows, so an empty batch runs one unknown row and drops it.
        feed = {
            name: spec.column(inputs.get(name) if rows else None, max(rows, 1))
            for name, spec in self._inputs.items()
        }
        pieces = [
            self._session.run(names, {k: v[at : at + _ROWS_PER_RUN] for k, v in feed.items()})
            for at in range(0, max(rows, 1), _ROWS_PER_RUN)
        ]
        return {
            name: np.concatenate(parts)[:rows]
            for name, parts in zip(names, zip(*pieces, strict=True), strict=True)
        }

    def _no_such_input(self, name: str) -> TypeError:
        return TypeError(f"unknown input {name!r}; the inputs are {self.input_names}")

    def __repr__(self) -> str:
        return f"<agenttrace predictor: {', '.join(self.output_names)}>"


class _Input:
    """Turns plain values into the tensor of one input."""

    def __init__(self, spec: Any, salt: str | None) -> None:
        self._name: str = spec.name
        self._is_text: bool = spec.type == "tensor(string)"
        self._row_shape: tuple[int, ...] = tuple(spec.shape[1:])
        self._dtype = object if self._is_text else np.float32
        self._unknown = "" if self._is_text else math.nan
        self._salt = salt if self._is_text and holds_log_words(spec.name) else None

    def row(self, value: Any) -> NDArray[Any]:
        if not self._row_shape:
            return self._array([value])
        return self._array(self._padded(value))[None]

    def column(self, values: Any, rows: int) -> NDArray[Any]:
        shape = (rows, *self._row_shape)
        if values is None:
            return np.full(shape, self._unknown, self._dtype)
        if getattr(values, "shape", None) == shape:
            flat = np.asarray(values).ravel()
            return self._array(flat.tolist() if self._is_text else flat).reshape(shape)
        if self._row_shape:
            values = [item for row in values for item in self._padded(row)]
        return self._array(list(values)).reshape(shape)

    def _padded(self, values: Any) -> list[Any]:
        if isinstance(values, str | bytes | int | float):
            raise TypeError(f"{self._name} takes a list, the latest first, not {values!r}")
        (length,) = self._row_shape
        latest = [] if values is None else list(values)[:length]
        return latest + [self._unknown] * (length - len(latest))

    def _array(self, values: Any) -> NDArray[Any]:
        if self._is_text:
            return np.array(self._texts(values), object)
        try:
            numbers = np.asarray(values, np.float32)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{self._name} takes numbers: {error}") from None
        if numbers.ndim != 1:
            raise TypeError(f"{self._name} takes a number where a list was given")
        return numbers

    def _texts(self, values: list[Any]) -> list[str]:
        try:
            is_plain = all(map(str.isascii, values))
        except TypeError:
            is_plain = False
        texts = values if is_plain else [self._text(value) for value in values]
        return texts if self._salt is None else [hash_words(text, self._salt) for text in texts]

    def _text(self, value: object) -> str:
        """ONNX Runtime would read None as "None", and fail on half a surrogate pair."""
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        if value is None or value != value:
            return ""
        raise TypeError(f"{self._name} takes text, not {type(value).__name__}")
