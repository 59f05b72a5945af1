"""Temporary folders that do not outlive their process, however it ends."""

import atexit
import contextlib
import functools
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Its input ends when this process does, even by a signal that cannot be caught.
_SWEEPER = """
import json, shutil, sys
for line in sys.stdin.readlines():
    shutil.rmtree(json.loads(line), ignore_errors=True)
"""


@functools.cache
def _sweeper() -> "subprocess.Popen[bytes]":
    """In a session of its own, so that a signal to this process's group does not reach it."""
    sweeper = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _SWEEPER],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(_dismiss, sweeper)
    return sweeper


def _dismiss(sweeper: "subprocess.Popen[bytes]") -> None:
    # A forked child that lives on keeps its input open.
    with contextlib.suppress(subprocess.TimeoutExpired):
        sweeper.communicate(timeout=2)


def scratch_folder() -> Path:
    """A new private folder. The caller removes it; if a signal comes first, the sweeper does."""
    folders = _sweeper().stdin
    assert folders is not None
    folder = tempfile.mkdtemp(prefix="agenttrace-")
    folders.write(json.dumps(folder).encode() + b"\n")
    return Path(folder)


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A scratch folder that lasts as long as the block."""
    folder = scratch_folder()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
