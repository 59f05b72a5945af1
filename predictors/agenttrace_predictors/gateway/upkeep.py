"""What the proxy watches between requests: its replicas' health and memory, and its bundle."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from agenttrace_predictors.bundle import MANIFEST, Bundle, load
from agenttrace_predictors.gateway.policy import Gateway

CHECK_INTERVAL_S = 2.0
_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=10)
# One slow answer from a busy engine is no reason to give up its whole cache.
_FAILURES_UNTIL_DOWN = 3
_VLLM_METRIC, _SGLANG_METRIC = "vllm:cache_config_info", "sglang:max_total_num_tokens"
_log = logging.getLogger("agenttrace.gateway")


def reported_kv_tokens(metrics: str) -> int | None:
    """The KV memory in a scrape of vLLM or SGLang. Of several ranks, the smallest."""
    lines = (
        line for line in metrics.split("\n") if line.startswith((_VLLM_METRIC, _SGLANG_METRIC))
    )
    sizes = []
    with contextlib.suppress(ValueError, KeyError, OverflowError):
        for family in text_string_to_metric_families("\n".join(lines)):
            for name, labels, value, *_ in family.samples:
                if name == _SGLANG_METRIC:
                    sizes.append(int(value))
                elif labels.get("kv_cache_size_tokens", "").isdigit():
                    sizes.append(int(labels["kv_cache_size_tokens"]))
                else:
                    sizes.append(int(labels["num_gpu_blocks"]) * int(labels["block_size"]))
    return min((size for size in sizes if size > 0), default=None)


class ReplicaWatch:
    def __init__(self, gateway: Gateway, replica: int, url: str, capacity_tokens: int) -> None:
        self._gateway, self._replica, self._url = gateway, replica, url
        self._given_tokens = capacity_tokens
        # One that has never answered gets no such patience.
        self._failures = _FAILURES_UNTIL_DOWN
        self._has_been_sized = False

    async def check(self, client: aiohttp.ClientSession) -> None:
        was_up = self._gateway.status()["replicas"][self._replica]["is_up"]
        status, _ = await self._get(client, "/health")
        # A server with no such page, or one that wants a key for it, is alive all the same.
        if status is None or status >= 500:
            self._failures += 1
            self._has_been_sized = False
            if was_up and self._failures >= _FAILURES_UNTIL_DOWN:
                _log.warning("%s is down", self._url)
                self._gateway.set_replica(self._replica, is_up=False)
            return
        self._failures = 0
        # A replica that was away may have come back with another size.
        if not (was_up and self._has_been_sized):
            await self._read_size(client)
            self._gateway.set_replica(self._replica, is_up=True)

    async def _read_size(self, client: aiohttp.ClientSession) -> None:
        status, metrics = await self._get(client, "/metrics")
        self._has_been_sized = status is not None
        reported = reported_kv_tokens(metrics)
        tokens = min(reported or self._given_tokens, self._given_tokens)
        self._gateway.set_replica(self._replica, capacity_tokens=tokens)
        said = f"{reported:,} tokens of KV" if reported else "no KV size"
        _log.info("%s is up and reports %s; counting on %s", self._url, said, f"{tokens:,}")

    async def _get(self, client: aiohttp.ClientSession, path: str) -> tuple[int | None, str]:
        try:
            url = self._url + path
            async with client.get(url, timeout=_PROBE_TIMEOUT, allow_redirects=False) as answer:
                return answer.status, (await answer.read()).decode(errors="replace")
        except (aiohttp.ClientError, TimeoutError):
            return None, ""


class BundleWatch:
    """Loads the folder's bundle whenever its manifest changes. A bad one changes nothing."""

    def __init__(self, gateway: Gateway, folder: Path) -> None:
        self._gateway, self._folder = gateway, folder
        self._manifest: bytes | None = None
        self._complaint = ""

    async def check(self) -> None:
        try:
            bundle = await asyncio.to_thread(self._load_if_changed)
        # ONNX Runtime's errors share no narrower class.
        except Exception as error:
            if str(error) != self._complaint:
                pins = "the last bundle" if self._gateway.bundle else "a fixed pin"
                _log.warning("cannot use the bundle, so going on with %s: %s", pins, error)
            self._complaint = str(error)
            return
        if bundle is not None:
            self._gateway.bundle, self._complaint = bundle, ""
            _log.info("pins follow the bundle in %s", self._folder)

    def _load_if_changed(self) -> Bundle | None:
        manifest = (self._folder / MANIFEST).read_bytes()
        if manifest == self._manifest:
            return None
        bundle = load(self._folder)
        # Only a bundle that does not load is tried again, since it may be half copied.
        self._manifest = manifest
        bundle["return-time"].predict()
        return bundle


async def repeat(check: Callable[[], Awaitable[None]], after_each: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(CHECK_INTERVAL_S)
        await check()
        after_each()
