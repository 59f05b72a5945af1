"""LightGBM models as ONNX tree ensembles."""

from typing import TYPE_CHECKING, Any

import numpy as np

from agenttrace.training.graph import Graph

if TYPE_CHECKING:
    import lightgbm

_ATTRIBUTES = (
    *("nodes_treeids", "nodes_nodeids", "nodes_modes", "nodes_featureids", "nodes_values"),
    *("nodes_missing_value_tracks_true", "nodes_truenodeids", "nodes_falsenodeids"),
    *("target_treeids", "target_nodeids", "target_ids", "target_weights"),
)


def _round_down_to_float32(threshold: float) -> float:
    """Inputs are float32, so rounding down keeps every input on its side of the threshold."""
    limit = float(np.finfo(np.float32).max)
    nearest = np.float32(min(max(threshold, -limit), limit))
    return float(
        np.nextafter(nearest, np.float32(-np.inf)) if float(nearest) > threshold else nearest
    )


def add_trees(
    graph: Graph, features: str, roots: list[tuple[dict[str, Any], int]], targets: int
) -> str:
    """Sums trees into [rows, targets]. Each is its root, as LightGBM dumps it, and its target."""
    nodes: list[list[Any]] = []
    leaves: list[tuple[int, int, int, float]] = []

    def add(node: dict[str, Any], tree: int, target: int) -> int:
        """Nodes are numbered through all trees, in the order of ``nodes``."""
        first = len(nodes)
        if "leaf_value" in node:
            nodes.append([tree, first, "LEAF", 0, 0.0, 0, 0, 0])
            leaves.append((tree, first, target, float(node["leaf_value"])))
            return first
        if node.get("decision_type") == "==":
            # A set of categories becomes a chain of equality tests that share the left subtree.
            tests = [("BRANCH_EQ", float(c), 0) for c in str(node["threshold"]).split("||")]
        else:
            # Where training saw no NaN, LightGBM reads one as zero.
            saw_nan = node["missing_type"] == "NaN"
            nan_goes_left = node["default_left"] if saw_nan else node["threshold"] >= 0
            tests = [("BRANCH_LEQ", _round_down_to_float32(node["threshold"]), int(nan_goes_left))]
        for mode, value, nan_goes_left in tests:
            nodes.append([tree, len(nodes), mode, node["split_feature"], value, nan_goes_left])
        last = len(nodes) - 1
        left, right = (add(node[side], tree, target) for side in ("left_child", "right_child"))
        for test in range(first, last + 1):
            nodes[test] += [left, right if test == last else test + 1]
        return first

    for tree, (root, target) in enumerate(roots):
        add(root, tree, target)
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    attributes = dict(zip(_ATTRIBUTES, columns, strict=True))
    return graph.op("TreeEnsembleRegressor", features, n_targets=targets, **attributes)


def add_booster(graph: Graph, features: str, booster: "lightgbm.Booster") -> str:
    """The raw scores, [rows, 1]. No category may be NaN, and ``zero_as_missing`` must be off."""
    roots = [(tree["tree_structure"], 0) for tree in booster.dump_model()["tree_info"]]
    return add_trees(graph, features, roots, 1)
