"""The entry point by which vLLM finds the platform, when this folder is on the path.

It imports nothing, since vLLM calls it while its own platforms are still being imported.
"""


def platform() -> str:
    return "no_gpu_platform.NoGpu"
