"""What is kept out of facts: always the text of logs, and with ``--redact`` also paths."""

import hashlib
import json
import re
from typing import Any

import msgspec
import polars as pl

from agenttrace.store.facts import Fact, Problem, Request, SourceFile, ToolCall
from agenttrace_predictors.arguments import shorten_again, summarize_arguments
from agenttrace_predictors.commands import shorten_command
from agenttrace_predictors.masked_arguments import MAX_VALUE_CHARS

PREFIX = "redacted-"

_DIGEST_BYTES = 8
_JSON = msgspec.json.Encoder()
_SORTED_JSON = msgspec.json.Encoder(order="sorted")
# A message shows a log's own text as Python's repr does, and may have been cut short within it.
_QUOTATION = r"""(^|[\s(])(?:'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?)"""
# The columns of an unknown table, which are its first row if it has no header.
_COLUMN_LIST = "(?s) They are: .*"
# What shortening 1 left where it dropped something, and the start of a here-document.
_INCOMPLETE = re.compile(r"\[(\d+ (chars|items)|masked)\]|<<")


def keep_arguments(call: ToolCall, arguments: Any) -> ToolCall:
    """Give a call all that a store keeps of its arguments, and return it."""
    call.arguments, call.command = summarize_arguments(arguments, _json_text)
    if call.arguments is not None:
        call.arguments_digest = _digest(arguments)
    return call


def _json_text(value: object) -> str:
    return _JSON.encode(value).decode()


def _compared(arguments: dict[str, Any]) -> bytes:
    """A description tells the user about a call, and changes nothing in it."""
    if "description" in arguments and "command" in arguments:
        arguments = {key: value for key, value in arguments.items() if key != "description"}
    return _SORTED_JSON.encode(arguments)


def _digest(arguments: dict[str, Any]) -> bytes | None:
    try:
        return hashlib.sha256(_compared(arguments)).digest()
    except (ValueError, RecursionError):
        return None


def keyed(digest: bytes, key: bytes) -> bytes:
    """The form in which a digest is stored."""
    return hashlib.blake2s(digest, key=key, digest_size=_DIGEST_BYTES).digest()


def without_quotations(kind: type[Fact], facts: pl.DataFrame) -> pl.DataFrame:
    """A warning may show the value that damaged a record. The store only says where it is."""
    if kind is not Problem:
        return facts
    detail = pl.col("detail").str.replace(_COLUMN_LIST, "")
    return facts.with_columns(detail.str.replace_all(_QUOTATION, "${1}[value]"))


def cleaned(kind: type[Fact], facts: pl.DataFrame, key: bytes) -> pl.DataFrame:
    """Facts of any release, with no more in them than an ingest would keep now."""
    if kind is not ToolCall:
        return without_quotations(kind, facts)
    # Arguments that were stored whole can still be matched with those of later logs.
    digests = [
        digest or _digest_if_whole(summary, key)
        for summary, digest in facts.select("arguments", "arguments_digest").iter_rows()
    ]
    return with_cleaned_calls(facts).with_columns(
        arguments_digest=pl.Series(digests, dtype=pl.Binary)
    )


def with_cleaned_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Tool calls of any release, with ``arguments`` and ``command`` as an ingest now keeps them."""
    texts = calls.select("arguments", "command")
    kept = [
        shorten_again(summary) if summary else (None, program and shorten_command(program)[1])
        for summary, program in texts.iter_rows()
    ]
    return calls.with_columns(pl.DataFrame(kept, texts.schema, orient="row"))


def _digest_if_whole(summary: str | None, key: bytes) -> bytes | None:
    if summary is None:
        return None
    compared = _compared(json.loads(summary))
    is_whole = len(compared) < MAX_VALUE_CHARS and not _INCOMPLETE.search(compared.decode())
    return keyed(hashlib.sha256(compared).digest(), key) if is_whole else None


def pseudonym(path: str) -> str:
    """Equal paths stay equal, which finding unchanged files and shared projects needs."""
    if path.startswith(PREFIX):
        return path
    return PREFIX + hashlib.blake2b(path.encode(), digest_size=8).hexdigest()


def _pseudonyms(paths: pl.Series) -> pl.Series:
    distinct = paths.drop_nulls().unique()
    return paths.replace(
        distinct, pl.Series([pseudonym(path) for path in distinct], dtype=pl.String)
    )


def redacted(kind: type[Fact], facts: pl.DataFrame) -> pl.DataFrame:
    if kind is ToolCall:
        return facts.with_columns(
            arguments=pl.lit(None, pl.String), arguments_digest=pl.lit(None, pl.Binary)
        )
    if kind is Request:
        return facts.with_columns(_pseudonyms(facts["project"]))
    if kind is SourceFile:
        return facts.with_columns(_pseudonyms(facts["path"]), _pseudonyms(facts["file"]))
    if kind is Problem:
        names_a_type = pl.col("kind").is_in(["skipped_type", "ignored_column", "doubtful"])
        return facts.with_columns(
            pl.when(names_a_type).then("detail").otherwise(pl.lit("redacted"))
        )
    return facts
