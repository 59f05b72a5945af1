"""The plug-in's log and metrics. The scheduler has a process of its own, so these join vLLM's at
/metrics only where PROMETHEUS_MULTIPROC_DIR is set."""

import logging

from prometheus_client import Counter, Gauge

# vLLM prints the messages of loggers below its own.
log = logging.getLogger("vllm.agenttrace")

ACTIVE = Gauge("agenttrace_active", "1, or 0 once it schedules as stock vLLM does.")
BUNDLE_LOADS = Gauge("agenttrace_bundle_loads", "Bundles loaded since the start.")
TOKEN_SECONDS = Gauge(
    "agenttrace_prefill_token_seconds", "The learned cost of a prompt's first token."
)
REQUESTS = Counter("agenttrace_requests", "Ended requests, by the target missed.", ["missed"])


def give_up(error: Exception) -> None:
    """A ValueError is a refusal. Any other is a fault, so its traceback is logged too."""
    trace = None if isinstance(error, ValueError) else error
    log.warning("agenttrace schedules as stock vLLM does from now on: %s", error, exc_info=trace)
    ACTIVE.set(0)
