"""What routers, queues, admission and prefetch rules are, and the inputs that they can ask for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.base.options import Parameter, Value
from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.reuse_inputs import predicts_reuse
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.predictions import Predictions
from agenttrace.experiment.cluster.trace import CONFIDENCE_PREFIX, Trace
from agenttrace.store.prefixes import previous_rows
from agenttrace_predictors.plugin.retention import pin_lengths_s


@dataclass(frozen=True)
class RuleContext:
    trace: Trace
    predictions: Predictions
    cluster: Cluster
    # For each session, from its start to its deadline; infinite where it has none.
    allowed_s: Array
    # Those of the rule being prepared.
    parameters: Mapping[str, Value] = field(default_factory=dict)


# Gives arrays for the core, or raises UnsupportedError saying what is missing.
Need = Callable[[RuleContext], Arguments]


@dataclass(frozen=True)
class Rule:
    """The file of its name in a folder of core/cluster."""

    name: str
    summary: str
    # The core reads each as "KIND_NAME", such as "router_load_factor".
    parameters: tuple[Parameter, ...] = ()
    needs: tuple[Need, ...] = ()
    # An oracle sees the future: a reference, not something that could be deployed.
    oracle: bool = False
    by_tenant: bool = False

    @property
    def core_name(self) -> str:
        return self.name.replace("-", "_")

    @property
    def predictors(self) -> list[str]:
        """Those that it cannot run without."""
        return sorted({_PREDICTORS[need] for need in self.needs if need in _PREDICTORS})


def registry(*rules: Rule) -> dict[str, Rule]:
    return {rule.name: rule for rule in rules}


def predicted_output(context: RuleContext) -> Arguments:
    return {"predicted_output": context.predictions.output_tokens(0.5)}


def expected_output(context: RuleContext) -> Arguments:
    """Without a predictor, the core uses the mean of the outputs so far."""
    return predicted_output(context) if context.predictions.has_output_lengths else {}


def output_p90(context: RuleContext) -> Arguments:
    return {"predicted_output_p90": context.predictions.output_tokens(0.9)}


def remaining_output(context: RuleContext) -> Arguments:
    return {"predicted_remaining": context.predictions.output_tokens(0.5, remaining=True)}


def return_curves(context: RuleContext) -> Arguments:
    return context.predictions.return_curves


def expected_returns(context: RuleContext) -> Arguments:
    """Without a predictor, the rule goes by idle age alone."""
    models = context.predictions.models
    return return_curves(context) if models is not None and "return-time" in models else {}


def pin_lengths(context: RuleContext) -> Arguments:
    """Beside a tier, pins gain nothing."""
    if context.cluster.plan.tiers:
        return {}
    predictions = context.predictions
    pin_s = pin_lengths_s(predictions.reuse_rates, float(context.parameters["pin_rate"]))
    has_returned = previous_rows(predictions.compiled.workload.thread) >= 0
    return {"pin_s": pin_s * (has_returned | predicts_reuse(predictions))}


def deadlines(context: RuleContext) -> Arguments:
    if not np.isfinite(context.allowed_s).any():
        raise UnsupportedError(
            "it needs deadlines: give a deadline scale, or a deadline_s column in the annotations"
        )
    return {}


def confidences(context: RuleContext) -> Arguments:
    """Sessions x models. An annotation comes before the model's own figure."""
    sessions, columns = context.trace.sessions, []
    for model in context.cluster.models:
        stated = [g.plan.confidence for g in context.cluster.groups if g.model.name == model]
        overall = next((value for value in stated if value is not None), np.nan)
        name = CONFIDENCE_PREFIX + model
        known = sessions[name].fill_null(overall) if name in sessions else [overall] * len(sessions)
        columns.append(np.array(known, np.float64))
        if np.isnan(columns[-1]).any():
            raise UnsupportedError(
                f"it needs {model}'s confidence for every session: give `confidence` in the "
                f"cluster file, or a {name} column in the annotations"
            )
    return {"session_confidence": np.column_stack(columns)}


def split_pools(context: RuleContext) -> Arguments:
    if not context.cluster.is_split:
        raise UnsupportedError("it needs separate prefill and decode replicas")
    return {}


def lower_tier(context: RuleContext) -> Arguments:
    if not context.cluster.plan.tiers:
        raise UnsupportedError("it needs a KV tier under the GPU, such as a host capacity")
    return {}


_PREDICTORS: dict[Need, str] = {
    predicted_output: "output-length",
    output_p90: "output-length",
    remaining_output: "output-length",
    return_curves: "return-time",
}
