import re
import shutil
from pathlib import Path

from agenttrace_predictors.inputs import NUMBER_FIELDS, TEXT_FIELDS

PAGE = Path(__file__).parents[2] / "docs" / "serving.md"


def test_the_examples_run(synthetic_models, tmp_path, monkeypatch, capsys):
    shutil.copytree(synthetic_models, tmp_path / "models" / "latest")
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if not re.search("from (tensorrt_llm|vllm)", example):
            exec(example, {})
    assert "'agent_hints': {'osl':" in capsys.readouterr().out


def test_every_input_and_output_is_explained(loaded):
    text = PAGE.read_text()
    for name in loaded.names:
        for predictor in (loaded[name], *loaded[name].methods.values()):
            for tensor in (*predictor.input_names, *predictor.output_names):
                assert f"`{tensor}`" in text


def test_each_field_has_its_declared_meaning():
    for field, meaning in (TEXT_FIELDS | NUMBER_FIELDS).items():
        assert f"| `{field}` | {meaning} |" in PAGE.read_text()
