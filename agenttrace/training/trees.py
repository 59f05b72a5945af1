"""LightGBM models as ONNX tree ensembles."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from agenttrace.training.graph import Graph

if TYPE_CHECKING:
    import lightgbm


def round_down_to_float32(threshold: float) -> float:
    """Inputs are float32, so rounding down keeps every input on its side of the threshold."""
    limit = float(np.finfo(np.float32).max)
    nearest = np.float32(min(max(threshold, -limit), limit))
    return float(
        np.nextafter(nearest, np.float32(-np.inf)) if float(nearest) > threshold else nearest
    )


class _Ensemble:
    def __init__(self) -> None:
        self.attributes: dict[str, list[Any]] = defaultdict(list)
        self._tree = -1
        self._first_row = 0

    def add_tree(self, root: dict[str, Any], target: int) -> None:
        self._tree += 1
        self._first_row = len(self.attributes["nodes_modes"])
        self._add_subtree(root, target)

    def _add_subtree(self, node: dict[str, Any], target: int) -> int:
        if "leaf_value" in node:
            leaf = self._add_node("LEAF")
            fields = {"treeids": self._tree, "nodeids": leaf, "ids": target}
            for name, value in {**fields, "weights": float(node["leaf_value"])}.items():
                self.attributes[f"target_{name}"].append(value)
            return leaf
        feature = node["split_feature"]
        if node["decision_type"] == "==":
            # A set of categories becomes a chain of equality tests that share the left subtree.
            categories = str(node["threshold"]).split("||")
            tests = [self._add_node("BRANCH_EQ", feature, float(c)) for c in categories]
        else:
            # Where training saw no NaN, LightGBM reads one as zero.
            saw_nan = node["missing_type"] == "NaN"
            nan_goes_left = node["default_left"] if saw_nan else node["threshold"] >= 0
            threshold = round_down_to_float32(node["threshold"])
            tests = [self._add_node("BRANCH_LEQ", feature, threshold, nan_goes_left)]
        left = self._add_subtree(node["left_child"], target)
        right = self._add_subtree(node["right_child"], target)
        for test, otherwise in zip(tests, [*tests[1:], right], strict=True):
            self.attributes["nodes_truenodeids"][self._first_row + test] = left
            self.attributes["nodes_falsenodeids"][self._first_row + test] = otherwise
        return tests[0]

    def _add_node(
        self, mode: str, feature: int = 0, value: float = 0.0, nan_goes_left: bool = False
    ) -> int:
        node_id = len(self.attributes["nodes_modes"]) - self._first_row
        fields = {
            "treeids": self._tree,
            "nodeids": node_id,
            "modes": mode,
            "featureids": feature,
            "values": value,
            "missing_value_tracks_true": int(nan_goes_left),
            "truenodeids": 0,
            "falsenodeids": 0,
        }
        for name, field in fields.items():
            self.attributes[f"nodes_{name}"].append(field)
        return node_id


def add_booster(graph: Graph, features: str, booster: "lightgbm.Booster") -> str:
    """The booster's raw scores, of shape [rows, classes]. Categories must not be NaN, and
    ``zero_as_missing`` must be off."""
    dump = booster.dump_model()
    targets = dump["num_tree_per_iteration"]
    ensemble = _Ensemble()
    for number, tree in enumerate(dump["tree_info"]):
        ensemble.add_tree(tree["tree_structure"], number % targets)
    return graph.op("TreeEnsembleRegressor", features, n_targets=targets, **ensemble.attributes)
