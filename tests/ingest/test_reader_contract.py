"""What every reader in the registry must do, on the files in samples/FORMAT.

Samples put the word PRIVATE in prompts, replies and tool output.
"""

import codecs
import contextlib
import random
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

import agenttrace
from agenttrace.ingestion.readers.registry import READERS
from agenttrace.store.facts import Request
from support import fuzzing

SAMPLES = Path(__file__).parent / "samples"
pytestmark = pytest.mark.parametrize("format", READERS)


def rewritten(format, folder, change):
    shutil.copytree(SAMPLES / format, folder)
    for path in sorted(folder.rglob("*.*")):
        path.write_bytes(change(path.read_bytes()))
    return folder


def test_detected_from_content_and_read_cleanly(format, tmp_path):
    summary = agenttrace.ingest(SAMPLES / format, tmp_path, strict=True)
    assert summary.requests > 0
    assert summary.unknown_files == 0
    assert set(agenttrace.open(tmp_path).sessions["format"]) == {format}


def test_a_copy_adds_nothing(format, tmp_path):
    once = agenttrace.ingest(SAMPLES / format, tmp_path / "store")
    twice = agenttrace.ingest(rewritten(format, tmp_path / "copy", bytes), tmp_path / "store")
    assert (twice.sessions, twice.requests, twice.tool_calls) == (
        once.sessions,
        once.requests,
        once.tool_calls,
    )


def test_no_text_is_stored(format, tmp_path):
    agenttrace.ingest(SAMPLES / format, tmp_path)
    for path in tmp_path.rglob("*.parquet"):
        assert "PRIVATE" not in str(pl.read_parquet(path).rows()), path.name


def test_a_bom_and_crlf_change_nothing(format, tmp_path):
    windows = rewritten(
        format, tmp_path / "w", lambda b: codecs.BOM_UTF8 + b.replace(b"\n", b"\r\n")
    )
    assert agenttrace.open(windows).requests.equals(agenttrace.open(SAMPLES / format).requests)


@pytest.mark.filterwarnings("ignore::agenttrace.AgenttraceWarning")
def test_damage_is_skipped_or_refused_but_never_a_crash(format, tmp_path):
    draw = random.Random(0)

    def damage(data):
        at = draw.randrange(len(data))
        insert = draw.choice([b"", b"\0", b"null", b"-1", b'"', b"[", b"1e400", b"\xff"])
        return data[:at] + insert + data[at + draw.choice([0, 1, 5, 80]) :]

    for attempt in range(20):
        with contextlib.suppress(agenttrace.InputError):
            store = agenttrace.open(rewritten(format, tmp_path / str(attempt), damage))
            assert store.requests["request_id"].is_unique().all()


@pytest.mark.filterwarnings("ignore::agenttrace.AgenttraceWarning")
def test_an_odd_value_anywhere_is_never_a_crash(format):
    draw = random.Random(0)
    logs = [path.read_bytes() for path in sorted((SAMPLES / format).rglob("*.*"))]
    for _ in range(60):
        fuzzing.check_reading(fuzzing.with_odd_value(draw.choice(logs), draw))


def test_a_misspelt_type_loses_no_call_in_silence(format):
    def calls_in(content):
        records = READERS[format].read(fuzzing.log_of(content, strict=True))
        return sum(type(record) is Request for record in records)

    lost = []
    for path in sorted((SAMPLES / format).rglob("*.*")):
        log = path.read_bytes()
        whole = calls_in(log)
        for found in re.finditer(rb'"(?:type|role|event_type|action|source)": ?"', log):
            with contextlib.suppress(agenttrace.InputError):
                if calls_in(log[: found.end()] + b"x" + log[found.end() :]) < whole:
                    lost.append(log[found.start() : found.end() + 20])
    assert not lost
