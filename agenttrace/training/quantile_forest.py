"""Meinshausen's quantile regression forest, with each leaf's labels kept as a histogram."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agenttrace.core import Array
from agenttrace.training.distribution import Bins
from agenttrace.training.graph import Graph, ints
from agenttrace.training.trees import round_down_to_float32

# Bounds the file's size on large logs.
_MOST_LEAVES_PER_TREE = 1000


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
            max_features=0.4,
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
        parts = [
            _tree_attributes(number, estimator.tree_, self.leaf_rows[number])
            for number, estimator in enumerate(self.forest.estimators_)
        ]
        attributes = {name: np.concatenate([p[name] for p in parts]).tolist() for name in parts[0]}
        leaf = graph.op("TreeEnsembleRegressor", features, n_targets=trees, **attributes)
        leaf = graph.to_integer(leaf)
        compact = self.counts.astype(np.min_scalar_type(self.counts.max()))
        weights = graph.op("Gather", 1 / (trees * self.counts.sum(axis=1)), leaf)
        counts = graph.to_float(graph.op("Gather", compact, leaf))
        mass = graph.op("MatMul", graph.op("Unsqueeze", weights, ints(1)), counts)
        axis = np.array(1, np.int64)
        return graph.op("CumSum", graph.columns([mass]), axis, exclusive=1, reverse=1)


def _tree_attributes(number: int, tree: Any, leaf_rows: Array) -> dict[str, Any]:
    is_leaf = tree.children_left < 0
    leaves = np.flatnonzero(is_leaf)
    return {
        "nodes_treeids": np.full(tree.node_count, number),
        "nodes_nodeids": np.arange(tree.node_count),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": tree.feature.clip(0),
        "nodes_values": [round_down_to_float32(value) for value in tree.threshold.tolist()],
        "nodes_missing_value_tracks_true": (tree.missing_go_to_left.astype(bool) & ~is_leaf) * 1,
        "nodes_truenodeids": tree.children_left.clip(0),
        "nodes_falsenodeids": tree.children_right.clip(0),
        "target_treeids": np.full(len(leaves), number),
        "target_nodeids": leaves,
        "target_ids": np.full(len(leaves), number),
        "target_weights": leaf_rows[leaves].astype(float),
    }
