"""Builds ONNX graphs by hand: the stock converters are silently wrong in several cases."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from agenttrace.core import Array
from agenttrace.workload.history import Sample
from agenttrace_predictors import Predictor
from agenttrace_predictors.inputs import INPUTS, TEXT_FIELDS

# The newest that ONNX Runtime 1.18 loads.
_OPSETS = {"": 20, "ai.onnx.ml": 3}
_IR_VERSION = 9
_ML_OPS = ("LabelEncoder", "TreeEnsembleRegressor")

Operand = str | float | Array
Inputs = Mapping[str, Array] | Sample


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def string(value: str) -> Array:
    """A text constant, since a plain string as an operand names a value."""
    return np.array(value, object)


class Graph:
    """Values are named by strings. A number given as an operand becomes a float32 constant. The
    graph takes none of the inputs ``without``, and reads them as unknown."""

    def __init__(self, without: Sequence[str] = ()) -> None:
        self._without = without
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def input(self, name: str, *row_shape: int) -> str:
        """A declared input has its declared type and shape. Any other is numbers of this shape."""
        field, length, _ = INPUTS.get(name, (name, 0, None))
        if name in self._without:
            unknown = string("") if field in TEXT_FIELDS else np.array(np.nan)
            return self.for_each_row(unknown, self.input("turn"))
        element_type = TensorProto.STRING if field in TEXT_FIELDS else TensorProto.FLOAT
        self._inputs[name] = _value(name, element_type, [length] if length else row_shape)
        return name

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        names = [self._operand(operand) for operand in operands]
        output = f"{op_type.lower()}_{len(self._nodes)}"
        domain = "ai.onnx.ml" if op_type in _ML_OPS else ""
        self._nodes.append(helper.make_node(op_type, names, [output], domain=domain, **attributes))
        return output

    def split(self, text: str, delimiter: str, most: int) -> str:
        """Adds an axis of pieces, padded with empty strings. After ``most``, the rest is one."""
        pieces = self.op("StringSplit", text, delimiter=delimiter, maxsplit=most)
        self._nodes[-1].output.append(f"{pieces}_count")
        return pieces

    def or_else(self, values: str, stand_in: Operand) -> str:
        """Replaces NaN."""
        return self.op("Where", self.op("IsNaN", values), stand_in, values)

    def known(self, values: str) -> str:
        """0 for NaN, and 1 for any other value."""
        return self.to_float(self.op("Not", self.op("IsNaN", values)))

    def stack(self, values: Sequence[str], axis: int) -> str:
        """Joins values of one shape along a new axis."""
        return self.op("Concat", *(self.new_axis(value, axis) for value in values), axis=axis)

    def snap(self, values: str) -> str:
        """Rounds off the last bits of a sum, which vary with the size of the batch. Trees would
        split on them, and then answer one row and a batch differently."""
        return self.op("Mul", self.op("Round", self.op("Mul", values, 2**16)), 2**-16)

    def log_mean(self, values: str) -> str:
        """The mean of ln(1 + value) over each row's known values, of shape [rows, 1]."""
        op = self.op
        known = op("ReduceSum", self.known(values), ints(1))
        logs = op("Log", op("Add", op("Max", self.or_else(values, 0), 0), 1))
        return self.snap(op("Div", op("ReduceSum", logs, ints(1)), known))

    def lookup(self, keys: str, table: Mapping[int, int] | Mapping[str, int]) -> str:
        """Maps text, or integers that are not negative, to integers; 0 for any other key."""
        # The operator refuses an empty table.
        is_text = any(isinstance(key, str) for key in table)
        known = {"keys_strings": [*table]} if is_text else {"keys_int64s": [-1, *table]}
        values = [*table.values()] if is_text else [0, *table.values()]
        return self.op("LabelEncoder", keys, values_int64s=values, default_int64=0, **known)

    def new_axis(self, value: Operand, *axes: int) -> str:
        return self.op("Unsqueeze", value, ints(*axes))

    def to_float(self, value: str) -> str:
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def to_integer(self, value: str) -> str:
        return self.op("Cast", value, to=TensorProto.INT64)

    def word_index(self, text: str, vocabulary: Sequence[str]) -> str:
        """A word's place in the vocabulary, counted from 1; 0 for any other word."""
        return self.lookup(text, {word: place for place, word in enumerate(["\0", *vocabulary])})

    def columns(self, values: Sequence[str]) -> str:
        """Joins values of shape [rows] or [rows, n] into one matrix."""
        return self.op("Concat", *(self.op("Flatten", v, axis=1) for v in values), axis=1)

    def for_each_row(self, constant: Array, like: str) -> str:
        """The constant, repeated along a new first axis as long as that of ``like``."""
        shape = self.op("Concat", self.op("Shape", like, end=1), ints(*constant.shape), axis=0)
        return self.op("Expand", constant, shape)

    def slice(self, matrix: str, start: int, stop: int) -> str:
        """The columns from ``start`` up to ``stop``, as ``matrix[:, start:stop]``."""
        return self.op("Slice", matrix, ints(start), ints(stop), ints(1))

    def build(self, outputs: Mapping[str, tuple[str, Sequence[int]]]) -> bytes:
        """``outputs`` maps each public name to a float value and its shape after the row axis."""
        # Values that only training looked at are left out.
        needed, nodes = {value for value, _ in outputs.values()}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        renames = [helper.make_node("Identity", [v], [name]) for name, (v, _) in outputs.items()]
        graph = helper.make_graph(
            [*reversed(nodes), *renames],
            "agenttrace",
            list(self._inputs.values()),
            [_value(name, TensorProto.FLOAT, shape) for name, (_, shape) in outputs.items()],
            [constant for constant in self._constants if constant.name in needed],
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        onnx.checker.check_model(model)
        return bytes(model.SerializeToString())

    def evaluate(self, value: str, inputs: Inputs) -> Array:
        """Compute a value of the graph so far, flattened to [rows, n]. Training gets its features
        this way, so the graph is their only definition."""
        model = self.build({"value": (self.to_float(self.op("Flatten", value, axis=1)), [-1])})
        given = {name: inputs[name] for name in self._inputs}
        return Predictor(model, {}, threads=0).predict_batch(given)["value"]

    def require_match(
        self, value: str, inputs: Inputs, trained: Array, tolerance: float = 1e-4
    ) -> None:
        """No model is written unless its graph gives the answers of the model that was trained."""
        exported = self.evaluate(value, inputs).reshape(trained.shape)
        if not np.allclose(exported, trained, rtol=tolerance, atol=tolerance):
            error = np.abs(exported - trained).max()
            raise RuntimeError(f"the ONNX export differs from the trained model by {error:g}")

    def _operand(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        if not isinstance(operand, np.ndarray) or array.dtype == np.float64:
            array = array.astype(np.float32)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name


def _value(name: str, element_type: int, row_shape: Sequence[int]) -> onnx.ValueInfoProto:
    shape: list[str | int | None] = ["rows", *(size if size >= 0 else None for size in row_shape)]
    return helper.make_tensor_value_info(name, element_type, shape)
