"""What the proxy tells of itself: its log of requests, and its Prometheus metrics."""

import json
import logging
import time
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from agenttrace_predictors.gateway.policy import Gateway

_SECONDS = (0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600)
_OF_REPLICAS = {
    "is_up": "1 while the replica gets requests",
    "capacity_tokens": "KV memory that the rule counts on",
    "room_tokens": "What a cold request could take without evicting a pinned context",
    "running_requests": "Requests sent and not finished",
}
_log = logging.getLogger("agenttrace.gateway")


class Recorder:
    def __init__(self, gateway: Gateway, log_folder: Path | None) -> None:
        self._gateway, self._log_folder = gateway, log_folder
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "agenttrace_gateway", "registry": self._registry}
        self.refused = Counter("refused", "Requests refused at a limit", ["status"], **own)
        self._requests = Counter("requests", "Requests that have ended", ["arm", "outcome"], **own)
        self._cold = Counter("cold_requests", "Those that the rule would hold", ["arm"], **own)
        self._tokens = Counter("tokens", "Tokens, as replies report them", ["arm", "kind"], **own)
        self._lost_lines = Counter("lost_log_lines", "Lines that could not be written", **own)
        self._is_losing_lines = False
        self._seconds = {
            field: Histogram(f"{field[:-2]}_seconds", about, ["arm"], buckets=_SECONDS, **own)
            for field, about in (("held_s", "Time held"), ("first_token_s", "TTFT, with the hold"))
        }
        self._replicas = {
            name: Gauge(f"replica_{name}", about, ["replica"], **own)
            for name, about in _OF_REPLICAS.items()
        }
        for name, about, value in (
            ("sessions", "Contexts remembered", lambda: gateway.status()["sessions"]),
            ("held_requests", "Requests held now", lambda: gateway.status()["held"]),
            ("has_bundle", "1 while pins follow a bundle", lambda: gateway.bundle is not None),
            ("failed_predictions", "Since the start", lambda: gateway.failed_predictions),
        ):
            Gauge(name, about, **own).set_function(value)

    def add(self, record: dict[str, Any]) -> None:
        arm = record["arm"]
        self._requests.labels(arm, "failed" if record["failed"] else "served").inc()
        self._cold.labels(arm).inc(arm != "unread" and record["rule_replica"] is None)
        for kind in ("input", "cached", "output"):
            self._tokens.labels(arm, kind).inc(record[f"{kind}_tokens"] or 0)
        for field, histogram in self._seconds.items():
            if record[field] is not None:
                histogram.labels(arm).observe(record[field])
        if self._log_folder is not None:
            self._write(self._log_folder, record)

    def metrics(self) -> bytes:
        for replica, row in enumerate(self._gateway.status()["replicas"]):
            for name, gauge in self._replicas.items():
                gauge.labels(replica).set(row[name])
        return generate_latest(self._registry)

    def _write(self, folder: Path, record: dict[str, Any]) -> None:
        """A file for each UTC day. It is opened for each line, so it may be moved at any time."""
        path = folder / time.strftime("gateway-%Y-%m-%d.jsonl", time.gmtime(record["end_s"]))
        try:
            with path.open("a", encoding="ascii") as file:
                file.write(json.dumps(record, separators=(",", ":")) + "\n")
            self._is_losing_lines = False
        except OSError as error:
            self._lost_lines.inc()
            if not self._is_losing_lines:
                _log.warning("cannot write %s: %s", path, error.strerror)
            self._is_losing_lines = True
