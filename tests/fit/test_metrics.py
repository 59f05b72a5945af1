import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss, roc_auc_score

from agenttrace.training import metrics
from agenttrace.training.evaluation import with_intervals
from agenttrace.training.tool_intent import centred_isotonic
from agenttrace.training.trainer import means


def test_auc_and_pinball_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    predicted, weights = random.random(300).round(1), random.integers(0, 4, 300)
    happened = random.random(300) < predicted
    expected = roc_auc_score(happened, predicted, sample_weight=weights)
    assert metrics.Ranking(predicted, happened).auc(weights) == pytest.approx(expected)
    quantiles = random.random((300, 19))
    losses = [mean_pinball_loss(predicted, quantiles[:, k], alpha=(k + 1) / 20) for k in range(19)]
    assert metrics.pinball(predicted, quantiles).mean() == pytest.approx(np.mean(losses))


def test_calibration_error_takes_ten_bins_of_equal_count():
    random = np.random.default_rng(0)
    predicted, happened = np.sort(random.random(200) ** 3), random.random(200) < 0.3
    by_hand = np.abs((predicted - happened).reshape(10, 20).mean(axis=1)).mean()
    assert metrics.Ranking(predicted, happened).calibration_error(np.ones(200)) == pytest.approx(
        by_hand
    )


def test_isotonic_steps_shrink_to_their_centres():
    scores, levels = centred_isotonic(np.arange(6.0), np.array([0, 0, 1, 0, 1, 1]))
    assert np.interp([0.5, 2.5, 3.5, 4.5], scores, levels) == pytest.approx(
        [0, 0.5, 0.75, 1], abs=2e-3
    )


def test_an_interval_draws_whole_sessions():
    # A hundred copies of each session's value say no more than one does.
    values = np.random.default_rng(0).normal(size=100)
    measure = means({"loss": values.repeat(100)})
    found = with_intervals(np.arange(100).repeat(100), measure, ["loss"])
    expected = 2 * 1.96 * values.std() / 10
    assert found["loss_high"] - found["loss_low"] == pytest.approx(expected, rel=0.2)


def test_coverage_is_worse_on_either_side_of_its_level():
    assert metrics.is_worse("p90_coverage", 0.67, 0.94)
    assert metrics.is_worse("p90_coverage", 0.99, 0.88)
    assert not metrics.is_worse("p90_coverage", 0.91, 0.8)
