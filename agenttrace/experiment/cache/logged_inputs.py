"""Policy inputs that come from the log alone.

A request's values follow from that request and its own context's past. Whatever is learned across
sessions is learned in the core, from the requests that the cache has been shown, because a
simulation serves sessions in another order than the log's.
"""

import numpy as np
import polars as pl

from agenttrace.base.errors import UnsupportedError
from agenttrace.core import Arguments, Array, int32s, int64s
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.store.prefixes import dense_index
from agenttrace.workload.history import RequestHistory
from agenttrace.workload.snapshot import Workload

# A request counts as running until its logged end or for this long, whichever is sooner. So a
# duration that was never logged acts like one that has not elapsed, and gives nothing away.
_MAX_RUNNING_S = 60
# The limits of core/cache/returns.h and core/policies/kvflow.c.
_MAX_CLASSES, _MAX_AGENTS = 256, 32
# The kinds of core/policies/sutradhara.c.
_TOOL_OUTPUT, _USER_QUERY, _SYSTEM_PROMPT = 1, 2, 3


def block_size(context: PolicyContext) -> Arguments:
    return {"block_tokens": context.compiled.block_size}


def contexts(context: PolicyContext) -> Arguments:
    """See core/cache/contexts.h."""
    workload = context.compiled.workload
    session = dense_index(workload.requests, "session_index")
    return {"thread": int32s(workload.thread), "session": int32s(session)}


def running_contexts(context: PolicyContext) -> Arguments:
    """For policies that count idle time from a request's end, where the log has that."""
    workload = context.compiled.workload
    if context.counts_from_finish or workload.requests["duration_s"].is_null().all():
        return contexts(context)
    return {**contexts(context), "running_us": _running_us(workload)}


def _running_us(workload: Workload) -> Array:
    running_s = workload.requests["duration_s"].fill_null(_MAX_RUNNING_S).clip(0, _MAX_RUNNING_S)
    return int64s((running_s * 1e6).round())


def _turn(workload: Workload) -> Array:
    return int32s(RequestHistory(workload).inputs(["turn"])["turn"])


def bailian_classes(context: PolicyContext) -> Arguments:
    workload, turns = context.compiled.workload, int(context.parameters["turns"])
    ending = dense_index(workload.requests, "calls_tool").to_numpy()
    classes = ending * turns + np.minimum(_turn(workload), turns - 1)
    return {**contexts(context), "class": int32s(classes)}


def unison_classes(context: PolicyContext) -> Arguments:
    turn = np.minimum(_turn(context.compiled.workload), int(context.parameters["max_turn"]))
    return {**contexts(context), "class": int32s(turn)}


def saga_classes(context: PolicyContext) -> Arguments:
    workload = context.compiled.workload
    tool = pl.Series(RequestHistory(workload).inputs(["tool"])["tool"].tolist(), dtype=pl.String)
    steps = workload.requests.select("agent", "calls_tool", tool=tool)
    step = dense_index(steps, *steps.columns).clip(0, _MAX_CLASSES - 1)
    return {**contexts(context), "class": int32s(step)}


def mori_cycles(context: PolicyContext) -> Arguments:
    workload = context.compiled.workload
    if workload.requests["duration_s"].is_null().all():
        raise UnsupportedError("the log does not say how long requests took")
    previous = RequestHistory(workload).previous_row
    cycle_us = np.where(previous < 0, 0, workload.time_us - workload.time_us[previous])
    model_us = np.minimum(_running_us(workload)[previous], cycle_us)
    earlier_cycles = int(context.parameters["cycles"]) - 1

    def past_s(values_us: Array) -> Array:
        total = pl.col("us").cum_sum()
        recent = (total - total.shift(earlier_cycles, fill_value=0)).over("thread") / 1e6
        frame = pl.DataFrame({"us": values_us, "thread": workload.thread})
        return np.ascontiguousarray(frame.select(recent).to_series(), np.float32)

    sums = {"past_waiting_s": past_s(cycle_us - model_us), "past_model_s": past_s(model_us)}
    return {**running_contexts(context), **sums}


def kvflow_agents(context: PolicyContext) -> Arguments:
    requests = context.compiled.workload.requests
    if requests["agent"].n_unique() < 2:
        raise UnsupportedError("the log does not name several agents")
    agent = dense_index(requests, "agent").clip(0, _MAX_AGENTS - 1)
    return {**contexts(context), "agent": int32s(agent)}


def sutradhara_kinds(context: PolicyContext) -> Arguments:
    requests = context.compiled.workload.requests
    if requests["trigger"].is_null().all():
        raise UnsupportedError("the log does not say which requests follow a tool result")
    previous = RequestHistory(context.compiled.workload).previous_row
    follows_tool = (requests["trigger"] == "tool").fill_null(False).to_numpy()
    reply_blocks = requests["output_tokens"].fill_null(0).to_numpy() // context.compiled.block_size
    kind = np.where(follows_tool, _TOOL_OUTPUT, _USER_QUERY)
    kind[previous < 0] = _SYSTEM_PROMPT
    return {
        "previous": int32s(previous),
        "response_blocks": int32s(np.where(kind == _USER_QUERY, reply_blocks[previous], 0)),
        "added_kind": int32s(kind),
    }
