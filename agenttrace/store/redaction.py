"""What is kept out of facts: the text of logs, and unless the user asks for them, paths."""

import hashlib
import json
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import polars as pl

from agenttrace.store.facts import Fact, Problem, Request, SourceFile, ToolCall
from agenttrace_predictors.arguments import migrated, summarize_arguments
from agenttrace_predictors.commands import MAX_KEPT_CHARS
from agenttrace_predictors.paths import DIGEST, MARK, PROCESS_KEY, digest_of, keyed, without_home

_JSON = msgspec.json.Encoder()
_SORTED_JSON = msgspec.json.Encoder(order="sorted")
# A message shows a log's own text as Python's repr does, and may have been cut short within it.
_QUOTATION = r"""(^|[\s(])(?:'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?)"""
# The columns of an unknown table, which are its first row if it has no header.
_COLUMN_LIST = "(?s) They are: .*"
# What release 0.1.0 left where it dropped something, and the start of a here-document.
_INCOMPLETE = re.compile(r"\[(\d+ (chars|items)|masked)\]|<<")
# Gemini CLI logs the SHA-256 of a project's folder.
_is_folder = re.compile(r"[/~]|[A-Za-z]:[/\\]|[0-9a-f]{64}$").match
# A tool that an MCP server offers has the server's name in its own.
_names_a_server = re.compile(r"(?i)^mcp[_-]|__|[./:]").search


@dataclass(frozen=True, repr=False)
class Privacy:
    """What one store keeps. The key of a temporary store, which nobody is given, is empty."""

    key: bytes = PROCESS_KEY
    keeps_paths: bool = False
    is_redacted: bool = False

    def digest(self, unkeyed: str) -> str:
        return keyed(unkeyed.encode(), self.key).hex()

    def log_path(self, path: str) -> str:
        path = self._without_home(path)
        return self._pseudonym(path) if self.is_redacted else path

    def _without_home(self, path: str) -> str:
        return path if self.keeps_paths else without_home(path, self.key)

    def _project(self, name: str) -> str:
        is_hidden = self.is_redacted or (_is_folder(name) and not self.keeps_paths)
        return self._pseudonym(name) if is_hidden else name

    def _pseudonym(self, name: str) -> str:
        """It goes by way of the unkeyed one that older stores hold, so that theirs still match."""
        if not (re.fullmatch(DIGEST, name) or name.startswith("redacted-")):
            name = "redacted-" + hashlib.blake2b(name.encode(), digest_size=8).hexdigest()
        return digest_of(name, self.key)

    def without_names(self, kind: type[Fact], facts: pl.DataFrame) -> pl.DataFrame:
        """The facts without the paths and quotations that this store does not keep."""
        if kind is Request:
            # vLLM calls a model by the folder that it was loaded from.
            return _mapped(_mapped(facts, self._project, "project"), self._without_home, "model")
        if kind is SourceFile:
            return _mapped(facts, self.log_path, "path", "file")
        if kind is Problem:
            # A warning may show the value that damaged a record. The store only says where it is.
            detail = pl.col("detail").str.replace(_COLUMN_LIST, "")
            names_a_type = pl.col("kind").is_in(["skipped_type", "ignored_column", "doubtful"])
            return facts.with_columns(
                pl.when(names_a_type | (not self.is_redacted))
                .then(detail.str.replace_all(_QUOTATION, "${1}[value]"))
                .otherwise(pl.lit("redacted"))
            )
        if kind is ToolCall and self.is_redacted:
            facts = _mapped(
                facts, lambda t: self._pseudonym(t) if _names_a_server(t) else t, "tool"
            )
            return facts.with_columns(facts["arguments", "arguments_digest"].clear(facts.height))
        return facts

    def with_keyed_digests(self, kind: type[Fact], facts: pl.DataFrame) -> pl.DataFrame:
        """Readers hash files and prompts without a key, so a guess at either could be confirmed."""
        if kind is SourceFile:
            return _mapped(facts, self.digest, "ends_digest", "options_digest")
        if kind is not Request or not self.key:
            return facts
        # The gateway has a key of its own.
        is_text = (facts["prefix_source"] == "text") & (facts["prefix_scope"] != "gateway")
        rows = (is_text & facts["prefix_runs"].is_not_null()).arg_true()
        if rows.is_empty():
            return facts
        runs = facts["prefix_runs"].to_list()
        for row in rows:
            runs[row] = self._keyed_runs(runs[row])
        return facts.with_columns(prefix_runs=pl.Series(runs, dtype=pl.Binary))

    def _keyed_runs(self, runs: bytes) -> bytes:
        """Each run of a prompt's text is one block. Ids have 62 bits."""
        ids = b"".join([keyed(runs[at : at + 8], self.key) for at in range(0, len(runs), 16)])
        pairs = np.frombuffer(runs, "<u8").copy()
        pairs[::2] = np.frombuffer(ids, "<u8") >> 2
        return pairs.tobytes()

    def cleaned(self, kind: type[Fact], facts: pl.DataFrame) -> pl.DataFrame:
        """Facts of any release, with no more in them than an ingest would keep now."""
        if kind is ToolCall:
            # Arguments that were stored whole can still be matched with those of later logs.
            digests = [
                digest or (_digest(json.loads(summary), self.key) if is_whole(summary) else None)
                for summary, digest in facts["arguments", "arguments_digest"].iter_rows()
            ]
            facts = self.with_cleaned_calls(facts)
            facts = facts.with_columns(arguments_digest=pl.Series(digests, dtype=pl.Binary))
        return self.without_names(kind, facts)

    def with_cleaned_calls(self, calls: pl.DataFrame) -> pl.DataFrame:
        texts = calls["arguments", "command"]
        key = None if self.keeps_paths else self.key
        kept = [migrated(summary, program, key) for summary, program in texts.iter_rows()]
        return calls.with_columns(pl.DataFrame(kept, texts.schema, orient="row"))


# That of the store which is being read into. Readers need not pass it on.
PRIVACY: ContextVar[Privacy] = ContextVar("privacy")
_WITHOUT_A_STORE = Privacy()


def keep_arguments(call: ToolCall, arguments: Any) -> ToolCall:
    """Give a call all that a store keeps of its arguments, and return it."""
    privacy = PRIVACY.get(_WITHOUT_A_STORE)
    path_key = None if privacy.keeps_paths else privacy.key
    call.arguments, call.command = summarize_arguments(arguments, path_key, _json_text)
    if call.arguments is not None:
        call.arguments_digest = _digest(arguments, privacy.key)
    return call


def _json_text(value: object) -> str:
    return _JSON.encode(value).decode()


def _compared(arguments: dict[str, Any]) -> bytes:
    """A description tells the user about a call, and changes nothing in it."""
    if "description" in arguments and "command" in arguments:
        arguments = {key: value for key, value in arguments.items() if key != "description"}
    return _SORTED_JSON.encode(arguments)


def _digest(arguments: dict[str, Any], key: bytes) -> bytes | None:
    try:
        return keyed(hashlib.sha256(_compared(arguments)).digest(), key)
    except (ValueError, RecursionError):
        return None


def is_whole(summary: str | None) -> bool:
    """Whether these stored arguments are all that the call had."""
    compared = _compared(json.loads(summary)).decode() if summary else MARK
    return len(compared) < MAX_KEPT_CHARS and not (MARK in compared or _INCOMPLETE.search(compared))


def _mapped(facts: pl.DataFrame, change: Callable[[str], str], *columns: str) -> pl.DataFrame:
    texts = {text for name in columns for text in facts[name].unique().to_list()} - {None}
    changed = {text: new for text in texts if (new := change(text)) != text}
    return facts.with_columns(pl.col(*columns).replace(changed)) if changed else facts


class Numbering:
    """Puts a number in each digest's place, in order of first use. So no table holds a digest, and
    the same logs give the same tables under any key."""

    def __init__(self) -> None:
        self._numbers: dict[str, str] = {}

    def apply(self, table: pl.DataFrame, *columns: str) -> pl.DataFrame:
        for name in columns:
            texts = table[name].drop_nulls()
            if not (has_digest := texts.str.contains(MARK, literal=True)).any():
                continue
            found = texts.filter(has_digest).str.extract_all(DIGEST).explode().drop_nulls()
            digests, known = found.unique(maintain_order=True).to_list(), self._numbers
            if numbers := [known.setdefault(d, f"{MARK}{len(known) + 1}") for d in digests]:
                table = table.with_columns(pl.col(name).str.replace_many(digests, numbers))
        return table
