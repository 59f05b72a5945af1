import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec
import polars as pl
import pytest

import agenttrace
from agenttrace.base.errors import AgenttraceWarning, InputError
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.hardware import calibration
from agenttrace.hardware.cost import Cost
from agenttrace.hardware.deployment import deploy
from agenttrace.hardware.gpus import GPUS
from agenttrace.hardware.models import find_model
from agenttrace.studies.calibrate import probe
from support.clusters import Call, blocks, cluster_of, group, simulator_of
from support.command import run_command

SERVED = {"model": "llama-3-70b", "gpu": "h100", "tensor_parallel": 4}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SERVED.items()]
LLAMA = deploy(find_model("llama-3-70b"), GPUS["h100"], 4)
HIDDEN = Cost(0.025, 4e-5, 2e-9, 5e-8, 0.02, 4e-6, 2e-4)


def probed(cost=HIDDEN):
    """The probe's load, on a simulated server whose blocks have 32 tokens."""
    calls = []
    for place, wave in enumerate(probe._waves(100_000)):
        for call in wave:
            own = 10**6 + 1000 * len(calls)
            first = own + 500 if call.conversation is None else 10_000 * call.conversation
            prompt = (*blocks(first, call.tokens // 32), *blocks(own, call.added_tokens // 32 + 1))
            calls.append(Call(100 * place, prompt, call.output_tokens, f"s{len(calls)}"))
    cluster = cluster_of(group(cost=cost, capacity=2_000_000, step_tokens=8192))
    return (
        simulator_of(calls, 32)
        .run(Scenario(cluster))
        .requests()
        .select(
            "input_tokens",
            "output_tokens",
            "ttft_s",
            "session_id",
            cached_tokens="hit_tokens",
            timestamp_s="arrival_s",
            duration_s=pl.col("finish_s") - pl.col("arrival_s"),
        )
    )


@pytest.fixture(scope="module")
def log():
    return probed()


@pytest.mark.parametrize("slots", [0, 128])
def test_the_probes_load_tells_the_terms_apart(slots):
    result = agenttrace.calibrate(
        probed(msgspec.structs.replace(HIDDEN, attention_slots=slots)), **SERVED
    )
    cost = result.cost(LLAMA)
    assert cost.attention_slots == slots
    for term in ("step_s", "token_s", "attention_s", "kv_read_s", "prompt_token_s", "decode_s"):
        assert getattr(cost, term) == pytest.approx(getattr(HIDDEN, term), rel=0.05), term
    assert max(result.error) < 0.02


def test_the_file_gives_a_study_the_same_costs_and_only_for_its_model(capsys, tmp_path, log):
    log.write_csv(table := tmp_path / "log.csv")
    out = tmp_path / "fit.json"
    code, printed, _ = run_command(capsys, "calibrate", table, *FLAGS, "--out", out, "--json")
    assert (code, json.loads(printed)) == (0, json.loads(out.read_text()))
    out.write_text(out.read_text(), encoding="utf-16")
    halved = deploy(find_model("llama-3-70b", kv_dtype="fp8"), GPUS["h100"], 4)
    assert calibration.calibrate(out, halved, 8192).cost(halved).kv_read_s == pytest.approx(
        2.5e-8, 0.02
    )
    rows = [
        agenttrace.simulate(log, router="sticky", calibration=each, **SERVED).to_json()
        for each in (out, table, agenttrace.calibrate(log, **SERVED))
    ]
    assert rows[0][0]["cost_model"] == "calibrated"
    assert [row["tpot_p50_s"] for (row,) in rows] == pytest.approx([rows[0][0]["tpot_p50_s"]] * 3)
    with pytest.raises(InputError, match="is of llama-3-70b on h100, not of llama-3-70b on h200"):
        agenttrace.simulate(log, calibration=out, **SERVED | {"gpu": "h200"})


def test_the_gateways_log_and_its_store_keep_replicas_apart(tmp_path, log):
    lines = [
        log.drop("timestamp_s", "duration_s", "ttft_s").with_columns(
            agenttrace_gateway=1,
            id=pl.format(f"{replica}-{{}}", pl.int_range(pl.len())),
            arm=pl.lit("policy"),
            replica=replica,
            failed=False,
            start_s=log["timestamp_s"] + 1.78e9,
            end_s=log["timestamp_s"] + log["duration_s"] + 1.78e9,
            first_token_s=log["ttft_s"],
        )
        for replica in range(2)
    ]
    pl.concat(lines).write_ndjson(file := tmp_path / "gateway.jsonl")
    agenttrace.ingest(file, store := tmp_path / "store")
    for source in (file, store):
        cost = agenttrace.calibrate(source, **SERVED).cost(LLAMA)
        assert (cost.step_s, cost.kv_read_s) == pytest.approx((0.025, 5e-8), rel=0.05)


def test_vllms_benchmark_is_read_a_request_at_a_time(tmp_path):
    sample = Path(__file__).parents[1] / "ingest/samples/vllm-bench/result.json"
    columns = ("start_us", "first_token_s", "duration_s", "input_tokens", "output_tokens")
    rows = agenttrace.open(sample).requests.select(columns).rows()
    assert rows == [(0, 0.25, 0.5, 1000, 3), (250_000, 0.5, 1.25, 2000, 4)]
    means = json.loads(sample.read_text()) | {"start_times": None}
    (tmp_path / "means.json").write_text(json.dumps(means))
    with pytest.raises(InputError, match="--save-detailed"):
        agenttrace.calibrate(tmp_path / "means.json")


@pytest.mark.parametrize(
    ("kept", "lacked"),
    [
        (pl.col("output_tokens") < 100, "batch"),
        (pl.col("cached_tokens") > 0, "prefill"),
        (pl.col("input_tokens") < 5000, "prefill"),
    ],
)
def test_measurements_that_lack_a_latency_are_refused(log, kept, lacked):
    with pytest.raises(InputError, match=f"do not determine the time of a {lacked}"):
        agenttrace.calibrate(log.filter(kept), **SERVED)


def test_measurements_that_no_cost_explains_are_refused(log):
    stalls = 10 ** (pl.int_range(pl.len()) % 4 / 2)
    stalled = log.with_columns(tpot_s=0.03 * stalls)
    with pytest.raises(InputError, match="no step cost explains"):
        agenttrace.calibrate(stalled, **SERVED)


def test_a_real_overloaded_run_is_refused_even_by_a_study(real_data):
    run = real_data / "measured/agent_requests/tp8-u64-off-dgxc-slurm_2.csv"
    served = deploy(find_model("deepseek-v3", "fp4", "fp8"), GPUS["b200"], 8)
    with pytest.raises(InputError, match="time of a lone stream"):
        calibration.calibrate(run, served, 8192)


class Server(BaseHTTPRequestHandler):
    """It answers at once, and a word is a token."""

    def answer(self, text):
        is_known = self.headers["Authorization"] == "Bearer secret"
        self.send_response(200 if is_known else 401)
        self.end_headers()
        self.wfile.write(text.encode() * is_known)

    def do_GET(self):
        self.answer(json.dumps({"data": [{"id": "m", "max_model_len": 4000}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        usage = {
            "prompt_tokens": len(body["prompt"].split()),
            "completion_tokens": body["max_tokens"],
        }
        self.server.usages.append(usage)
        events = [{"choices": [{}]}] * 2 + [{"choices": [], "usage": usage}]
        self.answer(
            "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"
        )

    def log_message(self, *details):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv(probe.API_KEY_VARIABLE, "secret")
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 128)
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as running:
        running.usages, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def test_a_probe_says_what_it_will_send_and_fits_the_servers_context(server, monkeypatch):
    said = []
    monkeypatch.setattr(probe, "announce", lambda text: said.append((text, len(server.usages))))
    rows = probe.probe(f"{server.url}/v1/", None, 100_000, 10**7, 600)
    ((text, sent_before),) = said
    assert (sent_before, rows.height) == (0, len(server.usages))
    assert f"Sending {rows.height} requests of random words to m" in text
    assert 3600 < max(sum(usage.values()) for usage in server.usages) <= 4000


def test_a_probe_sends_nothing_after_its_time_limit(server, monkeypatch):
    clock = type("Clock", (), {"monotonic": lambda: 1000.0 * (len(server.usages) > 4)})
    monkeypatch.setattr(probe, "time", clock)
    with pytest.warns(AgenttraceWarning, match="time limit ended the load after 4 of"):
        assert probe.probe(server.url, None, 100_000, 10**7, 600).height == 4
    assert len(server.usages) <= 4 + 16


def test_a_server_that_refuses_is_named(server, monkeypatch, capsys):
    with pytest.raises(InputError, match="--served-name as one of: m"):
        agenttrace.calibrate(server.url, served_name="other")
    monkeypatch.delenv(probe.API_KEY_VARIABLE)
    code, _, error = run_command(capsys, "calibrate", server.url)
    assert (code, server.usages) == (2, [])
    assert "answered 401" in error
    assert probe.API_KEY_VARIABLE in error
