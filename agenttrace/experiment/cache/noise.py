"""Corrupts a predictor's answers, to show how much a policy leans on them."""

from collections.abc import Mapping

import numpy as np

from agenttrace.base.errors import InputError
from agenttrace.core import Array

_NAMED_SHARES = {"none": 0.0, "shuffled": 1.0, "inverted": 1.0}
# Says which step a request is, which is a fact and no forecast.
_FACTS = ("current",)


def corrupted_share(noise: str) -> float:
    try:
        share = _NAMED_SHARES[noise] if noise in _NAMED_SHARES else float(noise)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise InputError(
            "noise must be shuffled, inverted, or the share of predictions to shuffle "
            f"(0 to 1), not {noise!r}"
        )
    return share


def with_noise(answers: Mapping[str, Array], noise: str) -> dict[str, Array]:
    """Each of a predictor's ``answers`` has a row for each request or tool call."""
    is_noisy = corrupted_share(noise) > 0
    return {
        name: _corrupt(name, values, noise) if is_noisy and name not in _FACTS else values
        for name, values in answers.items()
    }


def _corrupt(name: str, values: Array, noise: str) -> Array:
    if noise != "inverted" or not len(values):
        # The same seed for every output keeps a row's outputs together.
        random = np.random.default_rng(0)
        chosen = np.flatnonzero(random.random(len(values)) < corrupted_share(noise))
        source = np.arange(len(values))
        source[chosen] = random.permutation(chosen)
        return values[source]
    if name.startswith("retention"):
        return values.ravel()[_mirror(values.ravel())].reshape(values.shape)
    # A distribution must stay one, so whole rows change places. Over labels, the mean says
    # nothing and the last label (the end of the workflow) does.
    telling = values[..., -1] if name == "probabilities" else values
    return values[_mirror(telling.reshape(len(values), -1).mean(axis=1))]


def _mirror(keys: Array) -> Array:
    """For the n-th smallest key, the index of the n-th largest."""
    order = np.argsort(keys, kind="stable")
    mirror = np.empty_like(order)
    mirror[order] = order[::-1]
    return mirror
