"""What span attributes say, under the GenAI conventions, OpenInference and their relatives."""

from typing import Any

import msgspec

from agenttrace.ingestion.fields import Seconds, Tokens
from agenttrace.ingestion.readers.shared.messages import (
    Message,
    as_text,
    parse_messages,
    parse_reply,
)
from agenttrace.ingestion.readers.shared.records import as_object, as_objects, first_name, unquoted
from agenttrace.ingestion.readers.shared.spans import SpanKind
from agenttrace.ingestion.readers.shared.usage import record_usage
from agenttrace.store.facts import Request

_KIND = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "traceloop.span.kind",
    "llm.request.type",
)
_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("llm", "chat", "completion", "text_completion"), "model"),
    **dict.fromkeys(("generate_content", "call_llm"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent", "invoke_workflow"), "agent"),
}
_NOT_GENERATION = ("embedding", "embeddings", "rerank", "reranker", "retriever", "retrieval")
_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    "llm.token_count.completion",
)
_CACHE_READ = (
    *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
    *("llm.token_count.prompt_details.cache_read", "gen_ai.usage.cached_tokens"),
    "gen_ai.usage.details.cache_read_tokens",
)
_CACHE_WRITE = (
    *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
    *("llm.token_count.prompt_details.cache_write", "gen_ai.usage.cache_write_input_tokens"),
    "gen_ai.usage.details.cache_write_tokens",
)
_FIRST_TOKEN = ("gen_ai.latency.time_to_first_token", "gen_ai.response.time_to_first_chunk")
_STOP = ("gen_ai.response.finish_reasons", "gen_ai.completion.0.finish_reason", "llm.finish_reason")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args"),
    *("ai.toolCall.args", "input.value"),
)
# OpenInference wraps each message, part and tool call in a key of its own.
_WRAPPERS = ("message", "message_content", "tool_call")

SESSION = ("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id")
TENANT = ("tenant.id", "user.id", "enduser.id")
AGENT = ("gen_ai.agent.name", "agent.name", "graph.node.id")
MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
TOOL_CALL_ID = ("gen_ai.tool.call.id", "tool.id", "ai.toolCall.id")


class Attributes:
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def name(self, keys: tuple[str, ...]) -> str | None:
        return first_name(*map(self._values.get, keys))

    def kind(self) -> SpanKind:
        declared = [str(self._values[key]).lower() for key in _KIND if key in self._values]
        if any(kind in _NOT_GENERATION for kind in declared):
            return "other"
        fallback: SpanKind = "model" if self.has_usage() else "other"
        return next((_KINDS[kind] for kind in declared if kind in _KINDS), fallback)

    def has_usage(self) -> bool:
        return self._first(_INPUT + _OUTPUT) is not None

    def record_usage_in(self, request: Request) -> None:
        """Raises ValueError for a count that is no count."""
        counts = (_INPUT, _OUTPUT, _CACHE_READ, _CACHE_WRITE)
        record_usage(request, *(self._number(keys, Tokens) for keys in counts))

    def first_token_s(self) -> float | None:
        seconds: float | None = self._number(_FIRST_TOKEN, Seconds)
        return seconds

    def stop(self) -> str | None:
        reasons = unquoted(self._first(_STOP))
        return first_name(*reasons) if isinstance(reasons, list) else first_name(reasons)

    def arguments(self) -> Any:
        arguments = unquoted(self._first(_ARGUMENTS))
        # smolagents logs the Python call, with the tool's own arguments inside.
        return as_object(arguments).get("kwargs") or arguments

    def prompt(self) -> list[Message]:
        messages = parse_messages(
            self._values.get("gen_ai.input.messages")
            or self._flattened("llm.input_messages.")
            or self._flattened("gen_ai.prompt.")
        )
        if not messages:
            return []
        tools = (
            unquoted(self._values.get("gen_ai.tool.definitions"))
            or self._flattened("llm.tools.")
            or self._flattened("llm.request.functions.")
        )
        system = self._values.get("gen_ai.system_instructions")
        opening = [{"role": "system", "content": as_objects(system) or system}] if system else []
        definitions = [Message("tools", [as_text(tools)])] if tools else []
        return [*definitions, *parse_messages(opening), *messages]

    def reply(self) -> Message | None:
        return parse_reply(
            as_objects(self._values.get("gen_ai.output.messages"))
            or self._flattened("llm.output_messages.")
            or self._flattened("gen_ai.completion.")
        )

    def _first(self, keys: tuple[str, ...]) -> Any:
        return next((self._values[key] for key in keys if self._values.get(key) is not None), None)

    def _number(self, keys: tuple[str, ...], kind: Any) -> Any:
        for key in keys:
            if (value := self._values.get(key)) is not None:
                try:
                    return msgspec.convert(value, kind, strict=False)
                except msgspec.ValidationError as error:
                    raise ValueError(f"{key}: {error}") from None
        return None

    def _flattened(self, prefix: str) -> Any:
        """Rebuild the list that was written as ``prefix0.role``, ``prefix0.content`` and so on."""
        tree: dict[str, Any] = {}
        for key, value in self._values.items():
            if not key.startswith(prefix):
                continue
            *path, leaf = key.removeprefix(prefix).split(".")
            node = tree
            for step in path:
                if step not in _WRAPPERS:
                    if not isinstance(node.get(step), dict):
                        node[step] = {}
                    node = node[step]
            node[leaf] = value
        return _with_lists(tree)


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
