"""A curve for each group of a tool's arguments, by TF-IDF and k-means (as in CacheWise)."""

import numpy as np

from agenttrace.core import Array
from agenttrace.training.graph import Graph, ints
from agenttrace.training.tool_latency.calls import Calls
from agenttrace.training.tool_latency.tables import CurveTable
from agenttrace.training.words import Terms

_MOST_TERMS = 2000
_CALLS_PER_GROUP = 30
_MOST_GROUPS_PER_TOOL = 100
_MOST_CALLS_PER_TOOL = 6000
# A call that is less like every group than this takes its tool's curve.
_MIN_COSINE = 0.3
# A smaller group's curve is noise; its calls go to the nearest that is left.
_MIN_GROUP_CALLS = 8
_CLEAR_LEAD = 1e-4


def _centroids(vectors: Array, seed: int) -> Array:
    """The centre of each group that is large enough, scaled to unit length."""
    from scipy.sparse import csr_matrix
    from sklearn.cluster import KMeans

    sparse = csr_matrix(vectors)
    distinct = len(np.unique(sparse @ np.random.default_rng(0).random(vectors.shape[1])))
    count = min(len(vectors) // _CALLS_PER_GROUP, _MOST_GROUPS_PER_TOOL, distinct)
    if count < 2:
        return vectors[:0]
    labels = KMeans(count, n_init=1, max_iter=20, random_state=seed).fit_predict(sparse)
    large = np.flatnonzero(np.bincount(labels) >= _MIN_GROUP_CALLS)
    centres = (large[:, None] == labels).astype(np.float32) @ sparse
    return np.asarray(centres / np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-9))


def fit(calls: Calls, seed: int) -> bytes:
    table, tool_rows = CurveTable.per_tool(calls)
    graph = Graph()
    tool_row = graph.word_index(graph.input("tool"), table.tools)
    terms = Terms.learn(calls["arguments"], calls.sessions, _MOST_TERMS)
    counts = terms.add_counts(graph, graph.input("arguments"))
    vectors = graph.evaluate(counts, calls)
    idf = np.log((1 + len(calls)) / (1 + (vectors > 0).sum(axis=0))) + 1
    weighted = graph.op("Mul", counts, idf)
    unit = graph.op("Div", weighted, graph.op("Max", graph.op("ReduceL2", weighted, ints(1)), 1e-9))
    vectors = vectors * idf.astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)

    # Choice 0 is "no group is near": its score is the threshold, and its curve the tool's.
    centroids, owners = [np.zeros_like(vectors[:1])], [0]
    for row in range(1, len(table.tools) + 1):
        centroids.append(_centroids(vectors[tool_rows == row][-_MOST_CALLS_PER_TOOL:], seed))
        owners += [row] * len(centroids[-1])
    directions = np.concatenate(centroids).T
    bonus = np.where(np.arange(len(table.tools) + 1)[:, None] == owners, 0.0, -2.0)
    bonus[:, 0] = _MIN_COSINE
    scores = vectors @ directions + bonus[tool_rows]
    choice = scores.argmax(axis=1)
    rows = np.where(choice > 0, choice + len(table.tools), tool_rows)
    for group, owner in enumerate(owners[1:], 1):
        members = choice == group
        table.add(calls.take(members if members.any() else tool_rows == owner), owner)

    score = graph.op(
        "Add", graph.op("MatMul", unit, directions), graph.op("Gather", bonus, tool_row)
    )
    nearest = graph.op("ArgMax", score, axis=1, keepdims=0)
    group_row = graph.op("Add", nearest, ints(len(table.tools)))
    row_value = graph.op("Where", graph.op("Greater", nearest, ints(0)), group_row, tool_row)
    # Rounding may settle a near tie either way, so those calls cannot check the export.
    is_clear = (scores > scores.max(axis=1, keepdims=True) - _CLEAR_LEAD).sum(axis=1) == 1
    checked = np.flatnonzero(is_clear)[:1000]
    return table.export(graph, row_value, calls.take(checked), rows[checked])
