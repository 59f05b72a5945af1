"""The command that starts one replica, in each engine's own flags."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from agenttrace.engines.placement import BOOTSTRAP_PORT, HOST, PORT
from agenttrace.engines.recipes import Parsers, checkpoint_of, needs_remote_code, parsers_of
from agenttrace.experiment.cluster.group import Group
from agenttrace.experiment.options import EXCLUSIVE, MAX_RUNNING
from agenttrace.hardware.deployment import Deployment

_CAP_IS_VLLMS = "the cap on them is vLLM's, and this command does not set it"
_LISTEN = f"--host {HOST} --port {PORT}"
_NIXL_CHANNEL = f"VLLM_NIXL_SIDE_CHANNEL_HOST={HOST} VLLM_NIXL_SIDE_CHANNEL_PORT=5600"


@dataclass(frozen=True)
class Replica:
    """What an engine is started with."""

    group: Group
    # The physical memory of its host tier.
    host_bytes: int = 0
    # What the design's parts ask of the engine.
    flags: tuple[str, ...] = ()

    @property
    def deployment(self) -> Deployment:
        return self.group.deployment

    @property
    def role(self) -> str:
        return self.group.plan.role

    @property
    def rank_tokens(self) -> int:
        """The KV of each data-parallel rank, or 0 for all that fits."""
        is_given = self.group.plan.capacity is not None
        return is_given * self.group.capacity_tokens // self.deployment.data_parallel

    @property
    def caps_long_prefills(self) -> bool:
        return self.group.plan.long_prefill_tokens < self.group.plan.step_tokens

    @property
    def max_running(self) -> int:
        """For each rank, or 0 to leave it to the engine. A step needs a token for each request."""
        plan = self.group.plan
        return 0 if plan.max_running == MAX_RUNNING else min(plan.max_running, plan.step_tokens)

    @property
    def quantizes_on_loading(self) -> bool:
        return checkpoint_of(self.deployment.model).needs_quantizing

    @property
    def checkpoint(self) -> str:
        return shlex.quote(checkpoint_of(self.deployment.model).name or "MODEL")

    @property
    def parsers(self) -> Parsers:
        return parsers_of(self.deployment.model)

    @property
    def own_drafts(self) -> int:
        """The tokens that a step drafts with the checkpoint's own layers for that."""
        drafts = self.group.speculation
        return drafts.draft_tokens if drafts and self.deployment.model.shape.draft_layers else 0


def _words(*words: object) -> str:
    return " ".join(str(word) for word in words if word)


def _quoted(value: Any) -> str:
    return f"'{json.dumps(value, separators=(',', ':'))}'"


def _connector(name: str, role: str = "both", **extra: Any) -> dict[str, Any]:
    kv_role = {"both": "kv_both", "prefill": "kv_producer", "decode": "kv_consumer"}[role]
    more = {"kv_connector_extra_config": extra} if extra else {}
    return {"kv_connector": name, "kv_role": kv_role, **more}


def _vllm_flags(replica: Replica, **offloading: Any) -> str:
    deployment, group = replica.deployment, replica.group
    connectors = [] if replica.role == "both" else [_connector("NixlConnector", replica.role)]
    if replica.host_bytes:
        rank_bytes = replica.host_bytes // deployment.data_parallel
        connectors.append(
            _connector("OffloadingConnector", cpu_bytes_to_use=rank_bytes, **offloading)
        )
    if len(connectors) > 1:
        connectors = [_connector("MultiConnector", connectors=connectors)]
    gpu_bytes = replica.rank_tokens * deployment.kv_bytes_per_token_per_gpu
    drafting = {"method": "mtp", "num_speculative_tokens": replica.own_drafts}
    longest = group.context_limit if group.holds_a_context else "auto"
    return _words(
        needs_remote_code(deployment.model) and "--trust-remote-code",
        f"--tensor-parallel-size {deployment.tensor_parallel}",
        deployment.data_parallel > 1 and f"--data-parallel-size {deployment.data_parallel}",
        deployment.expert_parallel > 1 and "--enable-expert-parallel",
        replica.group.machines > 1
        and f"--nnodes {replica.group.machines} --node-rank $RANK --master-addr $HEAD",
        replica.quantizes_on_loading and "--quantization fp8",
        f"--kv-cache-dtype {'fp8' if deployment.model.kv_dtype == 'fp8' else 'bfloat16'}",
        longest and f"--max-model-len {longest}",
        f"--max-num-batched-tokens {group.plan.step_tokens} --enable-prefix-caching",
        replica.caps_long_prefills
        and f"--long-prefill-token-threshold {group.plan.long_prefill_tokens}",
        replica.max_running and f"--max-num-seqs {replica.max_running}",
        gpu_bytes and f"--kv-cache-memory-bytes {gpu_bytes}",
        replica.own_drafts and f"--speculative-config {_quoted(drafting)}",
        *(flag.replace("{checkpoint}", replica.checkpoint) for flag in replica.flags),
        *(f"--kv-transfer-config {_quoted(connector)}" for connector in connectors),
    )


def _mode(replica: Replica) -> str:
    return "" if replica.role == "both" else f"--disaggregation-mode {replica.role}"


def vllm(replica: Replica) -> str:
    tools, reasoning, *_ = replica.parsers
    return _words(
        replica.role != "both" and _NIXL_CHANNEL,
        f"vllm serve {replica.checkpoint} {_LISTEN}",
        tools and f"--enable-auto-tool-choice --tool-call-parser {tools}",
        reasoning and f"--reasoning-parser {reasoning}",
        _vllm_flags(replica),
    )


def dynamo(replica: Replica) -> str:
    *_, tools, reasoning = replica.parsers
    events = {"enable_kv_cache_events": True, "publisher": "zmq", "endpoint": "tcp://*:20080"}
    return _words(
        replica.role != "both" and _NIXL_CHANNEL,
        f"PYTHONHASHSEED=0 python -m dynamo.vllm --model {replica.checkpoint}",
        tools and f"--dyn-tool-call-parser {tools}",
        reasoning and f"--dyn-reasoning-parser {reasoning}",
        _mode(replica),
        _vllm_flags(replica, self_describing_kv_events=True),
        f"--kv-events-config {_quoted(events | {'topic': 'kv-events'})}",
    )


def sglang(replica: Replica) -> str:
    deployment, group = replica.deployment, replica.group
    gpu_gb = replica.host_bytes // deployment.gpus // 10**9
    return _words(
        f"python -m sglang.launch_server --model-path {replica.checkpoint} {_LISTEN}",
        "--tool-call-parser auto --reasoning-parser auto",
        needs_remote_code(deployment.model) and "--trust-remote-code",
        # Its tensor parallelism counts all the GPUs, and attention's ranks divide them.
        f"--tp-size {deployment.gpus}",
        deployment.data_parallel > 1 and f"--attn-dp-size {deployment.data_parallel}",
        deployment.expert_parallel > 1 and f"--ep-size {deployment.expert_parallel}",
        replica.group.machines > 1
        and f"--nnodes {replica.group.machines} --node-rank $RANK --dist-init-addr $HEAD:20000",
        replica.quantizes_on_loading and "--quantization fp8",
        f"--kv-cache-dtype {'fp8_e4m3' if deployment.model.kv_dtype == 'fp8' else 'bf16'}",
        group.context_limit and f"--context-length {group.context_limit}",
        f"--chunked-prefill-size {group.plan.step_tokens * deployment.data_parallel}",
        replica.max_running
        and f"--max-running-requests {replica.max_running * deployment.data_parallel}",
        replica.own_drafts
        and f"--speculative-algorithm NEXTN --speculative-num-steps {replica.own_drafts} "
        f"--speculative-eagle-topk 1 --speculative-num-draft-tokens {replica.own_drafts + 1}",
        _mode(replica),
        replica.role == "prefill" and f"--disaggregation-bootstrap-port {BOOTSTRAP_PORT}",
        # Without it a decoder caches no prefixes, and refuses a host tier.
        replica.role == "decode" and "--disaggregation-decode-enable-radix-cache",
        *replica.flags,
        replica.rank_tokens and f"--max-total-tokens {replica.rank_tokens}",
        gpu_gb and f"--enable-hierarchical-cache --hicache-size {gpu_gb}",
        gpu_gb and group.plan.host_mode == EXCLUSIVE and "--hicache-write-policy write_back",
    )


def tensorrt_llm(replica: Replica) -> str:
    """Its ``flags`` are settings of the KV cache, each a member of a JSON object."""
    deployment, group = replica.deployment, replica.group
    cache = {
        "enable_block_reuse": True,
        "dtype": deployment.model.kv_dtype == "fp8" and "fp8",
        "max_tokens": replica.rank_tokens,
        "host_cache_size": replica.host_bytes // deployment.gpus,
    }
    config = {
        "kv_cache_config": _given(cache) | json.loads(f"{{{','.join(replica.flags)}}}"),
        "enable_chunked_prefill": True,
        "enable_attention_dp": deployment.data_parallel > 1,
        "cache_transceiver_config": replica.role != "both" and {"backend": "DEFAULT"},
        "disable_overlap_scheduler": replica.role == "prefill",
        "speculative_config": replica.own_drafts
        and {"decoding_type": "MTP", "num_nextn_predict_layers": replica.own_drafts},
    }
    # JSON is YAML too.
    file = "engine.yaml" if replica.role == "both" else f"{replica.role}.yaml"
    return _words(
        f"echo '{json.dumps(_given(config))}' > {file};",
        replica.group.machines > 1 and "trtllm-llmapi-launch",
        f"trtllm-serve {replica.checkpoint} {_LISTEN} --tp_size {deployment.gpus}",
        # It goes by the model's type, which Qwen's coders share with models of another format.
        f"--tool_parser {'qwen3_coder' if replica.parsers.tools == 'qwen3_coder' else 'auto'}",
        needs_remote_code(deployment.model) and "--trust_remote_code",
        deployment.expert_parallel > 1 and f"--ep_size {deployment.expert_parallel}",
        group.context_limit and f"--max_seq_len {group.context_limit}",
        replica.max_running and f"--max_batch_size {replica.max_running}",
        f"--max_num_tokens {group.plan.step_tokens} --config {file}",
    )


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def vllm_notes(replica: Replica) -> dict[str, str]:
    """What the command alone does not say, by subject."""
    deployment, notes = replica.deployment, {}
    if replica.group.machines > 1:
        notes["machines"] = f"{_on_each_machine(replica)}, and --headless on all but that"
    if deployment.expert_parallel not in (1, deployment.gpus):
        notes["experts"] = f"vLLM spreads them over all {deployment.gpus} GPUs, unlike this plan"
    if not replica.parsers.tools:
        notes["tool calls"] = "we know no parser for this model, so add the flags of its recipe"
    if replica.parsers.tools in ("deepseek_v3", "deepseek_v31"):
        notes["tool calls"] = "add the --chat-template for this model from vLLM's examples folder"
    if not replica.group.holds_a_context:
        notes["context"] = "a rank's KV is smaller than the model's context, so that is cut to fit"
    return notes


def sglang_notes(replica: Replica) -> dict[str, str]:
    notes = {"machines": _on_each_machine(replica)} if replica.group.machines > 1 else {}
    if replica.caps_long_prefills:
        notes["long prefills"] = _CAP_IS_VLLMS
    if replica.role == "decode" and replica.host_bytes and replica.deployment.model.window_tokens:
        notes["decoders"] = "SGLang refuses a host tier on them for a sliding-window model"
    return notes


def tensorrt_llm_notes(replica: Replica) -> dict[str, str]:
    deployment, notes = replica.deployment, {}
    if replica.group.machines > 1:
        count = replica.group.machines
        notes["machines"] = f"start {deployment.gpus} MPI ranks on {count} machines"
    if replica.caps_long_prefills:
        notes["long prefills"] = _CAP_IS_VLLMS
    if replica.quantizes_on_loading:
        notes["weights"] = "serve a checkpoint with fp8 weights in place of this one"
    if deployment.data_parallel not in (1, deployment.gpus):
        notes["attention"] = "TensorRT-LLM gives each GPU a rank of its own, unlike this plan"
    return notes


def _on_each_machine(replica: Replica) -> str:
    return (
        f"run it on each of a replica's {replica.group.machines} machines, with RANK counted "
        "from 0 and HEAD the address of the first"
    )
