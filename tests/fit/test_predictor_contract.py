"""What every predictor in the registry must do."""

import numpy as np
import onnx
import pytest

import agenttrace
from agenttrace.training.registry import TRAINERS

pytestmark = pytest.mark.parametrize("name", TRAINERS)


@pytest.fixture(scope="module")
def evaluation(loaded, unseen_store):
    return agenttrace.evaluate(loaded, unseen_store)


def test_fitting_again_gives_the_same_file(name, synthetic_store, synthetic_models, tmp_path):
    agenttrace.fit(synthetic_store, predictor=name, out=tmp_path)
    for path in synthetic_models.glob(f"{name}.*"):
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_the_graph_is_standard_and_self_contained(name, synthetic_models):
    for path in synthetic_models.glob(f"{name}.*"):
        model = onnx.load(path, load_external_data=False)
        onnx.checker.check_model(model, full_check=True)
        assert {opset.domain for opset in model.opset_import} <= {"", "ai.onnx.ml"}
        assert not any(tensor.external_data for tensor in model.graph.initializer)


def test_unknown_inputs_give_finite_answers(name, loaded):
    for predictor in (loaded[name], *loaded[name].methods.values()):
        answers = predictor.predict()
        assert answers
        assert all(np.isfinite(values).all() for values in answers.values())


def test_it_learns_the_structure_planted_in_synthetic_data(name, evaluation):
    metrics = evaluation.metrics[name]
    metric, baseline = next(iter(TRAINERS[name].headlines.items()))
    assert metrics[metric] < metrics[baseline]
