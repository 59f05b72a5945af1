"""The synthetic session of a bundle's test vectors. It reaches each rule in docs/serving.md."""

import itertools
import random
from typing import Any

Event = dict[str, Any]

_TURNS = 48
_COMMANDS = (
    "cd /srv/shop && uv run python -m pytest -x tests/test_cart.py 2>&1 | tail -20",
    "git commit -m 'Add the index' --no-verify",
    "DB_PASS=hunter2 mysql -u root -phunter2 < dump.sql",
    "retries=3 make -C build lint-all JOBS=4",
    "  cd ..",
    "./scripts/deploy.sh --env=prod > /dev/null",
    "/usr/local/bin/mytool --Dry-Run >> result; node_modules/tools/eslint .",
    'echo "naïve 🙂 $(date)" $HOME ./a.py; sleep 2.5s',
    "if grep -rn TODO src/ ; then timeout 30 yarn run test:unit other; fi",
    "python3 - <<'END'\nprint(1)\nEND",
    'find . -name "*.go" -exec wc {} + # a comment',
    '(cd /srv && git -C repo log main status) || echo "unclosed',
    "$EDITOR ~/données/notes.md /srv/A1b2C3d4E5f6G7h8I9j0K.txt [5 chars]",
    "sudo env nice time git status",
    "ls " + " ".join(f"/srv/part{number}.csv" for number in range(9)) + " && git diff",
)
_CALLS: list[tuple[str, Any]] = [
    *(("Bash", {"command": command, "timeout": 120_000}) for command in _COMMANDS),
    ("shell", {"command": ["bash", "-lc", "go test ./..."], "workdir": "/srv/my shop"}),
    ("shell", {"command": ["rg", "it's", "", "main.go"], "Timeout_MS": 500, "retries": 3}),
    ("execute_bash", {"command": "yes", "is_input": "true"}),
    ("exec_command", {"cmd": "cat README.md", "tty": False, "yield_time_s": 0.5}),
    ("Read", {"file_path": "/srv/shop/cart.py", "offset": 40, "pages": None}),
    ("Edit", '{"file_path": "/srv/shop/cart.py", "old_string": "a", "edits": [1, 2]}'),
    ("Task", {"subagent_type": "Explore", "path": "https://example.com/?q=1", "a key": {"b": 1}}),
    ("apply_patch", "*** Begin Patch"),
    ("TodoWrite", {f"item_{number}": "text" for number in range(40)}),
]


def synthetic_events() -> list[Event]:
    """In order of time. ``request`` and ``call`` number the requests and the tool calls."""
    draw, calls = random.Random(0), enumerate(itertools.cycle(_CALLS))
    events: list[Event] = []
    now_s, tokens = 1000.0, 12_000

    def add(kind: str, time_s: float, **fields: Any) -> None:
        events.append({"event": kind, "time_s": round(time_s, 3), **fields})

    for turn in range(_TURNS):
        is_subagent, call_count = 20 <= turn < 24, 0 if turn % 7 == 6 else 1 + turn % 3
        add(
            "request",
            now_s,
            request=turn,
            context="helper" if is_subagent else "main",
            agent="Explore" if is_subagent else "main",
            model="small-model" if turn == 30 else "large-model",
            trigger="agent" if turn == 20 else "tool" if turn % 7 else "user",
            input_tokens=tokens,
            shared_tokens=tokens - 900 if turn % 5 else None,
            declared_end=turn == _TURNS - 1 or None,
            declared_wait_s=200.0 if turn == 25 else None,
        )
        replied_s, output_tokens = now_s + draw.uniform(1, 12), draw.randrange(20, 900)
        now_s = replied_s + draw.uniform(0.1, 9 if call_count else 300)
        for call, (tool, arguments) in itertools.islice(calls, call_count):
            add("tool_call", replied_s, request=turn, call=call, tool=tool, arguments=arguments)
            # One turn's results, and another's reply, come only after the next request.
            done_s = now_s + 0.5 if turn == 9 else draw.uniform(replied_s, now_s)
            add("finish", done_s, call=call, status="ok" if call % 4 else "error")
        stop = "tool_use" if call_count or turn == 13 else "end_turn"
        told = {"stop": stop, "output_tokens": output_tokens if turn % 11 != 3 else None}
        add("reply", now_s + 0.5 if turn == 13 else replied_s, request=turn, **told)
        tokens += output_tokens + draw.randrange(3000)
    return sorted(events, key=lambda event: event["time_s"])
