from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace.store.facts import Request
from agenttrace.training.distribution import Bins, Curve
from agenttrace.training.graph import Graph
from agenttrace.training.output_length import _caveats, output_labels
from agenttrace.training.quantile_forest import QuantileForest
from agenttrace.workload.snapshot import Workload
from support.stores import store_of


def calls(session, counts, clock="session", first_s=0):
    """A negative count is a stub."""
    return [
        Request(
            request_id=f"{session}{turn}",
            session_id=session,
            clock=clock,
            start_us=(first_s + turn) * 10**6,
            output_tokens=abs(count),
            output_exact=count > 0,
        )
        for turn, count in enumerate(counts)
    ]


def test_stub_counts_are_never_labels(tmp_path):
    labels = output_labels(Workload.from_store(store_of(calls("a", [10, -1, 20, 30, 40]))))
    np.testing.assert_array_equal(labels[""], [10, np.nan, 20, 30, 40])
    np.testing.assert_array_equal(labels["remaining_"], [125, 115, 90, 70, 40])
    stubs = store_of([call for name in "abcde" for call in calls(name, [-3] * 50)])
    with pytest.raises(agenttrace.InputError, match="exact output counts and has 0"):
        agenttrace.fit(stubs, predictor="output-length", out=tmp_path)


def test_a_session_that_the_log_cuts_short_has_no_remainder():
    facts = calls("a", [1, 2], "trace") + calls("b", [4, 8], "trace", first_s=100)
    remaining = output_labels(Workload.from_store(store_of(facts)))["remaining_"]
    np.testing.assert_array_equal(remaining, [3, 2, np.nan, np.nan])


def test_the_forest_gives_meinshausens_quantiles():
    random = np.random.default_rng(0)
    features = random.random((1500, 3), np.float32)
    features[::7, 0] = np.nan
    labels = np.exp(4 + random.normal(size=1500) * features[:, 1] + 2 * np.isnan(features[:, 0]))
    bins = Bins(np.geomspace(1, 20_000, 400), 1.0)
    forest = QuantileForest.fit(features, labels, bins, 0, trees=10, leaf=30)
    graph = Graph()
    curve = Curve(graph, forest.add_survival(graph, graph.input("x", 3)), bins)
    exported = graph.evaluate(curve.quantiles(), {"x": features[:20]})

    # A training label weighs 1 / (leaf size) in each tree where it shares the query's leaf.
    leaves, order = forest.forest.apply(features), np.argsort(labels)
    for query in range(20):
        together = leaves == leaves[query]
        cdf = (together / together.sum(axis=0)).mean(axis=1)[order].cumsum()
        exact = labels[order][np.searchsorted(cdf, np.arange(1, 20) / 20)]
        assert exported[query] == pytest.approx(exact, rel=0.03)


def test_a_wait_that_holds_the_calls_own_duration_is_pointed_out(unseen):
    # Stamping each call as it ends puts its duration into the wait before it.
    ends_us = pl.col("time_us") + (pl.col("duration_s") * 1e6).cast(pl.Int64)
    exact = np.ones(unseen.requests.height, bool)
    late = replace(unseen, requests=unseen.requests.with_columns(time_us=ends_us))
    assert not list(_caveats(unseen, exact))
    assert "tracks that call's own duration" in next(_caveats(late, exact))
