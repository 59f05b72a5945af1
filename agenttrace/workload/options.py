"""What re-times a workload, and what ``export`` takes."""

from agenttrace.base.keywords import Options, option


class Retiming(Options):
    concurrency: int | None = option(
        "COUNT", "Run this many sessions at once, and not at their logged times.", None, (1, 10**9)
    )


class ExportOptions(Retiming):
    format: str = option("NAME", "The trace format.", "mooncake", choices=("mooncake",))
    session_ids: bool = option("", "Number each conversation in session_id.", False)
