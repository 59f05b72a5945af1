"""The search itself: Optuna's TPE sampler, started from the defaults."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agenttrace.base.options import Value
from agenttrace.base.progress import announce
from agenttrace.studies.tune.space import Space

Values = dict[str, Value]
_TRIALS_PER_ANNOUNCEMENT = 20


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def search(
    space: Space, merit: Callable[[Values], float | None], trials: int, seed: int
) -> list[tuple[Values, float | None]]:
    """Every trial in order, the defaults first. Higher merit is better, and None rules one out."""
    import optuna

    dimensions = {each.key: each for each in space.dimensions}
    defaults = {key: each.parameter.default for key, each in dimensions.items()}
    tried: list[tuple[Values, float | None]] = []
    merits: dict[tuple[Value, ...], float | None] = {}
    with _quiet_optuna():
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.enqueue_trial({key: each.first_draw() for key, each in dimensions.items()})
        for number in range(trials):
            if number and number % _TRIALS_PER_ANNOUNCEMENT == 0:
                announce(f"Trial {number} of {trials}")
            trial = study.ask()
            values = {key: each.draw(trial) for key, each in dimensions.items()}
            # A default may have more digits than a drawn value, or lie outside a given range.
            values = values if number else defaults
            point = tuple(values.values())
            if point not in merits:
                merits[point] = merit(values)
            found = merits[point]
            tried.append((values, found))
            study.tell(trial, float("-inf") if found is None else found)
    return tried
