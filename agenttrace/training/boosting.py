"""LightGBM, cross-validated by session."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph
from agenttrace.training.trees import add_booster

if TYPE_CHECKING:
    import lightgbm

# One thread, since the tables are small: more would mostly spin while they wait for one another,
# which on a busy machine makes a fit many times slower.
REPEATABLE = {"verbosity": -1, "deterministic": True, "force_row_wise": True, "num_threads": 1}
_PATIENCE_TREES = 12


@dataclass(frozen=True)
class Committee:
    """A booster for each fold. Their mean is the model, and each scores the fold it never saw."""

    boosters: "list[lightgbm.Booster]"

    @classmethod
    def fit(
        cls,
        features: Array,
        labels: Array,
        fold: Array,
        categories: int,
        parameters: Mapping[str, Any],
        max_trees: int,
    ) -> "Committee":
        """The first ``categories`` columns are categories. There must be two folds or more."""
        import lightgbm

        parameters = {**REPEATABLE, **parameters}
        data = lightgbm.Dataset(
            features, labels, categorical_feature=list(range(categories)), params=parameters
        )
        result: Any = lightgbm.cv(
            parameters,
            data,
            max_trees,
            folds=[(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)],
            callbacks=[lightgbm.early_stopping(_PATIENCE_TREES, verbose=False)],
            return_cvbooster=True,
        )
        return cls(result["cvbooster"].boosters)

    def score(self, features: Array) -> Array:
        return np.asarray(np.mean([b.predict(features, raw_score=True) for b in self.boosters], 0))

    def out_of_fold(self, features: Array, fold: Array) -> Array:
        """``fold`` numbers rows as in training; a row of any other fold gets the mean."""
        scores = np.empty(len(features))
        is_unseen = fold >= len(self.boosters)
        if is_unseen.any():
            scores[is_unseen] = self.score(features[is_unseen])
        for number, booster in enumerate(self.boosters):
            if (own := fold == number).any():
                scores[own] = booster.predict(features[own], raw_score=True)
        return scores

    def add_score(self, graph: Graph, features: str) -> str:
        """The mean raw score, of shape [rows, 1]."""
        scores = [add_booster(graph, features, booster) for booster in self.boosters]
        return graph.op("Div", graph.op("Sum", *scores), len(scores))
