"""A user's policy as a table of priority curves, which the core runs at full speed."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from agenttrace.base.errors import InputError, unknown_name, warn
from agenttrace.core import Arguments, int32s, int64s
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.logged_inputs import contexts
from agenttrace.experiment.cache.policy import Policy
from agenttrace.experiment.cache.seen_requests import LABELS, seen_requests

_MAX_AGE_S = 10**9


@dataclass(frozen=True, eq=False, kw_only=True)
class CurvePolicy:
    """Evicts the leaf of lowest priority, which a curve gives for its idle age.

    Blocks that their context has moved past go first, and equal priorities go by LRU.

    Parameters
    ----------
    by : str
        The label of a leaf's last request that chooses its curve, as ``"tool"`` or ``"stop"``.
    ages_s : list of float
        A curve has a priority below the first age, between each pair, and from the last on.
    curves, default
        The curve for each value of the label, and the one for all other values.
    name : str
        What results call the policy.
    """

    by: str
    ages_s: Sequence[float]
    curves: Mapping[str | bool | None, Sequence[float]]
    default: Sequence[float]
    name: str = "curves"

    def __post_init__(self) -> None:
        if self.by not in LABELS:
            raise unknown_name("label", self.by, LABELS)
        if not _are_numbers(self.ages_s):
            raise InputError(f"ages_s must be a list of seconds, not {self.ages_s!r}")
        if not all(low < high for low, high in pairwise([0, *self.ages_s, _MAX_AGE_S])):
            raise InputError(f"ages_s must be positive and ascending, not {list(self.ages_s)}")
        if not isinstance(self.curves, Mapping):
            raise InputError(f"curves must map each {self.by} to its curve, not {self.curves!r}")
        spans = len(self.ages_s) + 1
        for key, curve in [*self.curves.items(), ("default", self.default)]:
            if not _are_numbers(curve) or len(curve) != spans:
                raise InputError(
                    f"the curve {key!r} needs {spans} numbers, one more than ages_s, "
                    f"and is {curve!r}"
                )


def _are_numbers(values: Sequence[float]) -> bool:
    try:
        return isinstance(values, Sized) and not any(map(math.isnan, values))
    except TypeError:
        return False


def _inputs(policy: CurvePolicy, context: PolicyContext) -> Arguments:
    """See core/policies/curve_table.c."""
    labels = seen_requests(context.compiled.workload)[policy.by].to_list()
    rows = {label: row for row, label in enumerate(policy.curves)}
    if rows and rows.keys().isdisjoint(labels):
        warn(
            f"{policy.name}: no request's {policy.by} is among the curves, so all take the default"
        )
    return {
        **contexts(context),
        "curve": int32s([rows.get(label, len(rows)) for label in labels]),
        "curve_ages_us": int64s(np.ceil(np.array(policy.ages_s) * 1e6)),
        "curve_priorities": np.array([*policy.curves.values(), policy.default], np.float64),
    }


def curve_policy_entry(policy: CurvePolicy) -> Policy:
    return Policy(
        policy.name, "a table of curves", partial(_inputs, policy), core_file="curve_table"
    )
