"""Agent Trajectory Interchange Format (ATIF), as Harbor writes it."""

import datetime
import re
from typing import Any

import msgspec

from agenttrace.ingestion.fields import TokenIds, Tokens, epoch_us
from agenttrace.ingestion.log_file import UNKNOWN_TYPE, LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.shared.conversation import Conversation
from agenttrace.ingestion.readers.shared.prompt_text import PromptPlacer, hash_token_ids
from agenttrace.ingestion.readers.shared.records import as_object, content_id, first_name
from agenttrace.ingestion.readers.shared.usage import count_cache_once, record_usage
from agenttrace.store.facts import Context

_CONTINUATION = re.compile(r"-cont-\d+$")


class _CacheWrites(msgspec.Struct, gc=False):
    cache_creation_input_tokens: Tokens | None = None


class _Metrics(msgspec.Struct, gc=False):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    prompt_token_ids: TokenIds | None = None
    extra: _CacheWrites | None = None


class _ToolCall(msgspec.Struct, gc=False):
    tool_call_id: str | None = None
    function_name: str | None = None
    arguments: Any = None


class _Reference(msgspec.Struct, gc=False):
    session_id: str | None = None
    trajectory_id: str | None = None


class _Result(msgspec.Struct, gc=False):
    source_call_id: str | None = None
    subagent_trajectory_ref: list[_Reference] | None = None


class _Observation(msgspec.Struct, gc=False):
    results: list[_Result] = []


class _Step(msgspec.Struct, gc=False):
    source: str
    timestamp: datetime.datetime | None = None
    message: Any = None
    model_name: str | None = None
    is_copied_context: bool | None = None
    llm_call_count: int | None = None
    metrics: _Metrics | None = None
    tool_calls: list[_ToolCall] | None = None
    observation: _Observation | None = None
    extra: Any = None

    @property
    def is_model_call(self) -> bool:
        return self.source == "agent" and self.llm_call_count != 0 and not self.is_copied_context

    @property
    def is_compaction(self) -> bool:
        """Before version 1.7, only the subagents that wrote a summary mark it."""
        has_subagents = any(result.subagent_trajectory_ref for result in self.results)
        is_marked = bool(as_object(as_object(self.extra).get("context_management")))
        return is_marked or (self.source == "system" and has_subagents)

    @property
    def results(self) -> list[_Result]:
        return self.observation.results if self.observation else []


class _Agent(msgspec.Struct, gc=False):
    name: str | None = None
    model_name: str | None = None
    extra: Any = None


class _Trajectory(msgspec.Struct, gc=False):
    steps: list[Any]
    session_id: str | None = None
    trajectory_id: str | None = None
    agent: _Agent = msgspec.field(default_factory=_Agent)
    subagent_trajectories: "list[_Trajectory] | None" = None


def _context_id(run_id: str, trajectory_id: str | None) -> str:
    """From version 1.7 the trajectories of a run share its id, and each has one of its own."""
    return f"{run_id}/{trajectory_id}" if trajectory_id else run_id


def _arguments(call: _ToolCall) -> Any:
    # Terminus types its commands. Its "duration" is how long to wait, not a measurement.
    if isinstance(call.arguments, dict) and "keystrokes" in call.arguments:
        return {"command" if key == "keystrokes" else key: v for key, v in call.arguments.items()}
    return call.arguments


def _trajectory(
    log: LogFile,
    placer: PromptPlacer,
    line: int | None,
    trajectory: _Trajectory,
    parent_id: str | None = None,
) -> Records:
    numbered = enumerate(trajectory.steps, 1)
    found = (log.converted(line, item, _Step, f"step {n}") for n, item in numbered)
    steps = [step for step in found if step]
    agent, extra = trajectory.agent, as_object(trajectory.agent.extra)
    first_call = next((n for n, step in enumerate(steps) if step.is_model_call), 0)
    run_id = trajectory.session_id or parent_id or content_id(trajectory.steps[: first_call + 1])
    parent_id = parent_id or first_name(extra.get("parent_session_id"))
    session_id = _CONTINUATION.sub("", parent_id or run_id)
    context_id = _context_id(run_id, trajectory.trajectory_id)
    if parent_id and context_id == session_id:
        context_id = _context_id(run_id, content_id(trajectory.steps[: first_call + 1]))
    conversation = Conversation(
        session_id, context_id, agent=agent.name or "main", is_subagent=parent_id is not None
    )
    # Calls have no ids. Each is named by all that led to it, so that runs that differ do too.
    history = context_id
    token_ids = []
    for step in steps:
        history = content_id(history, step.timestamp, step.message, step.metrics)
        if step.is_model_call:
            _on_model_call(conversation, step, history, agent.model_name)
            token_ids.append(step.metrics.prompt_token_ids if step.metrics else None)
        elif step.source == "user":
            conversation.on_input("user", None)
        elif step.is_compaction:
            conversation.compacted = True
        elif step.metrics and step.source not in ("agent", "system"):
            log.damaged(line, UNKNOWN_TYPE)
        else:
            log.skipped("copied step" if step.is_copied_context else "step without a call")
        if conversation.requests and not step.is_copied_context:
            yield from _spawns(step, run_id, conversation.requests[-1].request_id)
    count_cache_once((None, request) for request in conversation.requests)
    for request, ids in zip(conversation.requests, token_ids, strict=True):
        if ids and all(token_ids) and request.input_tokens == len(ids):
            placer.place(request, hash_token_ids(ids, log.options))
        else:
            placer.skip()
    yield from conversation.records()
    for subagent in trajectory.subagent_trajectories or ():
        yield from _trajectory(log, placer, line, subagent, session_id)


def _on_model_call(
    conversation: Conversation, step: _Step, request_id: str, model: str | None
) -> None:
    # A step has one time for the call and its tools, so neither has a duration.
    start_us = epoch_us(step.timestamp) if step.timestamp else None
    request = conversation.on_call(request_id, step.model_name or model, start_us=start_us)
    if metrics := step.metrics:
        prompt = metrics.prompt_tokens or len(metrics.prompt_token_ids or ()) or None
        written = metrics.extra.cache_creation_input_tokens if metrics.extra else None
        record_usage(request, prompt, metrics.completion_tokens, metrics.cached_tokens, written)
    if (step.llm_call_count or 1) > 1:
        request.input_estimated, request.output_exact = True, False
    answered = {result.source_call_id for result in step.results}
    for logged in step.tool_calls or ():
        call = conversation.on_tool_call(
            logged.tool_call_id, logged.function_name, _arguments(logged), None
        )
        # The format does not say whether a tool succeeded.
        if answered & {logged.tool_call_id, None}:
            conversation.on_result(call.call_id, None, None)
    if step.results and not step.tool_calls:
        conversation.on_input("agent", None)


def _spawns(step: _Step, run_id: str, request_id: str) -> Records:
    for result in step.results:
        for subagent in result.subagent_trajectory_ref or ():
            context_id = _context_id(subagent.session_id or run_id, subagent.trajectory_id)
            if context_id != run_id:
                yield Context(context_id=context_id, parent_request_id=request_id)


def _read(log: LogFile) -> Records:
    placer = PromptPlacer(log.options.block_size)
    for line, trajectory in log.json_records(_Trajectory):
        yield from _trajectory(log, placer, line, trajectory)


READER = Reader(
    "atif",
    "ATIF agent trajectories, with subagents",
    lambda log: b'"ATIF-' in log.head and log.head_has_keys("schema_version"),
    _read,
)
