"""Every what-if: a function from a workload to a workload, and its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from agenttrace.base.errors import UnsupportedError
from agenttrace.base.options import Parameter, Spec, listed_specs, parse_spec
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.what_if import compaction, contexts, intent, models, timing

WhatIfSpecs = str | Sequence[str] | None
# Turns the logged sessions into a load, by copying or re-timing them.
Arrange = Callable[[Workload], Workload]
CAVEAT = "A what-if prices the serving side only, and cannot judge the quality of answers."


@dataclass(frozen=True)
class WhatIf:
    name: str
    description: str
    after: str
    transform: Callable[..., Workload]
    parameters: tuple[Parameter, ...] = ()
    # It starts again from the logged prompts, so it would undo an edit or a copy made before it.
    rereads_prompts: bool = False


WHAT_IFS = {
    what_if.name: what_if
    for what_if in (
        WhatIf(
            "compact",
            "Replace a context's history with a summary when its prompt passes a threshold",
            "Claude Code",
            compaction.compact,
            (
                Parameter("threshold", 100_000, "prompt tokens", 1),
                Parameter("summary", compaction.SUMMARY_TOKENS, "tokens of the summary", 0, 1e7),
                Parameter(
                    "prefix",
                    compaction.PREFIX_TOKENS,
                    "tokens of system prompt and tools that stay",
                ),
            ),
        ),
        WhatIf(
            "drop-results",
            "Drop old tool results from a context, or leave stubs",
            "SideQuest, CMV",
            contexts.drop_results,
            (
                Parameter("keep", 10, "the latest calls, whose results stay", 1),
                Parameter("every", 20, "calls between sweeps, each of which breaks the cache", 1),
                Parameter("stub", 0, "tokens left in a result's place", 0, 1e7),
                Parameter("over", 0, "only results of more tokens than this"),
            ),
        ),
        WhatIf(
            "shorter-prefix",
            "Take tokens off the start of every prompt",
            "Cursor",
            contexts.shorter_prefix,
            (Parameter("tokens", 5000, "tokens removed", 0, 1e9),),
        ),
        WhatIf(
            "share-kv",
            "Let all models use one another's KV",
            "PrefillShare, ICaRus, ForkKV",
            models.share_kv,
            (Parameter("residual", 0.0, "each model's own KV, as a share of the common", 0, 1),),
            rereads_prompts=True,
        ),
        WhatIf(
            "remap",
            "Send some requests to another model",
            "Orla, OI-MAS, AgentOpt",
            models.remap,
            (
                Parameter("to", "", "the new model's name"),
                Parameter("model", "*", "the models whose requests move"),
                Parameter("agent", "*", "the agents whose requests move"),
            ),
            rereads_prompts=True,
        ),
        WhatIf(
            "early-tools",
            "Start tool calls while the model is still replying, at a given hit rate",
            "Speculative Tool Calls",
            timing.early_tools,
            (
                Parameter("hit_rate", 0.8, "the share of guesses that are right", 0, 1),
                Parameter("draft_s", 0.5, "seconds to make a guess"),
            ),
        ),
        WhatIf(
            "predicted-tools",
            "The same, at the hit rate that guessing from earlier calls reaches on these logs",
            "PASTE",
            timing.predicted_tools,
            (
                Parameter("guesses", 3, "calls started for each reply", 1),
                Parameter("match", "call", "what must be right", choices=("call", "tool")),
            ),
        ),
        WhatIf(
            "speculative-prefill",
            "Put each reply into the cache before the next request needs it",
            "Dynamo",
            contexts.speculative_prefill,
        ),
        WhatIf(
            "prefix-sort",
            "Hold requests to the end of a window, and serve each batch in order of prefix",
            "Helium",
            timing.prefix_sort,
            (Parameter("window_s", 60.0, "seconds", 1e-6, 1e9),),
        ),
        WhatIf(
            "tool-pool",
            "Let only so many sessions run tools at once",
            "COMB",
            timing.tool_pool,
            (Parameter("size", 8, "workers", 1),),
        ),
        WhatIf(
            "declare-intent",
            "Let clients say when a context ends, for designs that predict returns",
            "Continuum",
            intent.declare_intent,
            (Parameter("waits", False, "also declare the wait before each next request"),),
        ),
    )
}


def parse_what_ifs(specs: WhatIfSpecs) -> list[Spec[WhatIf]]:
    """Specs to apply together, given as several or joined with ``+``, in the order they apply."""
    texts = (text for item in listed_specs(specs) for text in str(item).split("+"))
    parsed = [parse_spec("what-if", text, WHAT_IFS) for text in texts]
    names = [spec.entry.name for spec in parsed]
    if "speculative-prefill" in names[:-1]:
        parsed.append(parsed.pop(names.index("speculative-prefill")))
    # Remapping parts the models' KV again, so it goes before sharing it.
    return sorted(parsed, key=lambda s: (not s.entry.rereads_prompts, s.entry.name == "share-kv"))


def apply_what_ifs(
    logged: Workload, specs: WhatIfSpecs, arrange: Arrange = lambda workload: workload
) -> Workload:
    """The changed workload, whose notes say what was done. It is arranged after the what-ifs that
    reread its prompts, and before the others."""
    parsed = parse_what_ifs(specs)
    rereading = sum(spec.entry.rereads_prompts for spec in parsed)
    workload = arrange(reduce(_applied, parsed[:rereading], logged))
    workload = reduce(_applied, parsed[rereading:], workload)
    if not parsed:
        return workload
    applied = f"What if: {' + '.join(spec.label for spec in parsed)}. {CAVEAT}"
    return replace(workload, notes=(applied, *workload.notes))


def _applied(workload: Workload, spec: Spec[WhatIf]) -> Workload:
    try:
        return spec.entry.transform(workload, **spec.values)
    except UnsupportedError as reason:
        raise UnsupportedError(f"cannot apply {spec.label}: {reason}") from None
