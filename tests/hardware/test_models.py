import json
import re
import warnings

import pytest

import agenttrace
from agenttrace.base.errors import AgenttraceWarning, InputError
from agenttrace.hardware.models import find_model, presets, served_model
from support.command import run_command

# By a pattern of its name: the billions of parameters that a model's makers state, and the bytes of
# a token's 16-bit KV as layers that grow x heads x head size x (key and value) x 2.
PUBLISHED = {
    "qwen3-0.6b": (0.6, 28 * 8 * 128 * 4),
    "qwen3-1.7b": (1.7, 28 * 8 * 128 * 4),
    "qwen3-vl-2b": (2, 28 * 8 * 128 * 4),
    "qwen3-vl-4b": (4.4, 36 * 8 * 128 * 4),
    "qwen3-vl-8b": (8.8, 36 * 8 * 128 * 4),
    "qwen3-8b": (8.2, 36 * 8 * 128 * 4),
    "qwen3-(vl-|coder-)?30b": (30.5, 48 * 4 * 128 * 4),
    "qwen3-(vl-)?32b": (32.8, 64 * 8 * 128 * 4),
    "qwen3-(vl-)?235b": (235, 94 * 4 * 128 * 4),
    # The preset is the default deployment's, in FP8.
    "^qwen3-coder-480b$": (480, 62 * 8 * 128 * 2),
    "qwen3-coder-480b": (480, 62 * 8 * 128 * 4),
    "qwen3-next": (80, 12 * 2 * 256 * 4),
    "qwen3.[56]-27b": (27, 16 * 4 * 256 * 4),
    "qwen3.5-35b": (35, 10 * 2 * 256 * 4),
    "qwen3.5-397b": (397, 15 * 2 * 256 * 4),
    "mimo-7b": (7.8, 36 * 8 * 128 * 4),
    "mimo-v2": (309, 9 * 4 * (192 + 128) * 2),
    "deepseek-v3.2": (671, 61 * (576 * 2 + 132)),
    "deepseek-(r1|v3)": (671, 61 * 576 * 2),
    # In FP8 a summary takes 584 bytes, for 4 tokens with a key of 132, or for 128 without.
    "deepseek-v4-flash": (284, round(21 * (584 + 132) / 4 + 20 * 584 / 128)),
    "deepseek-v4-pro": (1600, round(30 * (584 + 132) / 4 + 31 * 584 / 128)),
    "kimi-k3": (2800, 24 * 576 * 2),
    "nemotron-super-49b": (49.9, 49 * 8 * 128 * 4),
    "kimi-k2": (1000, 61 * 576 * 2),
    "glm-4.5-air": (106, 46 * 8 * 128 * 4),
    "glm-4.7": (355, 92 * 8 * 128 * 4),
    "glm-5.2": (744, 78 * 576 * 2 + 21 * 132),
    "glm-5": (744, 78 * (576 * 2 + 132)),
    "minimax-m2": (230, 62 * 8 * 128 * 4),
    "gemma-4-26b": (26, 5 * 2 * 512 * 4),
    "llama-4-scout": (109, 12 * 8 * 128 * 4),
    "llama-3(.1)?-8b": (8, 32 * 8 * 128 * 4),
    "llama-3(.1)?-70b": (70.6, 80 * 8 * 128 * 4),
    "llama-3(.1)?-405b": (405, 126 * 8 * 128 * 4),
    "mixtral-8x7b": (46.7, 32 * 8 * 128 * 4),
    "mixtral-8x22b": (141, 56 * 8 * 128 * 4),
    "nemotron-3.*-30b": (31.6, 6 * 2 * 128 * 4),
    "nemotron-3-ultra": (550, 12 * 2 * 128 * 4),
    "nemotron-h-56b": (56, 10 * 8 * 128 * 4),
    "gpt-oss-120b": (117, 18 * 8 * 64 * 4),
    "gpt-oss-20b": (21, 12 * 8 * 64 * 4),
    "step-3.7": (196, 12 * 8 * 128 * 4),
}
TINY = {
    "num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2,
    "intermediate_size": 128, "vocab_size": 100,
}  # fmt: skip
TINY_ATTENTION, TINY_FEED_FORWARD = 4 * 64 * (64 + 32 + 32 + 64), 4 * 3 * 64 * 128


def assert_published_sizes(name, model):
    billions, kv_bytes = next(v for k, v in PUBLISHED.items() if re.search(k, name.lower()))
    assert model.parameters == pytest.approx(billions * 1e9, rel=0.04), name
    assert model.kv_bytes_per_token == kv_bytes, name


def config_file(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps(TINY | changes))
    return str(folder / name)


def test_every_preset_has_its_published_sizes():
    for name in presets():
        assert_published_sizes(name, find_model(name))


def test_every_real_config_is_sized_as_its_name_says(real_data):
    paths = list(real_data.glob("**/model-configs/*.json"))
    assert len(paths) >= 72
    for path in paths:
        with warnings.catch_warnings(action="error"):
            model = find_model(str(path))
        assert_published_sizes(path.stem, model)
        if named := re.search("FP[48]", path.stem):
            assert model.weight_dtype == named[0].lower(), path.stem


@pytest.mark.parametrize(
    ("config", "bits", "state_bytes"),
    [
        # Every layer's window, and the tokens that wait to be summarized.
        (
            "deepseek-ai--DeepSeek-V4-Flash",
            (8, 8, 4.25, 16),
            43 * 128 * 584 + 21 * 8 * 10_240 + 20 * 128 * 4096,
        ),
        (
            "nvidia--DeepSeek-V4-Pro-NVFP4",
            (8, 8, 4.5, 16),
            61 * 128 * 584 + 30 * 8 * 10_240 + 31 * 128 * 4096,
        ),
        ("moonshotai--Kimi-K3", (16, 16, 4.25, 16), 69 * 96 * (128 * 128 * 4 + 3 * 3 * 128 * 2)),
        (
            "nvidia--Qwen3.6-27B-NVFP4",
            (8, 4.5, 16, 4.5),
            48 * (48 * 128 * 128 * 4 + 3 * 80 * 128 * 2),
        ),
    ],
)
def test_each_part_has_its_own_format(real_data, config, bits, state_bytes):
    model = find_model(str(next(real_data.glob(f"**/model-configs/{config}.json"))))
    assert tuple(part.bits for part in model.weights) == bits
    assert model.state_bytes_per_sequence == state_bytes


@pytest.mark.parametrize(
    ("config", "preset"),
    [
        ("openai--gpt-oss-120b", "gpt-oss-120b"),
        ("moonshotai--Kimi-K2.5", "kimi-k2.5"),
        ("Qwen--Qwen3.5-397B-A17B", "qwen3.5-397b-a17b"),
        ("deepseek-ai--DeepSeek-V3.2", "deepseek-v3.2"),
    ],
)
def test_a_preset_is_its_real_config(real_data, config, preset):
    read, known = find_model(str(real_data / f"model-configs/{config}.json")), find_model(preset)
    assert (read.shape, read.weights) == (known.shape, known.weights)


@pytest.mark.parametrize(
    ("name", "dtype", "gigabytes", "active_billions"),
    [
        ("gpt-oss-120b", "fp4", 65, 5.7),
        ("kimi-k2.5", "int4", 595, 32),
        ("deepseek-v3", "fp8", 673, 37),
    ],
)
def test_weights_are_as_large_as_their_checkpoints(name, dtype, gigabytes, active_billions):
    model = find_model(name)
    assert model.weight_dtype == dtype
    assert model.weight_bytes == pytest.approx(gigabytes * 1e9, rel=0.01)
    assert model.active_parameters == pytest.approx(active_billions * 1e9, rel=0.03)


def test_windows_and_states_are_counted_apart_from_the_kv_that_grows():
    windowed = find_model("gpt-oss-120b", kv_dtype="fp8")
    assert windowed.kv_bytes_per_token == windowed.window_bytes_per_token == 18 * 8 * 64 * 2
    assert windowed.state_bytes_per_sequence == 128 * 18 * 8 * 64 * 2
    # 48 layers, of 48 matrices in 32 bits and three 16-bit inputs of the convolution.
    state_bytes = 48 * (48 * 128 * 128 * 4 + 3 * (2 * 16 + 48) * 128 * 2)
    assert find_model("qwen3.5-27b", kv_dtype="fp8").state_bytes_per_sequence == state_bytes


def compressed(kind, bits, group_size, ignore=()):
    weights = {"type": kind, "num_bits": bits, "group_size": group_size}
    groups = {"group_0": {"weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}


def mixed(**methods):
    modules = {
        f"model.layers.{layer}.{part}.{'o' if part == 'self_attn' else 'up'}_proj": method
        for layer in range(4)
        for part, method in methods.items()
    }
    listed = {module: {"quant_algo": method} for module, method in modules.items()}
    return {"quant_algo": "MIXED_PRECISION", "quantized_layers": listed}


@pytest.mark.parametrize(
    ("quantization", "dtype", "attention_bits", "other_bits"),
    [
        (None, "bf16", 16, 16),
        ({"quant_method": "fp8"}, "fp8", 8, 8),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "int4", 4.125, 4.125),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, "int8", 8, 8),
        ({"quant_algo": "NVFP4", "ignore": ["model.layers.*.self_attn*"]}, "fp4", 16, 4.5),
        ({"quant_algo": "NVFP4", "ignore": ["model.layers.0.self_attn*"]}, "fp4", 4.5, 4.5),
        (mixed(self_attn="FP8", mlp="W4A16_NVFP4"), "fp4", 8, 4.5),
        (mixed(mlp="NVFP4") | {"quant_method": "fp8"}, "fp4", 8, 4.5),
        (mixed(mlp="FP8"), "fp8", 16, 8),
        (compressed("int", 4, 32, ["re:.*self_attn.*"]), "int4", 16, 4.5),
        (compressed("float", 4, 32), "fp4", 4.25, 4.25),
    ],
)
def test_a_checkpoint_says_its_format(tmp_path, quantization, dtype, attention_bits, other_bits):
    model = find_model(config_file(tmp_path, quantization_config=quantization))
    layer_bits = TINY_ATTENTION * attention_bits + TINY_FEED_FORWARD * other_bits
    assert (model.weight_dtype, model.weight_bytes) == (dtype, 2 * 2 * 6400 + layer_bits / 8)


@pytest.mark.parametrize(
    ("path", "dtype"),
    [
        ("tiny-NVFP4.json", "fp4"),
        ("tiny-GPTQ-Int8/config.json", "int8"),
        ("models--us--tiny-AWQ/snapshots/0f8/config.json", "int4"),
        ("tiny-FP8-to-BF16.json", "bf16"),
        ("fp8-trials/tiny.json", "bf16"),
    ],
)
def test_a_config_that_declares_no_format_has_that_of_its_name(tmp_path, path, dtype):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    assert find_model(config_file(tmp_path, path)).weight_dtype == dtype


def test_modelopts_own_file_is_read(tmp_path):
    config_file(tmp_path)
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    assert find_model(str(tmp_path)).weight_dtype == "fp8"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer_types": ["full_attention", "hyena"] * 2}, "layers of type 'hyena'"),
        ({"layer_types": ["sliding_attention"] * 4}, "no layer of full attention"),
        ({"attn_type_list": [0, 0, 0, 1]}, "lightning attention"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "'aqlm'. Give --weight-dtype"),
        ({"hidden_size": None}, "has no 'hidden_size'"),
        ({"hidden_size": "64"}, "hidden_size is '64'"),
        ({"num_hidden_layers": 10**9}, "over 4096 layers"),
    ],
)
def test_what_cannot_be_sized_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        find_model(config_file(tmp_path, **changes))


@pytest.mark.parametrize("text", ["{", "[]", ""])
def test_a_file_that_is_no_config_is_named(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=r"config\.json: not a model's config"):
        find_model(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"model_type": "novel", "kv_share_every": 2}, "'novel'.*kv_share_every"),
        ("config.json", {"model_type": "mistral", "sliding_window": 4096}, "sliding_window"),
    ],
)
def test_what_may_be_misread_is_warned_of(tmp_path, name, changes, message):
    with pytest.warns(AgenttraceWarning, match=message):
        find_model(config_file(tmp_path, name, **changes))
    with warnings.catch_warnings(action="error"):
        find_model(config_file(tmp_path, name, model_type="llama"), "fp4")


def test_a_misspelt_name_gets_a_hint():
    with pytest.raises(InputError, match="Did you mean 'llama-3-70b'"):
        find_model("llama3-70b")
    with pytest.raises(InputError, match="unknown KV dtype 'fp4'"):
        find_model("llama-3-70b", kv_dtype="fp4")


def test_list_sizes_one_model(capsys, tmp_path):
    options = ("--model", config_file(tmp_path), "--kv-dtype", "fp8", "--weight-dtype", "fp8")
    _, out, _ = run_command(capsys, "list", "served-models", *options, "--json")
    expected = {
        "parameters": 2 * 6400 + TINY_ATTENTION + TINY_FEED_FORWARD,
        "weight_bytes": 2 * 2 * 6400 + TINY_ATTENTION + TINY_FEED_FORWARD,
        "kv_bytes_per_token": 4 * 2 * 16 * 2,
        "state_bytes_per_sequence": 0,
    }
    assert expected.items() <= json.loads(out).items()
    assert run_command(capsys, "list", "gpus", *options)[0] == 2


def test_fp8_kv_doubles_a_size_in_bytes_wherever_a_model_is_named(unseen_store):
    options = {"model": "llama-3-8b", "kv_dtype": "fp8", "capacity": "8GiB", "policy": "lru"}
    for study in (agenttrace.replay, agenttrace.simulate):
        assert set(study(unseen_store, **options).table["capacity_tokens"]) == {8 * 2**30 // 65_536}
    parked = [
        agenttrace.analyze(unseen_store, only="parked_kv", kv_dtype=dtype)["parked_kv"][
            "mean_bytes"
        ]
        for dtype in ("bf16", "fp8")
    ]
    assert parked[0].sum() == pytest.approx(2 * parked[1].sum())
    with pytest.raises(InputError, match="needs a model"):
        agenttrace.replay(unseen_store, kv_dtype="fp8")


def test_naming_the_default_model_changes_nothing():
    assert served_model("qwen3-coder-480b", None, None) == served_model(None, None, None)
    assert find_model("qwen3-coder-480b").weights.dtype == "fp8"
    assert find_model("qwen3-coder-480b", "bf16", "bf16").kv_bytes_per_token == 62 * 8 * 128 * 4
