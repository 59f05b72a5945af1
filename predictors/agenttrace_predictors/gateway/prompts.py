"""Reads a request of OpenAI's Chat, Completions or Responses API, or of Anthropic's Messages."""

import hashlib
import json
import re
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from agenttrace_predictors.cached_prompt import cache_salt, without_billing_line
from agenttrace_predictors.gateway.names import keyed_hash, name_in
from agenttrace_predictors.notices import is_from_machine
from agenttrace_predictors.paths import without_home

BLOCK_BYTES, HASH_BYTES, BYTES_PER_TOKEN = 1024, 8, 4
# No turn of an agent adds more messages than this.
_MAX_ENDS = 64
_PREAMBLE_ROLES = ("system", "developer")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
# A cache marker moves from turn to turn, and clients differ in whether they send back the rest.
_UNREAD_KEYS = frozenset({"cache_control", "signature", "encrypted_content", "type", "status"})
# Their bytes say nothing of their tokens, so a hash of about an image's length stands in for each.
_MEDIA_TYPE = re.compile("(input_)?(image|video|audio|file|document)(_url|_embeds)?")
_MEDIA_KEY = re.compile("source|file(_data)?|(input_)?(image|video|audio)(_url|_embeds)?")
_MEDIA_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Prompt:
    """What is kept of a request's body: no text, but for the model's name."""

    # None where no field names a session.
    session: str | None
    # Of the model, the salt and the first message, which every turn of a conversation repeats.
    root: str
    # The hashes of its whole blocks, end to end. Each covers all the text before it too.
    blocks: bytes
    # Hashes of the prompt up to each of its last messages, or its last blocks if it has none.
    ends: list[str]
    # An estimate, unless the prompt is token ids.
    tokens: int
    media_items: int
    model: str | None
    trigger: str
    tool_failed: bool | None
    # The stored reply that this request goes on from, in place of repeating the conversation.
    previous_reply: str | None


def read_prompt(body: bytes | Mapping[str, Any], key: bytes, client: bytes) -> Prompt | None:
    """None for a body of any other shape. Whether it is valid is for the engine to say."""
    try:
        return _prompt(body if isinstance(body, Mapping) else json.loads(body), key, client)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return None


def _prompt(request: Mapping[str, Any], key: bytes, client: bytes) -> Prompt:
    turns = request.get("messages") or request.get("input")
    media: list[bytes] = []
    salt = [*filter(None, [cache_salt(request)])]
    if turns:
        turns = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
        system = _text_of([*map(request.get, ("system", "instructions"))], media, is_system=True)
        texts = [*filter(None, [_text_of(request.get("tools"), media), system])]
        texts += [_text_of(turn, media, turn.get("role") == "system") for turn in turns]
        spoken = [turn for turn in turns if turn.get("role") not in _PREAMBLE_ROLES]
        text, opening = b"\n".join(texts), _text_of(spoken[:1], [])
        offsets = [end - 1 for end in accumulate(len(each) + 1 for each in texts)]
    else:
        plain = request["prompt"]
        (plain,) = [plain] if isinstance(plain, str) or isinstance(plain[0], int) else plain
        # At four bytes each, a block holds as many token ids as it does tokens of usual text.
        text = _text_of(plain, media) if isinstance(plain, str) else array("I", plain).tobytes()
        spoken, opening = [], text[:BLOCK_BYTES]
        offsets = [*range(BLOCK_BYTES, len(text) + 1, BLOCK_BYTES)]
    blocks = _block_hashes(text, key + "".join(keyed_hash(key, each) for each in salt).encode())
    session = request.get("session_id") or request.get("prompt_cache_key")
    model, previous = request.get("model"), request.get("previous_response_id")
    trigger, tool_failed = _trigger(spoken[-1] if spoken else {})
    return Prompt(
        session=keyed_hash(key, client, session) if session else None,
        root=keyed_hash(key, name_in(model), hashlib.sha256(opening).digest(), *salt),
        blocks=blocks,
        ends=[_hash_up_to(end, text, blocks, key) for end in offsets[-_MAX_ENDS:]],
        media_items=len(media),
        tokens=max(1, len(text) // BYTES_PER_TOKEN),
        model=name_in(without_home(model, key)) if isinstance(model, str) else None,
        trigger=trigger,
        tool_failed=tool_failed,
        previous_reply=keyed_hash(key, client, previous) if previous else None,
    )


def _text_of(value: Any, media: list[bytes], is_system: bool = False) -> bytes:
    pieces: list[str] = []
    _collect(value, pieces, media)
    if is_system:
        pieces = [*filter(None, map(without_billing_line, pieces))]
    return "\n".join(pieces).encode(errors="replace")


def _collect(value: Any, pieces: list[str], media: list[bytes]) -> None:
    """Values alone, so that text reads the same as a string and as a list of one part."""
    if isinstance(value, str):
        pieces.append(value)
    elif isinstance(value, list):
        for item in value:
            _collect(item, pieces, media)
    elif isinstance(value, dict):
        is_media = isinstance(kind := value.get("type"), str) and _MEDIA_TYPE.fullmatch(kind)
        for name, item in value.items():
            # Anthropic's documents may be plain text.
            is_text = isinstance(item, dict) and item.get("type") in ("text", "content")
            if is_media and _MEDIA_KEY.fullmatch(name) and not is_text:
                media.append(hashlib.sha256(_text_of(item, [])).digest())
                pieces.append(media[-1].hex().ljust(_MEDIA_BYTES))
            elif name not in _UNREAD_KEYS:
                _collect(item, pieces, media)
    elif value is not None:
        pieces.append(str(value))


def _block_hashes(text: bytes, key: bytes) -> bytes:
    """Only the start of a digest is kept, which is too little to extend it without the key."""
    so_far, view, hashes = hashlib.sha256(key), memoryview(text), []
    for end in range(BLOCK_BYTES, len(text) + 1, BLOCK_BYTES):
        so_far.update(view[end - BLOCK_BYTES : end])
        hashes.append(so_far.digest()[:HASH_BYTES])
    return b"".join(hashes)


def _hash_up_to(end: int, text: bytes, blocks: bytes, key: bytes) -> str:
    count = end // BLOCK_BYTES
    last_block = blocks[max(count - 1, 0) * HASH_BYTES : count * HASH_BYTES]
    return hashlib.sha256(key + last_block + text[count * BLOCK_BYTES : end]).hexdigest()[:16]


def _trigger(last: dict[str, Any]) -> tuple[str, bool | None]:
    """What the prompt ends with, and whether a tool failed, which only Anthropic's API says."""
    content = last.get("content")
    parts = content if isinstance(content, list) else [last, {"text": content}]
    for part in reversed([part for part in parts if isinstance(part, dict)]):
        if part.get("type") in _RESULT_TYPES or last.get("role") == "tool":
            return "tool", bool(part.get("is_error")) if part.get("type") == "tool_result" else None
    text = parts[-1].get("text") if parts and isinstance(parts[-1], dict) else None
    return "agent" if is_from_machine(text) else "user", None
