"""Lets ``mlflow.pyfunc.load_model`` open a registered bundle."""

from typing import Any

from agenttrace_predictors.bundle import load


class _Model:
    def __init__(self, folder: str) -> None:
        self._bundle = load(folder)

    def predict(self, model_input: Any, params: Any = None) -> dict[str, Any]:
        """From a frame or dict of inputs, every output as ``PREDICTOR/OUTPUT``."""
        columns = {name: list(model_input[name]) for name in model_input}
        predictors = {name: self._bundle[name] for name in self._bundle}
        taken = {name for predictor in predictors.values() for name in predictor.input_names}
        if unknown := columns.keys() - taken:
            raise ValueError(f"no predictor of this bundle takes {min(unknown)!r}")
        blank = [None] * len(next(iter(columns.values()), ()))
        return {
            f"{name}/{output}": values
            for name, predictor in predictors.items()
            for output, values in predictor.predict_batch(
                {own: columns.get(own, blank) for own in predictor.input_names}
            ).items()
        }


def _load_pyfunc(folder: str) -> _Model:
    """MLflow calls the loader by this name."""
    return _Model(folder)
