"""Kinds of tool and of stop reason that mean the same whichever agent wrote the log.

A model knows a name only if its training logs used it. It knows the kind of every name below, so
what it learnt of Claude Code's ``Read`` also serves for a ``cat`` in Codex's shell.
"""

from agenttrace.training.graph import Graph, ints
from agenttrace.training.hashed import as_trained
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.tool_kinds import HUMAN_TOOLS, SUBAGENT_TOOLS

_TOOLS = {
    "shell": "Bash bash shell local_shell exec exec_command execute_bash execute_command terminal "
    "run_shell_command run_terminal_cmd run_command",
    "poll": "write_stdin wait BashOutput TaskOutput",
    "read": "Read read read_file read_many_files view view_image open_file NotebookRead",
    "search": "Grep Glob LS grep glob ls find list list_dir list_directory list_files search_files "
    "grep_search file_search codebase_search search_file_content",
    "edit": "Edit MultiEdit NotebookEdit Write edit write patch apply_patch apply_diff edit_file "
    "write_file write_to_file replace replace_in_file str_replace_editor",
    "plan": "TodoWrite TaskCreate TaskUpdate TaskList update_plan todowrite write_todos",
    "web": "WebFetch WebSearch webfetch websearch web_fetch web_search google_web_search browser",
    "load": "Skill skill ToolSearch tool_search",
    "subagent": " ".join([*SUBAGENT_TOOLS, "task"]),
    "person": " ".join(HUMAN_TOOLS),
}
# A shell call is of its program's kind, if that has one.
_PROGRAMS = {
    "read": "cat sed head tail nl wc jq awk",
    "search": "rg grep find fd ls tree pwd which",
    "web": "curl wget",
    "poll": "sleep",
    "history": "git",
    "forge": "gh glab",
    "build": "go cargo make mise just pytest tox npm npx pnpm yarn bun bunx tsc mvn gradle dotnet "
    "uv pip ruff mypy golangci-lint docker",
    "script": "python python3 node ruby perl",
}
_STOPS = {
    "tool": "tool_use tool_calls tool_call function_call toolUse tool-calls",
    "end": "end_turn stop stop_sequence completed STOP",
    "length": "max_tokens length max_output_tokens MAX_TOKENS",
}
# Kinds are numbered from 2. Text that is unknown gets 1, and a name of no kind 0.
_KINDS = list({**_TOOLS, **_PROGRAMS, **_STOPS})
TOOL_KINDS = 2 + len({**_TOOLS, **_PROGRAMS})


def _numbered(names_by_kind: dict[str, str]) -> dict[str, int]:
    return {
        name: 2 + _KINDS.index(kind)
        for kind, names in names_by_kind.items()
        for name in names.split()
    }


STOP_KINDS = {"": 1, **_numbered(_STOPS)}


def tool_kinds(workload: Workload) -> tuple[dict[str, int], dict[str, int]]:
    """The kind of each tool and of each program, by its name as this workload spells it."""
    tools, programs = (
        {as_trained(name, workload): kind for name, kind in _numbered(table).items()}
        for table in (_TOOLS, _PROGRAMS)
    )
    return {"": 1, **tools}, programs


def add_call_kinds(graph: Graph, tools: str, commands: str, workload: Workload) -> str:
    """The kind of each call, as integers of the shape of ``tools``."""
    of_tool, of_program = map(graph.lookup, (tools, commands), tool_kinds(workload))
    return graph.op("Where", graph.op("Greater", of_program, ints(0)), of_program, of_tool)
