"""The bundle in use, which is replaced when its folder changes."""

import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agenttrace_predictors.bundle import load
from agenttrace_predictors.plugin.metrics import log
from agenttrace_predictors.plugin.retention import IDLE_EDGES_S
from agenttrace_predictors.plugin.settings import Settings, tuned_values
from agenttrace_predictors.predictor import Predictor

_POLL_S = 5.0


class Models:
    """``options`` are the plug-in's own. They override the settings that were tuned."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._given = {name: value for name, value in options.items() if name != "models"}
        self._folder = Path(options["models"]).expanduser() if options.get("models") else None
        self._stamps: object = None
        self.settings = Settings().changed(self._given)
        self.reuse: Predictor | None = None
        self.loads = 0
        if self._folder:
            self.refresh()
            threading.Thread(target=_poll, args=(weakref.ref(self),), daemon=True).start()

    def refresh(self) -> None:
        """A bundle that cannot be used is reported once, and the one before it stays."""
        assert self._folder is not None
        try:
            files = (path.stat() for path in sorted(self._folder.glob("*.*")))
            stamps = [(each.st_ino, each.st_mtime_ns, each.st_size) for each in files]
            if stamps == self._stamps:
                return
            self._stamps = stamps
            settings = Settings().changed(tuned_values(self._folder) | self._given)
            reuse = load(self._folder)["reuse"]
            # The first call opens the graph, which must not hold up a step.
            if reuse.predict()["retention"].shape != IDLE_EDGES_S.shape:
                raise ValueError("its reuse predictor has other age bins than this release's")
        except Exception as error:  # Whatever is wrong with the files, serving must go on.
            log.warning("agenttrace cannot use the bundle in %s: %s", self._folder, error)
            return
        self.settings, self.reuse = settings, reuse
        self.loads += 1
        log.info("agenttrace loaded the bundle in %s", self._folder)


def _poll(reference: "weakref.ref[Models]") -> None:
    while models := reference():
        models.refresh()
        del models
        time.sleep(_POLL_S)
