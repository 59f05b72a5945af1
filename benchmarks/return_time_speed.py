"""Times return-time and hints() through the tracker, and a whole `replay --policy learned`.

    python benchmarks/return_time_speed.py STORE MODELS [--peer OTHER_MODELS]

It uses only released names, so the same file also times an earlier release. All is CPU time. A call
is the median over a real session's requests of each one's best time, and a
replay the best of a few whole commands.
"""

# Smoke run: {store} {models} --peer {models}

import argparse
import resource
import statistics
import subprocess
import sys
import time

import agenttrace
import agenttrace_predictors

REQUESTS = 200
ROUNDS = 5
CALLS = {
    "return-time": lambda request: request.predict("return-time"),
    "hints": lambda request: request.hints(),
}


def microseconds(store, models, ask):
    session = store.sessions.sort("requests")["session_id"][-1]
    calls = {call["request_id"]: call for call in store.tool_calls.iter_rows(named=True)}
    tracker, times_us = agenttrace_predictors.Tracker(agenttrace_predictors.load(models)), []
    for row in store.requests.filter(session_id=session).head(REQUESTS).iter_rows(named=True):
        time_s = row["time_us"] / 1e6
        known = {name: row[name] for name in ("agent", "model", "trigger", "input_tokens")}
        request = tracker.request(time_s, context=row["context_id"], **known)
        time_s += row["duration_s"] or 0
        if call := calls.get(row["request_id"]):
            request.tool_call(time_s, call["tool"], call["arguments"])
        request.reply(time_s, stop=row["stop"], output_tokens=row["output_tokens"])
        rounds_ns = []
        for _ in range(ROUNDS):
            started_ns = time.thread_time_ns()
            ask(request)
            rounds_ns.append(time.thread_time_ns() - started_ns)
        times_us.append(min(rounds_ns) / 1000)
    return statistics.median(times_us)


def replay_s(store, *options):
    program = "from agenttrace.cli.main import main; main()"
    cache = ["--capacity", "2M", "--concurrency", "32", "--json"]
    command = [sys.executable, "-c", program, "replay", store, *cache, *options]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store")
    parser.add_argument("models")
    parser.add_argument("--peer", help="another bundle, such as an earlier release's")
    arguments = parser.parse_args()
    store = agenttrace.open(arguments.store)
    for name, ask in CALLS.items():
        ours_us = microseconds(store, arguments.models, ask)
        print(f"{name}: {ours_us:.0f} us a call")
        if arguments.peer:
            peer_us = microseconds(store, arguments.peer, ask)
            print(f"  the peer takes {peer_us:.0f} us, {peer_us / ours_us:.1f} times as long")
    policies = (["--policy", "lru"], ["--policy", "learned", "--models", arguments.models])
    rounds = [[replay_s(arguments.store, *policy) for policy in policies] for _ in range(3)]
    lru_s, learned_s = map(min, zip(*rounds, strict=True))
    print(f"replay: lru {lru_s:.2f} s, learned {learned_s:.2f} s, {learned_s / lru_s:.2f} times")


if __name__ == "__main__":
    main()
