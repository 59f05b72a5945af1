"""``plan``: the least hardware that meets a target, and what to run on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from agenttrace.base.errors import InputError, UnsupportedError, unknown_name, warn
from agenttrace.base.options import capacity_tokens, listed, listed_specs
from agenttrace.base.wording import counted
from agenttrace.experiment.cache.compile import Compiled
from agenttrace.experiment.cluster.cluster_file import MAX_REPLICAS, Size
from agenttrace.experiment.cluster.scenario import Scenario, Slo
from agenttrace.experiment.tuned_config import with_config
from agenttrace.hardware.specs import find_model
from agenttrace.hardware.tables import TableSource
from agenttrace.store.synthetic import synthetic_notes
from agenttrace.studies.plan import observed
from agenttrace.studies.plan.contest import finalists
from agenttrace.studies.plan.designs import Candidates, Design, levels
from agenttrace.studies.plan.engines import find_engine
from agenttrace.studies.plan.layouts import Layout, layouts_of
from agenttrace.studies.plan.meters import CacheMeter, ClusterMeter, Meter
from agenttrace.studies.plan.questions import BestLayout, LeastSize, Question, round_sizes
from agenttrace.studies.plan.result import Plan, design_name
from agenttrace.studies.plan.runs import Point, Runs
from agenttrace.studies.plan.settings import engine_settings
from agenttrace.studies.plan.support import BASELINE, ORACLE, PATCH, RECOMMENDED, Engine
from agenttrace.studies.simulate import grid
from agenttrace.studies.simulate.api import DEFAULT_REPLICAS, Names, Numbers
from agenttrace.studies.simulate.caveats import cluster_notes
from agenttrace.studies.tune.conditions import Conditions
from agenttrace.training.bundles import Models, open_models, warn_of_overlap
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import PathLike, Source, load_workload

DEFAULT_SLO_SHARE = 0.9
_MINIMIZED = ("replicas", "memory")


def plan(
    source: Source | Workload,
    *,
    slo_share: float | None = None,
    hit_rate: float | None = None,
    minimize: str | None = None,
    gpus: int | None = None,
    engine: str | None = None,
    router: Names = None,
    policy: Names = None,
    config: PathLike | None = None,
    models: Models | None = None,
    replicas: int | None = None,
    host_capacity: int | str | Sequence[int | str] | None = None,
    model: str | None = None,
    gpu: str | None = None,
    tensor_parallel: Numbers = None,
    calibration: TableSource | None = None,
    concurrency: int | None = None,
    rate: float | None = None,
    speedup: float | None = None,
    max_gap_s: float | None = None,
    slo_ttft_s: float = Slo.ttft_s,
    slo_tpot_s: float = Slo.tpot_s,
) -> Plan:
    """Find the least hardware on which ``slo_share`` of requests meet the SLO (by default 0.9), or
    ``hit_rate`` of input tokens hit, or both.

    ``minimize`` is ``"replicas"``, or ``"memory"`` on a given number of ``replicas``. A hit rate
    alone asks for the least memory of one cache. ``gpus`` asks instead for the best layout of that
    many: tensor parallelism, host memory, and pooled or split. ``replicas`` is also the cluster
    that is compared with the logs' own hits and latencies.

    Every ``router`` and ``policy`` is tried, or those named, and the tuned ones of ``config``. With
    an ``engine``, only what it can run unpatched is recommended, and its settings are given.
    """
    target = _target(slo_share, hit_rate)
    asked = _question_name(minimize, gpus, target)
    server = None if engine is None else find_engine(engine)
    conditions = Conditions.checked(
        model=model,
        gpu=gpu,
        calibration=calibration,
        concurrency=concurrency,
        rate=rate,
        speedup=speedup,
        max_gap_s=max_gap_s,
        slo_ttft_s=slo_ttft_s,
        slo_tpot_s=slo_tpot_s,
    )
    if len(conditions.loads) > 1:
        raise InputError("a plan is for one load: give the peak")
    replicas = grid.one_number("replicas", replicas, 1, MAX_REPLICAS, whole=True)
    of_clusters = (replicas, router, gpu, tensor_parallel, calibration, rate, speedup, max_gap_s)
    is_one_cache = asked == "memory" and "slo_share" not in target
    is_one_cache &= not any(map(listed, of_clusters))
    parts = {"policy": policy} if is_one_cache else {"router": router, "policy": policy}
    parts = with_config(config, **{k: listed_specs(given) or ["all"] for k, given in parts.items()})
    candidates = Candidates.chosen(server, not is_one_cache, parts.get("router"), parts["policy"])
    layouts = _layouts(conditions, gpus, tensor_parallel, host_capacity)
    token_bytes = None if model is None else find_model(model).kv_bytes_per_token
    if not is_one_cache:
        clusters = [layout.cluster(conditions) for layout in layouts]
        token_bytes = clusters[0].groups[0].model.kv_bytes_per_token
    elif (host := layouts[0].host_capacity) is not None:
        layouts = [Layout(host_capacity=capacity_tokens(host, token_bytes))]

    bundle = None if models is None else open_models(models)
    workload = load_workload(source)
    if bundle is not None:
        warn_of_overlap(bundle, workload)
    _warn_of_load(workload, conditions)
    kind = CacheMeter if is_one_cache else ClusterMeter
    meter = kind(workload, conditions, bundle)
    runs = Runs(meter, target, server)
    question = _question(asked, runs, meter, layouts, replicas)
    answers = _answers(question, runs, candidates, server)

    chosen, caveats = answers[RECOMMENDED], synthetic_notes(workload.sessions)
    cluster = None
    if isinstance(meter, ClusterMeter):
        scenario = meter.scenario(chosen.design, chosen.layout)
        cluster, caveats = scenario.cluster, caveats + _cluster_caveats(scenario, chosen)
    comparison, comparison_notes = _comparison(meter, runs, chosen, replicas)
    return Plan(
        asked,
        target,
        _hit_rate_ceiling(meter.compiled),
        engine,
        _frame([{"role": role, **point.row()} for role, point in answers.items()]),
        _frame([point.row() for point in runs.points.values()]),
        comparison,
        {} if server is None else engine_settings(server, chosen, cluster),
        {f"{refusal.kind} {refusal.label}": refusal.reason for refusal in runs.never_run()},
        token_bytes,
        comparison_notes,
        caveats,
    )


def _target(slo_share: float | None, hit_rate: float | None) -> dict[str, float]:
    given = {"slo_share": slo_share, "hit_rate": hit_rate}
    shares = {n: grid.one_number(n, v, 0.001, 1) for n, v in given.items() if v is not None}
    return shares or {"slo_share": DEFAULT_SLO_SHARE}


def _question_name(minimize: str | None, gpus: int | None, target: dict[str, float]) -> str:
    if minimize not in (None, *_MINIMIZED):
        raise unknown_name("thing to minimize", str(minimize), _MINIMIZED)
    if gpus is not None and minimize is not None:
        raise InputError("give gpus or minimize, not both: gpus fixes the size of the cluster")
    if gpus is not None:
        return "layout"
    return minimize or ("replicas" if "slo_share" in target else "memory")


def _layouts(
    conditions: Conditions, gpus: int | None, tensor_parallel: Numbers, host_capacity: Any
) -> list[Layout]:
    degrees = grid.numbers("tensor_parallel", tensor_parallel, 1, 1024, whole=True)
    hosts: list[Size | None] = [None if str(s) == "0" else s for s in listed(host_capacity)]
    if gpus is not None:
        count = grid.one_number("gpus", gpus, 1, MAX_REPLICAS, whole=True)
        return layouts_of(count, conditions, degrees, hosts)
    if len(degrees) > 1 or len(hosts) > 1:
        raise InputError("tensor parallelism and host memory are swept only for a number of gpus")
    return [Layout(1, 0, next(iter(degrees), None), None, next(iter(hosts), None))]


def _warn_of_load(workload: Workload, conditions: Conditions) -> None:
    load, sessions = conditions.loads[0], workload.sessions.height
    if load.is_recorded and not workload.has_common_clock:
        warn("the sessions share no clock, so all start at once: give the concurrency to plan for")
    if (load.concurrency or 0) > sessions / 2:
        warn(
            f"concurrency {load.concurrency} is over half of the {sessions:,} sessions, so the "
            "load soon falls away and the plan will be too small"
        )


def _question(
    asked: str, runs: Runs, meter: Meter, layouts: list[Layout], replicas: int | None
) -> Question:
    if asked == "layout":
        return BestLayout(runs, layouts)
    if asked == "replicas":
        start = replace(layouts[0], replicas=replicas or DEFAULT_REPLICAS)
        return LeastSize(runs, start, "replicas", range(1, MAX_REPLICAS + 1))
    compiled, count = meter.compiled, replicas or 1
    start = replace(layouts[0], replicas=count, capacity=compiled.default_capacities()[-1] // count)
    # With room for every block and every reply, more memory changes nothing.
    blocks = int(compiled.next_uses.deepest()[0].sum()) + compiled.workload.requests.height
    enough_tokens = 2 * (blocks * compiled.block_size + meter.reply_tokens)
    return LeastSize(runs, start, "capacity", round_sizes(compiled.block_size, enough_tokens))


def _answers(
    question: Question, runs: Runs, candidates: Candidates, engine: Engine | None
) -> dict[str, Point]:
    """By role, the recommended one first."""
    designs = finalists(question, runs, candidates, levels(engine))
    for refusal in runs.never_run():
        if refusal.label in candidates.named:
            raise refusal
    deployable = [level for level in designs if level not in (PATCH, ORACLE)]
    if not deployable:
        reason = f"runs on {engine.name} without a patch" if engine else "could be deployed"
        raise UnsupportedError(
            f"none of these designs {reason}. See `agenttrace list deployability`."
        )
    # A later level is there only because it did better.
    best = deployable[-1]
    question.explore(designs[best], best)
    roles = {RECOMMENDED: (designs[best], best)}
    roles |= {level: (design, level) for level, design in designs.items() if level != best}
    plain = Design(candidates.routers[0] and "round-robin", "lru")
    if plain not in designs.values():
        roles[BASELINE] = plain, ORACLE
    answers = {role: question.answer(*each) for role, each in roles.items()}
    return {role: answer for role, answer in answers.items() if answer}


def _hit_rate_ceiling(compiled: Compiled) -> float:
    seen_blocks = compiled.workload.prompts.previous_uses().deepest()[0]
    return int(compiled.hit_tokens(seen_blocks).sum()) / max(int(compiled.input_tokens.sum()), 1)


def _cluster_caveats(scenario: Scenario, chosen: Point) -> list[str]:
    caveats, group = cluster_notes([scenario]), scenario.cluster.groups[0]
    if rejected := chosen.measures["rejected"]:
        caveats.append(f"It rejects {counted(rejected, 'request')}, which count as misses.")
    if chosen.layout.host_capacity is not None and group.gpus > group.model.kv_heads:
        caveats.append(
            f"These GPUs hold {group.gpus / group.model.kv_heads:g} copies of the KV. An engine "
            "that offloads each needs that many times the host memory, which the settings allow."
        )
    return caveats


def _comparison(
    meter: Meter, runs: Runs, chosen: Point, replicas: int | None
) -> tuple[pl.DataFrame | None, list[str]]:
    if not observed.has_observations(meter.compiled.workload):
        return None, []
    # The first design that ran is the first that was named, or else the engine's usual one.
    first = next(iter(runs.points.values()))
    layout = chosen.layout
    if replicas is not None:
        pools = first.layout.prefill_replicas if replicas > first.layout.prefill_replicas else 0
        layout = replace(layout, replicas=replicas, prefill_replicas=pools, capacity=None)
    elif layout.prefill_replicas != first.layout.prefill_replicas:
        first = chosen
    workload, simulated = meter.as_logged(first.design, layout)
    table = observed.against_observed(workload, simulated)
    if table is None:
        return None, []
    where = "the recommended size" if replicas is None else counted(replicas, "replica")
    when = "the recorded times" if workload.has_common_clock else "the plan's load"
    how = f"Simulated with {design_name(first.row())} on {where}, at {when}."
    return table, [how, *observed.verdict(table, workload)]


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None, schema_overrides={"router": pl.String})
