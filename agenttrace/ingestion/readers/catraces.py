"""CATraces: Claude Code transcripts without their text, whose ids restart in every file."""

import re

from agenttrace.ingestion.identity import content_id
from agenttrace.ingestion.log_file import LogFile
from agenttrace.ingestion.readers.base import Reader, Records
from agenttrace.ingestion.readers.claude_code import read_transcript
from agenttrace.store.facts import Context, Request

_NUMBERED = re.compile(rb'_\d{5}"')
_NUMBERED_NODE = re.compile(rb'"(?:uuid|leafUuid|messageId)"\s*:\s*"(?:node|msg)_\d{5}"')
_NUMBERED_MESSAGE = re.compile(rb'"id"\s*:\s*"msg_\d{5}"')
_NUMBERED_SESSION = re.compile(rb'"sessionId"\s*:\s*"session_\d+"')


def _is_renumbered(start: bytes) -> bool:
    # The first test is far quicker than the others, and rules out nearly every real transcript.
    return (
        bool(_NUMBERED.search(start))
        and b'"sessionId"' in start
        and bool(
            _NUMBERED_NODE.search(start)
            or (
                _NUMBERED_MESSAGE.search(start)
                and (_NUMBERED_SESSION.search(start) or b'"<redacted>"' in start)
            )
        )
    )


def _read(log: LogFile) -> Records:
    """Ties every id to the file's first call, so that only a copy of the file shares any."""
    file_key = ""
    for record in read_transcript(log):
        if isinstance(record, Request):
            file_key = file_key or content_id(f"{record.context_id} {record.start_us}")[:12]
            if record.context_id != record.session_id:
                record.context_id = f"{record.context_id}-{file_key}"
        if isinstance(record, Context):
            record.context_id = f"{record.context_id}-{file_key}"
            if record.parent_request_id:
                record.parent_request_id = f"{file_key}:{record.parent_request_id}"
        else:
            record.request_id = f"{file_key}:{record.request_id}"
        yield record


READER = Reader(
    "catraces",
    "CATraces, the redacted Claude Code transcripts of CacheWise",
    lambda log: _is_renumbered(log.head),
    _read,
    at_a_glance=_is_renumbered,
)
