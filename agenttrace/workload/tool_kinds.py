"""Tools whose time is not a machine's. Others may still hide an approval, which no log marks."""

HUMAN_TOOLS = (
    *("AskUserQuestion", "ExitPlanMode", "EnterPlanMode"),
    *("ask_user", "ask_followup_question", "request_user_input"),
)
SUBAGENT_TOOLS = ("Task", "Agent", "spawn_agent", "wait_agent")
# A tool that takes longer was most likely waiting for someone who had left.
STALLED_AFTER_S = 3600
