"""Runs the commands and the Python that the user docs show, in order, on synthetic logs."""

import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

import agenttrace
from agenttrace.experiment.cluster import steady
from agenttrace.experiment.options import CapacityOptions
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs
from agenttrace.studies.options import TuneOptions
from support.command import run_command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Examples that need a network, a server, another program or a terminal. Other tests cover them.
NOT_RUN = re.compile(
    r"https?://|s3://|tcp://|models:/|--register|--install-completion|fetch \w|weka/"
    r"|from (tensorrt_llm|vllm|litellm)|# from litellm|calibration\.json"
)


def examples(page):
    """Each as its language and its text. A shell block gives one for each command of ours."""
    for language, text in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.S | re.M):
        commands = re.findall(r"^agenttrace .*", text.replace("\\\n", " "), re.M)
        for example in commands if language == "sh" else [text]:
            if not NOT_RUN.search(example):
                yield language, example


@pytest.fixture(scope="module")
def user_folder(tmp_path_factory, synthetic_models):
    """What the examples take a reader to have."""
    folder = tmp_path_factory.mktemp("user")
    for seed, name in enumerate(("LOGS", "NEW_LOGS"), 5):
        write_synthetic_logs(folder / "raw" / name, 16, seed)
        agenttrace.ingest(folder / "raw" / name, folder / name)
    agenttrace.ingest(folder / "raw" / "LOGS", folder / "store")
    calls = pl.DataFrame({"timestamp": ["2026-01-06T09:00:00Z"], "input_tokens": [900]})
    calls.with_columns(session_id=pl.lit("s"), project=pl.lit("shop")).write_csv(folder / "a.csv")
    agenttrace.ingest([folder / "raw" / "LOGS", folder / "a.csv"], folder / "STORE")
    shutil.copytree(folder / "raw" / "LOGS", folder / "logs")
    shutil.make_archive(folder / "last-month", "gztar", folder / "raw" / "NEW_LOGS")
    shutil.copytree(synthetic_models, folder / "models" / "latest")
    shutil.copytree(ROOT / "tests/ingest/samples/gateway", folder / "gateway-logs")
    (folder / "Qwen3.5-397B").mkdir()
    shutil.copy(ROOT / "conformance/model/config.json", folder / "Qwen3.5-397B")
    (folder / "calls.jsonl").write_text(
        '{"ts": 1767225600000, "usage": {"in": 9}, "session_id": "s"}\n'
    )
    sessions = agenttrace.open(folder / "LOGS").sessions
    label = pl.Series(["old-prompt", "new-prompt"] * 8)
    sessions.select("session_id", label=label).write_csv(folder / "labels.csv")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda page: page.stem)
def test_every_example_runs(page, user_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(user_folder, tmp_path / "user"))
    monkeypatch.setattr(steady, "REST_S", 20.0)
    monkeypatch.setattr(steady, "SCORED_REQUESTS", 200)
    monkeypatch.setattr(steady.Pace, "most_sessions", 100)
    monkeypatch.setattr(CapacityOptions.declared()["seed"], "default", 0)
    monkeypatch.setattr(TuneOptions.declared()["trials"], "default", 2)
    requests = agenttrace.open("LOGS").requests
    names = {
        "agenttrace": agenttrace,
        **dict.fromkeys(("logs", "LOGS"), "LOGS"),
        "other_logs": "NEW_LOGS",
        "ID": requests["request_id"][3],
        "my_frame": requests.select("session_id", "tenant").unique().head(3),
    }
    for language, example in examples(page):
        if language == "python":
            exec(example, names)
            continue
        command = re.sub(r"\[(--.*?)\]", r"\1", example).replace("claude-opus", "synthetic")
        words = shlex.split(command, comments=True)
        code, _, errors = run_command(capsys, *words[1:])
        # The gate may well keep the bundle that is there.
        assert code in ((0, 3, 4) if "--promote-if-better" in words else (0,)), (example, errors)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in {*PAGES, *ROOT.glob("*.md")}:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert not broken


def test_the_pages_have_examples():
    assert sum(1 for page in PAGES for _ in examples(page)) > 50
