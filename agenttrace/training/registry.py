"""Every predictor that ``fit`` can train."""

from agenttrace.training import (
    next_agent,
    output_length,
    return_time,
    reuse,
    tool_intent,
    tool_latency,
)
from agenttrace.training.trainer import Trainer

_MODULES = (return_time, tool_latency, tool_intent, output_length, next_agent, reuse)
TRAINERS: dict[str, Trainer] = {module.TRAINER.name: module.TRAINER for module in _MODULES}
