"""The serving engines, and their own names for what agenttrace simulates. docs/capacity.md says
where each was checked."""

from agenttrace.engines import replica_commands as commands
from agenttrace.engines import router_files
from agenttrace.engines.support import Engine, Router, Support

_SESSION_HEADER = "the session's id in the {} header"
_SESSION_ID = _SESSION_HEADER.format("X-Session-ID")
_ROUTING_KEY = _SESSION_HEADER.format("X-SMG-Routing-Key")
_P2C_OF_REQUESTS = {"memory_weight": 0.0}

_NGINX = Router(router_files.nginx)
_SMG = Router(
    "smg launch --worker-urls {urls}",
    "smg launch --pd-disaggregation {bootstrapped_prefills} {decodes}",
    "--dp-aware",
)
_LEAST_CONNECTIONS = Support("least_conn;", program=_NGINX)
_GATEWAY_ROUTERS = {
    "cache-aware": Support(
        "--policy cache_aware --cache-threshold <match_threshold> --balance-abs-threshold "
        "<balance_requests> --balance-rel-threshold <balance_ratio> --max-tree-size <tree_tokens>",
        # The router counts characters.
        conversions={"tree_tokens": lambda tokens: 4 * tokens},
    ),
    "round-robin": Support("--policy round_robin"),
    "random": Support("--policy random"),
    "least-loaded": _LEAST_CONNECTIONS,
}
_OURS = Router("agenttrace-gateway {upstreams}")
_OUR_FLAGS = "--active-s <active_s> --move-gap <move_gap>"
_LRU_ALONE = {"lru": Support()}
_VLLM_QUEUES = {
    "fcfs": Support(),
    "longest-prefix": Support(
        replica="--cache-aware-admission-window <window> --cache-aware-admission-threshold 0"
    ),
}

_VLLM = Engine(
    "vllm",
    {
        "policy": {**_LRU_ALONE, "reuse": Support(is_plugin=True)},
        "queue": {**_VLLM_QUEUES, "slack": Support(is_plugin=True)},
        "router": {
            **_GATEWAY_ROUTERS,
            "p2c": Support("--policy power_of_two", built_in=_P2C_OF_REQUESTS),
            "consistent-hash": Support("--policy consistent_hash", _SESSION_ID),
            "sticky": Support("--policy sticky_least_loaded", _SESSION_ID),
            "gateway": Support(
                _OUR_FLAGS,
                replica="--enable-prompt-tokens-details --enable-force-include-usage",
                program=_OURS,
            ),
            "llm-d": Support(
                "prefix-cache-scorer=<prefix_weight> queue-scorer=<queue_weight> "
                "kv-cache-utilization-scorer=<memory_weight>",
                replica=router_files.LLM_D_REPLICA_FLAGS,
                # A replica's ranks would all report their caches under one address.
                program=Router(router_files.llm_d, by_rank=None),
            ),
        },
    },
    Router(
        "vllm-router --worker-urls {urls}",
        "vllm-router --vllm-pd-disaggregation {prefills} {decodes}",
        "--intra-node-data-parallel-size {ranks}",
    ),
    commands.vllm,
    commands.vllm_notes,
)

_SGLANG = Engine(
    "sglang",
    {
        "policy": {
            "lru": Support(replica="--radix-eviction-policy lru"),
            "lfu": Support(replica="--radix-eviction-policy lfu"),
            "slru": Support(
                replica="--radix-eviction-policy slru --radix-eviction-policy-config "
                """'{"protected_threshold":<hits>}'""",
                # SGLang counts the insert as a hit.
                conversions={"hits": lambda hits: hits + 1},
            ),
            "tlru": Support(
                replica="--radix-eviction-policy tlru --radix-eviction-policy-config "
                """'{"threshold":<threshold_tokens>,"""
                """"next_prompt_estimate":<next_prompt_tokens>}'""",
                built_in={"retire_s": 0.0},
            ),
        },
        "queue": {"fcfs": Support(), "longest-prefix": Support(replica="--schedule-policy lpm")},
        "router": {
            **_GATEWAY_ROUTERS,
            "gateway": Support(
                _OUR_FLAGS,
                replica="--enable-cache-report --stream-response-default-include-usage "
                "--enable-metrics",
                program=_OURS,
            ),
            "prefix-hash": Support(
                "--policy prefix_hash --prefix-token-count <prefix_tokens> "
                "--prefix-hash-load-factor <load_factor> --prefix-hash-balance-abs-threshold 0",
                program=_SMG,
            ),
            "consistent-hash": Support("--policy consistent_hashing", _ROUTING_KEY, program=_SMG),
            "sticky": Support("--policy manual --assignment-mode min_load", _ROUTING_KEY),
        },
    },
    Router(
        "python -m sglang_router.launch_router --worker-urls {urls}",
        "python -m sglang_router.launch_router --pd-disaggregation "
        "{bootstrapped_prefills} {decodes}",
        "--dp-aware",
    ),
    commands.sglang,
    commands.sglang_notes,
)

_DYNAMO = Engine(
    "dynamo",
    {
        "policy": _LRU_ALONE,
        "queue": _VLLM_QUEUES,
        "router": {
            "dynamo": Support(
                "--router-mode kv --router-prefill-load-scale <prefill_weight> "
                "--router-host-cache-hit-weight <host_credit> "
                "--router-disk-cache-hit-weight <disk_credit>"
            ),
            "round-robin": Support("--router-mode round-robin"),
            "random": Support("--router-mode random"),
            "least-loaded": Support("--router-mode least-loaded"),
            "p2c": Support("--router-mode power-of-two", built_in=_P2C_OF_REQUESTS),
            "sticky": Support(
                "--router-mode least-loaded --router-session-affinity-ttl-secs 86400",
                _SESSION_HEADER.format("X-Dynamo-Session-ID"),
            ),
            "ppd": Support(
                "--router-mode kv --router-conditional-disagg --router-conditional-disagg-config "
                """'{"eff_isl_threshold":<append_tokens>}'"""
            ),
        },
    },
    Router("python -m dynamo.frontend", "python -m dynamo.frontend"),
    commands.dynamo,
    commands.vllm_notes,
)

_TENSORRT_LLM = Engine(
    "tensorrt-llm",
    {
        "policy": {
            **_LRU_ALONE,
            "learned-hints": Support(
                hint="a kv_cache_retention_config, through the LLM API, made from "
                "agenttrace_predictors' hints(threshold=<threshold>).tensorrt_llm()",
                # The V2 manager, which is the default for several models, may ignore retention.
                replica='"use_kv_cache_manager_v2": false',
            ),
        },
        "queue": {"fcfs": Support()},
        "router": {
            "round-robin": Support(),
            "random": Support("random;", program=_NGINX),
            "least-loaded": _LEAST_CONNECTIONS,
            "consistent-hash": Support(
                "hash $http_x_session_id consistent;", _SESSION_ID, program=_NGINX
            ),
        },
    },
    Router(router_files.nginx, router_files.tensorrt_llm_pools),
    commands.tensorrt_llm,
    commands.tensorrt_llm_notes,
)

ENGINES = {engine.name: engine for engine in (_VLLM, _SGLANG, _DYNAMO, _TENSORRT_LLM)}
