"""Feeds a workload to trackers event by event, as a server would."""

from collections import defaultdict

from agenttrace.workload.history import LARGEST_STUB
from agenttrace_predictors import Tracker


def track(bundle, workload, shared_tokens):
    """Yields ("arrival" or "reply", request row, request) and ("call", tool call row, call)."""
    requests = workload.requests.to_dicts()
    row_of = {request["request_index"]: row for row, request in enumerate(requests)}
    calls = workload.tool_calls.to_dicts()
    events, calls_of = [], defaultdict(list)
    for number, call in enumerate(calls):
        row = row_of[call["request_index"]]
        call["start_us"] = requests[row]["time_us"] + round(call["offset_s"] * 1e6)
        calls_of[row].append(number)
        if call["elapsed_s"] is not None:
            events.append((call["start_us"] + round(call["elapsed_s"] * 1e6), row, 2, number))
    for row, request in enumerate(requests):
        end_us = request["time_us"] + round(request["duration_s"] * 1e6)
        starts_us = [calls[number]["start_us"] for number in calls_of[row]]
        request["end_us"] = end_us
        events += [(request["time_us"], row, 0, 0), (min([end_us, *starts_us]), row, 1, 0)]

    trackers, tracked, running = defaultdict(lambda: Tracker(bundle)), {}, {}
    for time_us, row, kind, number in sorted(events):
        request = requests[row]
        if kind == 0:
            tracked[row] = trackers[request["session_index"]].request(
                time_us / 1e6,
                context=str(request["context_index"]),
                shared_tokens=shared_tokens[row],
                **{name: request[name] for name in ("agent", "model", "trigger", "input_tokens")},
            )
            yield "arrival", row, tracked[row]
        elif kind == 1:
            for own in calls_of[row]:
                call = calls[own]
                running[own] = tracked[row].tool_call(
                    call["start_us"] / 1e6, call["tool"], call["arguments"]
                )
                yield "call", own, running[own]
            is_known = request["output_exact"] or (request["output_tokens"] or 0) > LARGEST_STUB
            tokens = request["output_tokens"] if is_known else None
            tracked[row].reply(request["end_us"] / 1e6, stop=request["stop"], output_tokens=tokens)
            yield "reply", row, tracked[row]
        else:
            running[number].finish(time_us / 1e6, status=calls[number]["status"])
