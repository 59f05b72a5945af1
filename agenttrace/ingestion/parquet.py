"""Turns Parquet into JSON lines, in a process of its own that runs this file.

polars trusts the counts in a page's header. A damaged one makes it ask for exabytes, and Rust then
aborts the process, which no handler can catch. The decoder is a plain subprocess because Dask's
workers are daemons, which multiprocessing forbids to have children.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import polars as pl

_FIRST_ROWS = 1000
_SLICE_BYTES = 32 << 20
_DECODER_LOCK = threading.Lock()


class DamagedParquetError(Exception):
    pass


def json_lines(source: Path | bytes) -> Iterator[bytes]:
    # The decoder keeps the working folder that it started in.
    source = source.absolute() if isinstance(source, Path) else source
    offset, rows = 0, _FIRST_ROWS
    while text := _slice(source, offset, rows):
        if isinstance(text, str):
            raise DamagedParquetError(text)
        yield text
        lines = text.count(b"\n")
        offset += lines
        rows = max(_SLICE_BYTES * lines // len(text), 1)


def _slice(source: Path | bytes, offset: int, rows: int) -> bytes | str:
    """These rows as JSON lines, or why they cannot be read."""
    with _DECODER_LOCK:
        # Twice, since the decoder may have died of something else, such as an earlier Ctrl-C.
        for _ in range(2):
            decoder = _decoder(os.getpid())
            with contextlib.suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
                return decoder.ask(source, offset, rows)
    return "it crashed the decoder, so it is damaged or too large for memory"


class _Decoder:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        self._stop = weakref.finalize(self, _stop, self._process)

    def ask(self, source: Path | bytes, offset: int, rows: int) -> bytes | str:
        questions, answers = self._process.stdin, self._process.stdout
        assert questions is not None
        assert answers is not None
        try:
            pickle.dump((source, offset, rows), questions)
            questions.flush()
            answer: bytes | str = pickle.load(answers)
        except BaseException:
            # An answer left in the pipe would be taken for the next file's.
            _decoder.cache_clear()
            self._stop()
            raise
        return answer


@functools.cache
def _decoder(owner_pid: int) -> _Decoder:
    """Kept between files, but not shared with a fork."""
    return _Decoder()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()


def _serve() -> None:
    """Ends with an EOFError once its parent has gone."""
    while True:
        source, offset, rows = pickle.load(sys.stdin.buffer)
        answer: bytes | str
        try:
            table = pl.scan_parquet(source, glob=False, hive_partitioning=False)
            piece = table.drop(pl.selectors.binary()).slice(offset, rows).collect()
            answer = piece.write_ndjson().encode()
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            answer = str(error).partition("\n")[0] or type(error).__name__
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
