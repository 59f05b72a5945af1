"""Slips that are easy to make when calling agenttrace_predictors."""

import pytest

from agenttrace.training.bundles import open_models


@pytest.fixture(scope="module")
def bundle(synthetic_models):
    return open_models(synthetic_models)


@pytest.mark.parametrize("inputs", [{"tool": "Bash"}, {"waited_s": 5}])
def test_one_value_is_not_taken_for_a_column(bundle, inputs):
    with pytest.raises(TypeError, match="takes a column with a value for each row"):
        bundle["tool-latency"].predict_batch(inputs)


def test_one_output_can_be_named_without_a_list(bundle):
    assert list(bundle["tool-latency"].predict_batch({"tool": ["Bash"]}, "cdf")) == ["cdf"]


def test_a_bundle_iterates_over_its_names(bundle):
    assert {"return-time", "tool-latency"} <= set(bundle)
