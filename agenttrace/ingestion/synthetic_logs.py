"""A seeded, made-up workload, written as Claude Code logs so that it passes through the reader."""

import datetime
import json
import math
import random
from pathlib import Path
from typing import Any, NamedTuple

from agenttrace.store.synthetic import SESSION_PREFIX


class _Tool(NamedTuple):
    name: str
    arguments: dict[str, str]
    median_s: float
    result_tokens: int
    # The steps that may follow; None ends the turn.
    then: tuple[str | None, ...]


_STEPS = {
    "search": _Tool("Grep", {"pattern": "TODO"}, 0.2, 400, ("read", "read", "search", "explore")),
    "read": _Tool("Read", {"file_path": "app.py"}, 0.05, 2500, ("read", "edit", "edit", "search")),
    "edit": _Tool("Edit", {"file_path": "app.py"}, 0.1, 150, ("edit", "test", "test", "status")),
    "test": _Tool("Bash", {"command": "pytest -q"}, 45, 900, ("edit", "read", "status", None)),
    "status": _Tool("Bash", {"command": "git status"}, 0.3, 120, ("test", None, None)),
    "explore": _Tool("Task", {"subagent_type": "Explore"}, 0, 800, ("read", "edit", None)),
}
_FIRST_MOMENT = datetime.datetime(2026, 1, 5, 9, tzinfo=datetime.UTC)
_SECONDS_BETWEEN_SESSIONS = 45
_SYSTEM_TOKENS = 12_000
_COMPACT_AT_TOKENS = 150_000


class _Conversation:
    def __init__(self, draw: random.Random, session_id: str, now_s: float, agent_id: str = ""):
        self.lines: list[dict[str, Any]] = []
        self.now_s = now_s
        self._draw = draw
        self._session_id = session_id
        self._agent_id = agent_id
        self._cached_tokens = _SYSTEM_TOKENS
        self._prompt_tokens = _SYSTEM_TOKENS

    def turn(self) -> None:
        self._write("user", message={"role": "user", "content": "synthetic prompt"})
        self._prompt_tokens += round(self._around(300))
        step: str | None = self._draw.choice(("search", "read"))
        while step is not None:
            self._use_tool(_STEPS[step])
            step = self._draw.choice(_STEPS[step].then)
            if self._agent_id and step not in ("read", "search"):
                step = None
        self._reply({"type": "text", "text": "synthetic reply"}, "end_turn", 350)

    def _around(self, median: float, spread: float = 0.7) -> float:
        return median * math.exp(self._draw.gauss(0, spread))

    def _next_id(self, kind: str) -> str:
        return f"{kind}_{self._session_id}{self._agent_id}_{len(self.lines)}"

    def _write(self, record_type: str, **fields: Any) -> None:
        moment = _FIRST_MOMENT + datetime.timedelta(seconds=self.now_s)
        self.lines.append(
            {
                "type": record_type,
                "uuid": self._next_id("line"),
                "parentUuid": self.lines[-1]["uuid"] if self.lines else None,
                "sessionId": self._session_id,
                "isSidechain": bool(self._agent_id),
                **({"agentId": self._agent_id} if self._agent_id else {}),
                "cwd": "synthetic-project",
                "timestamp": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
                **fields,
            }
        )

    def _reply(self, block: dict[str, Any], stop: str, median_tokens: int) -> None:
        if self._prompt_tokens > _COMPACT_AT_TOKENS:
            self._write("system", subtype="compact_boundary")
            self._cached_tokens, self._prompt_tokens = _SYSTEM_TOKENS, _SYSTEM_TOKENS + 4000
        output_tokens = round(self._around(median_tokens)) + 1
        self.now_s += 1 + output_tokens / 60
        message = {
            "id": self._next_id("msg"),
            "role": "assistant",
            "model": "synthetic-small" if self._agent_id else "synthetic-large",
            "content": [block],
            "stop_reason": stop,
            "usage": {
                "input_tokens": 0,
                "cache_read_input_tokens": self._cached_tokens,
                "cache_creation_input_tokens": self._prompt_tokens - self._cached_tokens,
                "output_tokens": output_tokens,
            },
        }
        self._write("assistant", message=message)
        self._cached_tokens = self._prompt_tokens
        self._prompt_tokens += output_tokens

    def _use_tool(self, tool: _Tool) -> None:
        call_id, details = self._next_id("toolu"), {}
        call = {"type": "tool_use", "id": call_id, "name": tool.name, "input": tool.arguments}
        self._reply(call, "tool_use", 400 if tool.name == "Edit" else 120)
        self.now_s += self._around(tool.median_s, 1.0)
        if tool.name == "Task":
            details = {"agentId": f"a{len(self.lines)}"}
            subagent = _Conversation(self._draw, self._session_id, self.now_s, details["agentId"])
            subagent.turn()
            self.lines += subagent.lines
            self.now_s = subagent.now_s
        result = {"type": "tool_result", "tool_use_id": call_id, "content": "synthetic result"}
        self._write("user", message={"role": "user", "content": [result]}, toolUseResult=details)
        self._prompt_tokens += round(self._around(tool.result_tokens))


def write_synthetic_logs(folder: Path, sessions: int, seed: int, *, week: bool = False) -> None:
    """The sessions come in one stream, or are spread over the office hours of a ``week``."""
    folder.mkdir(parents=True, exist_ok=True)
    draw = random.Random(seed)
    start_s = 0.0
    for number in range(sessions):
        start_s += draw.expovariate(1 / _SECONDS_BETWEEN_SESSIONS)
        if week:
            start_s = 86_400 * (5 * number // sessions) + 3600 * draw.gauss(4, 2.5)
        session_id = f"{SESSION_PREFIX}{seed}-{number:04}"
        conversation = _Conversation(draw, session_id, start_s)
        conversation.turn()
        while draw.random() < 0.7:
            conversation.now_s += 120 * math.exp(draw.gauss(0, 1.2))
            conversation.turn()
        text = "".join(json.dumps(line) + "\n" for line in conversation.lines)
        path = folder / f"{session_id}.jsonl"
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
