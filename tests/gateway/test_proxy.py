"""The proxy, between a real client and mock engines on loopback."""

import asyncio
import contextlib
import functools
import gzip
import json
import shutil
import signal
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port

import agenttrace
from agenttrace_predictors.gateway import Gateway, Settings, command, upkeep
from agenttrace_predictors.gateway.proxy import Proxy
from support.gateways import chat, completion

CHAT = "/v1/chat/completions"
VLLM_METRICS = 'vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="500"} 1.0\n'


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 60))

    return run


class Engine:
    """A request with `x-script` streams a first event, then waits for `go` or dies."""

    def __init__(self):
        self.seen, self.go = [], asyncio.Event()
        app = web.Application(handler_args={"auto_decompress": False, "handler_cancellation": True})
        app.router.add_route("*", "/{path:.*}", self.handle)
        self.server = TestServer(app)

    async def handle(self, request):
        if request.path in ("/health", "/metrics"):
            return web.Response(text=VLLM_METRICS)
        body, script = await request.read(), request.headers.get("x-script")
        self.seen.append((request.raw_path, request.headers, body))
        if script == "error":
            headers = [("Content-Encoding", "gzip"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
            return web.Response(status=418, body=gzip.compress(b"no"), headers=headers)
        if script is None:
            return web.json_response(completion(len(body) // 4, tool="Bash"))
        response = web.StreamResponse()
        if script != "die at once":
            await response.prepare(request)
            await response.write(b"data: 1\n\n")
            await self.go.wait()
        if script.startswith("die"):
            request.transport.close()
        else:
            await response.write(b"data: 2\n\n")
        return response

    @property
    def url(self):
        return str(self.server.make_url("")).rstrip("/")


@contextlib.asynccontextmanager
async def proxied(engines=1, *, models=None, log=None, **settings):
    """Each engine reports 8,000 tokens."""
    async with contextlib.AsyncExitStack() as stack:
        engines = [Engine() for _ in range(engines)]
        for engine in engines:
            await stack.enter_async_context(engine.server)
        settings = Settings(**{"memory_share": 1, "small_tokens": 0} | settings)
        gateway = Gateway([10**6] * len(engines), settings=settings)
        proxy = Proxy(gateway, [each.url for each in engines], 10**6, models=models, log=log)
        server = await stack.enter_async_context(TestServer(proxy.application()))
        client = aiohttp.ClientSession(server.make_url("/"), skip_auto_headers=["User-Agent"])
        yield await stack.enter_async_context(client), gateway, engines


async def until(is_so):
    while not is_so():
        await asyncio.sleep(0.005)


def running(gateway):
    return sum(row["running_requests"] for row in gateway.status()["replicas"])


@in_a_loop
async def test_bodies_headers_and_errors_pass_unchanged():
    async with proxied() as (client, _, [engine]):
        body, path = gzip.compress(b"not { json"), CHAT + "?q=a%26b"
        headers = {"x-script": "error", "Authorization": "Bearer k", "Content-Encoding": "gzip"}
        hops = {"Connection": "keep-alive, X-Hop", "X-Hop": "1"}
        answer = await client.post(path, data=body, headers=headers | hops)
        assert (answer.status, await answer.read()) == (418, b"no")
        assert answer.headers.getall("Set-Cookie") == ["a=1", "b=2"]
        [(its_path, its_headers, its_body)] = engine.seen
        assert (its_path, its_body) == (path, body)
        assert {name: its_headers[name] for name in headers} == headers
        assert "X-Hop" not in its_headers and "User-Agent" not in its_headers


@in_a_loop
async def test_a_body_with_half_a_surrogate_pair_is_read_like_any_other():
    async with proxied() as (client, gateway, [engine]):
        body = json.dumps(chat("cut \ud83d", 5000)).encode()
        await (await client.post(CHAT, data=body)).read()
        assert engine.seen[0][2] == body
        assert gateway.status()["sessions"] == 1


@in_a_loop
async def test_a_hold_ends_at_its_limit_and_the_log_ingests(tmp_path):
    async with proxied(log=tmp_path, max_hold_s=0.3) as (client, gateway, _):
        assert gateway.status()["replicas"][0]["capacity_tokens"] == 8000
        secrets = {"Authorization": "Bearer PRIVATE", "X-Session-ID": "PRIVATE"}
        for task, tokens in (("a", 5000), ("a", 6000), ("b", 5000)):
            await (await client.post(CHAT, json=chat(task, tokens), headers=secrets)).read()
        await client.post("/v1/messages/count_tokens", json=chat("c", 5000))
        metrics = await (await client.get("/metrics")).text()
    assert 'agenttrace_gateway_requests_total{arm="policy",outcome="served"} 3.0' in metrics
    [log] = tmp_path.iterdir()
    assert "PRIVATE" not in log.read_text()
    held_s = [json.loads(line)["held_s"] for line in log.read_text().splitlines()]
    assert held_s[:2] == [0, 0] and held_s[2] >= 0.3
    requests = agenttrace.open(tmp_path).requests.sort("time_us")
    assert requests["deployment"].to_list() == ["policy"] * 3
    assert requests["reusable_tokens"].to_list() == [0, 19 * 256, 0]


@in_a_loop
async def test_replies_stream_and_clients_that_leave_free_their_room():
    async with proxied() as (client, gateway, [engine]):
        first = await client.post(CHAT, json=chat("a", 7000), headers={"x-script": "wait"})
        assert await first.content.readany() == b"data: 1\n\n"
        leaver = asyncio.ensure_future(client.post(CHAT, json=chat("b", 7000)))
        await until(lambda: gateway.status()["held"] == 1)
        stayer = asyncio.ensure_future(client.post(CHAT, json=chat("c", 7000)))
        await until(lambda: gateway.status()["held"] == 2)
        leaver.cancel()
        await until(lambda: gateway.status()["held"] == 1)
        first.close()
        assert (await stayer).status == 200
        assert [b"task b" in body for *_, body in engine.seen] == [False, False]


@in_a_loop
async def test_a_request_that_was_accepted_is_never_sent_again():
    async with proxied(2) as (client, gateway, engines):
        answer = await client.post(CHAT, json=chat("a", 100), headers={"x-script": "die at once"})
        assert answer.status == 502
        answer = await client.post(CHAT, json=chat("b", 100), headers={"x-script": "die midway"})
        for engine in engines:
            engine.go.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await answer.read()
        assert (sum(len(engine.seen) for engine in engines), running(gateway)) == (2, 0)


@in_a_loop
async def test_a_dead_replica_is_routed_around():
    async with proxied(2) as (client, gateway, engines):
        await engines[0].server.close()
        assert (await client.post(CHAT, json=chat("a", 100))).status == 200
        await engines[1].server.close()
        assert (await client.post(CHAT, json=chat("a", 100))).status == 503
        assert ((await client.get("/health")).status, running(gateway)) == (503, 0)


@in_a_loop
async def test_limits_are_refused_by_name():
    async def chunks():
        yield b"x" * 50_000

    async with proxied(max_body_bytes=40_000, max_held=0) as (client, *_):
        await (await client.post(CHAT, json=chat("a", 7000))).read()
        for body, status, limit in (
            ({"json": chat("b", 7000)}, 429, "max_held"),
            ({"json": chat("b", 20_000)}, 413, "max_body_bytes"),
            ({"data": chunks()}, 413, "max_body_bytes"),
        ):
            answer = await client.post(CHAT, **body)
            assert answer.status == status
            assert limit in (await answer.json())["error"]["message"]


@in_a_loop
async def test_a_bundle_is_swapped_in_and_a_bad_one_is_not(
    synthetic_models, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(upkeep, "CHECK_INTERVAL_S", 0.01)
    async with proxied(models=tmp_path / "models") as (client, gateway, _):
        assert (await client.post(CHAT, json=chat("a", 100))).status == 200
        shutil.copytree(synthetic_models, tmp_path / "models")
        await until(lambda: gateway.bundle)
        good = gateway.bundle
        (tmp_path / "models" / "manifest.json").write_text("{")
        await until(lambda: "with the last bundle" in caplog.text)
        await (await client.post(CHAT, json=chat("a", 200))).read()
        await until(lambda: not running(gateway))
        assert (gateway.bundle, gateway.failed_predictions) == (good, 0)


@in_a_loop
async def test_a_shutdown_drains_and_saves_the_state(tmp_path):
    engine, port, state = Engine(), unused_port(), tmp_path / "state.json"
    async with engine.server, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
        flags = f"--upstream {engine.url} --capacity 1M --port {port} --small-tokens 0 --state"
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "agenttrace_predictors.gateway", *flags.split(), state),
            stderr=subprocess.PIPE,
        )
        try:
            await process.stderr.readuntil(b"Running on http://127.0.0.1")
            first = await client.post(CHAT, json=chat("a", 7000), headers={"x-script": "wait"})
            held = asyncio.ensure_future(client.post(CHAT, json=chat("b", 7000)))
            while not (await (await client.get("/health")).json())["held"]:
                pass
            process.send_signal(signal.SIGTERM)
            assert (await held).status == 200
            engine.go.set()
            assert await first.read() == b"data: 1\n\ndata: 2\n\n"
            assert await process.wait() == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    assert Gateway([8000], state=json.loads(state.read_text())).status()["sessions"] == 2
    assert state.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("metrics", "tokens"),
    [
        (VLLM_METRICS, 8000),
        (VLLM_METRICS.replace("engine=", 'kv_cache_size_tokens="3000",engine='), 3000),
        ('sglang:max_total_num_tokens{tp_rank="0"} 9e4\nsglang:max_total_num_tokens 8e4\n', 80_000),
        (VLLM_METRICS.replace("500", "None"), None),
        ("<html>", None),
    ],
)
def test_the_kv_size_in_metrics(metrics, tokens):
    assert upkeep.reported_kv_tokens(metrics) == tokens


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("pin = 3", "", "gateway.toml: no setting is called 'pin'"),
        ("pin_s = '3'", "", "gateway.toml: pin_s must be a number from 0 to 86400, not '3'"),
        ("\ufeffpin_s = 3\r\nshadow = ", "", "gateway.toml: Invalid value"),
        ("admission = 'mori:tick_s=1'", "", "tuned for the admission rule 'mori'"),
        ("admission = 'gateway:use_models=false'", "--models m", "leave out --models"),
        ("", "--control-share 2", "control_share must be a number from 0 to 1"),
        ("", "--upstream http://127.0.0.1:1/v1/", "given twice"),
        ("", "--capacity lots", "such as 500000"),
        ("", "--state gateway.toml", "Remove it"),
    ],
)
def test_bad_options_get_a_message(config, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gateway.toml").write_text(config, encoding="utf-8")
    usual = "--upstream http://127.0.0.1:1 --capacity 1M --config gateway.toml"
    with pytest.raises(SystemExit, match="2"):
        command.main(f"{usual} {flags}".split())
    assert message in capsys.readouterr().err
