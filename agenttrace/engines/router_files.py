"""The commands of routers that read a configuration file. Each writes its files whole, in the
present folder, and then starts the router. JSON is also YAML, and fits on one line."""

import json
import re
import shlex
from typing import Any

from agenttrace.engines.placement import HOST, PORT, Place
from agenttrace.engines.recipes import checkpoint_of

_ROUTER_PORT, _PICKER_PORT, _EVENTS_PORT = 8080, 9002, 5557
_PREFIXES, _PICKING = "precise-prefix-cache-producer", "max-score-picker"
# Stands for a "$" of the user's own, which JSON then hides from the shell. No path has it.
_PLAIN_DOLLAR = "\0"
# Has vLLM tokenize prompts for llm-d, and tell it what is cached, under the replica's address.
LLM_D_REPLICA_FLAGS = (
    "--enable-scale-out --kv-events-config.enable_kv_cache_events true "
    f"--kv-events-config.publisher zmq --kv-events-config.endpoint tcp://$HOST1:{_EVENTS_PORT} "
    f"--kv-events-config.topic kv@{HOST}:{PORT}@{{checkpoint}}"
)


def _written(file: str, content: object) -> str:
    """The shell fills in the machines' addresses and the present folder, and nothing else."""
    text = content if isinstance(content, str) else json.dumps(content, separators=(",", ":"))
    text = text.replace(json.dumps(_PLAIN_DOLLAR).strip('"'), r"\u0024")
    quoted = re.sub(rf"\$HOST\d+|\$PWD|{re.escape(HOST)}", r"""'"\g<0>"'""", shlex.quote(text))
    return f"printf %s {quoted} > {file};"


def nginx(places: list[Place], balancing: str) -> str:
    """Bodies of any size stream both ways, and a reply may take an hour. It needs no root."""
    servers = "".join(f" server {one.address};" for one in places)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = (
        "daemon off; pid nginx.pid; events { worker_connections 16384; } http { access_log off; "
        f"{' '.join(f'{kind}_temp_path nginx-temp;' for kind in kinds)} "
        f"upstream replicas {{ {balancing}{servers} }} "
        f"server {{ listen {HOST}:{_ROUTER_PORT}; client_max_body_size 0; location / {{ "
        "proxy_pass http://replicas; proxy_http_version 1.1; proxy_request_buffering off; "
        "proxy_buffering off; proxy_read_timeout 1h; } } }"
    )
    return f'{_written("nginx.conf", config)} nginx -e stderr -p "$PWD" -c nginx.conf'


def tensorrt_llm_pools(places: list[Place], _: str) -> str:
    config: dict[str, Any] = {"hostname": HOST, "port": _ROUTER_PORT, "backend": "pytorch"}
    for key, role in (("context_servers", "prefill"), ("generation_servers", "decode")):
        urls = [one.address for one in places if one.group.plan.role == role]
        config[key] = {"num_instances": len(urls), "urls": urls}
    return f"{_written('servers.yaml', config)} trtllm-serve disaggregated -c servers.yaml"


def llm_d(places: list[Place], weights: str) -> str:
    """Without Kubernetes: Envoy asks llm-d's endpoint picker where each request goes."""
    scorers = dict(each.split("=") for each in weights.split())
    model = (checkpoint_of(places[0].group.model).name or "MODEL").replace("$", _PLAIN_DOLLAR)
    endpoints = [
        {"name": f"replica-{n}", "address": one.host, "port": str(one.port)}
        for n, one in enumerate(places)
    ]
    events = {"zmqEndpoint": f"tcp://$HOST1:{_EVENTS_PORT}", "discoverPods": False}
    plugins: dict[str, Any] = dict.fromkeys([*scorers, _PICKING, "single-profile-handler"]) | {
        "file-discovery": {"path": "$PWD/endpoints.yaml"},
        "token-producer": {"modelName": model, "vllm": {"url": f"http://{places[0].address}"}},
        _PREFIXES: {"kvEventsConfig": events},
        "prefix-cache-scorer": {"prefixMatchInfoProducerName": _PREFIXES},
    }
    profile = [{"pluginRef": name, "weight": float(weight)} for name, weight in scorers.items()]
    picker = {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [
            {"type": name} | ({"parameters": values} if values else {})
            for name, values in plugins.items()
        ],
        "schedulingProfiles": [{"name": "default", "plugins": [*profile, {"pluginRef": _PICKING}]}],
        "dataLayer": {"discovery": {"endpoints": {"pluginRef": "file-discovery"}}},
    }
    return (
        f"{_written('endpoints.yaml', {'endpoints': endpoints})} {_written('epp.yaml', picker)} "
        f"{_written('envoy.yaml', _envoy())} epp --config-file epp.yaml --pool-name replicas "
        f"--grpc-port {_PICKER_PORT} --secure-serving=false --metrics-endpoint-auth=false "
        "--tracing=false & envoy -c envoy.yaml"
    )


def _envoy() -> dict[str, Any]:
    def typed(kind: str, **values: Any) -> dict[str, Any]:
        config = {"@type": f"type.googleapis.com/envoy.extensions.filters.{kind}", **values}
        return {"name": f"envoy.filters.{kind.partition('.v3')[0]}", "typed_config": config}

    def at(host: str, port: int) -> dict[str, Any]:
        return {"address": {"socket_address": {"address": host, "port_value": port}}}

    modes = {"header": "SEND", "body": "FULL_DUPLEX_STREAMED", "trailer": "SEND"}
    asking = typed(
        "http.ext_proc.v3.ExternalProcessor",
        grpc_service={"envoy_grpc": {"cluster_name": "picker"}},
        processing_mode={
            f"{way}_{part}_mode": modes[part] for way in ("request", "response") for part in modes
        },
        message_timeout="3600s",
    )
    route = {"match": {"prefix": "/"}, "route": {"cluster": "picked", "timeout": "3600s"}}
    manager = typed(
        "network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="agents",
        stream_idle_timeout="3600s",
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        http_filters=[asking, typed("http.router.v3.Router")],
    )
    endpoints = [{"lb_endpoints": [{"endpoint": at("127.0.0.1", _PICKER_PORT)}]}]
    picker = {"name": "picker", "http2_protocol_options": {}}
    picker |= {"load_assignment": {"cluster_name": "picker", "endpoints": endpoints}}
    by_header = {"use_http_header": True, "http_header_name": "x-gateway-destination-endpoint"}
    picked = {"name": "picked", "type": "ORIGINAL_DST", "lb_policy": "CLUSTER_PROVIDED"}
    listener = at(HOST, _ROUTER_PORT) | {"filter_chains": [{"filters": [manager]}]}
    # By default Envoy refuses more than 1,024 requests at once.
    limits = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), 100_000)
    roomy = {"circuit_breakers": {"thresholds": [limits]}}
    clusters = [picker | roomy, picked | roomy | {"original_dst_lb_config": by_header}]
    return {"static_resources": {"listeners": [listener], "clusters": clusters}}
