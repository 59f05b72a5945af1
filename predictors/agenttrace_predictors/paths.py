"""What is kept of a path: a keyed digest and the kind of file, as in ``/#3fa9c2d417b05e88.py``."""

import hashlib
import os
import re
import secrets

from agenttrace_predictors.command_words import FILE_ENDINGS, PUBLIC_PATHS

# It is saved nowhere, so nobody can test a guess against a digest that was made with it.
PROCESS_KEY = secrets.token_bytes(32)
MARK = "/#"
DIGEST = MARK + "[0-9a-f]{16}"
# A store's tables have a number in the digest's place.
STAND_IN = rf"(?:{DIGEST}|{MARK}\d{{1,9}})(?:\.[a-z]{{1,7}})?"
is_stand_in = re.compile(STAND_IN).fullmatch
# A name may be a path too: vLLM calls a model by the folder that it was loaded from.
is_rooted_path = re.compile(r"[~.]{0,2}/|[A-Za-z]:[/\\]").match
# Claude Code names a project's folder after its path, with dashes for slashes.
_HOME = re.compile(r"[/\\-](?:home|Users)[/\\-]|^/root/|/\.(?:claude|codex)/")


def is_at_home(path: str) -> bool:
    """Below a home folder, the names of folders tell of a person and of what they work on."""
    # Unlike Path.home(), this does not fail in a container whose user has no home.
    home = os.path.expanduser("~")  # noqa: PTH111
    return _HOME.search(path) is not None or f"{path}/".startswith(f"{home}/")


def without_home(path: str, key: bytes | None = None) -> str:
    """A path in a home folder keeps its last name, after a digest of the rest or else `~`."""
    if path.startswith(MARK) or not is_at_home(path):
        return path
    folder, _, name = path.rstrip("/").rpartition("/")
    return f"{'~' if key is None else digest_of(folder, key)}/{name}"


def keyed(content: bytes, key: bytes) -> bytes:
    return hashlib.blake2s(content, key=key, digest_size=8).digest()


def digest_of(name: str, key: bytes) -> str:
    return name if is_stand_in(name) else MARK + keyed(ascii(name).encode(), key).hex()


def stand_in(path: str, key: bytes | None) -> str:
    """Without a key, the path is kept as it is."""
    if key is None or path in PUBLIC_PATHS or is_stand_in(path):
        return path
    _, dot, ending = path.rpartition(".")
    return digest_of(path, key) + (f".{ending}" if dot and ending in FILE_ENDINGS else "")
