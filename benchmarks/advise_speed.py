"""Times `advise` through the command, with no flag but the model and the GPU.

python benchmarks/advise_speed.py LOGS... [--on MODEL:GPU,...]
"""

# Smoke run: {store} --on qwen3-32b:h100

import argparse
import json
import os
import subprocess
import sys
import time

from agenttrace.base.cores import usable_cores

_USUAL = "qwen3-coder-30b:h100,qwen3-coder-480b:h200,kimi-k2.5:b200"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--on", default=_USUAL)
    options = parser.parse_args()
    for logs in options.logs:
        for model, gpu in (each.split(":") for each in options.on.split(",")):
            command = ["advise", logs, "--model", model, "--gpu", gpu, "--json"]
            started_s = time.perf_counter()
            with subprocess.Popen(
                [sys.executable, "-m", "agenttrace", *command], stdout=subprocess.PIPE
            ) as process:
                best = json.load(process.stdout)["best"]
                usage = os.wait4(process.pid, 0)[2]
            print(
                f"{logs}, {model} on {gpu}: {time.perf_counter() - started_s:.0f} s on "
                f"{usable_cores()} cores, {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
                f"{usage.ru_maxrss / 1e6:.2f} GB; {best['requests_per_hour']:,.0f} requests "
                f"an hour with {best['change']}",
                flush=True,
            )


if __name__ == "__main__":
    main()
