"""What the bundle's predictors say of each request, on a cluster's terms, and spoilt on request."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.noise import with_noise
from agenttrace.experiment.cache.reuse_inputs import reuse_rates


@dataclass(frozen=True)
class Predictions(PolicyContext):
    noise: float = 0.0

    @property
    def counts_from_finish(self) -> bool:
        return True

    def spoilt(self, answers: Mapping[str, Array]) -> dict[str, Array]:
        return with_noise(super().spoilt(answers), str(self.noise))

    @property
    def has_output_lengths(self) -> bool:
        return self.models is not None and "output-length" in self.models

    @cached_property
    def _output_lengths(self) -> dict[str, Array]:
        return self.predict(self.predictor("output-length"))

    def output_tokens(self, level: float, *, remaining: bool = False) -> Array:
        """A quantile of this call's output, or of its session's from this call on."""
        name = "remaining_quantiles_tokens" if remaining else "quantiles_tokens"
        if name not in self._output_lengths:
            raise UnsupportedError("the output-length predictor gives no remaining output")
        levels = np.array(self.predictor("output-length").settings["quantile_levels"])
        quantiles = self._output_lengths[name][:, np.argmin(np.abs(levels - level))]
        return np.maximum(quantiles, 1).astype(np.float64)

    @cached_property
    def reuse_rates(self) -> Array:
        return reuse_rates(self)

    @cached_property
    def return_curves(self) -> Arguments:
        """See core/cluster/returns.h."""
        edges_s, still_away = self.still_away()
        return {"idle_edges_s": edges_s, "still_away": still_away}
