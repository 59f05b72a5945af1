"""What the bundle's predictors say of each request, on a cluster's terms, and spoilt on request."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.noise import with_noise
from agenttrace.experiment.cluster.dependencies import recorded_durations_s
from agenttrace_predictors import Predictor


@dataclass(frozen=True)
class Predictions(PolicyContext):
    noise: float = 0.0

    def predictor(self, name: str, method: str | None = None) -> Predictor:
        return with_noise(super().predictor(name, method), str(self.noise))

    def _predict(self, name: str, outputs: list[str] | None = None) -> dict[str, Array]:
        return self.predict(self.predictor(name), outputs)

    @property
    def has_output_lengths(self) -> bool:
        return self.models is not None and "output-length" in self.models

    @cached_property
    def _output_lengths(self) -> dict[str, Array]:
        return self._predict("output-length")

    def output_tokens(self, level: float, *, remaining: bool = False) -> Array:
        """A quantile of this call's output, or of its session's from this call on."""
        name = "remaining_quantiles_tokens" if remaining else "quantiles_tokens"
        if name not in self._output_lengths:
            raise UnsupportedError("the output-length predictor gives no remaining output")
        levels = np.array(self.predictor("output-length").settings["quantile_levels"])
        quantiles = self._output_lengths[name][:, np.argmin(np.abs(levels - level))]
        return np.maximum(quantiles, 1).astype(np.float64)

    @cached_property
    def return_curves(self) -> Arguments:
        """See core/cluster/returns.h."""
        edges_s, still_away = self.still_away()
        return {"idle_edges_s": edges_s, "still_away": still_away}

    def still_away(self) -> tuple[Array, Array]:
        """From a request's finish, given that its context had not returned by then."""
        edges_s, survival = super().still_away()
        knots_s = np.append(0, edges_s)
        curves = np.column_stack([np.ones(len(survival)), survival])

        def at(age_s: Array) -> Array:
            place = np.interp(age_s, knots_s, np.arange(len(knots_s)))
            before = np.minimum(place.astype(np.intp), len(edges_s) - 1)
            low, high = (np.take_along_axis(curves, before + step, 1) for step in (0, 1))
            return np.asarray(low + (high - low) * (place - before))

        took_s = recorded_durations_s(self.compiled.workload)[:, None]
        still_away = at(took_s + edges_s) / np.maximum(at(took_s), 1e-9)
        return edges_s, still_away.clip(0, 1).astype(np.float32)

    def counted_from_finish(self, policy_arguments: Mapping[str, Any]) -> Arguments:
        """Replay ages blocks from a request's start, and a cluster from its finish. So no recorded
        running time is still to pass."""
        return {name: value for name, value in policy_arguments.items() if name != "running_us"}
