"""The gateway library in front of vLLM's scheduler, on some Weka sessions and one replica of the
reference cluster. benchmarks/gateway_capacity.py has the whole experiment."""

import os
from pathlib import Path

import pytest

import agenttrace
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, GroupPlan
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.simulator import Simulator
from agenttrace.hardware.cost import Cost
from agenttrace.workload.snapshot import Workload
from gateway_driver import run_on_vllm

COST = Cost(step_s=0.0133, token_s=7.5e-5, attention_s=1.4e-9, kv_read_s=2.6e-8)
CLUSTER = build_cluster(ClusterPlan((GroupPlan(1, capacity=1_000_000, cost=COST),)))


@pytest.fixture(scope="module")
def measures():
    """Of vLLM and of the simulator."""
    if not (data := os.environ.get("AGENTTRACE_TEST_DATA")):
        pytest.skip("AGENTTRACE_TEST_DATA is not set")
    logs = sorted(path for path in (Path(data) / "weka" / "test").rglob("*") if path.is_file())
    simulator = Simulator(Workload.from_store(agenttrace.open(logs[:30])))

    def measured(admission, sessions):
        scenario = Scenario(CLUSTER, Load(sessions), admission=admission)
        return run_on_vllm(simulator, scenario, None, 512).measures(), simulator.run(
            scenario
        ).measures()

    return measured


def test_under_pressure_it_keeps_hits_as_the_simulator_says(measures):
    (stock, _), (ruled, predicted) = measures("none", 16), measures("gateway", 16)
    print({key: (stock[key], ruled[key], predicted[key]) for key in ("hit_rate", "session_mean_s")})
    assert ruled["hit_rate"] > stock["hit_rate"] + 0.15
    assert ruled["session_mean_s"] < 0.8 * stock["session_mean_s"]
    assert ruled["hit_rate"] == pytest.approx(predicted["hit_rate"], abs=0.03)
    assert ruled["session_mean_s"] == pytest.approx(predicted["session_mean_s"], rel=0.1)


def test_at_low_load_sessions_are_no_slower(measures):
    (stock, _), (ruled, _) = measures("none", 3), measures("gateway", 3)
    print({key: (stock[key], ruled[key]) for key in ("session_serving_mean_s", "session_mean_s")})
    assert ruled["session_mean_s"] <= 1.01 * stock["session_mean_s"]
