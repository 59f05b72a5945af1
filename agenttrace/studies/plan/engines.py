"""The serving engines, and their own names for what agenttrace simulates. docs/planning.md says
where each was checked."""

import json
import math
from typing import Any

from agenttrace.base.errors import unknown_name
from agenttrace.studies.plan.support import Engine, Replica, Support

_SESSION_HEADER = "the session's id in the {} header"
_CACHE_AWARE = Support(
    "--policy cache_aware --cache-threshold <match_threshold> --balance-abs-threshold "
    "<balance_requests> --balance-rel-threshold <balance_ratio>"
)
# The engines' own power of two counts requests alone.
_NO_MEMORY_TERM = {"memory_weight": 0.0}
_NGINX = "nginx, in the upstream block:"
_LEAST_CONNECTIONS = Support("least_conn;", program=_NGINX)
_GATEWAY_ROUTERS = {
    "cache-aware": _CACHE_AWARE,
    "round-robin": Support("--policy round_robin"),
    "random": Support("--policy random"),
    "least-loaded": _LEAST_CONNECTIONS,
    "p2c": Support("--policy power_of_two", built_in=_NO_MEMORY_TERM),
}


def _words(*words: object) -> str:
    return " ".join(str(word) for word in words if word)


def _quoted(value: Any) -> str:
    return f"'{json.dumps(value, separators=(',', ':'))}'"


def _connector(name: str, **extra: Any) -> dict[str, Any]:
    more = {"kv_connector_extra_config": extra} if extra else {}
    return {"kv_connector": name, "kv_role": "kv_both", **more}


def _vllm_flags(replica: Replica, **offloading: Any) -> str:
    connectors = [_connector("NixlConnector")] * (replica.role != "both")
    if replica.host_tokens:
        host = {"cpu_bytes_to_use": replica.host_bytes_per_gpu * replica.gpus, **offloading}
        connectors.append(_connector("OffloadingConnector", **host))
    if len(connectors) > 1:
        connectors = [_connector("MultiConnector", connectors=connectors)]
    gpu_bytes = (replica.capacity_tokens or 0) * replica.kv_bytes_per_token_per_gpu
    return _words(
        f"--tensor-parallel-size {replica.gpus} --enable-prefix-caching",
        gpu_bytes and f"--kv-cache-memory-bytes {gpu_bytes}",
        *(f"--kv-transfer-config {_quoted(connector)}" for connector in connectors),
    )


def _vllm(replica: Replica) -> str:
    return f"vllm serve MODEL {_vllm_flags(replica)}"


def _mode(replica: Replica) -> str:
    return "" if replica.role == "both" else f"--disaggregation-mode {replica.role}"


def _dynamo(replica: Replica) -> str:
    events = {
        "publisher": "zmq",
        "topic": "kv-events",
        "endpoint": "tcp://*:20080",
        "enable_kv_cache_events": True,
    }
    return _words(
        "PYTHONHASHSEED=0 python -m dynamo.vllm --model MODEL",
        _mode(replica),
        _vllm_flags(replica, self_describing_kv_events=True),
        f"--kv-events-config {_quoted(events)}",
    )


def _sglang(replica: Replica) -> str:
    rank_gb = math.ceil(replica.host_bytes_per_gpu / 1e9)
    return _words(
        f"python -m sglang.launch_server --model-path MODEL --tp-size {replica.gpus}",
        _mode(replica),
        replica.eviction,
        replica.capacity_tokens and f"--max-total-tokens {replica.capacity_tokens}",
        rank_gb and f"--enable-hierarchical-cache --hicache-size {rank_gb}",
    )


def _tensorrt_llm(replica: Replica) -> str:
    cache: dict[str, Any] = {"enable_block_reuse": True}
    if replica.capacity_tokens:
        cache["max_tokens"] = replica.capacity_tokens
    if replica.host_tokens:
        cache["host_cache_size"] = replica.host_bytes_per_gpu
    config: dict[str, Any] = {"kv_cache_config": cache}
    if replica.role != "both":
        config["cache_transceiver_config"] = {"backend": "DEFAULT"}
    if replica.role == "prefill":
        config["disable_overlap_scheduler"] = True
    # JSON is YAML too.
    file = "engine.yaml" if replica.role == "both" else f"{replica.role}.yaml"
    command = f"trtllm-serve MODEL --tp_size {replica.gpus} --config {file}"
    return f"echo '{json.dumps(config)}' > {file}; {command}"


ENGINES = {
    engine.name: engine
    for engine in (
        Engine(
            "vllm",
            {"lru": Support()},
            {
                **_GATEWAY_ROUTERS,
                "consistent-hash": Support(
                    "--policy consistent_hash", _SESSION_HEADER.format("X-Session-ID")
                ),
                "llm-d": Support(
                    "precise-prefix-cache-scorer <prefix_weight>, queue-scorer <queue_weight>, "
                    "kv-cache-utilization-scorer <memory_weight>",
                    program="llm-d, with these weights in its scheduling profile:",
                ),
            },
            _vllm,
            "vllm-router --worker-urls URLS",
            "vllm-router --vllm-pd-disaggregation --prefill URL --decode URL",
        ),
        Engine(
            "sglang",
            {
                "lru": Support("--radix-eviction-policy lru"),
                "lfu": Support("--radix-eviction-policy lfu"),
                "slru": Support(
                    "--radix-eviction-policy slru --radix-eviction-policy-config "
                    """'{"protected_threshold":<hits>}'"""
                ),
                "tlru": Support(
                    "--radix-eviction-policy tlru --radix-eviction-policy-config "
                    """'{"threshold":<threshold_tokens>,"""
                    """"next_prompt_estimate":<next_prompt_tokens>}'""",
                    built_in={"retire_s": 0.0},
                ),
            },
            {
                **_GATEWAY_ROUTERS,
                "prefix-hash": Support(
                    "--policy prefix_hash --prefix-token-count <prefix_tokens> "
                    "--prefix-hash-load-factor <load_factor>"
                ),
                "consistent-hash": Support(
                    "--policy consistent_hashing", _SESSION_HEADER.format("X-SMG-Routing-Key")
                ),
                "sticky": Support(
                    "--policy manual --assignment-mode min_load",
                    _SESSION_HEADER.format("X-SMG-Routing-Key"),
                ),
            },
            _sglang,
            "python -m sglang_router.launch_router --worker-urls URLS",
            "python -m sglang_router.launch_router --pd-disaggregation --prefill URL --decode URL",
        ),
        Engine(
            "dynamo",
            {"lru": Support()},
            {
                "dynamo": Support(
                    "--router-mode kv --router-prefill-load-scale <prefill_weight> "
                    "--router-host-cache-hit-weight <host_credit> "
                    "--router-disk-cache-hit-weight <disk_credit>"
                ),
                "round-robin": Support("--router-mode round-robin"),
                "random": Support("--router-mode random"),
                "least-loaded": Support("--router-mode least-loaded"),
                "p2c": Support("--router-mode power-of-two", built_in=_NO_MEMORY_TERM),
            },
            _dynamo,
            "python -m dynamo.frontend",
            "python -m dynamo.frontend",
        ),
        Engine(
            "tensorrt-llm",
            {
                "lru": Support(),
                "learned-hints": Support(
                    hint="a kv_cache_retention_config, through the LLM API, made from "
                    "agenttrace_predictors' hints(threshold=<threshold>).tensorrt_llm()"
                ),
            },
            {
                "round-robin": Support("the replicas, and no directive", program=_NGINX),
                "random": Support("random;", program=_NGINX),
                "least-loaded": _LEAST_CONNECTIONS,
                "consistent-hash": Support(
                    "hash $http_x_session_id consistent;",
                    _SESSION_HEADER.format("X-Session-ID"),
                    program=_NGINX,
                ),
            },
            _tensorrt_llm,
            "",
            "trtllm-serve disaggregated -c SERVERS.yaml",
            split_routers=("round-robin",),
        ),
    )
}


def find_engine(name: str) -> Engine:
    if name not in ENGINES:
        raise unknown_name("engine", name, ENGINES)
    return ENGINES[name]
