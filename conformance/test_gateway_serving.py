"""The official clients stream through agenttrace-gateway to a real `vllm serve` with no model."""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import pytest
from aiohttp.test_utils import unused_port

import agenttrace

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
KV_TOKENS = 8192
WORDS = ("red", "tree", "house", "water", "small", "road", "light", "paper")


@contextlib.contextmanager
def running(module, flags, **environment):
    """Yields the server's address once it is healthy."""
    port = unused_port()
    command = [sys.executable, "-m", module, *map(str, flags), "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | environment) as server:
        try:
            while not is_healthy(url := f"http://127.0.0.1:{port}"):
                assert server.poll() is None, f"{module} did not start"
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def is_healthy(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url + "/health"):
        return True


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    fetch = (
        "import sys, transformers as t\n"
        "for kind in t.AutoConfig, t.AutoTokenizer:\n"
        "    kind.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"
    )
    online = os.environ | {"HF_HUB_OFFLINE": "0"}
    subprocess.run([sys.executable, "-c", fetch, TOKENIZER, folder], env=online, check=True)
    flags = (
        "--served-model-name m --host 127.0.0.1 --enforce-eager --max-model-len 4096 "
        f"--block-size 16 --num-gpu-blocks-override {KV_TOKENS // 16} "
        "--worker-cls no_gpu_worker.Worker --distributed-executor-backend no_gpu_worker.Executor "
        "--enable-prompt-tokens-details --enable-force-include-usage"
    )
    path = os.pathsep.join([str(Path(__file__).parent / "no_gpu"), os.getenv("PYTHONPATH", "")])
    arguments = ["serve", folder, *flags.split()]
    with running("vllm.entrypoints.cli.main", arguments, PYTHONPATH=path) as url:
        yield url


def gateway(engine, log, *flags):
    """It is told of far more memory than there is, and must read the true size."""
    usual = ["--upstream", engine, "--capacity", "1M", "--small-tokens", 0, "--log", log]
    return running("agenttrace_predictors.gateway", [*usual, *flags])


def logged(folder):
    lines = (line for path in sorted(folder.iterdir()) for line in path.read_text().splitlines())
    return [json.loads(line) for line in lines]


def test_all_three_apis_stream_and_are_counted_as_the_clients_count(engine, tmp_path):
    messages, counts = [{"role": "user", "content": "PRIVATE words " * 300}], []
    with gateway(engine, tmp_path) as url:
        client = openai.OpenAI(base_url=url + "/v1", api_key="PRIVATE")
        chunks = list(
            client.chat.completions.create(model="m", messages=messages, max_tokens=9, stream=True)
        )
        assert len(chunks) > 3
        counts.append((chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens))
        *_, last = client.responses.create(
            model="m", input=messages, max_output_tokens=17, stream=True
        )
        counts.append((last.response.usage.input_tokens, last.response.usage.output_tokens))
        with anthropic.Anthropic(base_url=url, api_key="PRIVATE").messages.stream(
            model="m", messages=messages, max_tokens=5
        ) as stream:
            usage = stream.get_final_message().usage
        cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        counts.append((usage.input_tokens + cached, usage.output_tokens))
        with pytest.raises(openai.NotFoundError, match="absent"):
            client.chat.completions.create(model="absent", messages=messages)
        with urllib.request.urlopen(url + "/health") as health:
            assert json.load(health)["replicas"][0]["capacity_tokens"] == int(0.95 * KV_TOKENS)
    *served, refused = logged(tmp_path)
    assert [(line["input_tokens"], line["output_tokens"]) for line in served] == counts
    assert [output for _, output in counts] == [9, 17, 5]
    assert len({tokens for tokens, _ in counts}) == 1
    assert [line["cached_tokens"] > 500 for line in served] == [False, True, True]
    assert all(line["first_token_s"] and line["stop"] for line in served)
    assert refused["status"] == 404 and "PRIVATE" not in str([served, refused])


def run_agents(url, seed, sessions=12, turns=10):
    """Together their contexts are three times the memory. Half use each client."""

    def agent(number):
        draw, messages = random.Random(f"{seed} {number}"), []
        headers = {"X-Session-ID": f"{seed} {number}"}
        options = {"api_key": "none", "default_headers": headers, "max_retries": 0}
        chat = openai.OpenAI(base_url=url + "/v1", **options).chat.completions
        claude = anthropic.Anthropic(base_url=url, **options).messages
        for turn in range(turns):
            words = " ".join(draw.choices(WORDS, k=40 if turn else 1800))
            messages.append({"role": "user", "content": words})
            create = chat.create if number % 2 else claude.create
            assert list(create(model="m", messages=messages, max_tokens=4, stream=True))
            messages.append({"role": "assistant", "content": "Done."})
            time.sleep(draw.uniform(0.05, 0.15))

    with ThreadPoolExecutor(sessions) as pool:
        list(pool.map(agent, range(sessions)))


def cached_share(folder):
    lines = logged(folder)
    return sum(line["cached_tokens"] for line in lines) / sum(
        line["input_tokens"] for line in lines
    )


def test_cached_tokens_rise_and_the_log_is_fitted_and_served_again(engine, tmp_path):
    with gateway(engine, tmp_path / "shadow", "--shadow") as url:
        run_agents(url, "shadow")
    with gateway(engine, tmp_path / "pinned", "--pin-s", 1.5) as url:
        run_agents(url, "pinned")
    shares = cached_share(tmp_path / "shadow"), cached_share(tmp_path / "pinned")
    print(f"Cached share of input tokens: {shares[0]:.1%} alone, {shares[1]:.1%} with the rule")
    assert shares[1] > max(0.7, shares[0] + 0.2)

    summary = agenttrace.ingest(
        [tmp_path / "shadow", tmp_path / "pinned"], tmp_path / "store", strict=True
    )
    assert (summary.sessions, summary.requests) == (24, 240)
    store = agenttrace.open(tmp_path / "store")
    assert set(store.requests["deployment"]) == {"shadow", "policy"}
    models = agenttrace.fit(store, predictor="return-time", out=tmp_path / "models").models
    with gateway(engine, tmp_path / "learned", "--models", models, "--pin-s", 999) as url:
        run_agents(url, "learned", sessions=6, turns=5)
    pins_s = [line["pin_s"] for line in logged(tmp_path / "learned")]
    assert len(pins_s) == 30 and 0 < max(pins_s) < 999
