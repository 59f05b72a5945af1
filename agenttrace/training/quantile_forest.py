"""Meinshausen's quantile regression forest, with each leaf's labels kept as a histogram."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agenttrace.core import Array
from agenttrace.training.distribution import Bins
from agenttrace.training.graph import Graph
from agenttrace.training.trees import add_trees

# Bounds the file's size on large logs.
_MOST_LEAVES_PER_TREE = 1000
# The features that are tried at one split.
_MOST_TRIED = 40


@dataclass(frozen=True)
class QuantileForest:
    forest: Any
    # For each tree, each node's row in ``counts``; only a leaf's has meaning.
    leaf_rows: list[Array]
    # The training labels in each leaf and bin.
    counts: Array

    @classmethod
    def fit(
        cls, features: Array, labels: Array, bins: Bins, seed: int, *, trees: int, leaf: int
    ) -> "QuantileForest":
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(
            trees,
            min_samples_leaf=max(leaf, len(labels) // _MOST_LEAVES_PER_TREE // 2),
            max_features=min(0.4, _MOST_TRIED / features.shape[1]),
            max_samples=0.6,
            random_state=seed,
            n_jobs=-1,
        ).fit(features, bins.log(labels))
        leaf_rows, leaves = [], 0
        for tree in forest.estimators_:
            is_leaf = tree.tree_.children_left < 0
            leaf_rows.append(leaves + np.cumsum(is_leaf) - 1)
            leaves += int(is_leaf.sum())
        fitted = cls(forest, leaf_rows, np.zeros((leaves, len(bins.edges)), np.int64))
        bin_ = np.searchsorted(bins.edges, labels).clip(max=len(bins.edges) - 1)
        np.add.at(fitted.counts, (fitted._leaves(features), bin_[:, None]), 1)
        return fitted

    def _leaves(self, features: Array) -> Array:
        nodes = self.forest.apply(features).T
        return np.column_stack([rows[at] for rows, at in zip(self.leaf_rows, nodes, strict=True)])

    def survival(self, features: Array) -> Array:
        """What ``add_survival`` must compute, by scikit-learn's own trees."""
        counts = self.counts[self._leaves(features)]
        return np.asarray(1 - (counts / counts.sum(2, keepdims=True)).mean(1).cumsum(1))

    def add_survival(self, graph: Graph, features: str) -> str:
        """The chance of a label above each edge. Each tree is a target that names its leaf."""
        trees = len(self.leaf_rows)
        roots = [
            (_as_nested(estimator.tree_, 0, self.leaf_rows[number]), number)
            for number, estimator in enumerate(self.forest.estimators_)
        ]
        leaf = graph.to_integer(add_trees(graph, features, roots, trees))
        compact = self.counts.astype(np.min_scalar_type(self.counts.max()))
        weights = graph.op("Gather", 1 / (trees * self.counts.sum(axis=1)), leaf)
        counts = graph.to_float(graph.op("Gather", compact, leaf))
        mass = graph.op("MatMul", graph.new_axis(weights, 1), counts)
        axis = np.array(1, np.int64)
        return graph.op("CumSum", graph.columns([mass]), axis, exclusive=1, reverse=1)


def _as_nested(tree: Any, node: int, leaf_rows: Array) -> dict[str, Any]:
    """A node of a scikit-learn tree, in the form that LightGBM dumps its own."""
    if tree.children_left[node] < 0:
        return {"leaf_value": leaf_rows[node]}
    return {
        "split_feature": int(tree.feature[node]),
        "threshold": float(tree.threshold[node]),
        "missing_type": "NaN",
        "default_left": bool(tree.missing_go_to_left[node]),
        "left_child": _as_nested(tree, tree.children_left[node], leaf_rows),
        "right_child": _as_nested(tree, tree.children_right[node], leaf_rows),
    }
