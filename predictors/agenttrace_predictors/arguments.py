"""What is kept of a tool call's arguments: only what is known to be safe, and the rest as lengths.

Ingest and the tracker both use this, so a model is served what it was trained on.
"""

import functools
import json
import re
import shlex
from collections.abc import Callable
from typing import Any

from agenttrace_predictors.command_words import SHELLS
from agenttrace_predictors.commands import MAX_KEPT_CHARS, length_of, shorten_command
from agenttrace_predictors.paths import PROCESS_KEY, stand_in

_MAX_TOTAL_CHARS = 500
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

_COMMAND_KEYS = ("command", "cmd")
# As in commands.py, these go into every bundle.
PATTERNS = {
    "key": r"-{0,2}[A-Za-z][A-Za-z_-]{0,39}\d{0,2}",
    # These choose among names that the agent's maker or its configuration defines.
    "name_key": r"subagent_type|agent_type|agent_name|output_mode",
    "path_key": r"(?:[\w]*_)?(?:file_?)?(?:path|dir|directory)|file(?:_?name)?|cwd|workdir",
    "size_key": r"timeout[\w]*|duration|[\w]+_(?:m?s|sec|seconds)|max_[\w]+|(?:head_)?limit|offset",
    "name_value": r"[A-Za-z][A-Za-z_:-]{0,39}\d{0,2}",
    # Only a path that begins at a root may have spaces. A URL or a query string is no path.
    "path_value": r"(?:/#|[/~]|[A-Za-z]:[/\\])[\w .~@+()\[\]/\\-]*|[\w.~*/\\-]+",
}
_is_key, _is_name_key, _is_path_key, _is_size_key, _is_name, _is_path = (
    re.compile(pattern).fullmatch for pattern in PATTERNS.values()
)


@functools.lru_cache(maxsize=1024)
def _rule_for(given_key: object) -> tuple[str, Callable[[str], object] | None, bool]:
    """The key as it is kept, a test of the text that it may keep, and whether it keeps numbers."""
    if not _is_key(key := str(given_key)):
        return length_of(key), None, False
    keeps = _is_name if _is_name_key(key) else _is_path if _is_path_key(key.lower()) else None
    return key, keeps, _is_size_key(key.lower()) is not None


@functools.lru_cache(maxsize=4096)
def _kept_text(text: str, keeps: Callable[[str], object], path_key: bytes | None) -> str:
    if not keeps(text):
        return length_of(text)
    return stand_in(text, path_key) if keeps is _is_path else text


def _command_line(words: list[Any]) -> str:
    """A shell that is given a script, as in ``["bash", "-lc", "make"]``, stands for the script."""
    texts = [str(word) for word in words]
    is_script = len(texts) == 3 and texts[0].rpartition("/")[2] in SHELLS and texts[1].endswith("c")
    return texts[2] if is_script else shlex.join(texts)


def summarize_arguments(
    arguments: Any,
    path_key: bytes | None = PROCESS_KEY,
    encode: Callable[[Any], str] = _ENCODER.encode,
) -> tuple[str | None, str | None]:
    """Return the arguments as a short JSON object, and the program that a shell call runs.

    ``path_key`` is the key of the digests that stand in for paths; with None, paths are kept.
    ``encode`` lets a caller with more libraries than this package pass a faster one.
    """
    if not isinstance(arguments, dict):
        return None, None
    # OpenHands sends keys to a running program, such as a password, as a command with this flag.
    is_typed = arguments.get("is_input") in (True, "true")
    kept: dict[str, Any] = {}
    program = None
    room = _MAX_TOTAL_CHARS
    for given_key, value in arguments.items():
        key, keeps, keeps_numbers = _rule_for(given_key)
        if key in _COMMAND_KEYS and not is_typed and isinstance(value, (str, list)):
            value, found = shorten_command(
                value if isinstance(value, str) else _command_line(value), path_key
            )
            program = program or found
        elif isinstance(value, str):
            is_short = keeps and len(value) <= MAX_KEPT_CHARS
            value = _kept_text(value, keeps, path_key) if is_short else length_of(value)
        elif isinstance(value, (list, dict)):
            value = f"[{len(value)} items]"
        elif not (value is None or type(value) is bool or (keeps_numbers and type(value) is int)):
            value = length_of(str(value))
        kept[key] = value
        room -= len(key) + (len(value) if type(value) is str else 5)
        if room <= 0:
            break
    return encode(kept), program


@functools.lru_cache(maxsize=16_384)
def migrated(
    summary: str | None, program: str | None, path_key: bytes | None = PROCESS_KEY
) -> tuple[str | None, str | None]:
    """The arguments and program that any release saved, as ``summarize_arguments`` now has them."""
    if not summary:
        return summary, program and shorten_command(program)[1]
    try:
        arguments = json.loads(summary)
    except (ValueError, RecursionError):
        return None, None
    for key in _COMMAND_KEYS if isinstance(arguments, dict) else ():
        # A mask of release 0.1.0 may have swallowed a quotation mark, so the rest cannot be judged.
        if isinstance(command := arguments.get(key), str) and "[masked]" in command:
            arguments[key] = command.partition("[masked]")[0] + "'"
    return summarize_arguments(arguments, path_key)
