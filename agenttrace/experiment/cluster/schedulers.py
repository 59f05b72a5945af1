"""Every queue order, admission rule and prefetch rule. Each is the file of its name in a folder
of core/cluster."""

from agenttrace.base.options import Parameter
from agenttrace.experiment.cluster.rules import (
    Rule,
    deadlines,
    expected_output,
    lower_tier,
    output_p90,
    pin_lengths,
    predicted_output,
    registry,
    remaining_output,
    return_curves,
)
from agenttrace_predictors.plugin.settings import Settings

_WINDOW = Parameter("window", 128, "how many of the oldest requests are compared", 1, 1e6)
_WHOLE_WORKFLOW = (predicted_output, remaining_output)


def _tick(seconds: float) -> Parameter:
    return Parameter("tick_s", seconds, "time between decisions", 0.01, 3600)


def _silence(seconds: float) -> Parameter:
    return Parameter("silence_s", seconds, "idle time after which a program has ended", 0, 86_400)


def _length_power(power: float) -> Parameter:
    return Parameter("length_power", power, "how much a context's length adds to its pin", 0, 1)


_PACING = (
    Parameter("pace", 0.0, "a long prefill's slice of a step, in TPOT targets; 0 for none", 0, 100),
    Parameter("short_s", 0.72, "a prefill up to this long is not sliced", 0.01, 1000),
)

QUEUES = registry(
    Rule("fcfs", "first come, first served"),
    Rule("earliest-deadline", "the session whose deadline is nearest", needs=(deadlines,)),
    Rule("longest-prefix", "SGLang's: the longest cached prefix", (_WINDOW,)),
    Rule(
        "fewest-new-blocks",
        "CacheWise's: the fewest blocks to compute, with a guard against starving",
        (Parameter("max_wait_s", 30.0, "a longer wait goes first", 0, 1e6), _WINDOW),
    ),
    Rule(
        "continuum",
        "programs in order of arrival, with KV pinned across short tool calls",
        (
            Parameter("min_samples", 100, "gaps seen before their CDF is trusted", 0, 1e6),
            Parameter("max_ttl_s", 3600.0, "longest pin; 0 is plain program FCFS", 0, 86_400),
            Parameter("firm_pins", False, "a request that does not fit waits while others run"),
        ),
    ),
    Rule(
        "mlfq",
        "FastServe's skip-join multi-level feedback queue",
        (
            Parameter("levels", 8, "each with twice the quantum of the last", 1, 32),
            Parameter("starve_s", 0.3, "wait after which a request goes to the top", 0, 1e6),
        ),
    ),
    Rule(
        "least-attained",
        "Autellix's: the program that has had the least service",
        (
            Parameter("critical_path", True, "count the longest path (ATLAS), not the sum (PLAS)"),
            Parameter("first_bin_s", 1.0, "service that ends the first bin", 0.001, 3600),
            Parameter("bins", 8, "each twice as long as the last", 1, 32),
            Parameter("starve_ratio", 2.0, "wait over service that goes to the top", 0, 1e6),
        ),
    ),
    Rule("predicted-shortest", "the shortest predicted call", needs=(predicted_output,)),
    Rule("shortest-workflow", "the least predicted output to come", needs=(remaining_output,)),
    Rule("srpt", "the least true run time left", oracle=True),
    Rule(
        "vtc",
        "the tenant that has been served the fewest weighted tokens",
        (
            Parameter("input_weight", 1.0, "charge for an input token", 0, 100),
            Parameter("output_weight", 2.0, "charge for an output token", 0, 100),
            Parameter("uncached_only", False, "cached input is free"),
        ),
        by_tenant=True,
    ),
    Rule("justitia", "the earliest finish under fair sharing of memory", needs=_WHOLE_WORKFLOW),
    Rule(
        "afs",
        "SAGA's: tenants share service by their urgency",
        needs=(deadlines, *_WHOLE_WORKFLOW),
        by_tenant=True,
    ),
    Rule("most-stretched", "HexAGenT's: the most slowed workflow", needs=(expected_output,)),
    Rule(
        "urgency",
        "HexGen-Flow's: the call furthest over its share of the deadline",
        needs=(deadlines, *_WHOLE_WORKFLOW),
    ),
    Rule(
        "slack",
        "the vLLM plug-in's: prefills spend the time by which streams lead their TPOT target",
        tuple(
            Parameter(name, getattr(Settings, name), meaning, low, high)
            for name, meaning, low, high in (
                ("burst", "the least lead that prefills spend, in TTFT targets", 0, 10),
                (
                    "backlog",
                    "prefill owed, in TTFT targets, that may make a stream late",
                    0.01,
                    1000,
                ),
                (
                    "late",
                    "added to the work of one that will miss its TTFT, in such targets",
                    0,
                    100,
                ),
                ("max_wait", "wait after which a request goes first, in TTFT targets", 0, 1000),
                ("max_rest", "longest that a stream sits out, in TTFT targets", 0, 1000),
                ("pin_wait", "wait after which a request may break pins, in TTFT targets", 0, 1000),
                ("aging", "seconds of prefill that a second's wait offsets", 0, 100),
                ("pin_rate", "returns a second above which a context is pinned", 0, 10),
            )
        ),
        (pin_lengths,),
    ),
    Rule(
        "pin",
        "pins an idle context by its length alone, and serves the least prefill first",
        (
            Parameter("pin_s", 70.0, "how long a context of the mean length is pinned", 0, 86_400),
            _length_power(0.6),
            Parameter("aging", 0.001, "seconds of prefill that a second's wait offsets", 0, 100),
            *_PACING,
        ),
    ),
    Rule(
        "learned",
        "ours: pins by predicted return time, and serves the least prefill first",
        (
            Parameter("price", 1.65, "worth below which a context is not pinned", 0.001, 1000),
            _length_power(0.45),
            Parameter("patience_s", 10_000.0, "wait that adds 1 to a request's bid", 0.01, 1e6),
            Parameter("aging", 0.001, "seconds of prefill that a second's wait offsets", 0, 100),
            *_PACING,
        ),
        (return_curves,),
    ),
)

ADMISSIONS = registry(
    Rule("none", "lets every request in"),
    Rule(
        "concur",
        "a window on active agents, grown and cut by KV usage and hit rate",
        (
            Parameter("first_window", 8, "agents on a replica at the start", 1, 1e6),
            Parameter("increase", 2.0, "added while usage is low", 0, 1000),
            Parameter("decrease", 0.5, "factor while it thrashes", 0, 1),
            Parameter("low_usage", 0.2, "KV usage below which the window grows", 0, 1),
            Parameter("high_usage", 0.5, "KV usage above which it can be cut", 0, 1),
            Parameter("hit_threshold", 0.2, "hit rate below which it can be cut", 0, 1),
            _tick(1.0),
            _silence(300.0),
        ),
    ),
    Rule(
        "thunderagent",
        "pauses and resumes whole programs, so that the active ones fit",
        (
            _tick(5.0),
            Parameter("buffer_tokens", 100, "room kept for each program's output", 0, 1e6),
            _silence(180.0),
            Parameter("max_wait_s", 1800.0, "wait after which a program resumes anyway", 0, 1e9),
        ),
    ),
    Rule(
        "mori",
        "keeps the busiest programs on the GPU, and the idlest below it",
        (_tick(5.0), _silence(120.0)),
    ),
    Rule(
        "early-rejection",
        "turns away what would be late, or would not fit its predicted output",
        (Parameter("max_usage", 0.95, "share of memory that may be promised", 0, 10),),
        (output_p90,),
    ),
    Rule(
        "tenant-budget",
        "a token bucket for each tenant",
        (
            Parameter("tokens_per_s", 2000.0, "uncached input and output", 0.001, 1e9),
            Parameter("burst_tokens", 200_000, "size of the bucket", 0, 1e12),
            Parameter("reject", False, "turn away a request rather than delay it"),
        ),
        by_tenant=True,
    ),
    Rule(
        "late-binding",
        "ours: a request with no cached context waits for the first replica with room",
        (
            Parameter("hit_threshold", 0.9, "cached share that goes straight to its replica", 0, 1),
            Parameter("aging", 0.005, "seconds of prefill that a second's wait offsets", 0, 100),
            _tick(1.0),
        ),
    ),
    Rule(
        "fan-out",
        "caps a session's simultaneous requests",
        (Parameter("max_requests", 2, "on the replicas at once", 1, 1e6),),
    ),
)

PREFETCHES = registry(
    Rule("none", "loads from a tier only on admission"),
    Rule(
        "kvflow",
        "while one agent runs, the context of the next",
        (Parameter("min_chance", 0.0, "chance of being next that it must pass", 0, 1),),
        (lower_tier,),
    ),
    Rule(
        "pbkv",
        "the likeliest next contexts, into room that no live workflow has",
        (_tick(2.0), _silence(300.0)),
        (lower_tier,),
    ),
    Rule(
        "learned",
        "ours: the contexts with the highest predicted return rate",
        (
            _tick(5.0),
            Parameter("min_rate", 0.02, "returns a second below which none is fetched", 1e-6, 10),
            Parameter("max_usage", 0.9, "share of memory that may be filled", 0, 1),
        ),
        (lower_tier, return_curves),
    ),
)
