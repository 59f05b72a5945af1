"""What the plug-in's eviction and its pins are given. Both run without a bundle too."""

from agenttrace.core import Arguments, Array
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.training.belady_share import claims_of
from agenttrace_predictors.plugin.retention import unpredicted_rates, worth_of


def predicts_reuse(context: PolicyContext) -> bool:
    return context.models is not None and "reuse" in context.models


def reuse_rates(context: PolicyContext) -> Array:
    if predicts_reuse(context):
        return context.predict(context.predictor("reuse"), ["retention"])["retention"]
    return unpredicted_rates(
        context.compiled.workload.requests["declared_end"].fill_null(False).to_numpy()
    )


def reuse_claims(context: PolicyContext) -> Arguments:
    compiled, power = context.compiled, float(context.parameters["cost_power"])
    slope = context.cost_slope / compiled.block_size if predicts_reuse(context) else 0
    return claims_of(compiled, worth_of(reuse_rates(context), compiled.input_tokens, slope, power))
