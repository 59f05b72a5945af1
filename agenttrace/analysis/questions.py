"""Every analysis. Each is the file of its name in sql/, and a function of that name here.

To add one, write its query, which selects ``grp`` first, and its ``Question``. scope.py describes
the views that it can read. Its chart, if any, is a function of the same name in charts.py.
"""

from typing import Any

import polars as pl

from agenttrace.analysis.scope import Settings, open_scope
from agenttrace.analysis.side_by_side import MIN_SESSIONS
from agenttrace.base.errors import UnsupportedError
from agenttrace.workload import source as sources
from agenttrace.workload.caveats import data_caveats

_CLOCK = "a clock common to all sessions"
_FOLLOW_UPS = "named sessions of several prompts"
_TO_DRAW = "To draw any session: agenttrace session SOURCE ID --html FILE."


class Question:
    """Call it with a source, and the options of ``analyze``, for its table."""

    def __init__(self, chapter: str, title: str, needs: str, reading: str = "") -> None:
        self.chapter, self.title = chapter, title
        self.why_empty = f"the logs do not have {needs}"
        # How to read the table; may name fields of the settings.
        self.reading = reading
        self.__doc__ = f"{title}. Takes a source, and the options of ``analyze``."

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __call__(self, source: sources.Source, **options: Any) -> pl.DataFrame:
        settings = Settings.from_options(options)
        with open_scope(source, settings) as scope:
            data_caveats(scope.store)
            table = scope.table(self._name)
            if not scope.answers(self._name, table):
                raise UnsupportedError(f"no {self._name} analysis: {self.why_empty}")
        return table

    def __repr__(self) -> str:
        return f"<analysis {self._name}: {self.title}>"


class Analyses:
    """Each analysis as a function: ``analyses.tool_latency(store, by="agent")``."""

    overview = Question("Workload", "Workload", "requests")

    side_by_side = Question(
        "Latency",
        "Side by side",
        "a control and another group (give by and control, or split_at)",
        "From low to high is a 95% interval of the difference, from resampling sessions. It needs "
        f"{MIN_SESSIONS} sessions in each group, and does not allow for what else differs between "
        "them, such as the load in two periods or the prompts (see input_mean_tokens).",
    )
    ttft = Question("Latency", "Time to first token", "times of first tokens")
    tpot = Question(
        "Latency",
        "Time per output token",
        "times of first tokens with exact output counts",
        "Of each reply, after its first token.",
    )
    slowest_calls = Question("Latency", "The slowest calls", "the durations of requests")

    reuse = Question(
        "Reuse",
        "Reusable input",
        "prompts with prefix structure",
        "What a cache that never evicts would hit, by where the tokens were before. A context is "
        "one conversation: a session's main agent, or one subagent.",
    )
    session_reuse = Question(
        "Reuse",
        "Hit rate of each session",
        "prompts with prefix structure",
        "In a cache that never evicts.",
    )
    reuse_time = Question(
        "Reuse",
        "Time until reuse",
        "timed prompts that reuse earlier ones",
        "Counted from the start of the request that last used the tokens.",
    )
    reuse_skew = Question("Reuse", "Skew", "token counts")
    repeated_text = Question(
        "Reuse",
        "Repeats that are no prefix",
        "prompt text",
        "Sentences and lines that an earlier prompt of the same log file had, but which a prefix "
        "cache cannot use because something before them differs.",
    )
    provider_cache = Question(
        "Reuse",
        "The provider's cache counts against ours",
        "cache counts from the provider",
        "Warm requests extend a prompt that the provider still had; on these, agreeing is within "
        "2%.",
    )

    prompt_cache_cost = Question(
        "Cost",
        "Cost with a provider's prompt cache",
        "token counts",
        "{prices} Output tokens are as logged, even where that is a lower bound.",
    )
    cache_breaks = Question(
        "Cost",
        "What broke the cache",
        _FOLLOW_UPS,
        "The sums of cache_misses. A miss is a request that did not find its context's previous "
        "prompt cached. It is modelled where the provider gave no cache count.",
    )
    miss_sessions = Question(
        "Cost",
        "The sessions behind each cause",
        _FOLLOW_UPS,
        f"The largest cause first, each with the five sessions that lost most to it. {_TO_DRAW}",
    )
    cache_misses = Question(
        "Cost",
        "Each cache miss",
        _FOLLOW_UPS,
        "The dearest first. The cause is the provider's where it gives one, and else inferred.",
    )
    dearest_sessions = Question("Cost", "The dearest sessions", "token counts", _TO_DRAW)

    tool_latency = Question(
        "Tools",
        "Tool latency",
        "named tool calls with times",
        "From call to result, so any wait for approval is included. Quantiles allow for unfinished "
        "calls. Totals and shares leave out stalled calls, of over an hour.",
    )
    command_latency = Question("Tools", "Shell command latency", "shell commands with times")
    tool_transitions = Question(
        "Tools", "Which tool comes next", "contexts with several named tool calls"
    )
    duplicate_calls = Question(
        "Tools",
        "Duplicate tool calls",
        "tool calls with whole arguments",
        "An upper bound on what merging calls could save: the same call may give another result.",
    )
    tool_waits = Question(
        "Tools",
        "Human waits and machine time",
        "named tool calls with times",
        "Human: questions to the user, plans to approve, and refused calls. Stalled: any other "
        "call of over an hour, most likely waiting for someone who had left. Logs mark no other "
        "approval, so machine time includes some; not_running_share shows how much, for the calls "
        "that timed themselves.",
    )

    session_length = Question("Sessions", "Session length", "sessions")
    context_growth = Question("Sessions", "Context growth", "token counts")
    wall_time = Question(
        "Sessions",
        "Where wall time goes",
        "the durations of requests",
        "Each moment of a session counts once. Tool time includes approvals that the log does not "
        "mark. Active time leaves out the waits for a person, other waits of over an hour "
        "(stalled), and time after a call of unknown duration.",
    )
    turns = Question("Sessions", "Work for each user message", "triggers of requests")
    triggers = Question("Sessions", "What triggers requests", "triggers of requests")
    prefill_decode = Question(
        "Sessions",
        "Prefill against decode",
        "exact output counts",
        "Over requests with an exact output count. New tokens are those that no cache could hold.",
    )

    agent_transitions = Question(
        "Structure", "Which agent comes next", "sessions with several agents"
    )
    fan_out = Question("Structure", "Fan-out", "named tool calls or subagents")
    critical_path = Question(
        "Structure",
        "Critical path and width",
        "the durations of requests",
        "For each session, as it ran: the critical path is the time with at least one model call "
        "running, and width the most calls at once. Linear sessions have width 1.",
    )

    arrivals = Question("Load", "Requests over time", _CLOCK)
    demand_by_hour = Question("Load", "Demand by hour", "times of day")
    demand_by_model = Question("Load", "Demand by model", "model names")
    demand_by_tenant = Question("Load", "Demand by tenant", "tenants")
    parked_kv = Question(
        "Load",
        "KV parked behind waits",
        "contexts of several requests with durations",
        "If every waiting context kept its prompt, at {kv_bytes_per_token:,} bytes a token "
        "({served_model}). A shared prefix counts in each context.",
    )
    cold_starts = Question(
        "Load",
        "Cold starts by keep-warm time",
        f"model names and {_CLOCK}",
        "If a model were unloaded after so long idle. Its first load counts.",
    )
    idle_windows = Question(
        "Load",
        "Idle windows",
        "the durations of requests",
        "Stretches with no model call running: in the whole service, as a share of its span, and "
        "in a session that waits on a tool, as a share of sessions' active time.",
    )
    concurrency = Question(
        "Load",
        "Concurrency",
        f"durations on {_CLOCK}",
        "Over the seconds in which anything runs or waits on a tool, subagent or approval. Parked "
        "bytes are the waiting contexts' KV for {served_model}.",
    )

    data_quality = Question("Data quality", "Data quality", "requests")

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {question.title}" for name, question in QUESTIONS.items())


analyses = Analyses()
QUESTIONS = {name: item for name, item in vars(Analyses).items() if isinstance(item, Question)}
