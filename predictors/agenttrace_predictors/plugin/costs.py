"""What a step costs on this replica, learned from the steps that it takes."""

import numpy as np

# A step's time is linear in these: 1, its decodes, its prefill tokens, and their depths summed.
Step = tuple[float, float, float, float]

# Those of a large model on eight GPUs. The first few observed steps outweigh them.
_FIRST_COSTS = np.array([0.015, 5e-4, 4e-5, 5e-10])
_FIRST_WEIGHT = 0.001
# Each observed step leaves this weight on the earlier ones.
_MEMORY = 0.998
_LEAST_SCALE = 0.01


class StepCosts:
    """Least squares of the relative error, so that a step that stalled counts for little."""

    def __init__(self) -> None:
        self._products, self._sums = np.zeros((4, 4)), np.zeros(4)
        self.step_s, self.decode_s, self.token_s, self.attention_s = map(float, _FIRST_COSTS)

    def observe(self, step: Step, took_s: float) -> None:
        shares = np.multiply(step, _FIRST_COSTS) / took_s
        self._products = _MEMORY * self._products + np.outer(shares, shares)
        self._sums = _MEMORY * self._sums + shares
        scales = np.linalg.solve(
            self._products + _FIRST_WEIGHT * np.eye(4), self._sums + _FIRST_WEIGHT
        )
        costs = np.maximum(scales, _LEAST_SCALE) * _FIRST_COSTS
        self.step_s, self.decode_s, self.token_s, self.attention_s = costs.tolist()

    def predicted_s(self, step: Step) -> float:
        _, decodes, tokens, depths = step
        prefill_s = self.token_s * tokens + self.attention_s * depths
        return self.step_s + self.decode_s * decodes + prefill_s

    def work_s(self, start: int, end: int) -> float:
        """To compute tokens ``start`` to ``end`` of one prompt."""
        return (end - start) * (self.token_s + self.attention_s * (start + end) / 2)
