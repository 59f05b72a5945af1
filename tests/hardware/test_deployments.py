import polars as pl
import pytest

import agenttrace
from agenttrace.base.errors import InputError
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, GroupPlan
from agenttrace.hardware.deployment import deploy
from agenttrace.hardware.estimate import Efficiency, estimate_cost
from agenttrace.hardware.gpus import GPUS, find_gpu
from agenttrace.hardware.models import find_model

# Every peak is reached, and nothing else costs time.
IDEAL = Efficiency(0, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0)
OWN_GPU = "memory_gib = 100\nmemory_gb_per_s = 1000\nlink_gb_per_s = 100\nbf16_tflops = 100\n"


def on(gpu, model, *degrees, **dtypes):
    return deploy(find_model(model, **dtypes), GPUS[gpu], *degrees)


def test_kv_room_is_what_weights_and_workspace_leave():
    spare_bytes = 4 * 80 * 2**30 * 0.86 - 141.1e9
    assert on("h100", "llama-3-70b", 4).spare_kv_tokens == pytest.approx(
        spare_bytes / 327_680, 1e-3
    )


@pytest.mark.parametrize("model", ["qwen3-235b-a22b", "deepseek-v3"])
def test_gpus_beyond_the_kv_heads_hold_and_read_copies(model):
    token_bytes = {"qwen3-235b-a22b": 94 * 128 * 4, "deepseek-v3": 61 * 576 * 2}[model]
    eight = on("b200", model, 8)
    spare_bytes = 179 * 2**30 * 0.86 - eight.model.weight_bytes / 8
    assert eight.spare_kv_tokens == spare_bytes // token_bytes
    no_arithmetic = IDEAL._replace(arithmetic_share=1e12)
    assert estimate_cost(eight, no_arithmetic).kv_read_s == pytest.approx(token_bytes / 7.7e12)


@pytest.mark.parametrize(
    ("decodes", "context_tokens", "step_ms"),
    [(1, 98_383, 6.09), (5, 275_840, 9.92), (6, 339_826, 14.96), (8, 408_865, 16.31)],
)
def test_a_step_takes_as_long_as_it_did_on_an_h200(decodes, context_tokens, step_ms):
    cost = estimate_cost(on("h200", "qwen3-coder-30b", 1, weight_dtype="fp8", kv_dtype="fp8"))
    step_s = cost.step_time_s(decodes, cost.read_tokens(decodes, context_tokens, 98_400))
    assert 1000 * step_s == pytest.approx(step_ms, rel=0.08)


@pytest.mark.parametrize(
    ("model", "layers", "layer_us"),
    [("qwen3-coder-480b", 62, 7951), ("qwen3.5-397b-a17b", 15, 7945)],
)
def test_a_prefill_attends_as_slowly_as_it_did_on_an_h200(model, layers, layer_us):
    """The chunk has 8,192 tokens, after 100,000."""
    cost = estimate_cost(on("h200", model, 8, kv_dtype="fp8"))
    assert 1e6 * cost.attention_s * 8192 * 104_096 / layers == pytest.approx(layer_us, rel=0.07)


def test_a_stated_cost_gets_the_uneven_reads_of_fp8_kv():
    served = {"model": "qwen3-coder-30b", "gpu": "h200", "tensor_parallel": 1}
    cost = estimate_cost(on("h200", "qwen3-coder-30b", 1))
    stated = build_cluster(ClusterPlan((GroupPlan(cost=cost),)), **served)
    assert stated.but(kv_dtype="fp8").groups[0].cost.even_decodes == 23 // 4


def test_each_tile_of_heads_reads_the_latent_and_takes_a_slot():
    four = estimate_cost(on("b200", "deepseek-v3", 4, kv_dtype="fp8"), IDEAL)
    assert (four.kv_read_s, four.attention_slots) == (pytest.approx(2 * 35_136 / 7.7e12), 74)
    # A GPU expands each latent into 32 heads of 192 + 128 numbers, in 16 bits.
    assert four.prefix_token_s == pytest.approx((35_136 + 61 * 32 * 320 * 2) / 7.7e12)
    assert estimate_cost(on("h200", "deepseek-v3", 8)).attention_slots == 0


def test_every_gpu_runs_the_whole_indexer():
    cost = estimate_cost(on("h200", "glm-5", 8, weight_dtype="fp8"), IDEAL)
    assert cost.attention_s == pytest.approx(78 * 2 * 32 * 128 / 989e12)
    assert cost.kv_read_s == pytest.approx(78 * 132 / (0.72 * 4.8e12))


def test_launches_hold_up_latent_and_recurrent_models_by_their_engine():
    slow_host = IDEAL._replace(launch_s=3, vllm_launch_s=1)
    for model, layers in (("deepseek-v3", 61), ("qwen3.5-27b", 64), ("qwen3-32b", 0)):
        deployment = on("h200", model, 8)
        assert estimate_cost(deployment, slow_host).launch_s == layers
        assert estimate_cost(deployment, slow_host, "sglang").launch_s == 3 * layers


def test_data_parallel_ranks_copy_all_but_the_experts_and_hold_different_kv():
    expert_bytes = 58 * 256 * 3 * 7168 * 2048
    ranks = on("b200", "deepseek-v3", 1, 8, 8)
    spare_bytes = 179 * 2**30 * 0.86 - (ranks.model.weight_bytes - expert_bytes * 7 / 8)
    assert (ranks.gpus, ranks.spare_kv_tokens) == (8, 8 * (spare_bytes // 70_272))


def test_a_step_reads_the_experts_that_its_tokens_touch():
    cost = estimate_cost(on("h200", "mixtral-8x7b", 1), IDEAL)
    assert cost.expert_s == pytest.approx(32 * 8 * 3 * 4096 * 14336 * 2 / 4.8e12)
    # One token reads its active weights but the embedding table, and many read all the rest.
    assert cost.step_time_s(prefill_tokens=1) == pytest.approx(2 * 12.75e9 / 4.8e12, rel=0.002)
    assert cost.step_time_s(prefill_tokens=99) == pytest.approx(2 * 46.57e9 / 4.8e12, rel=0.002)


def test_arithmetic_is_faster_only_in_a_format_that_the_gpu_has():
    def token_s(gpu, dtype):
        return estimate_cost(on(gpu, "llama-3-8b", 1, weight_dtype=dtype), IDEAL).token_s

    assert token_s("b200", "bf16") == pytest.approx(2 * 6.98e9 / 2250e12, rel=0.001)
    assert token_s("b200", "fp4") == pytest.approx(token_s("b200", "bf16") / 4)
    assert token_s("h100", "fp4") == token_s("h100", "int4") == token_s("h100", "bf16")


def test_a_users_own_gpu_is_read(tmp_path, unseen_store):
    (file := tmp_path / "mine.toml").write_text(OWN_GPU)
    row = agenttrace.simulate(
        unseen_store, router="sticky", model="llama-3-70b", gpu=str(file)
    ).to_json()[0]
    assert (row["gpu"], row["tensor_parallel"]) == ("mine", 4)
    assert row["capacity_tokens"] == pytest.approx((400 * 2**30 * 0.86 - 141.1e9) / 327_680, 1e-3)
    file.write_text(OWN_GPU.replace("bf16", "fp16"))
    with pytest.raises(InputError, match=r"mine\.toml: .*unknown field `fp16_tflops`"):
        find_gpu(str(file))


def test_a_result_states_its_precision_layout_and_error(unseen_store):
    given = {"model": "kimi-k2.5", "gpu": "b300", "kv_dtype": "fp8", "data_parallel": 4}
    result = agenttrace.simulate(unseen_store, router="sticky", expert_parallel=8, **given)
    row = result.to_json()[0]
    assert (given | {"weight_dtype": "int4", "tensor_parallel": 2}).items() <= row.items()
    assert row["gpu_hours"] == pytest.approx(4 * 8 * row["makespan_s"] / 3600)
    assert "int4 weights and fp8 KV on 8 x b300" in str(result)
    assert f"mixture models, the median error is {row['ttft_error']:.0%} for TTFT" in str(result)
    assert "spans machines" not in str(result)
    wider = agenttrace.simulate(unseen_store, router="sticky", tensor_parallel=4, **given)
    assert "spans machines" in str(wider)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "llama-3-70b", "expert_parallel": 2}, "llama-3-70b has no experts"),
        ({"model": "mixtral-8x7b", "tensor_parallel": 4, "expert_parallel": 8}, "does not divide"),
        ({"context_limit": "80GiB"}, "context limit is tokens"),
        ({"speculative_tokens": 2}, "needs a speculative_acceptance"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        agenttrace.simulate("no-logs", **options)


def test_every_measured_configuration_can_be_expressed(real_data):
    rows = pl.read_csv(real_data / "measured/fixed_length.csv", infer_schema_length=None)
    columns = ("config", "weight_precision", "kv_precision", "gpu", "gpus", "tp", "dp", "ep")
    layouts = rows.filter(pl.col("suspect").is_null()).select(columns).unique().rows()
    assert len(layouts) > 100
    for config, weights, kv, gpu, gpus, tensor, data, expert in layouts:
        model = str(real_data / f"model-configs/{config}.json")
        group = GroupPlan(1, "both", "vllm", model, weights, kv, gpu, tensor, data, expert or None)
        assert build_cluster(ClusterPlan((group,))).groups[0].gpus == gpus


def test_kv_room_is_what_vllm_logged(real_data):
    runs = pl.read_csv(real_data / "measured/agent_runs.csv")
    for gpus, tokens in runs.select("tp", "kv_tokens").unique().rows():
        deployment = on("b200", "deepseek-v3", gpus, weight_dtype="fp4", kv_dtype="fp8")
        assert deployment.spare_kv_tokens == pytest.approx(tokens, rel=0.03)
