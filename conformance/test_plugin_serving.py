"""A real `vllm serve` with no model, started with the flags that we print for the plug-in."""

import re
import shlex
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from agenttrace.engines.plugin_flags import plugin_flags
from agenttrace.experiment.cluster.scenario import Design
from servers import modelless_vllm


@pytest.mark.parametrize("is_hybrid", [False, True])
def test_sessions_are_answered_and_cached_and_counted(is_hybrid, bundle, tmp_path):
    flags = " ".join(shlex.split(plugin_flags(Design(queue="slack", policy="reuse"), bundle)))
    flags += " --max-model-len 4096 --num-gpu-blocks-override 600 --enable-prompt-tokens-details"
    # This gives vLLM 0.35 another kind of queue.
    flags += " --enable-logging-iteration-details" * is_hybrid
    (metrics_folder := tmp_path / "metrics").mkdir()
    environment = {
        "PROMETHEUS_MULTIPROC_DIR": str(metrics_folder),
        "NO_GPU_HYBRID": "1" * is_hybrid,
    }
    with modelless_vllm(tmp_path / "tokenizer", flags, **environment) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")

        def session(number):
            usages = [
                client.completions.create(model="m", prompt=[number] * tokens, max_tokens=30).usage
                for tokens in (650, 810)
            ]
            return [(u.completion_tokens, u.prompt_tokens_details.cached_tokens) for u in usages]

        with ThreadPoolExecutor(4) as pool:
            assert [*pool.map(session, range(100, 124))] == [[(30, 0), (30, 640)]] * 24
        with urllib.request.urlopen(f"{url}/metrics") as page:
            text = page.read().decode()

    def total(name):
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))

    assert (total("agenttrace_active"), total("agenttrace_bundle_loads")) == (1, 1)
    assert total("agenttrace_requests_total") == total("vllm:request_success_total") == 48
    assert "vllm:kv_cache_usage_perc" in text and total("vllm:kv_cache_usage_perc") == 0
