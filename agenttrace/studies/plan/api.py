"""``plan``: the least hardware that covers a load, and what to run on it."""

from typing import Any

from agenttrace.base.errors import InputError, UnsupportedError
from agenttrace.base.keywords import with_keywords
from agenttrace.engines.registry import ENGINES
from agenttrace.engines.settings import engine_settings
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.description import (
    kv_bytes_per_token,
    loads_of,
)
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.studies.capacity.api import capacity_notes, frame, reachable_targets
from agenttrace.studies.options import PlanOptions
from agenttrace.studies.plan.contest import answers_by_role
from agenttrace.studies.plan.designs import candidates
from agenttrace.studies.plan.observed import against_observed
from agenttrace.studies.plan.offers import plan_purchase
from agenttrace.studies.plan.questions import Question
from agenttrace.studies.plan.result import RECOMMENDED, Plan
from agenttrace.studies.plan.sizing import Demand, Sizing
from agenttrace.workload.caveats import workload_caveats
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.source import Source


@with_keywords(PlanOptions)
def plan(source: Source | Workload, **options: Any) -> Plan:
    """Find the least hardware whose capacity covers a load, and what to run on it.

    The plan has the fewest replicas, or the least memory on so many ``replicas``, or the best
    layout of so many ``gpus``. A ``hit_rate`` joins the SLO, or alone it sizes one cache. The
    routers and policies of the engine are tried, or those named. With an ``engine``, only what it
    runs unpatched is recommended, and its settings are given.

    For ``people`` or ``traffic`` it sizes a fleet for a working day, and sets its monthly cost
    beside the API bill.
    """
    given = PlanOptions.of(options)
    if given.people or given.traffic:
        return plan_purchase(source, given)
    load, *other_loads = loads_of(given)
    if other_loads:
        raise InputError("a plan is for one load: the peak")
    question, engine = Question.of(given), ENGINES.get(given.engine or "")
    routers, policies = candidates(question.experiment)
    evaluator = Evaluator.open(source, question.experiment)
    if question.is_cluster:
        compiled, demand = evaluator.simulator.compiled, _demand(evaluator, load)
        target = {"slo_share": question.base.slo.share, "hit_rate": given.hit_rate}
    else:
        compiled, demand = (
            evaluator.one_cache(load.concurrency),
            Demand("hit_rate", given.hit_rate or 0),
        )
        target = {"hit_rate": given.hit_rate}

    sizing = Sizing(evaluator, demand, engine)
    answers = answers_by_role(sizing, question, routers, policies)
    rows = [{"role": role, **sizing.under_the_load(point)} for role, point in answers.items()]
    chosen, limit = answers[RECOMMENDED].scenario, answers[RECOMMENDED].limit
    if limit:
        rows[0] |= reachable_targets(limit)
        caveats, token_bytes = (
            capacity_notes([limit]),
            chosen.cluster.groups[0].model.kv_bytes_per_token,
        )
        others = [spec for spec in (chosen.admission, chosen.prefetch) if spec != "none"]
        caveats += [f"The marks and settings leave out {spec}." for spec in others if engine]
    else:
        caveats, token_bytes = (
            workload_caveats(compiled.workload),
            kv_bytes_per_token(question.experiment),
        )
        caveats += [f"The host tier is {chosen.host_mode}."] if chosen.host_tokens else []
    is_stated = given.replicas or given.cluster_file
    present = evaluator.place(routers[0], question.base) if is_stated else chosen
    return Plan(
        question.name,
        {name: least for name, least in target.items() if least},
        {demand.column: demand.amount},
        compiled.hit_rate_ceiling,
        given.engine,
        frame(rows),
        frame([point.row for point in sizing.points.values()]),
        engine_settings(engine, chosen, chosen.cluster if limit else None, evaluator.bundle_folder)
        if engine
        else {},
        evaluator.unsupported,
        *against_observed(evaluator, present, load),
        token_bytes,
        caveats,
    )


def _demand(evaluator: Evaluator, load: Load) -> Demand:
    if load.is_recorded:
        peak = evaluator.logged.busiest_hour_requests()
        if peak is None:
            raise UnsupportedError(
                "the sessions share no clock, so the logs do not say what the load is. Give the "
                "concurrency or the rate to plan for."
            )
        return Demand("requests_per_hour", peak * load.speedup)
    # This refuses a load that is too heavy to simulate.
    evaluator.pace.size(load.open_sessions(evaluator.pace.mean_session_s), 1)
    if load.sessions_per_s:
        return Demand("sessions_per_hour", 3600 * load.sessions_per_s)
    return Demand("concurrent_sessions", load.concurrency or 0)
