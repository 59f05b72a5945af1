"""The routers' printed commands, run by a shell."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess

import aiohttp
import pytest
from aiohttp import web

from agenttrace.engines.registry import ENGINES
from agenttrace.engines.settings import engine_settings
from agenttrace.engines.support import PATCH
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import uniform_plan
from agenttrace.experiment.cluster.scenario import Design
from support.mock_engines import CHAT, Engine, in_a_loop

MACHINES = {"HOST": "127.0.0.1", "HOST1": "127.0.0.1", "HOST2": "127.0.0.2"}


def settings_of(engine, router, replicas, prefills=0):
    """Two replicas share each machine."""
    plan = uniform_plan(replicas, prefills)
    cluster = build_cluster(plan, engine=engine, model="qwen3-32b", tensor_parallel=4)
    return engine_settings(ENGINES[engine], Design(router=router), cluster)


def words_of(command, folder):
    """Runs it with programs that only print their arguments."""
    names = ("epp", "envoy", "vllm", "trtllm-serve")
    script = "".join(f'{name}() {{ printf "%s\\n" "$@"; }}; ' for name in names) + command
    bash = [shutil.which("bash"), "-ec", script]
    return subprocess.check_output(bash, cwd=folder, env=MACHINES, text=True).splitlines()


def test_llm_ds_files_name_each_replica_and_agree_with_its_command(tmp_path):
    settings = settings_of("vllm", "llm-d:prefix_weight=10", 3)
    started = words_of(settings["router"], tmp_path)
    endpoints, picker, envoy = (
        json.loads((tmp_path / f"{name}.yaml").read_text())
        for name in ("endpoints", "epp", "envoy")
    )
    assert [f"{one['address']}:{one['port']}" for one in endpoints["endpoints"]] == [
        *("127.0.0.1:8000", "127.0.0.1:8100", "127.0.0.2:8000")
    ]
    plugins = {one["type"]: one.get("parameters") for one in picker["plugins"]}
    profile = picker["schedulingProfiles"][0]["plugins"]
    assert [one.get("weight") for one in profile] == [10, 2, 2, None]
    assert {one["pluginRef"] for one in profile} < plugins.keys()
    assert plugins["file-discovery"]["path"] == str(tmp_path / "endpoints.yaml")
    assert f'"port_value": {started[started.index("--grpc-port") + 1]}' in json.dumps(envoy)

    replica = words_of(settings["3 replicas"], tmp_path)
    assert plugins["precise-prefix-cache-producer"]["kvEventsConfig"]["zmqEndpoint"] in replica
    assert f"kv@127.0.0.1:8000@{plugins['token-producer']['modelName']}" in replica


def test_a_models_path_stays_text_in_llm_ds_file(tmp_path):
    (folder := tmp_path / "m $PWD 'x'").mkdir()
    sizes = {"num_hidden_layers": 2, "hidden_size": 512, "intermediate_size": 512, "vocab_size": 99}
    config = {"model_type": "llama", "num_attention_heads": 4, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    cluster = build_cluster(uniform_plan(2, 0), model=str(folder))
    words_of(engine_settings(ENGINES["vllm"], Design(router="llm-d"), cluster)["router"], tmp_path)
    plugins = json.loads((tmp_path / "epp.yaml").read_text())["plugins"]
    (tokens,) = (one for one in plugins if one["type"] == "token-producer")
    assert tokens["parameters"]["modelName"] == str(folder)


def test_llm_d_is_not_offered_before_data_parallel_ranks():
    cluster = build_cluster(uniform_plan(2), model="qwen3-coder-30b", data_parallel=2)
    assert ENGINES["vllm"].mark_of(Design(router="llm-d"), cluster) == PATCH


def test_tensorrt_llms_file_names_each_pool(tmp_path):
    words_of(settings_of("tensorrt-llm", "round-robin", 3, prefills=1)["router"], tmp_path)
    config = json.loads((tmp_path / "servers.yaml").read_text())
    assert config["context_servers"] == {"num_instances": 1, "urls": ["127.0.0.1:8000"]}
    assert config["generation_servers"]["urls"] == ["127.0.0.1:8100", "127.0.0.2:8000"]


@contextlib.asynccontextmanager
async def behind_nginx(router, folder):
    """Two mock replicas, the printed command with free ports in place of its own, and a client."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with Engine() as one, Engine() as other:
        command = settings_of("tensorrt-llm", router, 2)["router"]
        for printed, used in ((8000, one.port), (8100, other.port), (8080, port)):
            command = command.replace(f":{printed};", f":{used};")
        shell = subprocess.Popen(
            command, shell=True, cwd=folder, env=os.environ | MACHINES, start_new_session=True
        )
        try:
            while not (folder / "nginx.pid").exists():
                assert shell.poll() is None
                await asyncio.sleep(0.01)
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
                yield client, (one, other)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
            shell.wait()


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
@pytest.mark.parametrize("router", ENGINES["tensorrt-llm"].offers["router"])
@in_a_loop
async def test_nginx_starts_takes_long_prompts_and_streams(router, tmp_path):
    has_first_token = asyncio.Event()

    async def answer(request, body):
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(f"{request.transport.get_extra_info('sockname')[1]}\n".encode())
        await has_first_token.wait()
        return reply

    async def port_for(session):
        has_first_token.clear()
        headers, body = {"X-Session-ID": f"session {session}"}, {"prompt": "word " * 400_000}
        async with client.post(CHAT, json=body, headers=headers) as reply:
            port = int(await reply.content.readline())
            has_first_token.set()
            return port

    async with behind_nginx(router, tmp_path) as (client, replicas):
        for replica in replicas:
            replica.answer = answer
        first, again = [[await port_for(session) for session in range(30)] for _ in range(2)]
    assert set(first) == {replica.port for replica in replicas}
    assert router != "consistent-hash" or first == again
