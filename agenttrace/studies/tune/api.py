"""``tune``: search parameters on training sessions, and score them on held-out ones."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from agenttrace.base.errors import InputError, UnsupportedError, warn
from agenttrace.base.extras import require_extra
from agenttrace.base.options import capacity_tokens, listed, listed_specs, parse_specs
from agenttrace.base.progress import announce
from agenttrace.base.wording import counted
from agenttrace.experiment.cache.compile import compile_workload
from agenttrace.experiment.cache.policies import POLICIES
from agenttrace.experiment.cluster.scenario import RULES, Slo
from agenttrace.experiment.cluster.simulator import Simulator, UnsupportedPartError
from agenttrace.experiment.tuned_config import write_config
from agenttrace.hardware.specs import find_model
from agenttrace.hardware.tables import TableSource
from agenttrace.store.synthetic import synthetic_notes
from agenttrace.studies.simulate import grid
from agenttrace.studies.simulate.api import Names, Numbers, cluster_plans
from agenttrace.studies.simulate.caveats import cluster_notes
from agenttrace.studies.tune.benches import Bench, CacheBench, ClusterBench, Design
from agenttrace.studies.tune.conditions import Conditions
from agenttrace.studies.tune.objectives import Objective
from agenttrace.studies.tune.search import Values, search
from agenttrace.studies.tune.space import Space, search_space
from agenttrace.studies.tune.tuning import ORACLE_TAG, Tuning
from agenttrace.training.bundles import Models, open_models, session_digests, warn_of_overlap
from agenttrace.training.split import split
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import PathLike, Source, load_workload
from agenttrace_predictors import Bundle

_REGISTRIES: dict[str, Any] = {"policy": POLICIES, **RULES}


def tune(
    source: Source | Workload,
    *,
    router: str | None = None,
    policy: str | None = None,
    queue: str | None = None,
    admission: str | None = None,
    prefetch: str | None = None,
    objective: str | None = None,
    trials: int = 60,
    seed: int = 0,
    holdout: float = 0.2,
    test_logs: Source | Workload | None = None,
    against: Names = None,
    out: PathLike | None = None,
    models: Models | None = None,
    replicas: Numbers = None,
    prefill_replicas: Numbers = None,
    capacity: int | str | Sequence[int | str] | None = None,
    host_capacity: int | str | None = None,
    model: str | None = None,
    gpu: str | None = None,
    tensor_parallel: int | None = None,
    cluster_file: PathLike | None = None,
    calibration: TableSource | None = None,
    concurrency: Numbers = None,
    rate: Numbers = None,
    speedup: Numbers = None,
    max_gap_s: float | None = None,
    slo_ttft_s: float = Slo.ttft_s,
    slo_tpot_s: float = Slo.tpot_s,
) -> Tuning:
    """Search the parameters of the parts that are named, for the best mean ``objective`` over the
    loads and sizes given. ``name:key=value`` fixes a parameter; ``key=low..high`` bounds it.

    A ``policy`` alone is tuned for ``hit_rate`` on one cache, as in ``replay``. Any other part,
    objective or cluster option makes it a cluster, as in ``simulate``, where the default objective
    is ``goodput_per_s``.

    The search never sees the held-out sessions: those of ``test_logs``, or else the ``holdout``
    share of the source that ``fit`` would hold out with this ``seed``. On them, the result compares
    the defaults, the tuned values, and the rivals of the first part that ``against`` names, or
    ``"all"``. ``out`` is a TOML file to write, for ``config`` in other commands.
    """
    parts = _named_parts(
        router=router, policy=policy, queue=queue, admission=admission, prefetch=prefetch
    )
    space = search_space(parts, _REGISTRIES)
    rivals = _rivals(space, against)
    trials = grid.one_number("trials", trials, 2, 10**6, whole=True)
    seed = grid.one_number("seed", seed, 0, 2**31 - 1, whole=True)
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
    of_clusters = (replicas, prefill_replicas, gpu, tensor_parallel, cluster_file, calibration)
    is_cluster = (
        set(parts) != {"policy"}
        or objective not in (None, "hit_rate")
        or conditions.slo != Slo()
        or any(option is not None for option in (*of_clusters, rate, speedup, max_gap_s))
    )
    goal = Objective(objective or ("goodput_per_s" if is_cluster else "hit_rate"))
    plans = cluster_plans(cluster_file, replicas, prefill_replicas) if is_cluster else []
    bases = [
        scenario
        for plan, size in itertools.product(plans, listed(capacity) or [None])
        for scenario in conditions.scenarios(
            conditions.cluster(plan, tensor_parallel, size, host_capacity)
        )
    ]
    if out is not None and Path(out).expanduser().is_dir():
        raise InputError(f"{out} is a folder: name the file to write, such as tuned.toml")
    require_extra("tune", "optuna", subject="tune")

    bundle = None if models is None else open_models(models)
    train, held_out, caveats = _train_and_held_out(source, test_logs, holdout, seed)
    if bundle is not None:
        warn_of_overlap(bundle, held_out)
    benches: list[Bench]
    if is_cluster:
        caveats += cluster_notes(bases)
        simulators = (
            Simulator(side, models=bundle, max_gap_s=conditions.max_gap_s)
            for side in (train, held_out)
        )
        benches = [ClusterBench(simulator, bases) for simulator in simulators]
    else:
        benches = _cache_benches(train, held_out, conditions, capacity, host_capacity, bundle)

    announce(f"Searching {counted(len(space.dimensions), 'parameter')} in {trials} trials")
    tried, best = _search(benches[0], space, goal, trials, seed)
    tuned = space.specs({each.key: tried[each.key][best] for each in space.dimensions})
    comment = f"Tuned for {goal.name} on {counted(train.sessions.height, 'session')}."
    config = None if out is None else write_config(out, tuned, comment)
    announce("Scoring on the held-out sessions")
    table, unsupported = _compare(benches[1], {"default": space.fixed, "tuned": tuned, **rivals})
    return Tuning(tuned, goal.name, table, tried, unsupported, config, best, caveats)


def _named_parts(**parts: str | None) -> dict[str, str]:
    named = {part: listed_specs(text) for part, text in parts.items() if text is not None}
    if not named:
        raise InputError("name what to tune, as in --router learned or --policy saga")
    for part, specs in named.items():
        if len(specs) != 1 or not isinstance(specs[0], str):
            raise InputError(f"tune takes one {part} by name; others to compare go in `against`")
    return {part: specs[0] for part, specs in named.items()}


def _rivals(space: Space, against: Names) -> dict[str, Design]:
    part, own = next(iter(space.fixed.items()))
    return {
        spec.label + ORACLE_TAG * spec.entry.oracle: {**space.fixed, part: spec.label}
        for spec in parse_specs(part, against, _REGISTRIES[part])
        if spec.label != own and (not spec.entry.oracle or spec.label in listed_specs(against))
    }


def _train_and_held_out(
    source: Source | Workload, test_logs: Source | Workload | None, holdout: float, seed: int
) -> tuple[Workload, Workload, list[str]]:
    train = load_workload(source)
    notes = synthetic_notes(train.sessions)
    if test_logs is None:
        data = split(train, holdout, seed)
        train, held_out, how = data.train, data.held_out, f"split by {data.method}"
    else:
        held_out, how = load_workload(test_logs), "given apart"
        if shared := len(set(session_digests(train)).intersection(session_digests(held_out))):
            warn(f"{shared:,} test sessions have the id of a training one, and may be the same")
    sizes = (counted(side.sessions.height, "session") for side in (train, held_out))
    return train, held_out, [*notes, "Tuned on {}, and scored on {} ({}).".format(*sizes, how)]


def _cache_benches(
    train: Workload,
    held_out: Workload,
    conditions: Conditions,
    capacity: int | str | Sequence[int | str] | None,
    host_capacity: int | str | None,
    bundle: Bundle | None,
) -> list[Bench]:
    model = conditions.model
    token_bytes = None if model is None else find_model(model).kv_bytes_per_token
    host_tokens = 0 if host_capacity is None else capacity_tokens(host_capacity, token_bytes)
    sides = [
        [compile_workload(side.retime(load.concurrency)) for load in conditions.loads]
        for side in (train, held_out)
    ]
    sizes = [capacity_tokens(size, token_bytes) for size in listed(capacity)]
    sizes = sizes or sides[0][0].default_capacities()
    if min(sizes) < sides[0][0].block_size:
        raise InputError(f"a capacity of {min(sizes):,} tokens is less than one block")
    return [CacheBench(loads, sizes, host_tokens, bundle) for loads in sides]


def _search(
    bench: Bench, space: Space, goal: Objective, trials: int, seed: int
) -> tuple[pl.DataFrame, int]:
    """The trials, and the first of the best."""
    default_rows = bench.measure(space.fixed)
    if goal.mean(default_rows) is None:
        raise UnsupportedError(f"the training sessions give no {goal.name} on this cluster")

    def merit(values: Values) -> float | None:
        rows = bench.measure(space.specs(values))
        mean = goal.mean(rows)
        return goal.sign * mean if mean is not None and goal.is_fair(rows, default_rows) else None

    tried = search(space, merit, trials, seed)
    merits = pl.Series(goal.name, [found for _, found in tried], pl.Float64)
    table = pl.DataFrame([values for values, _ in tried]).with_columns(merits * goal.sign)
    return table.with_row_index("trial"), merits.arg_max() or 0


def _compare(bench: Bench, designs: dict[str, Design]) -> tuple[pl.DataFrame, dict[str, str]]:
    rows, unsupported = [], {}
    for name, design in designs.items():
        try:
            rows += [{"design": name, **row} for row in bench.measure(design)]
        except UnsupportedPartError as error:
            if name in ("default", "tuned"):
                raise
            unsupported[name] = error.reason
    return pl.DataFrame(rows, infer_schema_length=None), unsupported
