"""``replay``: policies on one cache, scored against Belady."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from agenttrace.base.errors import InputError, UnsupportedError
from agenttrace.base.keywords import with_keywords
from agenttrace.base.options import Spec, listed, token_count
from agenttrace.base.progress import announce, timed
from agenttrace.base.table_files import (
    check_table_path,
    require_free_names,
    require_parquet_names,
    save_parquet,
)
from agenttrace.experiment.cache import variations
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.lru_curve import LruCurve
from agenttrace.experiment.cache.noise import corrupted_share
from agenttrace.experiment.cache.policies import find_policies
from agenttrace.experiment.cache.policy import Policy, policy_arguments
from agenttrace.experiment.cache.rows import Contestant, Setting, run_rows, score
from agenttrace.experiment.cluster.group import usual_cost
from agenttrace.experiment.cluster.scenario import CacheScenario
from agenttrace.experiment.description import cache_scenarios_of
from agenttrace.experiment.scored_workload import for_one_cache, unseen_by, with_enough_sessions
from agenttrace.experiment.tuned_config import with_config
from agenttrace.studies.options import ReplayOptions
from agenttrace.studies.replay import exports
from agenttrace.studies.replay.scoreboard import Scoreboard, with_intervals
from agenttrace.training.bundles import open_models
from agenttrace.workload.caveats import with_whole_prompts, workload_caveats
from agenttrace.workload.compiled import Compiled, compile_workload
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source, load_workload

DEFAULT_POLICIES = ("lru", "fifo", "learned", "belady", "belady-bypass", "infinite")
# gap_closed needs these two, whether or not they were asked for.
_REFERENCES = ("lru", "belady")


@with_keywords(ReplayOptions)
def replay(source: Source | Workload, **options: Any) -> Scoreboard:
    """Serve the requests in order from one prefix cache, for each policy and capacity.

    A policy may also be an EvictionPolicy or a CurvePolicy. One that is named and cannot run is an
    error; under ``"all"`` it is listed with the reason.
    """
    given = ReplayOptions.of(options)
    specs, named, sizes = chosen_for_replay(given)
    per_request, evictions, orders = given.per_request, given.evictions, given.orders
    warm_up, in_flight = given.warm_up, given.in_flight
    cost = usual_cost(given.model, given.weight_dtype, given.kv_dtype)
    capacities = [size.capacity_tokens for size in sizes if size.capacity_tokens]
    host_tokens, host_mode = sizes[0].host_tokens, sizes[0].host_mode
    require_parquet_names(per_request, evictions)
    if curve_file := given.lru_curve:
        check_table_path(Path(curve_file))
        require_free_names(curve_file, per_request, evictions)

    setup_seconds: dict[str, float] = {}
    with timed(setup_seconds, "load"):
        bundle = None if given.models is None else open_models(given.models)
        # Predictors and what-ifs take labels as strings; nothing else here needs them so.
        workload = load_workload(source, compact=bundle is None and not given.what_if)
        workload = with_whole_prompts(unseen_by(given, workload, bundle))
    with timed(setup_seconds, "compile"):
        compiled = _compile(workload, given, order=0)
        first_scored = variations.first_scored(compiled.workload, warm_up)
        curve = LruCurve.of(compiled, first_scored)
    slots = compiled.workload.concurrency
    _check_load(compiled, [*capacities, host_tokens], orders)
    capacities = capacities or compiled.default_capacities()
    with timed(setup_seconds, "inference"):
        contestants, unsupported = _prepare(
            specs, named, PolicyContext(compiled, bundle, cost=cost)
        )
    specs = [spec for spec in specs if spec.label not in unsupported]
    shown = [spec.label for spec in specs]

    exporting = per_request is not None, evictions is not None
    setting = Setting(compiled, first_scored, host_tokens, *exporting, host_mode, cost)
    outcomes = run_rows(setting, contestants, capacities)
    tables = [score(setting, outcomes, curve)]
    outcomes = [outcome for outcome in outcomes if outcome.spec.label in shown]
    if per_request is not None:
        save_parquet(per_request, exports.request_hits(compiled, outcomes, first_scored))
    if evictions is not None:
        save_parquet(evictions, exports.evictions(compiled, outcomes))

    for seed in range(1, orders):
        announce(f"Replaying order {seed + 1} of {orders}")
        other = _compile(workload, given, order=seed)
        first = variations.first_scored(other.workload, warm_up)
        setting = Setting(other, first, host_tokens, host_mode=host_mode, cost=cost)
        contestants, _ = _prepare(specs, set(shown), PolicyContext(other, bundle, cost=cost))
        outcomes = run_rows(setting, contestants, capacities)
        tables.append(score(setting, outcomes, LruCurve.of(other, setting.first_scored)))

    rates = {name: tables[0].filter(policy=name)["hit_rate"] for name in _REFERENCES}
    headroom = dict(zip(capacities, rates["belady"] - rates["lru"], strict=True))
    table = with_intervals(tables).filter(pl.col("policy").is_in(shown))
    table = table.with_columns(concurrency=pl.lit(slots, pl.Int64))
    caveats = workload_caveats(compiled.workload)
    if host_tokens:
        caveats.append(f"The host tier is {host_mode}.")
    if in_flight:
        caveats += _duration_caveats(compiled.workload)
    if first_scored:
        caveats.append(f"The first {first_scored:,} requests warm the cache and are not scored.")
    if given.shared_prefix is not None:
        caveats.append(f"Prompts were made to share their first {given.shared_prefix} tokens.")
    scoreboard = Scoreboard(table, unsupported, slots, setup_seconds, headroom, caveats, curve)
    if curve_file:
        scoreboard.save(curve_file, "lru_curve")
    return scoreboard


def chosen_for_replay(
    given: ReplayOptions,
) -> tuple[list[Spec[Policy]], set[str], list[CacheScenario]]:
    """The policies, those of them that were named, and the sizes, where 0 is to be chosen."""
    choices = with_config(given.config, policy=given.policy)["policy"]
    specs = _with_noisy_copies(find_policies(choices or DEFAULT_POLICIES), given.noise)
    named = {spec.label for spec in find_policies([p for p in choices if p != "all"])}
    return specs, named, cache_scenarios_of(given, [given.concurrency], [0])


def _compile(logged: Workload, given: ReplayOptions, order: int) -> Compiled:
    def arrange(workload: Workload) -> Workload:
        if given.in_flight:
            workload = with_enough_sessions(workload, given.concurrency)
        if order and given.concurrency:
            return variations.in_another_order(workload, given.concurrency, order)
        return workload.retime(given.concurrency)

    workload = for_one_cache(logged, given, arrange)
    if given.shared_prefix is not None:
        tokens = token_count(given.shared_prefix, "the length of a shared prefix")
        workload = variations.with_shared_prefix(workload, tokens)
    return compile_workload(workload, in_flight=given.in_flight)


def _duration_caveats(workload: Workload) -> list[str]:
    unknown, requests = workload.requests["duration_s"].null_count(), workload.requests.height
    if unknown == requests:
        return ["The log does not say how long requests took, so each is an instant."]
    if unknown:
        return [f"{unknown:,} of {requests:,} requests have no logged end: they take the median."]
    return []


def _with_noisy_copies(specs: list[Spec[Policy]], noise: object) -> list[Spec[Policy]]:
    kinds = [str(kind) for kind in listed(noise) if corrupted_share(str(kind))]
    if kinds and not any(spec.entry.predictors for spec in specs):
        raise InputError("noise corrupts predictions, and none of these policies uses any")
    copies = {}
    for spec in specs:
        copies[spec.label] = spec
        for kind in kinds if spec.values.get("noise") == "none" else ():
            label = f"{spec.label}:noise={kind}"
            copies[label] = replace(spec, label=label, values={**spec.values, "noise": kind})
    return list(copies.values())


def _check_load(compiled: Compiled, capacities: list[int], orders: int) -> None:
    for tokens in capacities:
        if tokens:
            compiled.require_a_block(tokens)
    if compiled.workload.concurrency is None and orders > 1:
        raise InputError("orders needs a concurrency: at recorded times there is only one order")


def _prepare(
    specs: list[Spec[Policy]], required: set[str], context: PolicyContext
) -> tuple[list[Contestant], dict[str, str]]:
    """Those that can run, then any missing reference; and why the others cannot."""
    contestants, unsupported = [], {}
    for label, spec in {spec.label: spec for spec in [*specs, *find_policies(_REFERENCES)]}.items():
        try:
            contestants.append(Contestant(spec, policy_arguments(spec, context)))
        except UnsupportedError as reason:
            if label in required:
                raise UnsupportedError(f"cannot run {label}: {reason}") from None
            unsupported[label] = str(reason)
    return contestants, unsupported
