"""The Python face of the C core. ``call.h`` describes the other side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import agenttrace._core as _core
from agenttrace.base.errors import InputError

Array = NDArray[Any]
Arguments = Mapping[str, object]


def run_routine(name: str, arguments: Arguments) -> dict[str, Array]:
    """Run a C routine without the GIL, on contiguous arrays, numbers, strings and callbacks."""
    results = _core.run(name, dict(arguments), InputError)
    return {key: np.frombuffer(data, dtype) for key, (dtype, data) in results.items()}


def int32s(values: Any) -> NDArray[np.int32]:
    return np.ascontiguousarray(values, np.int32)


def int64s(values: Any) -> NDArray[np.int64]:
    return np.ascontiguousarray(values, np.int64)
