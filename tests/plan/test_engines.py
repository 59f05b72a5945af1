import json
import shlex

import pytest

import agenttrace
from agenttrace.engines.registry import ENGINES
from agenttrace.engines.settings import engine_settings
from agenttrace.engines.support import HINT, MARKS, ORACLE, PATCH, PLUGIN, STOCK
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, TierPlan, uniform_plan
from agenttrace.experiment.cluster.rules import Rule
from agenttrace.experiment.cluster.scenario import REGISTRIES, Design
from agenttrace.hardware.models import presets
from agenttrace_predictors.gateway.command import _parser
from agenttrace_predictors.plugin.models import Models
from support.stores import hashed_request, store_of

KV_BYTES_PER_TOKEN = 327_680


def test_every_policy_and_router_has_a_mark_on_every_engine():
    entries = agenttrace.catalog("deployability").entries["deployability"]
    marks = {(entry["kind"], entry["name"]): entry["marks"] for entry in entries}
    for kind in ("router", "policy", "queue"):
        for name, entry in REGISTRIES[kind].items():
            assert list(marks[kind, name]) == ["vllm", "sglang", "dynamo", "tensorrt-llm"]
            assert set(marks[kind, name].values()) <= ({ORACLE} if entry.oracle else {*MARKS[:4]})
    assert marks["system", "gateway"]["vllm"] == MARKS[0]


def test_a_router_that_no_engine_lists_needs_a_patch(monkeypatch):
    monkeypatch.setitem(REGISTRIES["router"], "novel", Rule("novel", "just added"))
    cluster = build_cluster(uniform_plan(2))
    assert {engine.mark_of(Design(router="novel"), cluster) for engine in ENGINES.values()} == {
        PATCH
    }


@pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
def test_what_an_engine_offers_is_registered_and_names_only_real_parameters(engine):
    for kind, offers in engine.offers.items():
        for name, offer in offers.items():
            defaults = {each.name: each.default for each in REGISTRIES[kind][name].parameters}
            filled = offer.filled(defaults)
            assert "<" not in filled.setting + filled.hint + filled.replica
            assert {*offer.built_in, *offer.conversions} <= set(defaults)


@pytest.mark.parametrize(
    ("engine", "router", "policy", "is_split", "mark"),
    [
        ("dynamo", "dynamo:prefill_weight=7", "lru", True, STOCK),
        ("vllm", "dynamo", "lru", False, PATCH),
        ("vllm", "consistent-hash", "lru", False, HINT),
        ("vllm", "round-robin", "lfu", False, PATCH),
        ("sglang", "round-robin", "slru:hits=3", False, STOCK),
        ("sglang", "cache-aware:tree_tokens=5", "lru", False, STOCK),
        ("vllm", "p2c", "lru", False, PATCH),
        ("vllm", "p2c:memory_weight=0", "lru", False, STOCK),
        ("sglang", "p2c:memory_weight=0", "lru", False, PATCH),
        ("vllm", "sticky", "lru", True, HINT),
        ("dynamo", "ppd", "lru", True, STOCK),
        ("sglang", "least-loaded", "lru", True, PATCH),
        ("sglang", "sticky", "learned-hints", False, PATCH),
        ("tensorrt-llm", "round-robin", "learned-hints:threshold=2", True, HINT),
        ("tensorrt-llm", "consistent-hash", "lru", True, PATCH),
        ("tensorrt-llm", "learned", "belady", False, ORACLE),
    ],
)
def test_marks(engine, router, policy, is_split, mark):
    cluster = build_cluster(uniform_plan(2, int(is_split)))
    assert ENGINES[engine].mark_of(Design(router=router, policy=policy), cluster) == mark


def settings_of(engine, router, policy="lru", prefill_replicas=0, queue="fcfs", **hardware):
    """Four replicas, by default of Llama 3 70B on 4 GPUs, with a million tokens of host memory."""
    plan = ClusterPlan(uniform_plan(4, prefill_replicas).replicas, (TierPlan("host", "1M"),))
    cluster = build_cluster(
        plan,
        engine=engine,
        **{"model": "llama-3-70b", "gpu": "h100", "tensor_parallel": 4} | hardware,
    )
    design = Design(router=router, policy=policy, queue=queue)
    return engine_settings(ENGINES[engine], design, cluster)


def after(command, flag):
    words = shlex.split(command)
    return words[words.index(flag) + 1]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_gateway_takes_its_printed_command(engine):
    command = settings_of(engine, "gateway:move_gap=2")["router"]
    given = _parser().parse_args(shlex.split(command.replace("$HOST", "127.0.0."))[1:])
    assert (given.move_gap, given.active_s, len(given.upstream)) == (2, 120, 4)


def test_sglang_takes_host_memory_in_gigabytes_for_each_gpu():
    settings = settings_of("sglang", "sticky", "tlru:threshold_tokens=4096:retire_s=0")
    replica = settings["4 replicas"]
    assert after(replica, "--hicache-size") == "82"
    config = json.loads(after(replica, "--radix-eviction-policy-config"))
    assert config == {"threshold": 4096, "next_prompt_estimate": 1024}
    assert after(settings["router"], "--policy") == "manual"
    assert "X-SMG-Routing-Key" in settings["each request"]


def test_dynamo_joins_the_connectors_of_split_pools_and_host_memory():
    settings = settings_of("dynamo", "dynamo:prefill_weight=7.5", prefill_replicas=1)
    assert after(settings["1 prefill replica"], "--disaggregation-mode") == "prefill"
    joined = json.loads(after(settings["3 decode replicas"], "--kv-transfer-config"))
    transfer, host = joined["kv_connector_extra_config"]["connectors"]
    assert transfer == {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
    assert host["kv_connector_extra_config"]["cpu_bytes_to_use"] == 10**6 * KV_BYTES_PER_TOKEN
    assert after(settings["router"], "--router-prefill-load-scale") == "7.5"


def test_tensorrt_llm_takes_host_memory_in_bytes_for_each_gpu_and_hints_with_each_request():
    settings = settings_of("tensorrt-llm", "least-loaded", "learned-hints:threshold=2")
    cache = json.loads(after(settings["4 replicas"], "echo"))["kv_cache_config"]
    assert cache["host_cache_size"] == 10**6 * KV_BYTES_PER_TOKEN // 4
    assert cache["use_kv_cache_manager_v2"] is False
    assert "hints(threshold=2).tensorrt_llm()" in settings["each request"]


def test_latent_kv_takes_one_copy_of_host_memory_in_vllm_and_one_a_gpu_in_sglang():
    # A token is 61 layers x 576 values x 2 bytes.
    deepseek = {"model": "deepseek-v3", "gpu": "h200", "tensor_parallel": 8}
    on_vllm = settings_of("vllm", "random", **deepseek)
    host = json.loads(after(on_vllm["4 replicas"], "--kv-transfer-config"))
    assert host["kv_connector_extra_config"]["cpu_bytes_to_use"] == 70_272 * 10**6
    assert on_vllm["host memory"].startswith("70.3 GB")
    on_sglang = settings_of("sglang", "random", **deepseek)
    assert after(on_sglang["4 replicas"], "--hicache-size") == "71"
    assert on_sglang["host memory"].startswith("568 GB")


def test_commands_carry_the_precision_and_the_layout():
    hardware = {"model": "deepseek-v3", "kv_dtype": "fp8", "capacity": "1M"}
    hardware |= {"tensor_parallel": 8, "data_parallel": 4, "expert_parallel": 32}
    on_vllm = settings_of("vllm", "random", **hardware)
    assert (
        "--tensor-parallel-size 8 --data-parallel-size 4 --enable-expert-parallel --nnodes 4 "
        in on_vllm["4 replicas"]
    )
    assert after(on_vllm["4 replicas"], "--kv-cache-dtype") == "fp8"
    assert after(on_vllm["4 replicas"], "--kv-cache-memory-bytes") == str(250_000 * 61 * 576)
    assert "4 machines" in on_vllm["machines"]
    assert after(on_vllm["4 replicas"], "serve") == "deepseek-ai/DeepSeek-V3-0324"
    on_sglang = settings_of("sglang", "random", **hardware)["4 replicas"]
    assert "--tp-size 32 --attn-dp-size 4 --ep-size 32 --nnodes 4 " in on_sglang
    assert after(on_sglang, "--max-total-tokens") == "250000"


def test_a_cap_on_long_prefills_is_set_or_said_to_be_missing():
    on_vllm, on_sglang = (
        settings_of(engine, "random", long_prefill_tokens=512) for engine in ("vllm", "sglang")
    )
    assert after(on_vllm["4 replicas"], "--long-prefill-token-threshold") == "512"
    assert "does not set it" in on_sglang["long prefills"]


@pytest.mark.parametrize(
    ("engine", "flag", "value"),
    [
        ("vllm", "--max-num-seqs", "16"),
        ("dynamo", "--max-num-seqs", "16"),
        ("sglang", "--max-running-requests", "32"),
        ("tensorrt-llm", "--max_batch_size", "16"),
    ],
)
def test_a_limit_on_each_ranks_running_requests_is_printed(engine, flag, value):
    ranks = {"model": "qwen3-coder-30b", "tensor_parallel": 1, "data_parallel": 2}
    assert (
        after(settings_of(engine, "random", max_running=16, **ranks)["4 replicas"], flag) == value
    )
    assert flag not in settings_of(engine, "random", **ranks)["4 replicas"]
    too_many = settings_of(engine, "random", max_running=600, step_tokens=512)
    assert after(too_many["4 replicas"], flag) == "512"


def test_weights_are_quantized_on_loading_only_where_the_engine_can():
    assert "--quantization fp8" in settings_of("vllm", "random", weight_dtype="fp8")["4 replicas"]
    assert "fp8 weights" in settings_of("tensorrt-llm", "random", weight_dtype="fp8")["weights"]
    assert "int4 weights" in settings_of("vllm", "random", weight_dtype="int4")["weights"]
    assert "weights" not in settings_of("vllm", "random")


def test_the_fp8_coder_starts_as_its_recipe_says():
    """Its experts are 2,560 wide. Eight slices of 320 would cut blocks of 128, and four do not."""
    coder = {"model": "qwen3-coder-480b", "weight_dtype": "fp8", "gpu": "b200"}
    command = settings_of("vllm", "random", **coder, tensor_parallel=8)["4 replicas"]
    assert command.startswith("vllm serve Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8 ")
    assert "--enable-auto-tool-choice --tool-call-parser qwen3_coder " in command
    assert "--enable-expert-parallel" in command
    assert "--quantization" not in command
    assert "--enable-expert-parallel" not in settings_of("vllm", "random", **coder)["4 replicas"]
    assert (
        "--ep-size 8" in settings_of("sglang", "random", **coder, tensor_parallel=8)["4 replicas"]
    )


@pytest.mark.parametrize("model", sorted(presets().keys() - {"mixtral-8x7b"}))
def test_every_preset_that_calls_tools_has_a_checkpoint_and_a_parser(model):
    settings = settings_of("vllm", "random", model=model, gpu="b200", tensor_parallel=None)
    assert "/" in after(settings["4 replicas"], "serve")
    assert "--tool-call-parser" in settings["4 replicas"]
    assert "layout" not in settings


def test_a_configs_folder_is_served_and_stays_one_word(tmp_path):
    (folder := tmp_path / "my GLM; rm").mkdir()
    (folder / "config.json").write_text(json.dumps(presets()["glm-4.5-air"] | {"like": None}))
    for model in (folder, folder / "config.json"):
        command = settings_of("vllm", "random", model=str(model))["4 replicas"]
        assert after(command, "serve") == str(folder)


def test_the_router_names_each_replica_where_it_is_placed():
    """Two replicas of four GPUs share each machine."""
    split = settings_of("sglang", "random", prefill_replicas=2)
    assert (
        "--prefill http://$HOST1:8000 8998 --prefill http://$HOST1:8100 9098 "
        "--decode http://$HOST2:8000 --decode http://$HOST2:8100 "
    ) in split["router"]
    assert "CUDA_VISIBLE_DEVICES=4,5,6,7 and 100 added to its own ports" in split["placement"]
    wide = settings_of("vllm", "random", tensor_parallel=16)
    assert " ".join(f"http://$HOST{n}:8000" for n in (1, 3, 5, 7)) in wide["router"]
    assert "$HOST1 to $HOST8 " in wide["placement"]


def test_a_model_drafts_with_its_own_layers_if_it_has_them():
    drafts = {"speculative_acceptance": 0.7, "speculative_tokens": 2}
    own = settings_of("vllm", "random", model="glm-4.5-air", **drafts)
    config = json.loads(after(own["4 replicas"], "--speculative-config"))
    assert config == {"method": "mtp", "num_speculative_tokens": 2}
    assert "speculative decoding" in settings_of("vllm", "random", **drafts).keys() - own.keys()


def test_what_would_stop_an_engine_from_starting_is_mended_or_said():
    short = settings_of("vllm", "random", capacity="100k")
    assert after(short["4 replicas"], "--max-model-len") == "auto"
    assert "will not start" in settings_of("vllm", "random", tensor_parallel=6)["layout"]
    assert "RoPE" in settings_of("vllm", "random", context_limit="200k")["rope"]


def test_what_a_part_needs_of_the_replicas_is_in_their_command():
    assert "--kv-events-config" in settings_of("vllm", "llm-d")["4 replicas"]
    ordered = settings_of("vllm", "random", queue="longest-prefix:window=64")["4 replicas"]
    assert after(ordered, "--cache-aware-admission-window") == "64"
    following = settings_of("vllm", "cache-aware:tree_tokens=5000", "lru")
    assert after(following["router"], "--max-tree-size") == "20000"
    split = settings_of("sglang", "prefix-hash", "slru:hits=1", prefill_replicas=1)
    assert split["router"].startswith("smg launch --pd-disaggregation")
    assert '{"protected_threshold":2}' in split["1 prefill replica"]
    assert "--disaggregation-decode-enable-radix-cache" in split["3 decode replicas"]


def test_a_plan_recommends_only_what_the_engine_offers():
    """A hot block between pairs of cold ones: LRU needs 3 blocks to keep it, and LFU 2."""
    prompts = "aa" + "".join(f"{chr(200 + turn)}{chr(300 + turn)}a" for turn in range(10))
    store = store_of([hashed_request(*each) for each in enumerate(prompts)], block_size=1)
    options = {"hit_rate": 0.3, "policy": "lru,lfu"}
    on_vllm = agenttrace.plan(store, engine="vllm", **options)
    answers = on_vllm.table.select("role", "policy", "capacity_tokens").rows()
    assert answers == [("recommended", "lru", 3), ("needs a patch", "lfu", 2)]
    on_sglang = agenttrace.plan(store, engine="sglang", **options)
    assert on_sglang.settings == {"eviction": "--radix-eviction-policy lfu"}
    tail_first = agenttrace.plan(store, engine="sglang", hit_rate=0.3, policy="tlru").table
    assert tail_first.select("role", "policy").row(0) == ("recommended", "tlru:retire_s=0")
    with pytest.raises(agenttrace.InputError, match="runs unpatched"):
        agenttrace.plan(store, engine="vllm", hit_rate=0.3, policy="lfu")


def test_the_plugin_takes_its_printed_options_and_is_only_offered_where_it_runs():
    command = settings_of("vllm", "sticky", "reuse", queue="slack:burst=0.1")["4 replicas"]
    assert (
        Models(json.loads(after(command, "--additional-config"))["agenttrace"]).settings.burst
        == 0.1
    )
    tier = json.loads(after(command, "--kv-transfer-config"))["kv_connector_extra_config"]
    assert "eviction_policy" not in tier

    def mark(engine="vllm", prefills=0, **parts):
        design = Design(**{"router": "sticky", "queue": "slack", "policy": "reuse"} | parts)
        return ENGINES[engine].mark_of(design, build_cluster(uniform_plan(2, prefills)))

    assert mark() == PLUGIN
    assert {mark("sglang"), mark(prefills=1), mark(policy="lru"), mark(queue="fcfs")} == {PATCH}
