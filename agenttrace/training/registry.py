"""Every predictor that ``fit`` can train."""

from agenttrace.training import next_agent, output_length, return_time, tool_intent, tool_latency

TRAINERS = {
    trainer.name: trainer
    for trainer in (
        return_time.TRAINER,
        tool_latency.TRAINER,
        tool_intent.TRAINER,
        output_length.TRAINER,
        next_agent.TRAINER,
    )
}
