"""``reuse``: whether a finished prompt is used again, when, and how much of it.

It takes only what an engine's scheduler sees, and its ages count from the end of the reply.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Array
from agenttrace.training import hazard
from agenttrace.training.belady_share import belady_shares
from agenttrace.training.boosting import REPEATABLE
from agenttrace.training.graph import Graph, ints
from agenttrace.training.hazard import HazardTrees, Outcomes
from agenttrace.training.metrics import reliability, surprise
from agenttrace.training.return_time import gaps_s
from agenttrace.training.trainer import (
    Scores,
    Trained,
    Trainer,
    at_most,
    label_frame,
    means,
    scored_rows,
)
from agenttrace.workload.compiled import recorded_durations_s
from agenttrace.workload.history import TYPICAL_TOKENS, RequestHistory, Sample
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Predictor
from agenttrace_predictors.plugin.retention import IDLE_EDGES_S

_BINS = len(IDLE_EDGES_S)
_BIN_NUMBERS = np.arange(_BINS, dtype=np.float32)[:, None]
_MIN_RETURNS, _MAX_REQUESTS = 30, 100_000
# A context that has been away this long, or for half of a shorter log, is scored as ended.
_SETTLED_S = IDLE_EDGES_S[-1]
_TREES = {
    "num_iterations": 100,
    "learning_rate": 0.08,
    "num_leaves": 16,
    "min_data_in_leaf": 40,
    "lambda_l2": 20.0,
    "feature_fraction": 0.7,
    "max_bin": 63,
}
_SHARE_TREES = _TREES | {"objective": "cross_entropy", "num_iterations": 50, "num_leaves": 8}


def _outcomes(workload: Workload, history: RequestHistory) -> tuple[Outcomes, Array]:
    """When each context came back, and the share of its prompt that any later one had."""
    workload.block_size()
    took_s = recorded_durations_s(workload)
    idle_s, watched_s = (np.maximum(each - took_s, 0) for each in gaps_s(workload, history))
    kept = workload.prompts.next_uses().deepest()[0] / np.maximum(workload.prompts.blocks, 1)
    return Outcomes.from_times(idle_s, watched_s, IDLE_EDGES_S), kept


def _add_features(graph: Graph, usual_reply_s: float) -> str:
    """An engine always knows a reply's length, duration and ending. So where a log does not, the
    usual one stands in, and the model cannot tell that it was missing."""
    op, given = graph.op, graph.input

    def latest(values: str, count: int = 1) -> str:
        return graph.slice(values, 0, count)

    def has_call(name: str) -> str:
        return op("Min", graph.or_else(given(name), 1), 1)

    took_s = graph.or_else(given("past_durations_s"), usual_reply_s)
    idle_s, called = op("Sub", given("past_gaps_s"), took_s), has_call("past_tool_counts")
    after_call = op("Where", op("Greater", called, 0), idle_s, np.nan)
    after_answer = op("Where", op("Greater", called, 0), np.nan, idle_s)
    replies = graph.or_else(given("recent_output_tokens"), TYPICAL_TOKENS)
    before = op("Add", latest(given("recent_input_tokens")), latest(replies))
    return graph.columns(
        [
            *(given("input_tokens"), given("turn"), has_call("tool_count")),
            graph.or_else(given("output_tokens"), TYPICAL_TOKENS),
            op("Sub", graph.new_axis(given("input_tokens"), 1), before),
            *(latest(replies), latest(called), latest(idle_s, 2)),
            op("ReduceSum", called, ints(1)),
            *map(graph.log_mean, (latest(after_call, 4), after_call, after_answer)),
        ]
    )


def _train(workload: Workload, seed: int) -> Trained:
    import lightgbm

    history = RequestHistory(workload)
    outcomes, kept = _outcomes(workload, history)
    if (returns := int(outcomes.happened.sum())) < _MIN_RETURNS:
        raise UnsupportedError(
            f"it needs {_MIN_RETURNS} requests that continue an earlier one, and has {returns}"
        )
    inputs = Sample(history, at_most(np.arange(len(kept)), _MAX_REQUESTS, seed))
    graph, outcomes, kept = Graph(), outcomes.take(inputs.rows), kept[inputs.rows]
    matrix = _add_features(graph, float(np.median(recorded_durations_s(workload))))
    features, prior = graph.evaluate(matrix, inputs), outcomes.prior_logits()
    per_bin = np.broadcast_to(_BIN_NUMBERS, (len(features), _BINS, 1))
    timing = HazardTrees.fit(features, per_bin, 0, outcomes, prior, _TREES | {"seed": seed})
    came = outcomes.happened
    returned = np.column_stack([features[came], outcomes.survived[came]])
    parameters = REPEATABLE | _SHARE_TREES | {"seed": seed}
    shares = HazardTrees(
        lightgbm.train(parameters, lightgbm.Dataset(returned, kept[came], params=parameters))
    )

    op, bins = graph.op, graph.for_each_row(_BIN_NUMBERS, matrix)
    some = slice(None, None, len(features) // 500 + 1)
    logits = [trees.add_logits(graph, matrix, bins, _BINS) for trees in (timing, shares)]
    for trees, value in zip((timing, shares), logits, strict=True):
        graph.require_match(value, inputs.take(some), trees.logits(features[some], per_bin[some]))
    curves = hazard.add_curves(graph, op("Add", logits[0], prior), IDLE_EDGES_S, from_finish=True)
    share = op("Sigmoid", logits[1])
    reached = op("Pad", graph.slice(curves["survival"], 0, _BINS - 1), ints(0, 1, 0, 0), 1.0)
    returns_in_bin = op("Mul", reached, curves["hazard"])
    outputs = {
        "chance": (op("ReduceSum", returns_in_bin, ints(1), keepdims=0), []),
        "reused_share": (
            op("ReduceSum", op("Mul", returns_in_bin, share), ints(1), keepdims=0),
            [],
        ),
        "hazard": (curves["hazard"], [_BINS]),
        "retention": (op("Mul", curves["retention"], share), [_BINS]),
    }
    settings = {
        "age_edges_s": IDLE_EDGES_S.tolist(),
        "pooled_hazard": outcomes.pooled_hazard().tolist(),
        "pooled_share": float(np.mean(kept * came)),
    }
    return Trained(graph.build(outputs), settings)


def _labels(workload: Workload) -> pl.DataFrame:
    outcomes, kept = _outcomes(workload, RequestHistory(workload))
    return label_frame(kept * outcomes.happened, ~outcomes.happened & (outcomes.survived < _BINS))


def _share_loss(predicted: Array | float, share: Array) -> Array:
    chance = np.broadcast_to(predicted, share.shape)
    return np.asarray(share * surprise(chance) + (1 - share) * surprise(1 - chance))


def _evaluate(predictor: Predictor, workload: Workload) -> Scores:
    history = RequestHistory(workload)
    outcomes, kept = _outcomes(workload, history)
    if not outcomes.happened.any():
        raise UnsupportedError("no request in these logs continues an earlier one")
    rows = scored_rows(np.ones(len(kept), bool))
    answers, outcomes = history.predict(predictor, rows=rows), outcomes.take(rows)
    # Near a log's end, the returns are known and the ends are not, so neither is scored.
    is_known = gaps_s(workload, history)[1][rows] >= min(_SETTLED_S, np.ptp(workload.time_us) / 2e6)
    share = np.where(is_known, kept[rows] * outcomes.happened, np.nan)
    losses = {
        "log_loss": outcomes.log_loss(answers["hazard"]),
        "log_loss_one_curve": outcomes.log_loss(np.array(predictor.settings["pooled_hazard"])),
        "share_loss": _share_loss(answers["reused_share"], share),
        "share_loss_one_value": _share_loss(predictor.settings["pooled_share"], share),
    }
    sample = Sample(history, rows)
    of_losses, of_hits = means(losses), belady_shares(workload, predictor, sample.sessions)
    sampled, bin_, returned = outcomes.at_risk()
    return Scores(
        sample,
        losses["log_loss"],
        lambda weights: of_losses(weights) | of_hits(weights),
        reliability(answers["hazard"][sampled, bin_], returned),
    )


def _reused_share(answers: Mapping[str, Array], settings: Mapping[str, Any]) -> Array:
    return answers["reused_share"]


TRAINER = Trainer(
    "reuse",
    "whether a finished prompt is used again, when and how much of it, from what an engine sees",
    _train,
    _evaluate,
    {
        "log_loss": "log_loss_one_curve",
        "share_loss": "share_loss_one_value",
        "belady_share": "belady_share_stale_first",
    },
    "reply",
    _labels,
    _reused_share,
)
