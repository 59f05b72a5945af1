"""What agenttrace-gateway costs beside a bare proxy on the same stack, and what it survives.

The engine is a mock on loopback, and the requests are synthetic. Exits with an error if a request
is lost, sent twice or left holding room.
"""
# Smoke run: --requests 20 --streams 20 --sessions 300 --models {models}

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp
import psutil
from aiohttp.test_utils import unused_port

from agenttrace_predictors.gateway import command
from gateway_mocks import serve_bare_proxy, serve_engine

CHAT = "/v1/chat/completions"


class Server:
    def __init__(self, serve: Callable[..., None], *arguments: object) -> None:
        self.port = unused_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._serve, self._arguments = serve, arguments

    async def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.process = context.Process(target=self._serve, args=(self.port, *self._arguments))
        self.process.start()
        while self.process.is_alive():
            with contextlib.suppress(OSError):
                (await asyncio.open_connection("127.0.0.1", self.port))[1].close()
                return
            await asyncio.sleep(0.05)
        raise SystemExit("a server did not start")

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def cpu_s(self) -> float:
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])


@contextlib.asynccontextmanager
async def running(serve: Callable[..., None], *arguments: object) -> AsyncIterator[Server]:
    server = Server(serve, *arguments)
    try:
        await server.start()
        yield server
    finally:
        server.kill()


def serve_gateway(port: int, *flags: object) -> None:
    command.main(["--port", str(port), *map(str, flags)])


def agent_request(task: object, kilobytes: int) -> bytes:
    """A tool call and its result take about 2 KB, as code with quotes and line ends."""
    messages = [{"role": "user", "content": f"Task {task}"}]
    for turn in range(kilobytes * 1000 // 2030):
        function = {"name": "Bash", "arguments": json.dumps({"command": f"cat src/{turn}.py"})}
        call = {"id": f"call_{turn:04}", "type": "function", "function": function}
        result = f'    print("line", {turn:04}, values["key"])\n' * 41
        messages.append({"role": "assistant", "content": "Reading it.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return json.dumps({"model": "m", "stream": True, "messages": messages}).encode()


async def post(client: aiohttp.ClientSession, to: Server, body: bytes, **headers: object) -> str:
    named = {"x-" + name.replace("_", "-"): str(value) for name, value in headers.items()}
    try:
        async with client.post(to.url + CHAT, data=body, headers=named) as answer:
            is_whole = (await answer.read()).endswith(b"[DONE]\n\n")
            return "whole" if is_whole else f"status {answer.status}"
    except aiohttp.ClientPayloadError:
        return "visibly cut"


async def latency(client: aiohttp.ClientSession, servers: dict[str, Server], count: int) -> None:
    """The servers take turns, so that a busy machine slows them alike."""
    body = agent_request("latency", 400)
    times_s: dict[str, list[float]] = {name: [] for name in servers}
    cpu_s = {name: server.cpu_s() for name, server in servers.items()}
    for _ in range(count):
        for name, server in servers.items():
            started = time.perf_counter()
            assert await post(client, server, body, session_id="s") == "whole"
            times_s[name].append(time.perf_counter() - started)
            await asyncio.sleep(0.01)
    bare_s = statistics.median(times_s["bare proxy"])
    for name, server in servers.items():
        median_s, own_s = statistics.median(times_s[name]), (server.cpu_s() - cpu_s[name]) / count
        print(
            f"{len(body) // 1000} KB, {name}: median {median_s * 1e3:.1f} ms "
            f"({(median_s - bare_s) * 1e3:+.1f} ms, {median_s / bare_s:.2f} times the bare proxy), "
            f"CPU {own_s * 1e3:.1f} ms"
        )


async def streams(client: aiohttp.ClientSession, servers: dict[str, Server], count: int) -> None:
    for name, server in servers.items():
        started, cpu_s = time.perf_counter(), server.cpu_s()
        bodies = (agent_request(number, 10) for number in range(count))
        posts = (post(client, server, body, events=40, pause_s=0.1) for body in bodies)
        assert set(await asyncio.gather(*posts)) == {"whole"}
        print(
            f"{count} streams of 4 s at once, {name}: all whole in "
            f"{time.perf_counter() - started:.1f} s, CPU {server.cpu_s() - cpu_s:.1f} s"
        )


async def memory(client: aiohttp.ClientSession, gateway: Server, sessions: int) -> None:
    body, numbers, megabytes = agent_request("memory", 3), iter(range(1, sessions + 1)), []

    async def send() -> None:
        for number in numbers:
            assert await post(client, gateway, body, session_id=number) == "whole"
            if number % (sessions // 5) == 0:
                megabytes.append(psutil.Process(gateway.process.pid).memory_info().rss // 10**6)

    await asyncio.gather(*(send() for _ in range(8)))
    print(f"MB resident after each fifth of {sessions:,} sessions: {megabytes}")


async def killing(client: aiohttp.ClientSession, folder: Path, count: int) -> None:
    """Under memory pressure, a quarter of the clients leave, and a replica dies and comes back."""
    accepted, draw = folder / "accepted", random.Random(0)
    flags = ("--capacity", "50k", "--small-tokens", 0, "--pin-s", 0.2, "--max-hold-s", 1)
    async with (
        running(serve_engine, accepted) as doomed,
        running(serve_engine, accepted) as other,
        running(
            serve_gateway, "--upstream", doomed.url, "--upstream", other.url, *flags
        ) as gateway,
    ):

        async def send(number: int, at_s: float, patience_s: float) -> str:
            await asyncio.sleep(at_s)
            sent = post(
                client, gateway, agent_request(number, 40), id=number, events=5, pause_s=0.1
            )
            try:
                return await asyncio.wait_for(sent, patience_s)
            except TimeoutError:
                return "left" if patience_s < 60 else "lost"

        patience_s = [draw.random() if draw.random() < 0.25 else 60 for _ in range(count)]
        posts = asyncio.gather(*(send(n, 5 * n / count, patience_s[n]) for n in range(count)))
        await asyncio.sleep(1.5)
        doomed.kill()
        await doomed.start()
        outcomes = Counter(await posts)
        await asyncio.sleep(1)
        status = await (await client.get(gateway.url + "/health")).json()
    twice = sum(times > 1 for times in Counter(accepted.read_text().split()).values())
    holding = status["held"] + sum(row["running_requests"] for row in status["replicas"])
    print(f"Killing: {dict(outcomes)}; sent twice {twice}; left holding room {holding}")
    if twice or holding or outcomes["lost"] or outcomes["status 200"] or outcomes["status 503"]:
        raise SystemExit("a request was mishandled")


async def main(options: argparse.Namespace, folder: Path) -> None:
    async with contextlib.AsyncExitStack() as stack:
        start = stack.enter_async_context
        client = await start(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        engine = await start(running(serve_engine, folder / "unused"))
        flags = ("--upstream", engine.url, "--capacity", "2M", "--log", folder)
        servers = {
            "bare proxy": await start(running(serve_bare_proxy, engine.url)),
            "gateway": await start(running(serve_gateway, *flags)),
        }
        if options.models:
            learned = running(serve_gateway, *flags, "--models", options.models)
            servers["gateway with models"] = await start(learned)
        await latency(client, servers, options.requests)
        await streams(client, servers, options.streams)
        await memory(client, [*servers.values()][-1], options.sessions)
        await killing(client, folder, options.streams)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", help="a bundle, to measure the learned rule too")
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--sessions", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(parser.parse_args(), Path(scratch)))
