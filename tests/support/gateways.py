"""For tests of the gateway."""

from dataclasses import replace


def told_returns(simulator):
    """Lets a rule that can do without models see each call's `returns_s`."""
    simulator._predictions[0.0] = replace(simulator._predictions[0.0], models={"return-time"})
    return simulator
