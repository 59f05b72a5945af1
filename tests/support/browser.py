"""Opens a local page in headless Chromium, over the DevTools protocol on a pair of pipes."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile

import pytest

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
)
TIMEOUT_S = 120


class Browser:
    def __init__(self, process):
        self._process = process
        # select() cannot watch a descriptor above 1,023.
        self._readable = select.poll()
        self._readable.register(process.stdout, select.POLLIN)
        self._unread = b""
        self._last_id = 0
        self._session = {}
        self._events = []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self._call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._unread:
            assert self._readable.poll(TIMEOUT_S * 1000), "Chromium hangs"
            data = os.read(self._process.stdout.fileno(), 1 << 20)
            assert data, "Chromium has ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(message))
        return self._events[-1]

    def _call(self, method, **params):
        self._last_id += 1
        message = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._last_id:
            pass
        return reply["result"]

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def open(self, path, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, script):
        return self._call("Runtime.evaluate", expression=script, returnByValue=True)["result"][
            "value"
        ]

    @property
    def requested(self):
        urls = (event["request"]["url"] for event in self._seen("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    @property
    def console(self):
        return self._seen("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")


@contextlib.contextmanager
def chromium():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if program is None or os.name != "posix":
        pytest.skip("no Chromium on PATH")
    # Chromium refuses to start its sandbox as root.
    flags = [*FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # The protocol runs on descriptors 3 and 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
        with subprocess.Popen(
            [*shell, program, *flags, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                yield Browser(process)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
