"""Ingests and analyzes synthetic logs in the format and shape of GitHub Copilot's 2026 traces.

    python benchmarks/copilot_scale.py 9000000

As in that dataset's card, a session has about 35 calls in 4 or 5 turns, a call about one tool and
70k tokens, a shard 500 sessions, and the whole covers a week. The files go to a temporary folder.
"""

# Smoke run: 3000

import argparse
import datetime
import gzip
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ingest_scale import INGEST, measure

_ANALYZE = 'agenttrace.analyze(store)["overview"]["requests"].item()'
_START = datetime.datetime(2026, 6, 1)
_WEEK_S = 7 * 86_400
_SESSIONS_PER_SHARD = 500
_TOOLS = ("get_file", "code_search", "edit_file", "get_errors", "run_command", "file_search")
_SEGMENTS = ",".join(
    f'{{"type":"{kind}","role":"user","sequenceId":{place},"token_len":1000}}'
    for place, kind in enumerate(("System", "Context", "History", "UserMessage"))
)


def _stamp(time_s: float) -> str:
    return (_START + datetime.timedelta(seconds=time_s)).isoformat() + "Z"


def _session(draw: random.Random) -> tuple[str, int]:
    """A line, and the number of its calls."""
    time_s, prompt, cached = draw.uniform(0, _WEEK_S), draw.randrange(15_000, 40_000), 0
    model, turns, count = f"Model {min(int(draw.expovariate(0.3)), 36)}", [], 0
    for _ in range(1 + int(draw.expovariate(1 / 4))):
        calls, batches = [], []
        length = 1 + int(draw.expovariate(1 / 7.3))
        for step in range(length):
            message, output = f"{draw.getrandbits(128):032x}", draw.randrange(20, 1000)
            calls.append(
                f'{{"message_id":"{message}","timestamp":"{_stamp(time_s)}",'
                f'"duration_ms":{output * 15},"initiator_type":"{"agent" if step else "user"}",'
                f'"model":"{model}","result":"Success","status_code":"OK","tokens":{{"total":'
                f'{prompt + output},"prompt":{prompt},"completion":{output},"cached":{cached}}},'
                f'"message_metadata":[{_SEGMENTS}]}}'
            )
            time_s += output * 0.015
            if step < length - 1:
                tool_ms = round(draw.lognormvariate(5, 2))
                tools = (
                    f'{{"name":"{tool}","status":1,"duration_ms":{tool_ms}}}'
                    for tool in draw.choices(_TOOLS, k=1 + (draw.random() < 0.08))
                )
                batches.append(
                    f'{{"timestamp":"{_stamp(time_s)}","duration_ms":{tool_ms},"request_id":'
                    f'"{message}","result":"Success","function_calls":[{",".join(tools)}]}}'
                )
                time_s += tool_ms / 1000 + 0.05
            cached, prompt = prompt // 128 * 128, prompt + output + draw.randrange(2500)
            if prompt > 160_000:
                cached, prompt = 0, 30_000
        turns.append(f'{{"llm_calls":[{",".join(calls)}],"tool_batches":[{",".join(batches)}]}}')
        time_s += draw.lognormvariate(4.5, 1.5)
        count += length
    return f'{{"session_id":"{draw.getrandbits(128):032x}","turns":[{",".join(turns)}]}}\n', count


def _shards(calls: int) -> Iterator[str]:
    draw = random.Random(0)
    while calls > 0:
        lines = []
        while calls > 0 and len(lines) < _SESSIONS_PER_SHARD:
            line, count = _session(draw)
            lines.append(line)
            calls -= count
        yield "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("calls", type=int)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as scratch:
        logs, store = Path(scratch, "logs"), Path(scratch, "store")
        logs.mkdir()
        for number, shard in enumerate(_shards(calls)):
            (logs / f"shard-{number:04}.jsonl.gz").write_bytes(gzip.compress(shard.encode(), 1))
        measure("synthetic: ingest", INGEST, logs, store)
        measure("synthetic: analyze", _ANALYZE, logs, store)


if __name__ == "__main__":
    main()
