"""What the user said about how to read logs."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from agenttrace.base.keywords import Options, option
from agenttrace.base.version import __version__

DEFAULT_BLOCK_SIZE = 64
MAX_BLOCK_SIZE = 1 << 20


class IngestOptions(Options):
    format: str | None = option("NAME", "Read every file as this format. Default: detect.")
    strict: bool = option("", "Fail on a damaged record, which is otherwise skipped.", False)
    block_size: int | None = option(
        "TOKENS",
        "Tokens in a KV block, where a log sets none. Default: 64.",
        None,
        (1, MAX_BLOCK_SIZE),
    )
    tokenizer: str | None = option(
        "NAME", "A Hugging Face model or tokenizer.json, for logs of prompt text."
    )
    redact: bool = option(
        "", "Store no tool arguments or file names, now or in later ingests.", False
    )
    keep_paths: bool = option("", "Store paths as they are, and not as digests.", False)
    tenant_from_path: bool = option("", "Take each log's tenant from its first folder.", False)
    jobs: int | None = option(
        "COUNT", "How many processes read the logs. Default: as many as pay off.", None, (1, 10**6)
    )
    cluster: str | None = option("ADDRESS", "Run on this Dask scheduler, as tcp://HOST:8786.")


@dataclass(frozen=True)
class ReadOptions:
    # None detects each file's format from its content.
    format: str | None = None
    strict: bool = False
    # The block size that the user named, if any.
    given_block_size: int | None = None
    # A Hugging Face model name or a tokenizer.json, to count the tokens of logged prompts with.
    tokenizer: str | None = None
    # From a table's column to the field that it holds.
    column_map: Mapping[str, str] = field(default_factory=dict)
    # Logs take their tenant from their first folder below one of these.
    tenant_roots: tuple[Path, ...] = ()

    @property
    def block_size(self) -> int:
        """Tokens a block, for prompts whose source sets none."""
        return self.given_block_size or DEFAULT_BLOCK_SIZE

    @cached_property
    def digest(self) -> str:
        """Differs wherever an unchanged file might give other facts."""
        settings = (self.format, self.given_block_size, self.tokenizer, self.tenant_roots)
        text = ascii((__version__, *map(str, settings), sorted(self.column_map.items())))
        return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()
