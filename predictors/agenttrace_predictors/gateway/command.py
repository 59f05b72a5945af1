"""The ``agenttrace-gateway`` command."""

import argparse
import json
import logging
import re
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agenttrace_predictors.gateway.policy import Gateway
from agenttrace_predictors.gateway.settings import Settings

_MULTIPLIERS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9}
# Those of a tuned file. All but the admission rule describe the engines behind the gateway.
_TUNED_KEYS = ("router", "policy", "queue", "admission", "prefetch", "searched")


def _tokens(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([KMG]?)", text.strip().upper())
    if not found or not (tokens := round(float(found[1]) * _MULTIPLIERS[found[2]])):
        raise argparse.ArgumentTypeError(f"give tokens, such as 500000, 500k or 1M, not {text!r}")
    return tokens


def _upstream(text: str) -> str:
    url = urlsplit(text)
    if "@" in text or url.query or url.fragment:
        raise argparse.ArgumentTypeError("a replica's address takes no credential and no query")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise argparse.ArgumentTypeError(f"give one such as http://127.0.0.1:8000, not {text!r}")
    # Clients' paths have it already.
    return text.rstrip("/").removesuffix("/v1")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="agenttrace-gateway",
        description="A reverse proxy for vLLM or SGLang replicas. It holds a cold request rather "
        "than let it evict a context that is about to return.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--upstream", type=_upstream, action="append", required=True, metavar="URL",
        help="a replica; give one for each")  # fmt: skip
    add("--capacity", type=_tokens, required=True, metavar="TOKENS",
        help="a replica's KV memory; one that reports less is believed")  # fmt: skip
    add("--models", type=Path, metavar="DIR", help="a bundle, loaded again whenever it changes")
    add("--config", type=Path, metavar="FILE",
        help="TOML of the settings below, or from agenttrace tune; flags override it")  # fmt: skip
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8080, metavar="N", help="(default: %(default)s)")
    add("--log", type=Path, metavar="DIR", help="write a log there, for agenttrace ingest")
    add("--state", type=Path, metavar="FILE", help="keep sessions there across restarts")
    add = parser.add_argument_group("settings", argument_default=argparse.SUPPRESS).add_argument
    add("--shadow", action="store_true", help="hold nothing, and record what the rule would do")
    for each in fields(Settings):
        if each.metadata:
            about = f"{each.metadata['description']} (default: {each.default})"
            flag = "--" + each.name.replace("_", "-")
            add(flag, type=type(each.default), metavar="N", help=about)
    return parser


def _tuned_settings(admission: object, has_models: bool) -> dict[str, Any]:
    """From the line of a file that ``agenttrace tune`` wrote: ``gateway:key=value:...``."""
    rule, *settings = str(admission).split(":")
    if rule != "gateway":
        raise ValueError(f"it was tuned for the admission rule {rule!r}, not for the gateway")
    given = tomllib.loads("\n".join(settings))
    if not given.pop("use_models", True) and has_models:
        raise ValueError("it was tuned with use_models=false, so leave out --models")
    return given


def _settings(options: argparse.Namespace) -> Settings:
    names = [each.name for each in fields(Settings)]
    try:
        given = tomllib.loads(options.config.read_text("utf-8-sig")) if options.config else {}
        if "admission" in given:
            own = {name: value for name, value in given.items() if name not in _TUNED_KEYS}
            given = _tuned_settings(given["admission"], bool(options.models)) | own
        if unknown := given.keys() - names:
            raise ValueError(f"no setting is called {min(unknown)!r}; there are {', '.join(names)}")
        Settings(**given)
    except ValueError as error:
        raise ValueError(f"{options.config}: {error}") from None
    return Settings(**given | {name: getattr(options, name) for name in names if name in options})


def _gateway(capacities_tokens: list[int], settings: Settings, state: Path | None) -> Gateway:
    if state is not None and state.exists():
        try:
            saved = json.loads(state.read_bytes())
            return Gateway(capacities_tokens, settings=settings, state=saved)
        # It may be some other file, which a shutdown would overwrite.
        except ValueError as error:
            raise ValueError(f"{state}: {error}. Remove it to start with no sessions.") from None
    return Gateway(capacities_tokens, settings=settings)


def _save(gateway: Gateway, path: Path) -> None:
    """Whole or not at all, and readable by its owner alone."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=path.name, delete=False) as file:
        json.dump(gateway.state(), file)
    Path(file.name).replace(path)


def _serve(options: argparse.Namespace) -> None:
    if len(set(options.upstream)) < len(options.upstream):
        raise ValueError("an upstream is given twice, which would count its memory twice")
    if not 0 <= options.port <= 65_535:
        raise ValueError(f"--port must be from 0 to 65535, not {options.port}")
    settings = _settings(options)
    try:
        from agenttrace_predictors.gateway.proxy import Proxy
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{error.name} is missing: install this package with its gateway extra, as in "
            "pip install './predictors[gateway]'"
        ) from None
    gateway = _gateway([options.capacity] * len(options.upstream), settings, options.state)
    if options.log:
        options.log.mkdir(parents=True, exist_ok=True)
    # Saving now finds a bad path early, and keeps the log's key through a crash.
    if options.state:
        _save(gateway, options.state)
    proxy = Proxy(
        gateway, options.upstream, options.capacity, models=options.models, log=options.log
    )
    proxy.serve(options.host, options.port)
    if options.state:
        _save(gateway, options.state)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        _serve(options)
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
