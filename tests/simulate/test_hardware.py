import json

import pytest

from agenttrace.base.errors import InputError
from agenttrace.hardware.specs import MODELS, find_gpu, find_model

LLAMA_70B = {
    "num_hidden_layers": 80, "hidden_size": 8192, "num_attention_heads": 64,
    "num_key_value_heads": 8, "intermediate_size": 28672, "vocab_size": 128256,
}  # fmt: skip
DEEPSEEK_V3 = {
    "num_hidden_layers": 61, "hidden_size": 7168, "num_attention_heads": 128, "kv_lora_rank": 512,
    "q_lora_rank": 1536, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128,
    "intermediate_size": 18432, "moe_intermediate_size": 2048, "n_routed_experts": 256,
    "n_shared_experts": 1, "num_experts_per_tok": 8, "first_k_dense_replace": 3,
    "vocab_size": 129280, "quantization_config": {"quant_method": "fp8"},
}  # fmt: skip


@pytest.mark.parametrize(
    ("config", "name", "kv_bytes"),
    [(LLAMA_70B, "llama-3-70b", 327_680), (DEEPSEEK_V3, "deepseek-v3", 70_272)],
)
def test_a_config_gives_the_published_sizes(tmp_path, config, name, kv_bytes):
    (tmp_path / "config.json").write_text(json.dumps(config))
    read, preset = find_model(str(tmp_path)), MODELS[name]
    assert read.kv_bytes_per_token == preset.kv_bytes_per_token == kv_bytes
    assert read.attention_width == preset.attention_width
    assert read.weight_bytes == pytest.approx(preset.weight_bytes, rel=0.01)
    assert read.active_parameters == pytest.approx(preset.active_parameters, rel=0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not a model's config"), ("[]", "not a model's config"), ("{}", "num_hidden_layers")],
)
def test_a_bad_config_is_named(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=message):
        find_model(str(tmp_path / "config.json"))


def test_a_misspelt_preset_gets_a_hint():
    with pytest.raises(InputError, match="Did you mean 'llama-3-70b'"):
        find_model("llama3-70b")
    assert find_gpu("H100").name == "h100"
