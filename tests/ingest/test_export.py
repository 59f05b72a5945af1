import json
from pathlib import Path

import pytest

import agenttrace
from support.command import run_command
from support.stores import hashed_request, random_trace, store_of

SAMPLES = Path(__file__).parent / "samples"
pytestmark = pytest.mark.filterwarnings("ignore:.*output lengths")


def reuse(source):
    return agenttrace.sql(
        source, "SELECT time_us, input_tokens, reusable_tokens FROM requests"
    ).rows()


def test_a_partial_block_gets_an_id_of_its_own(tmp_path, capsys):
    prompts = ("ab", 8), ("ab", 10), ("ab", 10), ("ac", 8)
    store = store_of(
        hashed_request(n, prompt, time_s=n / 2000, block_size=4, input_tokens=tokens)
        for n, (prompt, tokens) in enumerate(prompts)
    )
    out = tmp_path / "trace.jsonl"
    code, printed, warned = run_command(
        capsys, "export", store.path, "--format", "mooncake", "--out", out, "--json"
    )
    assert (code, json.loads(printed)["block_size"]) == (0, 4)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [len(row["hash_ids"]) for row in rows] == [2, 3, 3, 2]
    assert len({id for row in rows for id in row["hash_ids"]}) == 5
    assert "4 of 4 output lengths" in warned
    assert [(row["timestamp"], row["output_length"]) for row in rows] == [
        (0, 1),
        (0.5, 1),
        (1, 1),
        (1.5, 1),
    ]


def test_an_empty_prompt_is_left_out_with_a_warning(tmp_path):
    store = store_of(hashed_request(n, prompt) for n, prompt in enumerate(["", "ab", "", "ac"]))
    with pytest.warns(agenttrace.AgenttraceWarning, match="left out 2 requests"):
        assert agenttrace.export(store, tmp_path / "t.jsonl").requests == 2
    rows = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert [(row["input_length"], row.get("block_size")) for row in rows] == [(2, 1), (2, None)]


@pytest.mark.parametrize("seed", range(4))
def test_ids_are_equal_exactly_where_prefixes_are(tmp_path, seed):
    prompts = [prompt for prompt in random_trace(seed)[0] if prompt]
    store = store_of(hashed_request(n, prompt) for n, prompt in enumerate(prompts))
    agenttrace.export(store, tmp_path / "t.jsonl")
    lists = [
        json.loads(line)["hash_ids"] for line in (tmp_path / "t.jsonl").read_text().splitlines()
    ]
    pairs = {
        (prompt[: depth + 1], id)
        for prompt, ids in zip(prompts, lists, strict=True)
        for depth, (_, id) in enumerate(zip(prompt, ids, strict=True))
    }
    assert len(pairs) == len(dict(pairs)) == len({id for _, id in pairs})


@pytest.mark.parametrize("format", ["weka", "claude-code", "bailian", "mooncake-delta", "table"])
@pytest.mark.parametrize(("name", "session_ids"), [("t.jsonl.gz", False), ("t.jsonl.zst", True)])
def test_reading_an_export_gives_the_same_reuse(tmp_path, format, name, session_ids):
    agenttrace.export(SAMPLES / format, tmp_path / name, session_ids=session_ids)
    assert reuse(tmp_path / name) == reuse(SAMPLES / format)


def test_the_source_is_not_overwritten(tmp_path):
    log = tmp_path / "t.jsonl"
    log.write_bytes((SAMPLES / "mooncake/trace.jsonl").read_bytes())
    with pytest.raises(agenttrace.InputError, match="one of the logs"):
        agenttrace.export(log, log)


@pytest.mark.parametrize("name", ["claude-code-subagents", "mooncake/conversation_trace.jsonl"])
def test_real_exports_keep_the_infinite_hits(real_store, tmp_path, name):
    agenttrace.export(real_store(name), tmp_path / "t.jsonl")
    before, after = (
        agenttrace.replay(source, policy="infinite", capacity="1M").to_json()[0]["hit_tokens"]
        for source in (real_store(name), tmp_path / "t.jsonl")
    )
    assert before == after > 0
