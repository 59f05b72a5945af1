"""What ``--scheduler-cls`` names. It uses so little of vLLM that it loads on any release."""

import copy
from importlib.metadata import version
from typing import Any

from agenttrace_predictors.plugin.metrics import give_up

RELEASES = ("0.34", "0.35")


def scheduler(*, vllm_config: Any, **arguments: Any) -> Any:
    """The scheduler that vLLM would have made, with the policy added if it can be."""
    unset = copy.copy(vllm_config.scheduler_config)
    unset.scheduler_cls = None
    chosen = unset.get_scheduler_cls()
    try:
        if ".".join(version("vllm").split(".")[:2]) not in RELEASES:
            raise ValueError(f"it knows vLLM {' and '.join(RELEASES)}, not {version('vllm')}")
        from agenttrace_predictors.plugin.paced import Paced

        chosen = type("Scheduler", (Paced, chosen), {})
    except Exception as error:
        give_up(error)
    return chosen(vllm_config=vllm_config, **arguments)
