import numpy as np
import pytest

from agenttrace.training.graph import Graph
from agenttrace.training.hazard import Outcomes
from agenttrace.training.hazard_network import HazardNetwork
from agenttrace.training.network_inputs import add_flags, add_ramps

BINS = 4
# For samples of each kind.
TRUE_HAZARDS = np.array([[0.7, 0.5, 0.2, 0.1], [0.1, 0.2, 0.5, 0.7]])


@pytest.fixture(scope="module")
def sample():
    """Features, bin features and outcomes; a third of the samples are lost after two bins."""
    draw = np.random.default_rng(0)
    kind = draw.integers(0, 2, 6000)
    events = np.column_stack([draw.random((len(kind), BINS)) < TRUE_HAZARDS[kind], kind >= 0])
    watched = np.where(draw.random(len(kind)) < 1 / 3, 2, BINS)
    first = events.argmax(axis=1)
    features = np.column_stack([np.tile(kind[:, None] * 2 - 1, 16), draw.normal(size=len(kind))])
    per_bin = draw.normal(size=(len(kind), BINS, 2))
    outcomes = Outcomes(np.minimum(first, watched), first < watched, BINS)
    return features.astype("f4"), per_bin.astype("f4"), outcomes


@pytest.fixture(scope="module")
def network(sample):
    return HazardNetwork.fit(*sample, np.zeros(BINS), seed=0)


def test_it_finds_known_hazards_despite_censoring(sample, network):
    features, per_bin, _ = sample
    hazards = 1 / (1 + np.exp(-network.logits(features, per_bin)))
    found = [hazards[features[:, 0] == sign].mean(axis=0) for sign in (-1, 1)]
    np.testing.assert_allclose(found, TRUE_HAZARDS, atol=0.05)


def test_gradients_agree_with_finite_differences(sample, network):
    features, per_bin, outcomes = sample[0][:50], sample[1][:50], sample[2].take(np.arange(50))
    weights = {name: value.astype(float) for name, value in network.weights.items()}
    prior = np.linspace(-1, 1, BINS)
    gradients = HazardNetwork(weights).gradients(features, per_bin, prior, outcomes)

    def loss(name, change):
        logits = HazardNetwork({**weights, name: weights[name] + change}).logits(features, per_bin)
        return outcomes.log_loss(1 / (1 + np.exp(-logits - prior))).mean()

    assert gradients.keys() == weights.keys()
    for name, gradient in gradients.items():
        step = np.random.default_rng(1).normal(size=gradient.shape) * 1e-7
        slope = (loss(name, step) - loss(name, -step)) / 2
        assert (gradient * step).sum() == pytest.approx(slope, rel=1e-3), name


def test_the_graph_computes_the_same(sample, network):
    features, per_bin, _ = sample
    graph = Graph()
    logits = network.add_logits(graph, graph.input("x", 17), graph.input("b", BINS, 2))
    exported = graph.evaluate(logits, {"x": features, "b": per_bin})
    np.testing.assert_allclose(exported, network.logits(features, per_bin), atol=1e-4)


def test_inputs_stay_bounded_whatever_is_served():
    served = {"x": np.array([[1e30], [-1e30], [99]]), "kind": np.array([[1], [2], [9]])}
    graph = Graph()
    ramps = add_ramps(graph, graph.input("x", 1), np.arange(200.0)[:, None])
    # The number's six ramps: all climbed, none, and half of them at its median.
    climbed = graph.evaluate(ramps, served)[:, -6:].sum(axis=1)
    assert climbed == pytest.approx([2.4, -2.4, 0], abs=0.1)
    # Kinds 0 and 1 are common, and 2 is too rare for a flag.
    kinds = np.repeat([0, 1, 2], [30, 30, 5])[:, None]
    flags = add_flags(graph, graph.to_integer(graph.input("kind", 1)), kinds)
    assert graph.evaluate(flags, served)[:, -2:].tolist() == [[0, 2], [0, 0], [0, 0]]
