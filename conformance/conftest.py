import os

import pytest

import agenttrace
from agenttrace.ingestion.synthetic_logs import write_synthetic_logs

# Before vLLM is imported: it reports nothing, fetches nothing, and stays on this machine.
os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_LOGGING_LEVEL="ERROR",
)


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """For the plug-in, fitted on synthetic logs."""
    folder = tmp_path_factory.mktemp("fit")
    write_synthetic_logs(folder / "logs", 12, 0)
    return agenttrace.fit(folder / "logs", predictor="reuse", out=folder / "models").models
