"""What an eviction policy is, and how the core is told to run one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from agenttrace.base.options import Parameter, Spec
from agenttrace.core import Arguments
from agenttrace.experiment.cache.inputs import PolicyContext, no_inputs

NOISE = Parameter(
    "noise", "none", "corrupts its predictions: shuffled, inverted, or the share to shuffle"
)


@dataclass(frozen=True)
class Policy:
    name: str
    summary: str
    # Raises UnsupportedError where the trace or the models lack what the policy needs.
    inputs: Callable[[PolicyContext], Arguments] = no_inputs
    # An oracle is a bound to measure against, not something that could be deployed.
    oracle: bool = False
    # The core reads each as "policy_NAME", apart from the settings of whatever drives the cache.
    parameters: tuple[Parameter, ...] = ()
    # The predictors that it asks a bundle for. With any, it also takes NOISE.
    predictors: tuple[str, ...] = ()
    # Its file in core/policies, where that is not its name.
    core_file: str | None = None
    # Its rule governs a host tier too. A smaller cache under it holds a part of what a larger one
    # does, so two tiers are one cache of their summed size.
    spans_tiers: bool = False

    def __post_init__(self) -> None:
        if self.predictors and NOISE not in self.parameters:
            object.__setattr__(self, "parameters", (*self.parameters, NOISE))

    @property
    def core_name(self) -> str:
        return self.core_file or self.name.replace("-", "_")


def policy_arguments(spec: Spec[Policy], context: PolicyContext) -> Arguments:
    """All that the core needs to create the policy: its name, its inputs and its parameters.

    Raises UnsupportedError where the trace or the models lack what the policy needs.
    """
    inputs = spec.entry.inputs(replace(context, parameters=spec.values))
    parameters = {f"policy_{key}": value for key, value in spec.values.items()}
    return {"policy": spec.entry.core_name, **inputs, **parameters}
