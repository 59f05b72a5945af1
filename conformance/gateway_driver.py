"""Sessions that reach virtual replicas through the gateway library, as requests and replies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agenttrace.experiment.cluster.outcome import ClusterOutcome
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import Bundle
from agenttrace_predictors.gateway import Gateway, Settings
from clients import Clients
from virtual_replica import Call, VirtualReplica
from vllm_scheduler import Layers

_BYTES_PER_TOKEN = 4


def _request(call: Call, row: dict[str, Any]) -> dict[str, Any]:
    """The logs have block ids and no text, so the text spells out the ids. Only what a client
    would send reaches the gateway: it gets no count of tokens before the reply."""
    ids = np.asarray(call.prefix_ids, np.int64)
    text = ids.repeat(call.tokens_per_id * _BYTES_PER_TOKEN // 16).tobytes().hex()
    length = call.input_tokens * _BYTES_PER_TOKEN
    messages = [
        {"role": "user", "content": f"The task of context {row['context_index']}"},
        {"role": "user", "content": text[:length].ljust(length)},
        {"role": "tool" if row["trigger"] == "tool" else "user", "content": ""},
    ]
    return {"model": row["model"], "messages": messages}


def _reply(call: Call, row: dict[str, Any]) -> dict[str, Any]:
    usage = {"prompt_tokens": call.input_tokens, "completion_tokens": call.output_tokens}
    return {"choices": [{"finish_reason": row["stop"]}], "usage": usage}


def _serve(
    workload: Workload,
    clients: Clients,
    replicas: Sequence[VirtualReplica],
    capacity_tokens: int,
    settings: Settings,
    bundle: Bundle | None,
) -> list[Call]:
    now_s, names = 0.0, ("session_index", "context_index", "model", "agent", "trigger", "stop")
    rows = workload.requests.select(names).rows(named=True)
    capacities = [capacity_tokens] * len(replicas)
    gateway = Gateway(capacities, bundle=bundle, settings=settings, clock=lambda: now_s)
    asked, waiting = {}, {}
    while True:
        release_s = math.inf if gateway.next_release_s is None else gateway.next_release_s
        now_s = min(clients.next_arrival_s, release_s, *(each.step_end_s for each in replicas))
        if now_s == math.inf:
            assert gateway.failed_predictions == 0
            return clients.calls
        for replica in replicas:
            for call in replica.end_step() if replica.step_end_s == now_s else ():
                gateway.reply(asked[call.number], _reply(call, rows[call.number]))
                gateway.finish(asked.pop(call.number))
                clients.on_finish(call)
        for call in clients.arrivals(now_s):
            row = rows[call.number]
            headers = {
                "x-session-id": f"s{row['session_index']}",
                "x-agenttrace-agent": row["agent"],
            }
            its = asked[call.number] = gateway.request(_request(call, row), headers)
            if its.replica is None:
                waiting[its] = call
            else:
                replicas[its.replica].submit(call, now_s)
        for its in gateway.release():
            replicas[its.replica].submit(waiting.pop(its), now_s)
        for replica in replicas:
            replica.begin_step(now_s)


def run_on_vllm(
    simulator: Simulator, scenario: Scenario, bundle: Bundle | None, block_size: int
) -> ClusterOutcome:
    """The simulator's outcome, with vLLM's times and hits in place of its own. Without the gateway
    rule, the library runs in shadow mode, which is sticky routing to stock engines. Of the
    cluster it takes the replicas' number, memory and cost."""
    [group], rule = scenario.cluster.groups, scenario.rules()["admission"]
    values = dict(rule.values)
    bundle = bundle if values.pop("use_models", False) else None
    settings = Settings(**values, shadow=rule.entry.name != "gateway")
    replicas = [
        VirtualReplica(group.capacity_tokens, group.cost, Layers(block_size))
        for _ in range(scenario.cluster.replicas)
    ]
    clients, workload = Clients(simulator.arguments(scenario)), simulator.compiled.workload
    calls = _serve(workload, clients, replicas, group.capacity_tokens, settings, bundle)
    measured = {
        name: np.array([getattr(call, name) for call in calls])
        for name in ("arrival_s", "first_token_s", "finish_s")
    }
    hit_tokens = np.array([call.hit_tokens for call in calls])
    measured["hit_blocks"] = hit_tokens // simulator.compiled.block_size
    simulated = simulator.run(scenario)
    return replace(simulated, outcome=simulated.outcome | measured)
