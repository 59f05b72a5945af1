"""Lists a long command's options under headings, with those that most people need first."""

from typing import Any

from typer.core import TyperCommand

# A command with no more parameters than this lists them together.
_MOST_UNGROUPED = 30
_HEADINGS = {
    "Main options": "people logged_people traffic model gpu replicas engine html as_json help",
    "Prices": "gpu_usd_per_hour memory_usd_per_gb_month price",
    "Targets": "slo_ttft_s slo_tpot_s slo_share slo_p99_ttft_s hit_rate deadline_scale",
    "Load": "concurrency rate speedup steady",
    "What to search for": "spare minimize gpus max_host_gib_per_gpu draft_acceptance objective "
    "trials holdout test_logs against",
    "Layout and speed of a replica": "weight_dtype kv_dtype tensor_parallel data_parallel "
    "expert_parallel prefill_replicas step_tokens long_prefill_tokens max_running "
    "speculative_acceptance speculative_tokens context_limit calibration cluster_file",
    "KV memory": "capacity host_capacity host_mode ssd_capacity shared_capacity",
    "Routing and scheduling": "router policy queue admission prefetch system config models noise",
    "Choosing and changing the logs": "since until tenant where what_if max_gap_s subagents "
    "as_model annotations",
}


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        if len(self.params) <= _MOST_UNGROUPED:
            return super().format_options(ctx, formatter)
        left = {each.name: each.get_help_record(ctx) for each in self.get_params(ctx)}
        groups = {
            heading: [left.pop(name) for name in names.split() if name in left]
            for heading, names in ({"Arguments": "source"} | _HEADINGS).items()
        }
        for heading, records in (groups | {"Other options": [*left.values()]}).items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
