"""Token counts as model APIs report them, and the whole prompt behind them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import msgspec

from agenttrace.ingestion.fields import Tokens
from agenttrace.store.facts import Request


class _PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    cache_creation_tokens: Tokens | None = None


class ApiUsage(msgspec.Struct, gc=False):
    """The ``usage`` of OpenAI's chat and Responses APIs, of Anthropic's, or of LiteLLM."""

    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    prompt_tokens_details: _PromptDetails | None = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    input_tokens_details: _PromptDetails | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None

    def record_in(self, request: Request) -> None:
        details = self.prompt_tokens_details or self.input_tokens_details or _PromptDetails()
        read = first_known(self.cache_read_input_tokens, details.cached_tokens)
        written = first_known(
            self.cache_creation_input_tokens,
            details.cache_write_tokens,
            details.cache_creation_tokens,
        )
        prompt = first_known(self.prompt_tokens, self.input_tokens)
        is_anthropic = self.prompt_tokens is None and self.input_tokens_details is None
        if prompt is not None and is_anthropic:
            prompt += (read or 0) + (written or 0)
        output = first_known(self.completion_tokens, self.output_tokens)
        record_usage(request, prompt, output, read, written)


def first_known(*counts: int | None) -> int | None:
    return next((count for count in counts if count is not None), None)


def record_usage(
    request: Request,
    prompt: int | None,
    output: int | None,
    cached: int | None = None,
    written: int | None = None,
) -> None:
    """No prompt is empty: all zeros are what a client writes when no usage came back."""
    if not (prompt or output or cached or written):
        return
    request.input_tokens, request.output_tokens = prompt, output
    request.cached_tokens, request.cache_write_tokens = cached, written
    request.output_exact = None if output is None else True
    request.prefix_source = "none" if prompt is None else "inferred"


def count_cache_once(requests: Iterable[tuple[Hashable, Request]]) -> None:
    """Add cache reads and writes to input counts that leave them out.

    Emitters differ and do not say. A count below the reads, or below reads and writes together,
    shows what it leaves out. Where most of an emitter's calls show it, the rest are taken alike.
    Each request comes with a name for its emitter.
    """
    groups: defaultdict[Hashable, list[Request]] = defaultdict(list)
    for emitter, request in requests:
        if request.input_tokens is not None:
            groups[emitter, request.model].append(request)
    for group in groups.values():
        counts = [
            (r.input_tokens or 0, r.cached_tokens or 0, r.cache_write_tokens or 0) for r in group
        ]
        omits_reads = _mostly([prompt < read for prompt, read, _ in counts if read])
        omits_writes = _mostly([prompt < read + new for prompt, read, new in counts if new])
        for request, (prompt, read, written) in zip(group, counts, strict=True):
            if omits_reads or prompt < read:
                request.input_tokens = prompt + read + written
            elif omits_writes or prompt < read + written:
                request.input_tokens = prompt + written


def _mostly(signs: list[bool]) -> bool:
    return 2 * sum(signs) > len(signs)
