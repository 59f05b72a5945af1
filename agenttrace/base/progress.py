"""Long steps announce themselves here. Nothing is shown unless a front end listens."""

import logging

logger = logging.getLogger("agenttrace.progress")


def announce(step: str) -> None:
    logger.info("%s", step)
