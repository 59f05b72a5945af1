"""Checks that hold for any bytes. Seeded tests run them briefly, and fuzz.py at length."""

import contextlib
import io
import json
import re
import struct
from pathlib import Path

from agenttrace import InputError, _core
from agenttrace.ingestion.containers import Entry
from agenttrace.ingestion.detection import choose_reader, why_unknown
from agenttrace.ingestion.log_file import LogFile
from agenttrace.ingestion.options import ReadOptions
from agenttrace.store.facts import Context, Request, ToolCall, fact_frame

SAMPLES = Path(__file__).parents[1] / "ingest" / "samples"

_VALUE = re.compile(
    rb'(?<=[:,\[]) ?(?:"(?:[^"\\\n]|\\.)*"|[-\w.: ]+|\[[^\[\]]*\]|\{[^{}]*\})(?=[,}\]\n])'
)
_ODD_VALUES = (
    *(b"null", b"true", b"0", b"-1", b"1.5", b"1e30", b"NaN", b"9" * 19, b"9" * 30, b'"7"'),
    *(
        b'""',
        b'"x"',
        b'"\\ud800"',
        b'"\\u0000"',
        b'"\\u001f"',
        b"[]",
        b"{}",
        b"[null]",
        b"[[]]",
        b"[{}]",
    ),
    *(b'"0001-01-01T00:00:00+09:00"', b'"9999-12-31T23:59:59-09:00"', b"", b'"1,000"'),
)


def with_odd_value(log, draw):
    """The log with one JSON value or table cell replaced by an odd one, or by another in it."""
    values = list(_VALUE.finditer(log))
    if not values:
        return log
    old = draw.choice(values)
    new = draw.choice(_ODD_VALUES) if draw.random() < 0.7 else draw.choice(values)[0]
    return log[: old.start()] + new + log[old.end() :]


def log_of(content, **options):
    entry = Entry(Path("/logs/log.jsonl"), lambda: io.BytesIO(content))
    return LogFile(entry, ReadOptions(**options))


def check_reading(content):
    """A log is refused with a message, or gives facts that a store can hold."""
    log = log_of(content)
    with contextlib.suppress(InputError):
        reader = choose_reader(log)
        if reader is None:
            assert why_unknown(log)
            return
        records = list(reader.read(log))
        for kind in (Request, ToolCall, Context):
            if facts := [record for record in records if type(record) is kind]:
                assert fact_frame(kind, facts, [0] * len(facts)).height == len(facts)
        for request in (record for record in records if type(record) is Request):
            counts = request.input_tokens, request.cached_tokens, request.output_tokens
            assert all(0 <= (count or 0) < 2**53 for count in counts), request
            assert all(abs(us or 0) < 2**62 for us in (request.start_us, request.end_us)), request
            assert request.prefix_source != "inferred" or request.input_tokens is not None, request


def check_shortening(content):
    """Valid JSON stays valid. Each x is stretched, to make some strings long enough to cut."""
    line = b'{"tool_use_id": %b}' % content.replace(b"x", b"x" * 600) + b" " * 3000
    short = _core.shorten_tool_output(line)
    assert len(short) <= len(line)
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return
    json.loads(short)


def check_id_list(content):
    """The C parser agrees with json on every list that both take."""
    earlier, _, text = content.partition(b"|")
    try:
        _core.parse_id_list(earlier, b"")
    except ValueError:
        earlier = b""
    try:
        kept, total, runs = _core.parse_id_list(text, earlier)
        before, wanted = ([int(n) % 2**64 for n in json.loads(t or "[]")] for t in (earlier, text))
    except ValueError:
        return
    added = [(first + i) % 2**64 for first, n in struct.iter_unpack("<QQ", runs) for i in range(n)]
    assert (before[:kept] + added, total) == (wanted, len(wanted))
