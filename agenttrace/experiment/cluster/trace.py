"""A workload as the core's columns by request, with what the log lacks filled in and counted."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from agenttrace.base.errors import InputError, warn
from agenttrace.core import Arguments, Array, int32s
from agenttrace.ingestion.side_tables import SideTable, TableSource
from agenttrace.store.prefixes import dense_index
from agenttrace.workload.snapshot import Workload

CONFIDENCE_PREFIX = "confidence:"
_MAX_REQUEST_TOKENS = 2**29
# A count that is not exact and no larger than this was written before the reply was.
_STUB_TOKENS = 32
# For logs with no exact count at all.
_USUAL_OUTPUT_TOKENS = 200
_USUAL_TOKENS_PER_S = 45


@dataclass(frozen=True)
class Trace:
    """``sessions`` has a row a session, in order of first request: its ``session_id``,
    ``tenant``, ``deadline_s`` and any confidences."""

    sessions: pl.DataFrame
    session: Array
    input_tokens: Array
    output_tokens: Array
    imputed_share: float
    has_tenants: bool
    arguments: Arguments


def build_trace(workload: Workload, annotations: TableSource | None) -> Trace:
    requests = workload.requests
    session = dense_index(requests, "session_index")
    sessions = _annotated(
        requests.select(pl.col("session_index").unique(maintain_order=True)).join(
            workload.sessions.select("session_index", "session_id", "tenant"),
            on="session_index",
            maintain_order="left",
        ),
        annotations,
    )
    has_tenants = sessions["tenant"].null_count() < sessions.height
    sessions = sessions.with_columns(pl.col("tenant").fill_null(pl.col("session_id")))
    output_tokens, imputed_share = _output_tokens(workload)
    input_tokens = requests["input_tokens"].fill_null(0).clip(0, _MAX_REQUEST_TOKENS)
    arguments = {
        "job_input_tokens": int32s(input_tokens),
        "job_output_tokens": output_tokens,
        "job_calls_tool": int32s(requests["calls_tool"].cast(pl.Int32).fill_null(-1)),
        "job_session": int32s(session),
        "job_thread": int32s(workload.thread),
        "job_tenant": int32s(dense_index(sessions, "tenant").gather(session)),
        "job_agent": int32s(dense_index(requests, "agent")),
        "job_tool": int32s(dense_index(_last_tools(workload), "tool", "program")),
    }
    return Trace(
        sessions,
        session.to_numpy(),
        input_tokens.to_numpy(),
        output_tokens,
        imputed_share,
        has_tenants,
        arguments,
    )


def _last_tools(workload: Workload) -> pl.DataFrame:
    calls = workload.tool_calls.filter(pl.col("request_index").is_last_distinct()).select(
        "request_index", "tool", program=pl.col("command").str.extract(r"^(\S+)")
    )
    return workload.requests.select("request_index").join(
        calls, on="request_index", how="left", maintain_order="left"
    )


def _output_tokens(workload: Workload) -> tuple[Array, float]:
    """A stub becomes its duration at the pace of the exact replies, or else their median, but no
    more than its context's next prompt grew by. Also gives the share of stubs."""
    logged, duration_s = pl.col("output_tokens"), pl.col("duration_s")
    is_exact = pl.col("output_exact").fill_null(False) & logged.is_not_null()
    is_stub = ~is_exact & (logged.fill_null(0) <= _STUB_TOKENS)
    pace = (logged / duration_s).filter(is_exact, duration_s > 0).median()
    estimate = pl.coalesce(
        duration_s * pace.fill_null(_USUAL_TOKENS_PER_S),
        logged.filter(is_exact).median(),
        _USUAL_OUTPUT_TOKENS,
    )
    growth = pl.col("input_tokens").diff().shift(-1).over(pl.Series(workload.thread))
    bounded = pl.min_horizontal(estimate, pl.when(growth > 0).then(growth)).round()
    filled = workload.requests.select(
        tokens=pl.when(is_stub).then(pl.max_horizontal(bounded, logged)).otherwise(logged),
        is_stub=is_stub,
    )
    tokens = int32s(filled["tokens"].clip(1, _MAX_REQUEST_TOKENS))
    return tokens, float(np.mean(filled["is_stub"].to_numpy()))


def _annotated(sessions: pl.DataFrame, annotations: TableSource | None) -> pl.DataFrame:
    if annotations is None:
        return sessions.with_columns(deadline_s=pl.lit(None, pl.Float64))
    table = SideTable(annotations, "annotations")
    place, named = table.place, {at for at, header in enumerate(table.header) if header}
    numeric = ["deadline_s", *(c for c in table.header if c.startswith(CONFIDENCE_PREFIX))]
    unknown = named - set(map(table.position, ("session_id", "tenant", *numeric)))
    if unknown or table.position("session_id") is None:
        raise InputError(
            f"{place}: the columns must be session_id and any of tenant, deadline_s and "
            f"{CONFIDENCE_PREFIX}MODEL, not {', '.join(table.header)}"
        )
    tenants = table.text("tenant").alias("given_tenant")
    given = pl.DataFrame([table.text("session_id"), *map(table.numbers, numeric), tenants])
    repeated = given["session_id"].filter(given["session_id"].is_duplicated())
    if len(repeated):
        raise InputError(f"{place}: session {repeated[0]!r} has more than one row")
    if strangers := given.join(sessions, on="session_id", how="anti").height:
        warn(f"{place}: {strangers:,} of {given.height:,} rows name no session of these logs")
    joined = sessions.join(given, on="session_id", how="left", maintain_order="left")
    return joined.with_columns(tenant=pl.coalesce("given_tenant", "tenant")).drop("given_tenant")


def served_models(workload: Workload, mapping: dict[str, str], served: list[str]) -> Array:
    """For each request, the place in ``served`` of the model that must serve it, or -1 for any.
    ``mapping`` takes patterns of logged names, the first that matches counting."""
    for target in mapping.values():
        if target not in served:
            raise InputError(f"no replica serves {target}; the cluster has {', '.join(served)}")
    logged = workload.requests["model"].fill_null("")
    names = logged.unique().sort().to_list()
    places = dict.fromkeys(names, -1)
    for pattern, target in reversed(mapping.items()):
        matched = [name for name in names if fnmatchcase(name, pattern)]
        if not matched:
            known = ", ".join(filter(None, names)) or "no model names"
            raise InputError(f"no logged model matches {pattern!r}; the logs have {known}")
        places.update(dict.fromkeys(matched, served.index(target)))
    return int32s(logged.replace_strict(places))
