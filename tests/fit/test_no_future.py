"""Changing anything after the moment of a prediction leaves it as it was."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cluster.predictions import Predictions
from agenttrace.training.registry import TRAINERS
from agenttrace.workload.compiled import compile_workload
from agenttrace.workload.history import RequestHistory, ToolCallHistory

BEFORE_REPLY = {"tool-intent", "output-length", "before-reply"}


def with_another_future(workload, row, knows_reply):
    """Rewrites all that happens after request ``row`` arrives, its reply too unless it is known."""
    moment_us = workload.time_us[row]
    place = pl.int_range(pl.len())
    unreplied = place > row if knows_reply else place >= row

    def rewritten(condition, **values):
        return [pl.when(condition).then(v).otherwise(k).alias(k) for k, v in values.items()]

    in_flight = pl.col("time_us") + pl.col("duration_s") * 1e6 > moment_us
    requests = workload.requests.with_columns(
        *rewritten(
            place > row,
            time_us=pl.col("time_us") * 2,
            input_tokens=7,
            agent=pl.lit("Explore"),
            trigger=pl.lit("user"),
        ),
        *rewritten(unreplied, stop=pl.lit("end_turn"), output_tokens=9999, calls_tool=False),
        *rewritten(in_flight & (unreplied | (place != row)), duration_s=pl.col("duration_s") + 500),
    )
    owners = workload.requests.select("request_index", "time_us", unreplied=unreplied)
    ends_us = pl.col("time_us") + ((pl.col("offset_s") + pl.col("elapsed_s")) * 1e6).round()
    calls = workload.tool_calls.join(owners, on="request_index", maintain_order="left")
    calls = calls.with_columns(
        *rewritten(
            ends_us > moment_us, elapsed_s=pl.col("elapsed_s") + 900, status=pl.lit("error")
        ),
        *rewritten(
            pl.col("unreplied"),
            tool=pl.lit("Bash"),
            command=pl.lit("pytest"),
            arguments=pl.lit('{"command":"pytest -q"}'),
        ),
    )
    return replace(workload, requests=requests, tool_calls=calls.drop("time_us", "unreplied"))


@pytest.mark.parametrize("name", TRAINERS)
def test_the_future_changes_no_prediction(name, loaded, unseen):
    workload = unseen.filter(pl.col("session_index") < 4).retime(2)
    per_call = name == "tool-latency"
    for method, predictor in (loaded[name].methods or {name: loaded[name]}).items():

        def predicted(logs, predictor=predictor):
            inputs = (ToolCallHistory if per_call else RequestHistory)(logs).inputs(
                predictor.input_names
            )
            answers = predictor.predict_batch(inputs)
            return inputs, np.column_stack([v.reshape(len(v), -1) for v in answers.values()])

        inputs, before = predicted(workload)
        rows = ToolCallHistory(workload).request_row if per_call else np.arange(len(before))
        for row in range(5, workload.requests.height - 20, 29):
            changed = with_another_future(workload, row, method not in BEFORE_REPLY)
            changed_inputs, after = predicted(changed)
            past = rows <= row
            if method == "after-reply":
                # A reply that is still under way is predicted from when it ends.
                past &= (
                    changed.requests["duration_s"] == workload.requests["duration_s"]
                ).to_numpy()
            np.testing.assert_array_equal(after[past], before[past], method)
            assert not np.array_equal(after, before)
            # A model may ignore an input that leaks, so the inputs are checked too.
            for input_name, values in changed_inputs.items():
                np.testing.assert_array_equal(values[past], inputs[input_name][past], input_name)


@pytest.mark.parametrize(
    ("context", "in_flight"), [(PolicyContext, True), (PolicyContext, False), (Predictions, False)]
)
def test_a_logged_duration_counts_only_where_that_time_passes(context, in_flight, loaded, unseen):
    workload = unseen.filter(pl.col("session_index") < 2)
    slower = workload.requests.with_columns(pl.col("duration_s") + 40 * (pl.row_index() == 5))
    before, after = (
        context(compile_workload(logs, in_flight=in_flight), loaded).still_away()[1][5]
        for logs in (workload, replace(workload, requests=slower))
    )
    assert np.array_equal(before, after) != in_flight


def test_a_log_cut_short_gives_its_calls_the_same_inputs(loaded, unseen):
    names = loaded["tool-latency"].methods["boosted"].input_names
    workload = unseen.retime(4)
    cut = workload.known_at(int(np.median(workload.time_us)))
    whole = ToolCallHistory(workload)
    kept = whole.request_row < cut.requests.height
    for name, values in ToolCallHistory(cut).inputs(names).items():
        np.testing.assert_array_equal(values, whole.inputs([name])[name][kept], name)
