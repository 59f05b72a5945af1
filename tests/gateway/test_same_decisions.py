"""The library decides as the simulated system does, so that `capacity` prices what is shipped."""

import math
import random

import pytest

from agenttrace.experiment.cache.compile import compile_workload
from agenttrace.experiment.cluster.predictions import Predictions
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors import load
from agenttrace_predictors.gateway import Gateway, Settings, policy
from agenttrace_predictors.gateway.rule import predicted_pin_s
from support.agent_logs import open_lines
from support.clusters import IDLE_EDGES_S, Call, cluster_of, group, simulator_of
from support.gateways import Clock, chat, completion, serve, told_returns

STEP_S = 0.01
# The engines have far more memory than the rule counts on, so they admit a request at their next
# step, and its time of admission shows when it was sent.
CAPACITY, SHARE = 64_000, 1 / 16


def random_calls(draw, sessions):
    calls = []
    for session in range(sessions):
        at_s, tokens = draw.uniform(0, 200), draw.randint(20, 1500)
        for _ in range(draw.randint(1, 8)):
            returns_s = draw.choice((3, 9, 30, 70, math.inf))
            prompt = tuple(range(session * 10_000, session * 10_000 + tokens))
            calls.append(
                Call(at_s, prompt, draw.randint(1, 400), f"s{session}", returns_s=returns_s)
            )
            at_s += draw.expovariate(1 / 25)
            tokens = min(tokens + draw.choice((5, 200, 900)), 4500)
    return sorted(calls, key=lambda call: call.at_s)


def replay(gateway, clock, calls, outcome):
    """Gives the library the simulated arrivals and ends, and says where and when it sent each."""
    ranks = outcome["admission_rank"]
    events = [(at_s, 1, row, row) for row, at_s in enumerate(outcome["arrival_s"])]
    events += [(at_s, 0, ranks[row], row) for row, at_s in enumerate(outcome["finish_s"])]
    sent = {}
    for at_s, is_arrival, _, row in sorted(events):
        while (next_s := gateway.next_release_s) is not None and next_s < at_s:
            clock.now_s = next_s
            gateway.release()
        clock.now_s, call = at_s, calls[row]
        if is_arrival:
            body = chat(call.session, len(call.prompt))
            sent[row] = gateway.request(body, {"X-Session-ID": call.session})
        else:
            gateway.told = call
            serve(gateway, sent[row], len(call.prompt), output_tokens=call.output)
        gateway.release()
    return [sent[row].replica for row in range(len(calls))], [sent[r].sent_s for r in sorted(sent)]


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_same_replicas_at_the_same_times(seed, is_learned, monkeypatch):
    draw = random.Random(seed)
    replicas = draw.randint(1, 3)
    calls = random_calls(draw, 12 * replicas)
    values = {
        "memory_share": SHARE,
        "pin_s": draw.choice((15, 60)),
        "max_hold_s": draw.choice((20, 1000)),
        "small_tokens": draw.choice((0, 300)),
        "min_rate": draw.choice((0.02, 0.06)),
        "long_tokens": 2000,
    }
    spec = "".join(f":{name}={value}" for name, value in values.items())
    cluster = cluster_of(group(replicas, step_s=STEP_S, capacity=CAPACITY, step_tokens=CAPACITY))
    scenario = Scenario(cluster, admission=f"gateway{spec}:use_models={is_learned}".lower())
    outcome = told_returns(simulator_of(calls)).run(scenario).outcome

    def told_pin_s(settings, *_):
        still_away = gateway.told.returns_s > IDLE_EDGES_S
        return predicted_pin_s(settings, len(gateway.told.prompt), IDLE_EDGES_S, still_away)

    monkeypatch.setattr(policy, "learned_pin_s", told_pin_s)
    clock = Clock()
    gateway = Gateway([CAPACITY] * replicas, settings=Settings(**values), clock=clock)
    gateway.bundle = "told" if is_learned else None
    sent_to, sent_s = replay(gateway, clock, calls, outcome)

    assert sent_to == outcome["replica"].tolist()
    assert outcome["admitted_s"] - sent_s == pytest.approx(STEP_S / 2, abs=STEP_S / 2 + 1e-6)
    assert max(sent_s - outcome["arrival_s"]) > 1, "nothing was held"


def test_the_same_pins_from_a_real_bundle(synthetic_models, tmp_path):
    """The library's own log is what the simulator predicts from."""
    bundle = load(synthetic_models)
    draw, clock, settings = random.Random(0), Clock(1.8e9), Settings(long_tokens=5000)
    gateway, records = Gateway([10**7], bundle=bundle, settings=settings, clock=clock), []
    for session in range(6):
        tool, body = None, chat(session, 1024)
        for turn in range(1, 12):
            call = gateway.request(body, {"x-session-id": f"s{session}"})
            clock.now_s += draw.uniform(1, 8)
            tool = draw.choice((None, "Bash", "Read"))
            reply = completion(1024 * turn, 200, tool, "tool_use" if tool else "end_turn")
            if tool:
                reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = ""
            gateway.reply(call, reply)
            records.append(gateway.finish(call))
            clock.now_s += draw.expovariate(1 / 30)
            body["messages"].append({"role": "tool" if tool else "user", "content": "x" * 4090})

    workload = Workload.from_store(open_lines(tmp_path, records))
    edges_s, curves = Predictions(compile_workload(workload), bundle).still_away()
    simulated = [
        predicted_pin_s(settings, record["input_tokens"], edges_s, curve)
        for record, curve in zip(records, curves, strict=True)
    ]
    assert len(set(simulated)) > 2
    # Of a first turn, only a store knows how much other sessions had sent before.
    later = [row for row, record in enumerate(records) if record["input_tokens"] > 1024]
    assert [simulated[row] for row in later] == [records[row]["pin_s"] for row in later]
