"""Reads a request of OpenAI's Chat, Completions or Responses API, or of Anthropic's Messages."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

BLOCK_BYTES = 1024
HASH_BYTES = 8
INTENT_HEADER = "x-agenttrace-intent"
_AGENT_HEADER = "x-agenttrace-agent"
_SESSION_HEADERS = ("x-session-id", "x-claude-code-session-id", "session-id", "session_id")
_SESSION_FIELDS = ("session_id", "prompt_cache_key")
_MAX_NAME_CHARS = 128
_MAX_WAIT_S = 1e9
_PREAMBLE_ROLES = ("system", "developer")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
# A cache marker moves from turn to turn, and clients differ in whether they send back the rest.
_UNREAD_KEYS = frozenset({"cache_control", "signature", "encrypted_content", "type", "status"})
# An image's bytes say nothing of its tokens.
_MEDIA_KEYS = frozenset({"source", "image_url", "file_data", "input_audio"})
_MEDIA_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Prompt:
    """What is kept of a request: no text, but for the names of the model and the agent."""

    client: bytes
    # None where the request names no session.
    session: bytes | None
    # Of the model and the first message, which every turn of a conversation repeats.
    root: bytes
    # The hashes of its whole blocks, end to end.
    blocks: bytes
    text_bytes: int
    model: str | None
    agent: str | None
    trigger: str
    tool_failed: bool | None
    # The stored reply that this request goes on from, in place of repeating the conversation.
    previous_reply: bytes | None
    declared_end: bool | None
    declared_wait_s: float | None


def keyed_hash(key: bytes, *parts: object) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), key=key, digest_size=16).digest()


def name_in(value: object) -> str | None:
    """Short and well-formed, so that a name is safe to log."""
    if not isinstance(value, str) or not value:
        return None
    return value[:_MAX_NAME_CHARS].encode(errors="replace").decode()


def common_blocks(one: bytes, other: bytes) -> int:
    count = min(len(one), len(other)) // HASH_BYTES
    differs = np.frombuffer(one, np.uint64, count) != np.frombuffer(other, np.uint64, count)
    return int(differs.argmax()) if differs.any() else count


def read_prompt(
    body: bytes | Mapping[str, Any],
    headers: Mapping[str, str],
    key: bytes,
    client_headers: tuple[str, ...],
) -> Prompt:
    """Raises for a body of any other shape."""
    request = body if isinstance(body, Mapping) else json.loads(body)
    headers = {name.lower(): value for name, value in headers.items()}
    turns = request.get("messages") or request.get("input") or request["prompt"]
    if isinstance(turns, str):
        turns = [{"role": "user", "content": turns}]
    first = next((turn for turn in turns if turn.get("role") not in _PREAMBLE_ROLES), None)
    # Plain text grows at its end, so only its start can name it.
    opening = _text_of(first)[: BLOCK_BYTES if "prompt" in request else None]
    text = _text_of([*map(request.get, ("tools", "system", "instructions")), turns])
    results = _tool_results(turns)
    client = keyed_hash(key, *(headers.get(name.lower()) for name in client_headers))
    named = (*map(headers.get, _SESSION_HEADERS), *map(request.get, _SESSION_FIELDS))
    session, previous = next(filter(None, named), None), request.get("previous_response_id")
    model, intent = name_in(request.get("model")), headers.get(INTENT_HEADER, "").strip().lower()
    return Prompt(
        client=client,
        session=keyed_hash(key, client, session) if session else None,
        root=keyed_hash(key, model, hashlib.sha256(opening).digest()),
        blocks=_block_hashes(text, key),
        text_bytes=len(text),
        model=model,
        agent=name_in(headers.get(_AGENT_HEADER)),
        trigger="tool" if results else "user",
        tool_failed=_failed(results[-1]) if results else None,
        previous_reply=keyed_hash(key, client, previous) if previous else None,
        declared_end=intent == "end" or None,
        declared_wait_s=_declared_wait_s(intent),
    )


def _text_of(value: Any) -> bytes:
    pieces: list[str] = []
    _collect(value, pieces)
    return "\n".join(pieces).encode(errors="replace")


def _collect(value: Any, pieces: list[str]) -> None:
    """Values alone, so that text reads the same as a string and as a list of one part."""
    if isinstance(value, str):
        pieces.append(value)
    elif isinstance(value, list):
        for item in value:
            _collect(item, pieces)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name in _MEDIA_KEYS and ("type" in value or "filename" in value):
                pieces.append(hashlib.sha256(_text_of(item)).hexdigest().ljust(_MEDIA_BYTES))
            elif name not in _UNREAD_KEYS:
                _collect(item, pieces)
    elif value is not None:
        pieces.append(str(value))


def _block_hashes(text: bytes, key: bytes) -> bytes:
    """Each covers all the text before it too, so equal hashes mean equal prefixes. Only the start
    of a digest is kept, which is too little to extend it without the key."""
    so_far, view, hashes = hashlib.sha256(key), memoryview(text), []
    for end in range(BLOCK_BYTES, len(text) + 1, BLOCK_BYTES):
        so_far.update(view[end - BLOCK_BYTES : end])
        hashes.append(so_far.digest()[:HASH_BYTES])
    return b"".join(hashes)


def _tool_results(turns: list[Any]) -> list[dict[str, Any]]:
    """Those that the prompt ends with."""
    spoken = (turn for turn in reversed(turns) if turn.get("role") not in _PREAMBLE_ROLES)
    last: dict[str, Any] = next(spoken, {})
    if last.get("role") == "tool":
        return [last]
    parts = last["content"] if isinstance(last.get("content"), list) else [last]
    return [part for part in parts if isinstance(part, dict) and part.get("type") in _RESULT_TYPES]


def _failed(result: dict[str, Any]) -> bool | None:
    """Only Anthropic's API says."""
    return bool(result.get("is_error")) if result.get("type") == "tool_result" else None


def _declared_wait_s(intent: str) -> float | None:
    kind, _, seconds = intent.partition("=")
    try:
        return float(seconds) if kind == "wait" and 0 <= float(seconds) <= _MAX_WAIT_S else None
    except ValueError:
        return None
