"""Shortening 1, which keeps the first line of each value and masks what looks like a secret.

It can let a secret through, so nothing that it returns is written anywhere. The tracker uses it for
bundles that were trained on it, and for that reason its results must never change.
"""

import functools
import json
import re
from typing import Any

MAX_VALUE_CHARS = 200
MAX_TOTAL_CHARS = 500
MASK = "[masked]"
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

# These hold file contents or prose for another model. Only their length is kept.
_CONTENT_KEYS = frozenset(
    {
        *("content", "contents", "text", "body", "file_text", "code", "patch", "diff", "input"),
        *("old_string", "new_string", "old_str", "new_str", "oldText", "newText", "new_source"),
        *("prompt", "plan", "thought", "message", "summary", "answer", "description"),
        *("final_thought", "final_answer", "instruction", "task", "chars"),
    }
)
_COMMAND_KEYS = ("command", "cmd")

_SECRET_WORD = (
    r"(?:secret|passw(?:or)?d|passphrase|token|credentials?|authorization|cookie"
    r"|(?:api|access|private)[_-]?key)"
)
_SECRET_KEY = re.compile(_SECRET_WORD + "$", re.IGNORECASE)
_QUOTED_OR_WORD = r"""(?:"[^"]*"?|'[^']*'?|[^\s"'&;]+)"""
_SECRET = re.compile(
    rf"""
      (?P<label>
          (?i:{_SECRET_WORD})["']?\s*[=:]\s*(?i:(?:bearer|basic|token)\s+)?
        | --[\w-]{{0,30}}(?i:{_SECRET_WORD})\s+
        | \b(?i:bearer)\s+
        | _KEY=
      ){_QUOTED_OR_WORD}
    | (?P<url_user>://[^\s/:@]{{0,100}}:)[^\s/]+(?=@)
    | (?P<user>\s(?:-u|--user)\s+[^\s:]{{1,100}}:)\S+
    | \b(?:sk|pk|rk)[-_][\w-]{{16,}}
    | \b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|npm_|pypi-|AIza)[\w-]{{16,}}
    | \b(?:AKIA|ASIA)[A-Z0-9]{{16}}
    | \beyJ[\w-]{{8,}}\.[\w.-]+
    | -----BEGIN.*
    | \b(?=[A-Za-z]*[0-9])[A-Za-z0-9]{{32,}}
    """,
    re.VERBOSE,
)

_SHELL_STEP = re.compile(r"&&|\|\||;")
_ASSIGNMENT = re.compile(rf"\s*\w+=(?:{_QUOTED_OR_WORD})*")
_PROGRAM = re.compile(r"[\s(]*(?:\S*/)?([\w.+-]{1,40})(?=[\s)|]|$)")


def _mask_secrets(text: str) -> str:
    return _SECRET.sub(
        lambda found: (found[found.lastgroup] if found.lastgroup else "") + MASK, text
    )


@functools.lru_cache(maxsize=1024)
def _first_line(start: str) -> str:
    # Masked before the final cut, which could leave a secret too short to recognize.
    return _mask_secrets(start.lstrip().partition("\n")[0])[:MAX_VALUE_CHARS]


@functools.lru_cache(maxsize=1024)
def _names_a_secret(key: str) -> bool:
    return _SECRET_KEY.search(key) is not None


def _short_value(key: str, value: Any) -> Any:
    if _names_a_secret(key):
        return MASK
    if type(value) is list and key in _COMMAND_KEYS:
        value = " ".join(map(str, value))
    if type(value) is str:
        is_content = key in _CONTENT_KEYS
        return f"[{len(value)} chars]" if is_content else _first_line(value[: 2 * MAX_VALUE_CHARS])
    return f"[{len(value)} items]" if isinstance(value, (list, dict)) else value


def masked_arguments(arguments: Any) -> tuple[str | None, str | None]:
    """Return the arguments as a short JSON object, and the program that a shell call runs."""
    if not isinstance(arguments, dict):
        return None, None
    kept: dict[str, Any] = {}
    room = MAX_TOTAL_CHARS
    for key, value in arguments.items():
        short = kept[key[:MAX_VALUE_CHARS]] = _short_value(key, value)
        room -= len(key) + len(short if type(short) is str else str(short))
        if room <= 0:
            break
    command = kept.get("command") or kept.get("cmd")
    program = _program(command) if type(command) is str else None
    return _ENCODER.encode(kept), program


@functools.lru_cache(maxsize=1024)
def _program(command: str) -> str | None:
    """The first word, after any ``cd somewhere &&`` and variable assignments."""
    program = None
    for step in _SHELL_STEP.split(command):
        while assignment := _ASSIGNMENT.match(step):
            step = step[assignment.end() :]
        if found := _PROGRAM.match(step):
            program = found[1]
            if program != "cd":
                break
    return program
