"""``session``: what happened in one session, call by call and as a picture."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from agenttrace.analysis import session_picture
from agenttrace.analysis.options import BillingOptions
from agenttrace.analysis.scope import Scope, Settings, open_scope
from agenttrace.base.charts import Chart
from agenttrace.base.errors import InputError
from agenttrace.base.keywords import with_keywords
from agenttrace.base.results import Result, Section, json_rows
from agenttrace.base.wording import counted, dollars, duration
from agenttrace.workload.caveats import data_caveats
from agenttrace.workload.source import Source

_CHAPTER = "Call by call"
_MISSES_SHOWN = 20
_MISS_COLUMNS = ("start_s", "agent", "cause", "lost_tokens", "lost_usd", "waited_for", "wait_s")


@dataclass(frozen=True, repr=False)
class Session(Result):
    """``table`` has a row for each model call, with its cost and any miss. There and in
    ``tool_calls``, ``start_s`` counts from the session's first call."""

    session_id: str
    table: pl.DataFrame
    tool_calls: pl.DataFrame
    _caveats: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        calls = {"calls": json_rows(self.table), "tool_calls": json_rows(self.tool_calls)}
        return {"session_id": self.session_id, **calls, "caveats": list(self._caveats)}

    def _sections(self) -> list[Section]:
        return [session_section(self, self._caveats)]

    def _repr_html_(self) -> str:
        from agenttrace.base.figures import svg

        section = session_section(self)
        return svg(section.charts[0], section.anchor) + super()._repr_html_()


def session_section(one: Session, caveats: Sequence[str] = ()) -> Section:
    calls, misses = one.table, one.table.drop_nulls("cause")
    contexts = counted(calls["context_id"].n_unique(), "context")
    text = f"{counted(calls.height, 'model call')} in {contexts}"
    if one.tool_calls.height:
        text += f", and {counted(one.tool_calls.height, 'tool call')}"
    if span_s := calls.select(session_picture.CALL_END_S.max()).item():
        text += f", over {duration(span_s)}"
    cost_usd, lost_usd = calls.select(pl.col("cost_usd", "lost_usd").sum()).row(0)
    text += f". The bill is {dollars(cost_usd)}." if calls["cost_usd"].count() else "."
    if misses.height:
        text += f" Cache misses: {misses.height:,}"
        text += f", which cost {dollars(lost_usd)}." if misses["lost_usd"].count() else "."
    if not misses["is_reported"].all():
        text += " They are modelled where the provider gave no cache count."
    dearest = session_picture.dearest_first(misses)
    shown = dearest.head(_MISSES_SHOWN).select(*_MISS_COLUMNS, "after_tool")
    if misses.height > shown.height:
        text += f" The table has the {shown.height} dearest misses."
    title = f"Session {one.session_id}"
    draw = partial(session_picture.draw, calls, one.tool_calls)
    picture = Chart("session", title, draw, *session_picture.size_in(calls, one.tool_calls))
    # Two workloads on one page may each have a session of this name.
    digest = hashlib.sha256(f"{title} {text}".encode()).hexdigest()[:12]
    table = shown if shown.height else None
    return Section(title, table, [text], _CHAPTER, [picture], caveats, anchor=f"session-{digest}")


def sessions_in(scope: Scope, ids: list[str], caveats: Sequence[str] = ()) -> list[Session]:
    """Those of these sessions that have a request in the scope."""
    calls, tools = scope.of_sessions(ids)
    return [
        Session(name, own, tools.filter(session_id=name).drop("session_id"), caveats)
        for name in ids
        if (own := calls.filter(session_id=name).drop("session_id")).height
    ]


@with_keywords(BillingOptions)
def session(source: Source, session_id: str | None = None, **options: Any) -> Session:
    """Show one session: its contexts over time, its prompts' growth, tools, waits and misses.

    Parameters
    ----------
    source : Store, str or path
        A store, or logs.
    session_id : str, optional
        By default the dearest session, or without prices the one with the most input.
    """
    with open_scope(source, Settings.from_options(vars(BillingOptions.of(options)))) as scope:
        dearest = scope.table("dearest_sessions")["session_id"].head(1).to_list()
        ids = dearest if session_id is None else [str(session_id)]
        found = sessions_in(scope, ids, [*data_caveats(scope.store), *scope.caveats])
    if not found:
        raise InputError(
            f"there is no session {ids[0]!r}. The dearest_sessions analysis lists some."
            if ids
            else "the logs count no tokens, so no session is the dearest. Give a session's id."
        )
    return found[0]
