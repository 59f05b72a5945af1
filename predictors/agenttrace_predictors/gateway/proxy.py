"""A streaming reverse proxy that does what a :class:`Gateway` says."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from prometheus_client import CONTENT_TYPE_LATEST
from yarl import URL

from agenttrace_predictors.gateway.calls import Call
from agenttrace_predictors.gateway.policy import Gateway
from agenttrace_predictors.gateway.recording import Recorder
from agenttrace_predictors.gateway.sessions import GatewayFullError
from agenttrace_predictors.gateway.upkeep import BundleWatch, ReplicaWatch, repeat

_MODEL_PATHS = ("/completions", "/responses", "/messages")
_HOP_HEADERS = frozenset(
    ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect")
).union(("proxy-authenticate", "proxy-authorization", "proxy-connection"))
# A request on a connection that the engine is just closing may or may not have been accepted, so
# it cannot be sent again. Closing ours sooner than uvicorn's 5 s keeps that from happening.
_KEEP_ALIVE_S = 2.0
_CONNECT_TIMEOUT_S = 5.0
_MAX_HEADER_BYTES = 65_536
_DRAIN_S = 600.0
# Nothing of the request has left yet.
_NOT_ACCEPTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_log = logging.getLogger("agenttrace.gateway")


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    named = ",".join(headers.getall("connection", ())).lower().replace(" ", "").split(",")
    dropped = _HOP_HEADERS.union(named)
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in dropped)


def _error(status: int, kind: str, message: str) -> web.Response:
    """In a shape that OpenAI's and Anthropic's clients both show."""
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return web.json_response(
        body, status=status, headers={"Retry-After": "5"} if status == 429 else {}
    )


def _parsed(body: bytes) -> bytes | dict[str, Any]:
    """Parsing is half of the gateway's cost, and msgspec takes a third as long as the library's
    parser. It refuses half a surrogate pair, which cut tool output can hold and that one reads."""
    try:
        return msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError):
        return body


class Proxy:
    def __init__(
        self,
        gateway: Gateway,
        upstreams: Sequence[str],
        capacity_tokens: int,
        *,
        models: Path | None = None,
        log: Path | None = None,
    ) -> None:
        self._gateway, self._upstreams = gateway, upstreams
        self._capacity_tokens, self._models = capacity_tokens, models
        self._recorder = Recorder(gateway, log)
        self._turns: dict[Call, asyncio.Event] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_draining = False

    def application(self) -> web.Application:
        arguments = {
            "auto_decompress": False,
            "handler_cancellation": True,
            "max_field_size": _MAX_HEADER_BYTES,
        }
        limit = int(self._gateway.settings.max_body_bytes)
        app = web.Application(client_max_size=limit, handler_args=arguments)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_route("*", "/{path:.*}", self._forward)
        app.cleanup_ctx.append(self._running)
        app.on_shutdown.append(self._drain)
        return app

    def serve(self, host: str, port: int) -> None:
        """Until SIGINT or SIGTERM, and then until the requests under way have ended."""
        web.run_app(
            self.application(),
            host=host,
            port=port,
            backlog=1024,
            shutdown_timeout=_DRAIN_S,
            access_log=None,
            print=lambda banner: _log.info("%s", banner.splitlines()[0].strip("= ")),
        )

    async def _running(self, app: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_field_size=_MAX_HEADER_BYTES,
        ) as self._client:
            watches = (
                ReplicaWatch(self._gateway, replica, url, self._capacity_tokens)
                for replica, url in enumerate(self._upstreams)
            )
            checks = [functools.partial(watch.check, self._client) for watch in watches]
            if self._models is not None:
                checks.append(functools.partial(BundleWatch(self._gateway, self._models).check))
            await asyncio.gather(*(check() for check in checks))
            upkeep = asyncio.gather(*(repeat(check, self._release) for check in checks))
            yield
            upkeep.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await upkeep

    async def _drain(self, app: web.Application) -> None:
        self._is_draining = True
        self._release()

    async def _health(self, request: web.Request) -> web.Response:
        status = self._gateway.status()
        is_up = any(replica["is_up"] for replica in status["replicas"])
        return web.json_response(status, status=200 if is_up else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=self._recorder.metrics(), headers=headers)

    def _release(self) -> None:
        for call in self._gateway.release(everything=self._is_draining):
            if call in self._turns:
                self._turns[call].set()
        if self._timer is not None:
            self._timer.cancel()
        if (next_s := self._gateway.next_release_s) is not None:
            self._timer = asyncio.get_running_loop().call_later(next_s - time.time(), self._release)

    def _refuse(self, status: int, kind: str, message: str) -> web.Response:
        self._recorder.refused.labels(status).inc()
        return _error(status, kind, message)

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        is_model_call = request.method == "POST" and request.path.endswith(_MODEL_PATHS)
        try:
            body = await self._body(request)
            call = self._gateway.request(_parsed(body) if is_model_call else None, request.headers)
        except web.HTTPRequestEntityTooLarge:
            message = f"the gateway takes bodies of up to {request.client_max_size} bytes"
            return self._refuse(413, "request_too_large", f"{message} (max_body_bytes)")
        except GatewayFullError as error:
            return self._refuse(429, "rate_limit_error", str(error))
        status = None
        # A client that leaves cancels this task, at any await.
        try:
            turn = self._turns[call] = asyncio.Event()
            self._release()
            if call.replica is None:
                await turn.wait()
            response, status = await self._relay(request, body, call)
            return response
        finally:
            del self._turns[call]
            record = self._gateway.finish(call, status)
            self._release()
            if is_model_call:
                self._recorder.add(record)

    async def _body(self, request: web.Request) -> bytes:
        if (request.content_length or 0) > request.client_max_size:
            raise web.HTTPRequestEntityTooLarge(
                request.client_max_size, request.content_length or 0
            )
        return await request.read()

    async def _send(self, request: web.Request, body: bytes, call: Call) -> aiohttp.ClientResponse:
        tries_left = len(self._upstreams)
        while True:
            upstream = self._upstreams[call.replica or 0]
            try:
                return await self._client.request(
                    request.method,
                    URL(upstream + request.rel_url.raw_path_qs, encoded=True),
                    headers=_end_to_end(request.headers),
                    data=body or None,
                    allow_redirects=False,
                )
            except _NOT_ACCEPTED:
                _log.warning("%s takes no connections", upstream)
                tries_left -= 1
                if not (self._gateway.reroute(call) and tries_left):
                    raise

    async def _relay(
        self, request: web.Request, body: bytes, call: Call
    ) -> tuple[web.StreamResponse, int | None]:
        """Also gives the status, or None for a reply that was cut short."""
        try:
            answer = await self._send(request, body, call)
        except _NOT_ACCEPTED:
            return _error(503, "api_error", "no replica behind the gateway takes connections"), 503
        except aiohttp.ClientError:
            return _error(502, "api_error", "the replica failed before it answered"), 502
        headers = _end_to_end(answer.headers)
        response = web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)
        try:
            async with answer:
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    self._gateway.reply(call, chunk)
                    await response.write(chunk)
            await response.write_eof()
        except (aiohttp.ClientError, ConnectionError):
            # An orderly end would pass half a reply off as a whole one.
            if request.transport is not None:
                request.transport.close()
            return response, None
        return response, answer.status
