"""``fetch``: a public trace, downloaded and checked."""

import hashlib
import http.client
import os
import ssl
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import tenacity
from rich import progress
from rich.console import Console

from agenttrace.base.atomic import replacing_file
from agenttrace.base.errors import InputError
from agenttrace.base.progress import announce
from agenttrace.ingestion.catalogue import DatasetFile, find_dataset

_CONNECTIONS = 4
_TIMEOUT_S = 30
_TRIES = 4
_WAITS = tenacity.wait_exponential(exp_base=3)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_NETWORK_ERRORS = (
    urllib.error.URLError,
    http.client.HTTPException,
    ConnectionError,
    TimeoutError,
    ssl.SSLError,
)
_CHUNK_BYTES = 256 << 10


class _PassingFailure(Exception):
    """Another try may succeed."""


def fetch(
    name: str, out: str | os.PathLike[str] | None = None, *, mirror: str | None = None
) -> Path:
    """Download a public trace, and return its folder.

    Every file is checked against its SHA-256. Those already there and right are kept, so an
    interrupted download can be run again.

    Parameters
    ----------
    name : str
        A dataset of the catalogue, or a TOML file like those in it.
    out : str or path, optional
        The folder to fill; by default ``data/NAME``.
    mirror : str, optional
        The URL of another folder with the same files.
    """
    dataset = find_dataset(name)
    base_url = (mirror or dataset.url).rstrip("/")
    if not base_url.startswith(("http://", "https://")):
        raise InputError(f"{base_url}: only http and https URLs can be fetched")
    folder = Path("data", Path(name).stem) if out is None else Path(out).expanduser()
    missing = {
        folder / path: file
        for path, file in dataset.files.items()
        if not _is_there(folder / path, file)
    }
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not (missing and (console.is_terminal or console.is_jupyter)),
    )
    task = bar.add_task(name, total=sum(file.size_bytes for file in missing.values()))
    stopped = threading.Event()

    def download(path: Path) -> None:
        url = f"{base_url}/{urllib.parse.quote(path.name)}"
        retrying = tenacity.Retrying(
            sleep=tenacity.sleep_using_event(stopped),
            stop=tenacity.stop_after_attempt(_TRIES) | tenacity.stop_when_event_set(stopped),
            wait=_WAITS,
            retry=tenacity.retry_if_exception_type(_PassingFailure),
            reraise=True,
        )
        try:
            retrying(_try_once, url, path, missing[path], partial(bar.advance, task), stopped)
        except _PassingFailure as failure:
            raise InputError(f"{url}: {failure} (tried {_TRIES} times)") from None

    if missing:
        announce(f"Downloading {len(missing):,} file(s) from {base_url}")
    with bar, ThreadPoolExecutor(_CONNECTIONS) as pool:
        try:
            list(pool.map(download, missing))
        finally:
            stopped.set()
    return folder


def _is_there(path: Path, file: DatasetFile) -> bool:
    if not path.is_file() or path.stat().st_size != file.size_bytes:
        return False
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.sha256


def _try_once(
    url: str,
    path: Path,
    file: DatasetFile,
    advance: Callable[[int], None],
    stopped: threading.Event,
) -> None:
    if stopped.is_set():
        return
    digest, size_bytes = hashlib.sha256(), 0
    try:
        with (
            replacing_file(path) as draft,
            draft.open("wb") as saved,
            urllib.request.urlopen(url, timeout=_TIMEOUT_S) as reply,
        ):
            # Reading stops just past the known size, however much the server sends.
            while (
                size_bytes <= file.size_bytes
                and not stopped.is_set()
                and (chunk := reply.read(_CHUNK_BYTES))
            ):
                saved.write(chunk)
                digest.update(chunk)
                size_bytes += len(chunk)
                advance(len(chunk))
            if size_bytes < file.size_bytes:
                raise _PassingFailure(f"got {size_bytes:,} of {file.size_bytes:,} bytes")
            if digest.hexdigest() != file.sha256:
                raise _PassingFailure("the file does not match its checksum")
        size_bytes = 0
    except urllib.error.HTTPError as error:
        error.close()
        if error.code not in _PASSING_STATUSES:
            raise InputError(f"{url}: the server answered {error.code} {error.reason}") from None
        raise _PassingFailure(f"the server answered {error.code} {error.reason}") from None
    except (ValueError, http.client.InvalidURL) as error:
        raise InputError(f"{url}: {error}") from None
    except _NETWORK_ERRORS as error:
        raise _PassingFailure(str(getattr(error, "reason", error))) from None
    finally:
        # What a failed try received comes off the progress bar.
        advance(-size_bytes)
