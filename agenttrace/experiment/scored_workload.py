"""The workload that a study scores: what no model or tuning has seen, as it could be served."""

import math
from dataclasses import replace

import numpy as np

from agenttrace.base.errors import UnsupportedError
from agenttrace.base.wording import counted
from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.trace import served_models
from agenttrace.experiment.options import CacheOptions
from agenttrace.experiment.tuned_config import plugin_file, tuned_on
from agenttrace.hardware.models import optional_model
from agenttrace.training.bundles import warn_of_overlap
from agenttrace.training.overlap import sessions_among, trained_on, without
from agenttrace.workload.copies import copied
from agenttrace.workload.snapshot import Workload
from agenttrace.workload.what_if.compaction import fitted_to_context
from agenttrace.workload.what_if.registry import Arrange, apply_what_ifs
from agenttrace_predictors import Bundle

_MOST_COPIED_REQUESTS = 5_000_000
_ANY_LENGTH_TOKENS = 2**40
# With fewer sessions than this for each slot, most would start together and the load fall away.
_LEAST_TURNS, _COPIED_TURNS = 2, 4


def unseen(workload: Workload, models: Bundle | None, digests: list[str]) -> Workload:
    """Less the sessions that ``models`` were trained on, and those with these content digests."""
    seen = sessions_among(digests, workload) if digests else set()
    seen |= set() if models is None else trained_on(models, workload)
    count = workload.sessions.height
    if seen and len(seen) == count:
        raise UnsupportedError(
            "the models or the tuning have seen every one of these sessions, so none is left to "
            "score. Give other logs, or fit with a holdout."
        )
    if seen:
        note = f"Left out: {len(seen):,} of {count:,} sessions, which a model or a tuning has seen."
        workload = replace(without(seen, workload), notes=(*workload.notes, note))
    if models is not None:
        warn_of_overlap(models, workload)
    return workload


def unseen_by(options: CacheOptions, workload: Workload, models: Bundle | None) -> Workload:
    return unseen(workload, models, [*tuned_on(options.config), *tuned_on(plugin_file(models))])


def for_cluster(workload: Workload, cluster: Cluster, as_model: dict[str, str]) -> Workload:
    """Made to fit each request's model, unless that has a context limit, which rejects."""
    contexts = {
        group.model.name: None if group.context_limit else group.model.context_tokens
        for group in cluster.groups
    }
    tokens = [contexts[name] or _ANY_LENGTH_TOKENS for name in cluster.models]
    # A request that any model may serve has the place -1.
    places = served_models(workload, as_model, cluster.models)
    return fitted_to_context(workload, np.array([*tokens, max(tokens)])[places])


def with_enough_sessions(workload: Workload, concurrency: int | None) -> Workload:
    """With copies of the sessions, where there are too few to keep so many slots busy."""
    count = workload.sessions.height
    if concurrency is None or not count or count >= _LEAST_TURNS * concurrency:
        return workload
    copies = math.ceil(_COPIED_TURNS * concurrency / count)
    if copies * workload.requests.height > _MOST_COPIED_REQUESTS:
        raise UnsupportedError(
            f"{concurrency:,} sessions at once would take over {_MOST_COPIED_REQUESTS:,} requests"
        )
    note = f"The load is kept up with {copies:,} copies of the {counted(count, 'session')}."
    return replace(copied(workload, copies), notes=(*workload.notes, note))


def on_busy_slots(concurrency: int | None) -> Arrange:
    return lambda logged: with_enough_sessions(logged, concurrency).retime(concurrency)


def for_one_cache(logged: Workload, options: CacheOptions, arrange: Arrange) -> Workload:
    """The load with its what-ifs, made to fit the model if one is named."""
    workload = apply_what_ifs(logged, options.what_if, arrange)
    model = optional_model(options.model, options.weight_dtype, options.kv_dtype)
    if model is None or model.context_tokens is None:
        return workload
    return fitted_to_context(workload, np.full(workload.requests.height, model.context_tokens))
