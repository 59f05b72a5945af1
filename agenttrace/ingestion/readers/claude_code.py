"""Claude Code transcripts.

One call spans several lines, not always adjacent, each repeating its usage. Subagents come in four
layouts: sidechain lines in the parent's file, ``agent-*.jsonl`` beside it or under
``<session>/subagents/``, and ``progress`` lines that wrap the subagent's own.
"""

import datetime
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

import agenttrace._core as _core
from agenttrace.ingestion.fields import MAX_SECONDS, epoch_us
from agenttrace.ingestion.identity import looks_unique
from agenttrace.ingestion.log_file import LogFile, has_keys
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.claude_code_lines import (
    AgentMeta,
    Block,
    Line,
    Message,
    Progress,
    ToolResultDetails,
    Usage,
)
from agenttrace.ingestion.readers.shared.conversation import seconds_between, woken
from agenttrace.ingestion.readers.shared.terms import record_terms
from agenttrace.store.facts import Context, Request, ToolCall, Trigger
from agenttrace.store.local_ids import REPEAT_MARK
from agenttrace.store.redaction import keep_arguments

_COMPACTIONS = ("compact_boundary", "microcompact_boundary")
_NO_DETAILS = ToolResultDetails()
_SPAWNING_TOOLS = ("Task", "Agent")
_ADVISOR, _COMPACTION = "advisor_message", "compaction"
_TURN = re.compile(rb'"type"\s*:\s*"(?:user|assistant)"')
_REFUSAL = b"The user doesn't want to"
_MIN_PROVIDER_ID_CHARS = 20
_LOCAL_MESSAGE_MODEL = "<synthetic>"
# Shortening is much faster in a loop of its own, where its code stays in the processor's cache.
_CALLS_SHORTENED_TOGETHER = 64


@dataclass(slots=True)
class _Conversation:
    """The main agent or one subagent, and what has come in since its latest call."""

    session_id: str
    context_id: str
    is_subagent: bool
    latest: Request | None = None
    # The id that the log gave that call.
    latest_id: str | None = None
    input_us: int | None = None
    last_seen_us: int = 0
    trigger: Trigger | None = None
    compacted: bool = False
    open_calls: list[ToolCall] = field(default_factory=list)


class Transcript:
    def __init__(self, log: LogFile) -> None:
        self._log = log
        self._conversations: dict[str, _Conversation] = {}
        self._requests: list[Request] = []
        self._issued: list[ToolCall] = []
        self._unshortened: list[tuple[ToolCall, object]] = []
        # A relay may repeat ids, so these hold the latest call of each.
        self._requests_by_id: dict[str, Request] = {}
        self._tool_calls: dict[str, ToolCall] = {}
        self._requests_by_line: dict[str, Request] = {}
        self._subagents: dict[str, Context] = {}
        self._spawn_roles: dict[str, str | None] = {}
        self._spawns_by_prompt: dict[str, list[str]] = {}
        self._sidechain_roots: dict[str | None, str] = {}
        self._iterations: dict[str, list[Usage]] = {}
        self._restamped: set[str] = set()
        self._last_progress: dict[str, datetime.datetime] = {}
        self._project: str | None = None
        self._counted_request: Request | None = None
        self._counted_usage: Usage | None = None

    def read(self, lines: Iterable[tuple[int, Line]]) -> Records:
        for number, line in lines:
            self._project = self._project or line.cwd
            if line.type in ("assistant", "user"):
                main = None if line.is_sidechain else self._conversations.get(line.session_id or "")
                self._on_message(number, line, main or self.conversation_of(line))
            elif line.subtype in _COMPACTIONS:
                self.conversation_of(line).compacted = True
            elif type(line.data) is Progress and type(line.data.message) is Line:
                subagent = self._conversation(line, line.data.agent_id or line.parent_tool_use_id)
                self._link(subagent.context_id, line.parent_tool_use_id)
                line.data.message.timestamp = line.data.message.timestamp or line.timestamp
                self._on_message(number, line.data.message, subagent)
            else:
                self._on_other(number, line)
        self._shorten_arguments()
        for call_id, moment in self._last_progress.items():
            if (running := self._tool_calls.get(call_id)) and running.status == "unfinished":
                running.censored_s = seconds_between(running.start_us, epoch_us(moment))
        for conversation in self._conversations.values():
            _censor_open_calls(conversation)
        for request in self._requests:
            if request.end_us == request.start_us and request.request_id in self._restamped:
                request.end_us = None
            if iterations := self._iterations.get(request.request_id):
                yield from _inferences(request, iterations)
            else:
                yield request
        for call in self._issued:
            if call.request_id in self._restamped and call.elapsed_s == 0:
                call.elapsed_s = None
            yield call
        yield from self._subagents.values()

    def _conversation(self, line: Line, agent_id: str | None) -> _Conversation:
        session_id = line.session_id or self._log.path.stem
        context_id = f"{session_id}/{agent_id}" if agent_id else session_id
        if context_id not in self._conversations:
            self._conversations[context_id] = _Conversation(session_id, context_id, bool(agent_id))
        return self._conversations[context_id]

    def conversation_of(self, line: Line) -> _Conversation:
        if not line.is_sidechain or line.agent_id:
            return self._conversation(line, line.agent_id if line.is_sidechain else None)
        # Early versions name no agent: a sidechain is the lines that descend from one root, and
        # its first message is the prompt of the call that spawned it.
        root = self._sidechain_roots.get(line.parent_uuid)
        is_root = root is None
        root = root or line.uuid or "sidechain"
        if line.uuid:
            self._sidechain_roots[line.uuid] = root
        conversation = self._conversation(line, root)
        if is_root and isinstance(line.message, Message) and isinstance(line.message.content, str):
            waiting = self._spawns_by_prompt.get(line.message.content)
            self._link(conversation.context_id, waiting.pop(0) if waiting else None)
        return conversation

    def _link(self, context_id: str, spawning_call_id: str | None) -> None:
        if call := self._tool_calls.get(spawning_call_id or ""):
            role = self._spawn_roles.get(call.call_id)
            self._subagents[context_id] = Context(
                context_id=context_id, agent=role, parent_request_id=call.request_id
            )

    def _on_other(self, number: int, line: Line) -> None:
        is_turn = type(line.message) is Message and (line.message.usage or line.message.content)
        self._log.unknown_type(number, line.type, holds=is_turn)
        if line.is_sidechain and line.parent_uuid in self._sidechain_roots and line.uuid:
            self._sidechain_roots[line.uuid] = self._sidechain_roots[line.parent_uuid]
        if line.parent_tool_use_id and line.timestamp:
            self._last_progress[line.parent_tool_use_id] = line.timestamp

    def _on_message(self, number: int, line: Line, conversation: _Conversation) -> None:
        if line.timestamp is None or not isinstance(line.message, Message):
            self._log.damaged(
                number, f"a record of type {line.type} needs a timestamp and a message"
            )
            return
        time_us = epoch_us(line.timestamp)
        if time_us > conversation.last_seen_us:
            conversation.last_seen_us = time_us
        if line.type != "assistant":
            self._on_input(line, line.message, conversation, time_us)
        elif line.message.model == _LOCAL_MESSAGE_MODEL:
            self._log.skipped(f"assistant {_LOCAL_MESSAGE_MODEL}")
        elif logged_id := line.message.id or line.request_id or line.uuid:
            request = None
            if logged_id in self._requests_by_id:
                request = self._continued(logged_id, line, line.message, conversation, time_us)
            if request is None:
                request = self._begin(logged_id, conversation, time_us)
                if line.request_id and len(line.request_id) >= _MIN_PROVIDER_ID_CHARS:
                    request.alias = line.request_id
            if line.uuid:
                self._requests_by_line[line.uuid] = request
            self._on_reply(request, line.message, conversation, time_us)
        else:
            self._log.damaged(number, "an assistant record needs a message id")

    def _continued(
        self,
        logged_id: str,
        line: Line,
        message: Message,
        conversation: _Conversation,
        time_us: int,
    ) -> Request | None:
        """The call that a line of a reply is more of. None if it begins one."""
        is_latest = conversation.latest_id == logged_id
        request = conversation.latest if is_latest else self._requests_by_id.get(logged_id)
        if request is None or (is_latest and conversation.input_us is None):
            return request
        if copied := self._requests_by_line.get(line.uuid or ""):
            return copied
        # A tool's result may come between two lines of one call, but it changes no count.
        usage = message.usage or Usage()
        is_sum = len(usage.iterations or ()) > 1 or request.request_id in self._iterations
        size = usage.prompt_tokens()
        if size and request.input_tokens and size != request.input_tokens and not is_sum:
            return None
        is_same_turn = is_latest and conversation.trigger == "tool" and bool(size)
        is_later = time_us > (request.end_us or 0)
        return None if request.id_may_repeat and is_later and not is_same_turn else request

    def _begin(self, logged_id: str, conversation: _Conversation, reply_us: int) -> Request:
        is_repeat = logged_id in self._requests_by_id
        request_id = f"{logged_id}{REPEAT_MARK}{len(self._requests)}" if is_repeat else logged_id
        # No record marks a request's start. It cannot precede its input or the previous reply.
        previous = conversation.latest
        previous_end_us = previous.end_us if previous else None
        if previous and previous_end_us == reply_us:
            # No model answers twice in one instant: this is history, written anew on resuming.
            self._restamped.update((previous.request_id, request_id))
        earliest_us = max(conversation.input_us or 0, previous_end_us or 0) or reply_us
        opens_subagent = conversation.is_subagent and previous is None
        request = self._requests_by_id[logged_id] = Request(
            request_id=request_id,
            id_may_repeat=is_repeat or not looks_unique(logged_id),
            session_id=conversation.session_id,
            context_id=conversation.context_id,
            agent="subagent" if conversation.is_subagent else "main",
            project=self._project,
            trigger="agent" if opens_subagent else conversation.trigger,
            clock="utc",
            start_us=min(earliest_us, reply_us),
            end_us=reply_us,
            output_exact=False,
            calls_tool=False,
            compacted=conversation.compacted,
        )
        conversation.input_us, conversation.trigger, conversation.compacted = None, None, False
        conversation.latest, conversation.latest_id = request, logged_id
        conversation.open_calls = []
        self._requests.append(request)
        return request

    def _on_reply(
        self, request: Request, message: Message, conversation: _Conversation, time_us: int
    ) -> None:
        if time_us > (request.end_us or 0):
            request.end_us = time_us
        request.model = message.model or request.model
        request.stop = message.stop_reason or request.stop
        if message.diagnostics:
            record_terms(request, {"diagnostics": message.diagnostics})
        # Most lines only repeat the usage of the one before.
        is_repeat = request is self._counted_request and message.usage == self._counted_usage
        if message.usage and (message.stop_reason or not is_repeat):
            self._counted_request, self._counted_usage = request, message.usage
            self._on_usage(request, message.usage, has_stopped=bool(message.stop_reason))
        for block in message.content if type(message.content) is list else ():
            if type(block) is not Block or block.type != "tool_use" or not block.id:
                continue
            known = self._tool_calls.get(block.id)
            if known is None or known.request_id != request.request_id:
                request.calls_tool = True
                conversation.open_calls.append(self._issue(request, block.id, block, time_us))

    def _on_usage(self, request: Request, usage: Usage, *, has_stopped: bool) -> None:
        if type(usage.speed) is str:
            request.speed = usage.speed
        if type(usage.service_tier) is str:
            request.service_tier = usage.service_tier
        prompt_tokens = usage.prompt_tokens()
        # A later line repeats the counts, and the last may have their split.
        gain = (prompt_tokens or 0) - (request.input_tokens or 0)
        if gain > 0 or (prompt_tokens and not gain and has_stopped):
            _set_prompt(request, usage, prompt_tokens)
        # The call's own counts leave out a compaction, even where that was all that ran.
        if (runs := usage.iterations) and (runs[1:] or runs[0].type == _COMPACTION):
            self._iterations[request.request_id] = runs
        # All zeros are what a relay writes when no usage came back.
        if usage.output_tokens is not None and (usage.output_tokens or prompt_tokens):
            if usage.output_tokens >= (request.output_tokens or 0):
                request.output_tokens = usage.output_tokens
            # Before the stop reason arrives, the count is a stub from the stream's start.
            request.output_exact = request.output_exact or has_stopped

    def _issue(self, request: Request, call_id: str, block: Block, time_us: int) -> ToolCall:
        if block.name in _SPAWNING_TOOLS and isinstance(block.input, dict):
            role = block.input.get("subagent_type")
            self._spawn_roles[call_id] = role if isinstance(role, str) else None
            self._spawns_by_prompt.setdefault(str(block.input.get("prompt")), []).append(call_id)
        call = self._tool_calls[call_id] = ToolCall(
            request_id=request.request_id,
            call_id=call_id,
            tool=block.name or "unknown",
            start_us=time_us,
            status="unfinished",
        )
        self._issued.append(call)
        self._unshortened.append((call, block.input))
        if len(self._unshortened) == _CALLS_SHORTENED_TOGETHER:
            self._shorten_arguments()
        return call

    def _shorten_arguments(self) -> None:
        for call, arguments in self._unshortened:
            keep_arguments(call, arguments)
        self._unshortened.clear()

    def _on_input(
        self, line: Line, message: Message, conversation: _Conversation, time_us: int
    ) -> None:
        pending_us, conversation.input_us = conversation.input_us, time_us
        has_results = False
        for block in message.content if type(message.content) is list else ():
            if type(block) is Block and block.type == "tool_result":
                has_results = True
                self._on_result(line, block, conversation, time_us)
        if has_results:
            conversation.trigger = "tool"
        elif line.is_compact_summary or line.is_meta:
            conversation.compacted = conversation.compacted or bool(line.is_compact_summary)
            conversation.trigger = conversation.trigger or "agent"
        elif message.is_from_machine(line.origin):
            conversation.trigger = woken(conversation.trigger, pending_us, time_us)
        else:
            conversation.trigger = "agent" if conversation.is_subagent else "user"

    def _on_result(
        self, line: Line, result: Block, conversation: _Conversation, time_us: int
    ) -> None:
        call = self._tool_calls.get(result.tool_use_id or "")
        # Agents that run side by side may have the same ids from a relay.
        for own in conversation.open_calls:
            if own.call_id == result.tool_use_id:
                call = own
        if call is None:
            self._log.skipped("tool_result without its call")
            return
        if call.status != "unfinished":
            return
        call.elapsed_s = seconds_between(call.start_us, time_us)
        call.status = "ok"
        if result.is_error:
            was_refused = _REFUSAL in bytes(memoryview(result.content)[:100])
            call.status = "refused" if was_refused else "error"
        details = line.tool_use_result
        if type(details) is ToolResultDetails and details != _NO_DETAILS:
            call.run_s = _own_timing_s(details)
            if isinstance(details.agent_id, str):
                self._link(f"{conversation.session_id}/{details.agent_id}", call.call_id)


def _set_prompt(request: Request, usage: Usage, prompt_tokens: int | None) -> None:
    request.input_tokens = prompt_tokens
    request.cached_tokens = usage.cache_read_input_tokens
    request.cache_write_tokens = usage.cache_creation_input_tokens
    if usage.cache_creation:
        request.cache_write_1h_tokens = usage.cache_creation.ephemeral_1h_input_tokens
    request.prefix_source = "none" if request.input_tokens is None else "inferred"


def _inferences(call: Request, iterations: list[Usage]) -> Iterator[Request]:
    """A request for each inference of a call, whose own usage sums them and omits an advisor's.

    The last one by the call's own model wrote the reply, so it keeps the id and the tool calls.
    """
    own = [number for number, usage in enumerate(iterations) if usage.type != _ADVISOR]
    for number, usage in enumerate(iterations):
        request = msgspec.structs.replace(
            call, model=usage.model or call.model, output_tokens=usage.output_tokens
        )
        _set_prompt(request, usage, usage.prompt_tokens())
        if number:
            request.cache_miss_reason = None
            request.trigger, request.compacted = "agent", iterations[number - 1].type == _COMPACTION
        if number != max(own, default=0):
            logged_id, mark, repeat = call.request_id.partition(REPEAT_MARK)
            request.request_id = f"{logged_id}#{number + 1}{mark}{repeat}"
            request.end_us = request.stop = request.calls_tool = None
            request.output_exact = usage.output_tokens is not None
        if usage.type == _ADVISOR:
            request.context_id, request.agent = f"{call.context_id}/advisor", "advisor"
        yield request


def _own_timing_s(details: ToolResultDetails) -> float | None:
    timings = (
        (details.duration_seconds, 1),
        (details.duration_ms, 1000),
        (details.total_duration_ms, 1000),
    )
    for value, per_second in timings:
        if value is not None and isinstance(value, int | float) and 0 <= value <= MAX_SECONDS:
            return value / per_second
    return None


def _censor_open_calls(conversation: _Conversation) -> None:
    """A call still open when the log ends lasted at least until its conversation's last record."""
    for call in conversation.open_calls:
        if call.status == "unfinished":
            seen_s = seconds_between(call.start_us, conversation.last_seen_us)
            call.censored_s = max(call.censored_s or 0.0, seen_s or 0.0)


def _is_agent_meta(log: LogFile) -> bool:
    return log.path.name.endswith(".meta.json") and log.head_has_keys("agentType")


def _recognizes(log: LogFile) -> bool:
    return (
        log.head_has_keys("parentUuid", "sessionId")
        or (log.head_has_keys("sessionId", "message", "role") and bool(_TURN.search(log.head)))
        or log.head_has_keys("leafUuid", "summary")
        or log.head_has_keys("messageId", "snapshot")
        or _is_agent_meta(log)
    )


def read_transcript(log: LogFile) -> Records:
    if _is_agent_meta(log):
        return _read_agent_meta(log)
    return Transcript(log).read(log.json_lines(Line, _core.shorten_tool_output))


def _read_agent_meta(log: LogFile) -> Records:
    for _, meta in log.json_records(AgentMeta):
        agent_id = log.path.name.removeprefix("agent-").removesuffix(".meta.json")
        # A workflow's agents lie deeper, in subagents/workflows/RUN/.
        folder = next((f for f in log.path.parents if f.name == "subagents"), log.path.parent)
        session_id = folder.parent.name
        yield Context(context_id=f"{session_id}/{agent_id}", agent=meta.agent_type)


READER = Reader(
    "claude-code",
    "Claude Code transcripts, with subagents",
    _recognizes,
    read_transcript,
    at_a_glance=lambda start: has_keys(start, "parentUuid", "sessionId", "isSidechain"),
)
